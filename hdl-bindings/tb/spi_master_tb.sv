`include "bench.svh"

// Commands of random transfers, on one line and on four, against a chip that knows only the edges.
// It checks the bytes each way, who drives each line, the clock, the rest between commands, the
// CRC and the loads, and that a reset ends a command at any point.
module spi_master_tb;
  `BENCH("spi_master")

  localparam int HalfPeriods[2] = '{1, 3};

  int chosen = 0;
  logic running = 0, store_i = 0;
  logic [31:0] register_i, value_i, datas[2], crcs[2];
  logic [3:0] spi_dq_i, dqs[2], enables[2];
  logic [1:0] busy, load, sck, cs_n;
  code_word_t load_words[2];

  for (genvar i = 0; i < 2; i++) begin : gen_blocks
    spi_master #(
        .HalfPeriod(HalfPeriods[i])
    ) u_block (
        .rst_ni(running),
        .store_i(store_i && chosen == i),
        .data_o(datas[i]),
        .crc_o(crcs[i]),
        .busy_o(busy[i]),
        .load_o(load[i]),
        .load_word_o(load_words[i]),
        .spi_sck_o(sck[i]),
        .spi_cs_no(cs_n[i]),
        .spi_dq_o(dqs[i]),
        .spi_dq_oe_o(enables[i]),
        .*
    );
  end

  // For each clock that is to come: the enables, the lines that they drive, and the chip's answer.
  logic [11:0] clocks[$];
  logic [63:0] loads[$];
  logic [31:0] crc;
  logic was_high = 0, was_selected = 0;
  logic [3:0] lines_before;
  int since_edge = 100, since_deselect = 100;

  // The chip answers only once the clock has risen, so a master that samples any sooner fails.
  always @(negedge clk_i) begin
    since_edge++;
    since_deselect++;
    if (running && sck[chosen] != was_high) begin
      `EXPECT(!cs_n[chosen] && clocks.size() != 0 && since_edge >= HalfPeriods[chosen])
      if (was_high) begin
        `EXPECT_EQ(since_edge, HalfPeriods[chosen])
        clocks.delete(0);
        spi_dq_i = $urandom;
      end else begin
        automatic logic [11:0] wanted = clocks[0];
        `EXPECT_EQ({enables[chosen], dqs[chosen] & enables[chosen]}, wanted[11:4])
        `EXPECT_EQ(dqs[chosen], lines_before)
        spi_dq_i = wanted[3:0];
      end
      since_edge = 0;
    end
    if (running && !cs_n[chosen] && !was_selected) `EXPECT(since_deselect >= 7)
    if (running && cs_n[chosen]) `EXPECT(enables[chosen] == 0 && !sck[chosen])
    if (running && cs_n[chosen] && was_selected) since_deselect = 0;
    if (running && load[chosen]) begin
      `EXPECT(loads.size() != 0 && {32'(load_words[chosen]), datas[chosen]} == loads[0])
      loads.delete(0);
    end
    {was_high, was_selected, lines_before} = {sck[chosen], !cs_n[chosen], dqs[chosen]};
  end

  task automatic store(logic [31:0] register, logic [31:0] value);
    while (busy[chosen]) `CYCLES(1);
    {store_i, register_i, value_i} = {1'b1, register, value};
    `CYCLES(1);
    {store_i, register_i, value_i} = {1'b0, $urandom, $urandom};
  endtask

  // Starts a transfer, and gives what `data` must hold after it.
  task automatic start_transfer(output logic [31:0] data);
    transfer_t transfer = $urandom;
    logic [7:0] answer;
    logic [3:0] others;
    transfer.bytes = transfer.quad && transfer.receive && chance(50) ? below(40) : below(5);
    data = $urandom;
    store(ROM_REG_DATA, data);
    for (int i = 0; i < transfer.bytes; i++) begin
      answer = $urandom;
      for (int at = 7; at >= 0; at -= transfer.quad ? 4 : 1) begin
        others = $urandom;
        if (!transfer.quad)
          clocks.push_back({7'b1101_110, data[at], others[3:2], answer[at], others[0]});
        else if (transfer.receive) clocks.push_back({8'h00, answer[at-:4]});
        else clocks.push_back({4'hF, data[at-:4], answer[at-:4]});
      end
      for (int at = 0; at < 8; at++) crc = crc >> 1 ^ (crc[0] != answer[at] ? 32'hEDB8_8320 : 0);
      data = {answer, data[31:8]};
      if (transfer.load && i % 4 == 3) loads.push_back({32'(i / 4), data});
    end
    store(ROM_REG_TRANSFER, 32'(transfer));
  endtask

  initial begin
    logic [31:0] data;
    `UNTIL(rst_ni);
    running = 1;
    repeat (200) begin
      store(ROM_REG_SELECT, 1);
      crc = $urandom;
      store(ROM_REG_CRC, crc);
      repeat (below(5)) begin
        start_transfer(data);
        while (busy[chosen]) `CYCLES(1);
        `EXPECT_EQ({datas[chosen], crcs[chosen]}, {data, crc})
        `EXPECT(clocks.size() == 0 && loads.size() == 0)
      end
      if (chance(80)) begin
        store(ROM_REG_SELECT, 0);
      end else begin
        start_transfer(data);
        `CYCLES(below(30));
        running = 0;
        `CYCLES(1);
        `EXPECT(&cs_n && sck == 0 && busy == 0 && load == 0 && enables[chosen] == 0)
        clocks.delete();
        loads.delete();
        chosen = below(2);
        `CYCLES(8);
        running = 1;
      end
    end
    $finish;
  end
endmodule
