`include "bench.svh"

// The registers with their staging and their timer: what each reads, and the operation that each
// store starts, once, however long the engine takes to accept it.
module hart_registers_tb;
  `BENCH("hart_registers")

  logic [47:0] mac_i = CardMac;
  logic [63:0] time_i = 0, alarm_o;
  logic valid_i = 0, done_o, error_o, wake_o, waiting_o;
  push_t push_i = 0;
  access_t access_i;
  logic [31:0] data_o, ip_o;
  hart_state_t state_o;
  logic signal_valid_i = 0, signal_pop_o, probe_done_i = 0, probe_failed_i = 0;
  signal_t signal_i;
  counts_t counts_i;
  logic presented_i = 0, follows_i, finish_o, stop_o, deciding_i;
  frame_t frame_i;
  logic [7:0] placed_i;
  coalesce_t admission_o, finished_admission;
  iova_t left_off_i, place_end_o, finished_end;
  logic write_valid_o, write_taken_i, fetch_valid_o, fetch_taken_i, run_valid_o, run_taken_i;
  logic message_valid_o, message_taken_i, engines_accept;
  write_op_t write_o, writes[$];
  fetch_op_t fetch_o;
  run_t run_o;
  message_t message_o;

  hart_registers #(
      .HARTS(4),
      .Index(3)
  ) u_block (
      .*
  );
  sink #(fetch_op_t) u_fetches (
      .valid_i(fetch_valid_o),
      .data_i (fetch_o),
      .taken_o(fetch_taken_i),
      .*
  );
  sink #(run_t) u_runs (
      .valid_i(run_valid_o),
      .data_i (run_o),
      .taken_o(run_taken_i),
      .*
  );
  sink #(message_t) u_messages (
      .valid_i(message_valid_o),
      .data_i (message_o),
      .taken_o(message_taken_i),
      .*
  );
  throttle u_writes (
      .clk_i,
      .open_o(engines_accept)
  );

  assign write_taken_i = write_valid_o && engines_accept;
  assign deciding_i = !engines_accept;

  logic ended = 0, failed;
  logic [31:0] loaded;
  int stops = 0;

  always @(posedge clk_i) begin
    {ended, failed, loaded} <= {valid_i && done_o, error_o, data_o};
    if (write_taken_i) writes.push_back(write_o);
    if (signal_pop_o) signal_valid_i <= 0;
    if (finish_o)
      {presented_i, finished_admission, finished_end} <= {1'b0, admission_o, place_end_o};
    if (stop_o) `EXPECT(!deciding_i)
    stops += stop_o;
  end

  task automatic perform(bit write, int register, logic [31:0] value);
    access_i = {write, 4'hF, 19'(CARD_REGISTERS + register), value};
    valid_i  = 1;
    `UNTIL(ended);
    valid_i = 0;
  endtask

  task automatic store(int register, logic [31:0] value);
    perform(1, register, value);
    `EXPECT(!failed)
  endtask

  task automatic expect_load(int register, logic [31:0] value);
    perform(0, register, $urandom);
    if (failed || loaded != value)
      $fatal(1, "register 'h%0h reads 'h%0h, not 'h%0h", register, loaded, value);
  endtask

  task automatic stage_address(iova_t address);
    store(REG_ADDRESS_LOW, address);
    store(REG_ADDRESS_HIGH, address >> 32);
  endtask

  task automatic take_write(output write_op_t op);
    `EXPECT_EQ(writes.size(), 1)
    op = writes.pop_front();
  endtask

  task automatic report_probe(bit done, bit fault);
    {probe_done_i, probe_failed_i} = {done, fault};
    `CYCLES(1);
    {probe_done_i, probe_failed_i} = '0;
  endtask

  task automatic check_frame();
    iova_t address = random_address(0);
    place_t place = $urandom;
    coalesce_t admission = $urandom;
    bit admits = chance(50);
    write_op_t op;
    frame_i = noise();
    frame_i.headers.kind = frame_kind_e'(below(3));
    {presented_i, placed_i} = {1'b1, 8'(below(256))};
    {follows_i, left_off_i} = {chance(50), random_address(0)};
    expect_load(REG_PENDING, 1);
    expect_load(REG_FRAME_FOLLOWS, follows_i);
    expect_load(REG_FRAME_KIND, frame_i.headers.kind);
    expect_load(REG_FRAME_OPCODE, frame_i.headers.opcode);
    expect_load(REG_FRAME_FLAGS, frame_i.headers.flags);
    expect_load(REG_FRAME_QPN, frame_i.headers.qpn);
    expect_load(REG_FRAME_PSN, frame_i.headers.psn);
    expect_load(REG_FRAME_SOURCE, frame_i.headers.source);
    expect_load(REG_FRAME_LENGTH, frame_i.headers.length);
    expect_load(REG_FRAME_COALESCED, placed_i);
    for (int i = 0; i < CARD_FRAME_WORDS; i++)
      expect_load(REG_FRAME_WORDS + 4 * i, frame_i.headers.words[i]);

    stage_address(address);
    if (admits) store(REG_COALESCE, admission);
    for (int finish = 0; finish < 2; finish++) begin
      place.finish = finish;
      store(REG_PLACE, place);
      take_write(op);
      `EXPECT_EQ(op.address, place.follow ? left_off_i : address)
      `EXPECT(op.bytes == place.bytes && !op.from_data && !op.coalesced)
      `EXPECT_EQ(op.source, buffer_byte_t'(64 * frame_i.first_beat + place.offset))
      `EXPECT_EQ(op.landing.number,
                 frame_i.headers.kind == FrameRoce ? frame_i.headers.qpn % MAX_QPS : 0)
      `EXPECT(op.landing.release_frame == finish && op.landing.frame == frame_i.id)
      `EXPECT(!op.landing.polled && !op.landing.fence && op.landing.interrupts == 0)
      `EXPECT_EQ(presented_i, !finish)
    end
    `EXPECT_EQ(finished_admission, admits ? admission : 0)
    `EXPECT_EQ(finished_end, address + place.bytes)
    perform(1, REG_PLACE, place);
    `EXPECT(failed && writes.size() == 0)
  endtask

  task automatic check_writes();
    write_op_t staged = noise(), op;
    write_t write = $urandom;
    fence_t fence = $urandom;
    int vector = below(VECTORS);
    bit fault = chance(50);
    stage_address(staged.address);
    for (int i = 0; i < CARD_INLINE_WORDS; i++) store(REG_DATA + 4 * i, staged.data[i]);
    write.bytes = between(1, 32);
    store(REG_WRITE, write);
    take_write(op);
    `EXPECT(op.address == staged.address && op.bytes == write.bytes)
    `EXPECT(op.from_data && op.data == staged.data)
    `EXPECT(op.landing.number == write.number && op.landing.polled == write.polled)
    `EXPECT(!op.landing.fence && !op.landing.release_frame && op.landing.interrupts == 0)

    store(REG_FENCE, fence);
    take_write(op);
    `EXPECT(
        op.bytes == 0 && op.landing.fence && !op.landing.release_frame && op.landing.interrupts == 0)
    `EXPECT(op.landing.number == fence.number && op.landing.polled == fence.polled)
    if (fence.polled) begin
      report_probe(0, fault);
      expect_load(REG_PROBE, ProbeBusy);
      report_probe(1, 0);
      expect_load(REG_PROBE, fault ? ProbeFailed : ProbeDone);
    end

    store(REG_INTERRUPT, vector);
    take_write(op);
    `EXPECT(op.bytes == 0 && !op.landing.fence && !op.landing.release_frame)
    `EXPECT_EQ(op.landing.interrupts, 1 << vector)
  endtask

  task automatic check_fetch();
    fetch_op_t op = noise();
    bit fault = chance(50);
    op.order.purpose = below(3);
    stage_address(64 * op.line);
    store(REG_FETCH_TARGET, CARD_DATA + 64 * op.target_line);
    u_fetches.await(op);
    store(REG_FETCH, op.order);
    `EXPECT(u_fetches.drained())
    if (op.order.purpose == FetchForProbe) begin
      expect_load(REG_PROBE, ProbeBusy);
      report_probe(1, fault);
      expect_load(REG_PROBE, fault ? ProbeFailed : ProbeDone);
    end
  endtask

  task automatic check_run();
    run_t run = noise();
    run.started = 0;
    for (int i = 0; i < 4; i++) store(REG_ROUTE + 4 * i, run.route >> 32 * i);
    store(REG_QPN, run.qpn);
    store(REG_PSN, run.psn);
    store(REG_SHAPE, run.shape);
    for (int i = 0; i < CARD_HEAD_WORDS; i++) store(REG_HEAD + 4 * i, run.head[i]);
    store(REG_TAIL, run.tail);
    store(REG_BYTES, run.bytes);
    for (int i = 0; i < CARD_GATHERS; i++) begin
      store(REG_GATHER_LOW + 4 * i, run.gathers[i].address);
      store(REG_GATHER_HIGH + 4 * i, run.gathers[i].address >> 32);
      store(REG_GATHER_BYTES + 4 * i, run.gathers[i].bytes);
    end
    // What is staged outlives the run.
    repeat (2) begin
      run.order = $urandom;
      u_runs.await(run);
      store(REG_TRANSMIT, run.order);
      `EXPECT(u_runs.drained())
    end
  endtask

  task automatic check_signals();
    message_t message = '0;
    counts_t  counts = $urandom;
    signal_i = $urandom;
    {signal_valid_i, counts_i} = {1'b1, counts};
    store(REG_WAKE, 5);
    `EXPECT(!wake_o)
    store(REG_WAKE, 2);
    `EXPECT(wake_o)
    expect_load(REG_PENDING, 2);
    expect_load(REG_SIGNAL, signal_i);
    counts_i = ~counts;
    expect_load(REG_SIGNAL, 0);
    expect_load(REG_COUNTS, counts);
    {message.flags, message.number} = signal_i;
    u_messages.await(message);
    store(REG_RAISE, signal_i);
    `EXPECT(u_messages.drained())
  endtask

  task automatic check_push();
    push_t push = noise();
    {push.offer, push.spoil, push.number[1:0]} = 4'b0011;
    store(REG_WAKE, 7);
    access_i = {1'b0, 4'hF, 19'(CARD_REGISTERS + REG_EVENT), 32'b0};
    valid_i  = 1;
    `CYCLES(between(1, 9));
    `EXPECT(waiting_o && !done_o)
    push_i = push;
    push_i.offer = 1;
    `CYCLES(1);
    push_i.offer = 0;
    expect_load(REG_EVENT, EventPush);
    expect_load(REG_EVENT_BLOCK, push.number / 4 * CARD_QP_BLOCK_SIZE);
    expect_load(REG_PUSH_POSTED, push.posted);
    for (int i = 0; i < BAR_PUSH_HEAD_WORDS; i++) expect_load(REG_PUSH_HEAD + 4 * i, push.head[i]);
    expect_load(REG_PUSH_INTACT, 1);
    push_i.spoil = 1;
    expect_load(REG_PUSH_INTACT, 0);
    push_i.spoil = 0;
    expect_load(REG_PUSH_INTACT, 0);
  endtask

  task automatic check_alarm();
    logic [31:0] ticks = $urandom >> below(32) | 1;
    logic [63:0] due;
    time_i = {$urandom, $urandom} >> 1;
    due = (time_i / 128 + ticks) * 128;
    expect_load(REG_TICKS, time_i / 128);
    expect_load(REG_TICKS_HIGH, time_i / 128 >> 32);
    store(REG_WAKE, 0);
    store(REG_ALARM, ticks);
    `EXPECT(&alarm_o)
    store(REG_WAKE, 4);
    time_i = due - 1;
    `CYCLES(3);
    `EXPECT(!wake_o && alarm_o == due)
    time_i = due + below(2) * below(1000);
    `CYCLES(3);
    `EXPECT(wake_o)
    expect_load(REG_PENDING, 4);
    store(REG_ALARM, 0);
    expect_load(REG_PENDING, 0);
    `EXPECT(!wake_o && &alarm_o)
  endtask

  initial begin
    `UNTIL(rst_ni);
    `EXPECT(ip_o == 0 && state_o == 0 && !wake_o && &alarm_o)
    expect_load(REG_PROBE, ProbeDone);
    expect_load(REG_HART, 3);
    expect_load(REG_HARTS_LOG, 2);
    expect_load(REG_MAC_LOW, CardMac);
    expect_load(REG_MAC_HIGH, CardMac >> 32);
    store(REG_IP, CardIp);
    for (int round = 1; round <= 100; round++) begin
      store(REG_STATE, round % 4);
      check_frame();
      check_writes();
      check_fetch();
      check_run();
      check_signals();
      check_push();
      check_alarm();
      store(REG_STOP_COALESCING, 0);
      `EXPECT(stops == round && state_o == round % 4 && ip_o == CardIp)
      perform(round % 2, 2048 - 4 * round, 0);
      `EXPECT(failed)
    end
    $finish;
  end
endmodule
