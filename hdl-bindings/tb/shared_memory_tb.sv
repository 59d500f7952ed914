`include "bench.svh"

// Three ports race for a few words, locks and SRQs. Accesses take effect in the order in which they are taken.
module shared_memory_tb;
  `BENCH("shared_memory")

  localparam int Ports = 3, Accesses = 2000, Words = 19;

  logic unlock_all_i = 1;
  logic [Ports-1:0] valid_i, taken_o;
  access_t access_i[Ports];
  logic [31:0] data_o, srq_data_i;
  logic srq_valid_o;
  access_t srq_access_o;

  shared_memory #(.Ports(Ports)) u_block (.*);

  // The words are word zero and those with one address bit set.
  logic [3:0][7:0] words[Words];
  logic [3:0] known[Words];
  logic [CARD_LOCK_COUNT-1:0] held = '0;
  logic [SharedLatency-2:0] unlocking = '1;
  logic [SharedLatency-1:0] taken = '0;
  access_t [SharedLatency-1:0] accesses;
  int finished = 0;

  function automatic void check(access_t access);
    int word = access.offset == 0 ? 0 : $clog2(access.offset) - 1, lock = access.offset[6:2];
    if (access.offset >= CARD_SRQS - CARD_SHARED) begin
      `EXPECT_EQ(data_o, access.data ^ access.offset)
    end else if (access.offset >= CARD_LOCKS - CARD_SHARED) begin
      if (!access.write) `EXPECT_EQ(data_o, 32'(!held[lock]))
      held[lock] = !access.write;
    end else begin
      for (int i = 0; i < 4; i++) begin
        if (!access.write && known[word][i]) `EXPECT_EQ(data_o[8*i+:8], words[word][i])
        if (access.write && access.lanes[i])
          {known[word][i], words[word][i]} = {1'b1, access.data[8*i+:8]};
      end
    end
    finished++;
  endfunction

  for (genvar n = 0; n < Ports; n++) begin : gen_ports
    int waited = 0;

    source #(access_t) u_accesses (
        .valid_o(valid_i[n]),
        .data_o (access_i[n]),
        .taken_i(taken_o[n]),
        .*
    );

    initial begin
      access_t access;
      repeat (Accesses) begin
        access = {$urandom, $urandom};
        access.offset = chance(40) ? CARD_LOCKS + 4 * below(CARD_LOCK_COUNT)
            : chance(20) ? CARD_SRQS + 4 * below(8 * MAX_SRQS) : 2 << below(Words) & ~3;
        gen_ports[n].u_accesses.add(access);
      end
    end

    always @(posedge clk_i) begin
      waited = rst_ni && valid_i[n] && !taken_o[n] ? waited + 1 : 0;
      `EXPECT(waited <= 2 * Ports)
    end
  end

  always @(posedge clk_i) begin
    if (rst_ni) `EXPECT($onehot0(taken_o) && (taken_o & ~valid_i) == 0)
    if (rst_ni) `EXPECT_EQ(srq_valid_o, taken[0] && accesses[0].offset >= CARD_SRQS - CARD_SHARED)
    srq_data_i <= srq_valid_o ? srq_access_o.data ^ srq_access_o.offset : $urandom;
    if (taken[SharedLatency-1]) check(accesses[SharedLatency-1]);
    if (unlocking[SharedLatency-2]) held = '0;
    taken = {taken, rst_ni && taken_o != 0};
    accesses = {accesses, access_i[$clog2(taken_o)]};
    unlocking = {unlocking, unlock_all_i};
    unlock_all_i <= !rst_ni || below(300) == 0;
  end

  initial begin
    known = '{default: 0};
    `UNTIL(finished == Ports * Accesses);
    $finish;
  end
endmodule
