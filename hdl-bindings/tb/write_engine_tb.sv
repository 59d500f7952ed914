`include "bench.svh"

// The engine with its tracker: every pair of alignments, 4 KiB splits, faults, and the order of
// releases, fences and interrupts, under back-pressure on every channel.
module write_engine_tb;
  `BENCH("write_engine")

  // Something that may happen only once this many bursts have been answered.
  typedef struct packed {
    int bursts;
    int value;
  } consequence_t;

  logic offered, room_o, push_i, message_valid_o, message_taken_i, read_o, release_o, busy_o;
  write_op_t op_i;
  message_t message_o;
  logic [BufferBeatBits-1:0] read_beat_o;
  beat_t read_data_i, m_axi_wdata_o;
  frame_id_t released_o;
  logic m_axi_awvalid_o, m_axi_awready_i, m_axi_wvalid_o, m_axi_wready_i, m_axi_wlast_o;
  logic m_axi_bvalid_i, m_axi_bready_o;
  logic [63:0] m_axi_awaddr_o, m_axi_wstrb_o;
  logic [7:0] m_axi_awlen_o;
  logic [1:0] m_axi_bresp_i, responses[$];
  logic [VECTORS-1:0] irq_o;
  logic [COUNTERS-1:0] counts_o;
  beat_t strobed;

  write_engine u_block (.*);
  source #(write_op_t) u_ops (
      .clk_i  (hart_clk_i),
      .valid_o(offered),
      .data_o (op_i),
      .taken_i(push_i),
      .*
  );
  sink #(logic [71:0]) u_addresses (
      .valid_i(m_axi_awvalid_o),
      .data_i ({m_axi_awaddr_o, m_axi_awlen_o}),
      .taken_o(m_axi_awready_i),
      .*
  );
  sink #(logic [576:0]) u_beats (
      .valid_i(m_axi_wvalid_o),
      .data_i ({strobed, m_axi_wstrb_o, m_axi_wlast_o}),
      .taken_o(m_axi_wready_i),
      .*
  );
  source #(logic [1:0]) u_responses (
      .valid_o(m_axi_bvalid_i),
      .data_o (m_axi_bresp_i),
      .taken_i(m_axi_bvalid_i && m_axi_bready_o),
      .*
  );
  sink #(message_t) u_messages (
      .clk_i  (hart_clk_i),
      .valid_i(message_valid_o),
      .data_i (message_o),
      .taken_o(message_taken_i),
      .*
  );

  assign push_i = offered && room_o;
  always_comb
    for (int i = 0; i < 64; i++) strobed[8*i+:8] = m_axi_wstrb_o[i] ? m_axi_wdata_o[8*i+:8] : 0;
  always @(posedge clk_i) if (read_o) read_data_i <= memory_line(64 * read_beat_o);

  consequence_t releases[$], interrupts[$];
  int message_bursts[$];
  int bursts = 0, addressed = 0, written = 0, answered = 0, landed = 0;
  int faults = 0, coalesced = 0;

  function automatic void await_message(landing_t landing, bit failed);
    message_t message = '0;
    message.number = landing.number;
    if (landing.polled) {message.probe_failed, message.probe_done} = {failed, landing.fence};
    else {message.flags.write_fault, message.fenced} = {failed, landing.fence};
    u_messages.await(message);
    message_bursts.push_back(bursts);
  endfunction

  function automatic void await_burst(write_op_t op, int from, int bytes);
    iova_t address = op.address + from;
    int lane = address % 64, beats = (lane + bytes + 63) / 64;
    bit fails = chance(10);
    u_addresses.await({64'(address - lane), 8'(beats - 1)});
    for (int beat = 0; beat < beats; beat++) begin
      beat_t data = '0;
      logic [63:0] strobes = '0;
      for (int i = 0; i < 64; i++) begin
        int at = from + 64 * beat + i - lane;
        if (at >= from && at < from + bytes) begin
          strobes[i] = 1;
          data[8*i+:8] = op.from_data ? op.data[at/4][8*(at%4)+:8] :
              memory_byte(buffer_byte_t'(op.source + at));
        end
      end
      u_beats.await({data, strobes, beat == beats - 1});
    end
    bursts++;
    responses.push_back(fails ? between(2, 3) : 0);
    faults += fails;
    if (fails) await_message(op.landing, 1);
  endfunction

  function automatic void start(write_op_t op);
    int done = 0;
    u_ops.add(op);
    while (done < op.bytes) begin
      int bytes = smaller(op.bytes - done, 4096 - (op.address + done) % 4096);
      await_burst(op, done, bytes);
      done += bytes;
    end
    coalesced += op.coalesced;
    if (op.landing.fence) await_message(op.landing, 0);
    if (op.landing.release_frame) releases.push_back({bursts, 32'(op.landing.frame)});
    if (op.landing.interrupts != 0) interrupts.push_back({bursts, 32'(op.landing.interrupts)});
  endfunction

  function automatic write_op_t random_op(int round);
    write_op_t op = noise();
    int sort = round < 4096 ? 0 : between(0, 9);
    op.address   = random_address(0);
    op.from_data = sort inside {2, 3, 4};
    op.coalesced &= sort < 2;
    op.landing.release_frame &= sort inside {0, 1, 5};
    op.landing.fence = sort inside {6, 7, 8};
    op.landing.interrupts = sort == 9 ? 1 << below(VECTORS) : 0;
    if (round < 4096) {op.address[5:0], op.source[5:0]} = round;
    else if (chance(10)) op.source = -below(200);
    case (sort)
      0: op.bytes = between(1, 130);
      1: op.bytes = chance(50) ? between(1, 500) : between(4090, CARD_MAX_FRAME);
      2, 3, 4: op.bytes = between(1, 32);
      default: op.bytes = 0;
    endcase
    return op;
  endfunction

  always @(posedge clk_i) begin
    automatic consequence_t next;
    if (rst_ni) begin
      if (release_o) begin
        `EXPECT(releases.size() != 0)
        next = releases.pop_front();
        `EXPECT_EQ(released_o, next.value)
        `EXPECT(landed >= next.bursts)
      end
      if (irq_o != 0) begin
        `EXPECT(interrupts.size() != 0)
        next = interrupts.pop_front();
        `EXPECT_EQ(irq_o, next.value)
        `EXPECT(landed >= next.bursts)
      end
      if (addressed > landed) `EXPECT(busy_o)
      faults -= counts_o[CountDmaWriteFaults];
      coalesced -= counts_o[CountRxCoalesced];
      addressed += m_axi_awready_i;
      written += m_axi_wready_i && m_axi_wlast_o;
      landed += m_axi_bvalid_i && m_axi_bready_o;
      if (answered < smaller(addressed, written)) begin
        u_responses.add(responses[0]);
        responses.delete(0);
        answered++;
      end
    end
  end

  always @(posedge hart_clk_i) begin
    if (rst_ni && message_taken_i) begin
      `EXPECT(landed >= message_bursts[0])
      message_bursts.delete(0);
    end
  end

  initial begin
    write_op_t op;
    time began;
    `UNTIL(rst_ni);
    for (int round = 0; round < 5500; round++) begin
      op = random_op(round);
      start(op);
    end
    `UNTIL(u_ops.drained() && !busy_o);

    // A packet of 4 KiB lasts 83 cycles on the wire.
    pace = FullSpeed;
    began = $time;
    op.landing = '0;
    op.from_data = 0;
    op.bytes = 4096;
    repeat (30) start(op);
    `UNTIL(landed == bursts);
    `EXPECT(($time - began) / 2 < 30 * 83)

    `CYCLES(50);
    `EXPECT(!busy_o && u_beats.drained() && u_messages.drained())
    `EXPECT(releases.size() == 0 && interrupts.size() == 0 && faults == 0 && coalesced == 0)
    $finish;
  end
endmodule
