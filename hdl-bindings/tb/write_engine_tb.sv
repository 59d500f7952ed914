`include "bench.svh"

// The engine with its tracker: every pair of alignments, 4 KiB splits, CQEs with and without a time, faults,
// and the order of releases, flushes, interrupts and freed descriptors, under back-pressure on every channel.
module write_engine_tb;
  `BENCH("write_engine")

  // The CQ fills before the end.
  localparam int CqLog = 7, Vector = 2;
  localparam int StampedCq = 78;
  localparam iova_t Ring = 48'h1234_5678_9000;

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
  beat_t strobed, buffered;
  consumed_t consumed_i = '0;
  logic [63:0] now_i = 64'h0123_4567_89AB_CDEF;
  logic landed_o, dropping_o;
  number_t landed_number_o;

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

  // The receive buffer answers after two cycles.
  always @(posedge clk_i) begin
    if (read_o) buffered <= memory_line(64 * read_beat_o);
    read_data_i <= buffered;
  end

  consequence_t releases[$], interrupts[$], descriptors[$];
  int message_bursts[$];
  int bursts = 0, addressed = 0, written = 0, answered = 0, landed = 0;
  int faults = 0, coalesced = 0, skipped = 0, produced = 0, stamped = 0, completions = 0;
  bit dropped = 0, armed = 0, saw_fault = 0;

  function automatic void await_message(landing_t landing, bit failed);
    message_t message = '0;
    message.number = landing.number;
    message.flags.write_fault = failed;
    {message.flags.receive_cq_overflow, message.flags.send_cq_overflow} = landing.overflow;
    message.news = landing.probe ? NewsProbed : NewsNone;
    message.failed = dropped;
    dropped |= failed;
    u_messages.await(message);
    message_bursts.push_back(bursts);
  endfunction

  function automatic void await_burst(write_op_t op, int from, int bytes);
    iova_t address = op.address + from;
    int lane = address % 64, beats = (lane + bytes + 63) / 64;
    logic [319:0] own = op.cq.cq == StampedCq ? {op.data, now_i} : op.data;
    bit fails = bursts > 4500 && chance(10);
    u_addresses.await({64'(address - lane), 8'(beats - 1)});
    for (int beat = 0; beat < beats; beat++) begin
      beat_t data = '0;
      logic [63:0] strobes = '0;
      for (int i = 0; i < 64; i++) begin
        int at = from + 64 * beat + i - lane;
        if (at >= from && at < from + bytes) begin
          strobes[i] = 1;
          data[8*i+:8] = op.kind >= FromData ? own[8*at+:8] : memory_byte(buffer_byte_t'(op.source + at));
        end
      end
      u_beats.await({data, strobes, beat == beats - 1});
    end
    bursts++;
    responses.push_back(fails ? between(2, 3) : 0);
    faults += fails;
    if (fails) await_message(op.landing, 1);
  endfunction

  function automatic void start(write_op_t given);
    write_op_t op = given;
    int done = 0;
    u_ops.add(op);
    if (op.kind == ToCqControl) armed = op.cq.action == CqArm;
    if (op.kind inside {ToSendCq, ToReceiveCq}) begin
      if (op.cq.cq == StampedCq) begin
        {op.address, op.bytes} = {iova_t'(Ring + 64 * stamped + 24), length_t'(40)};
        stamped++;
        completions++;
        op.data[7] = stamped;
      end else if (produced == 1 << CqLog) begin
        op.bytes = 0;
        op.landing.overflow = op.kind == ToSendCq ? 1 : 2;
      end else begin
        op.address = Ring + 32 * produced;
        produced++;
        completions++;
        op.data[7] = produced;
        op.landing.interrupts = armed << Vector;
        armed = 0;
      end
    end
    while (done < op.bytes) begin
      int bytes = smaller(op.bytes - done, 4096 - (op.address + done) % 4096);
      await_burst(op, done, bytes);
      done += bytes;
    end
    coalesced += op.kind == FromBufferUnseen;
    skipped += op.kind == Skipped;
    if (op.landing.probe || op.landing.overflow != 0) await_message(op.landing, 0);
    if (op.landing.frees_descriptor) descriptors.push_back({bursts, 32'(op.landing.number)});
    if (op.landing.release_frame) releases.push_back({bursts, 32'(op.landing.frame)});
    if (op.landing.interrupts != 0) interrupts.push_back({bursts, 32'(op.landing.interrupts)});
  endfunction

  function automatic write_op_t random_op(int round);
    write_op_t op = noise();
    int sort = round < 4096 ? 0 : between(0, 12);
    op.address = random_address(0);
    op.kind = sort < 2 ? write_kind_e'(below(2)) : sort == 5 ? FromBuffer : FromData;
    if (sort == 5 && chance(50)) op.kind = Skipped;
    if (sort > 9) op.kind = sort == 10 ? ToSendCq : sort == 11 ? ToReceiveCq : ToCqControl;
    op.cq = '{cq: 77, action: CqArm, default: 0};
    if (sort == 10 && chance(40)) op.cq.cq = StampedCq;
    if (sort == 12) op.data[0] = produced;
    op.landing.release_frame &= sort inside {0, 1, 5};
    op.landing.probe = sort inside {6, 7};
    op.landing.frees_descriptor = sort == 8;
    op.landing.overflow = 0;
    op.landing.interrupts = sort == 9 ? 1 << below(VECTORS) : 0;
    if (round < 4096) {op.address[5:0], op.source[5:0]} = round;
    else if (chance(10)) op.source = -below(200);
    case (sort)
      0: op.bytes = between(1, 130);
      1: op.bytes = chance(50) ? between(1, 500) : between(4090, CARD_MAX_FRAME);
      2, 3, 4: op.bytes = between(1, 32);
      10, 11: op.bytes = 32;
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
      if (landed_o) begin
        `EXPECT(descriptors.size() != 0)
        next = descriptors.pop_front();
        `EXPECT_EQ(landed_number_o, next.value)
        `EXPECT(landed >= next.bursts)
      end
      `EXPECT_EQ(dropping_o, saw_fault)
      saw_fault |= m_axi_bvalid_i && m_axi_bready_o && m_axi_bresp_i != 0;
      completions -= counts_o[CountCompletions];
      if (addressed > landed) `EXPECT(busy_o)
      faults -= counts_o[CountDmaWriteFaults];
      coalesced -= counts_o[CountRxCoalesced];
      skipped -= counts_o[CountRxSkipped];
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
    op = '0;
    op.kind = ToCqControl;
    op.cq = '{cq: 77, action: CqOpen, entries_log: CqLog, vector: Vector, stamped: 0};
    op.data = Ring;
    start(op);
    op.cq = '{cq: StampedCq, action: CqOpen, entries_log: MAX_CQ_LOG, vector: 0, stamped: 1};
    start(op);
    for (int round = 0; round < 5500; round++) begin
      op = random_op(round);
      start(op);
    end
    `UNTIL(u_ops.drained() && !busy_o);

    // A packet of 4 KiB lasts 83 cycles on the wire.
    pace = FullSpeed;
    began = $time;
    op.landing = '0;
    op.kind = FromBuffer;
    op.bytes = 4096;
    repeat (30) start(op);
    `UNTIL(landed == bursts);
    `EXPECT(($time - began) / 2 < 30 * 83)

    `CYCLES(50);
    `EXPECT(!busy_o && u_beats.drained() && u_messages.drained())
    `EXPECT(releases.size() == 0 && interrupts.size() == 0 && faults == 0 && coalesced == 0 && skipped == 0)
    `EXPECT(descriptors.size() == 0 && completions == 0 && produced == 1 << CqLog && stamped > 10 && dropping_o)
    $finish;
  end
endmodule
