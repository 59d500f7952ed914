`include "bench.svh"

// The registers with their timer: what each reads, what each access waits for, and that a store is
// passed on once.
module hart_registers_tb;
  `BENCH("hart_registers")

  logic [47:0] mac_i = CardMac;
  logic [63:0] time_i = 0, alarm_o, fetched_i;
  logic valid_i = 0, done_o, error_o, store_o, wake_o, waiting_o;
  access_t access_i;
  logic [31:0] data_o, register_o, ip_o, retired_i[2], retired_ticks_i;
  number_t current_o;
  hart_state_t state_o;
  logic notified_i = 0, notification_pop_o, probed_i = 0, probe_failed_i;
  notification_t notification_i;
  logic [1:0][31:0] fault_tags_i, retired;
  logic message_valid_o, message_taken_i;
  message_t message_o;
  logic frame_current_i = 0, from_peer_i, follows_i, reliable_i, has_wanted_room_i = 0;
  logic deciding_i, queues_settled_i, walking_i, write_free_i, tx_free_i;
  headers_t headers_i;
  length_t frame_payload_i;
  logic [6:0] placed_i;
  work_queue_t queues_i[2], sends, receives;
  logic [3:0] mtu_log_i;
  lookup_t lookup_i;
  payload_t payload_i;
  sge_t range_i;
  rights_t rights_i;
  logic [1023:0] wqe_i;
  logic [7:0] tx_room_i, answered_i;
  logic report_valid_i = 0, report_taken_o;
  notification_t report_i;
  vlan_t vlan_o;
  logic passes_frames_o;
  logic [23:0] next_psn_i;
  logic [31:0] round_trip_i;
  logic storing_round_trip_i;

  hart_registers #(
      .HARTS(4),
      .Index(3)
  ) u_block (
      .*
  );
  sink #(message_t) u_messages (
      .valid_i(message_valid_o),
      .data_i (message_o),
      .taken_o(message_taken_i),
      .*
  );

  logic ended = 0, failed;
  logic [31:0] loaded;
  int since_stop = 9, since_context = 9;

  always @(posedge clk_i) begin
    automatic int register = access_i.offset[10:0];
    automatic transmit_t order = access_i.data;
    {ended, failed, loaded} <= {valid_i && done_o, error_o, data_o};
    if (notification_pop_o) notified_i <= 0;
    if (report_taken_o) report_valid_i <= 0;
    {queues_i[0], queues_i[1], retired_i[1], retired_i[0]} <= {sends, receives, retired};
    {deciding_i, walking_i, storing_round_trip_i} <= $urandom & $urandom;
    {queues_settled_i, write_free_i, tx_free_i} <= $urandom | $urandom;

    `EXPECT_EQ(store_o, valid_i && done_o && access_i.write && !error_o)
    if (valid_i && done_o) begin
      `EXPECT(register_o == register && since_stop > 3)
      if (register >= REG_POSTED) `EXPECT(queues_settled_i && since_context > 1)
      if (register >= REG_RANGE) `EXPECT(!walking_i)
      if (register == REG_STOP_PLACING) `EXPECT(!deciding_i && write_free_i)
      if (register == REG_FORGET_READS) `EXPECT(!deciding_i)
      if (register == REG_FORGET_ROUND_TRIP) `EXPECT(!storing_round_trip_i)
      if (register == REG_TRANSMIT) `EXPECT(tx_free_i && (write_free_i || !order.after_writes))
      if (register inside {
            REG_FLUSH, REG_INTERRUPT, REG_CQ_CONTROL, REG_COMPLETE, REG_COMPLETE + 4, REG_PLACE, REG_WRITE
          }) begin
        `EXPECT(write_free_i)
      end
    end
    since_stop = store_o && register == REG_STOP_PLACING ? 1 : since_stop + 1;
    since_context = store_o && register inside {[REG_ROUTE : REG_CQS], REG_FORGET_ROUND_TRIP} ? 1 : since_context + 1;
  end

  task automatic perform(bit write, int register, logic [31:0] value);
    access_i = {write, 4'hF, offset_t'(CARD_REGISTERS + register), value};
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

  // What a register shows of the other blocks. It is negative for any other register.
  function automatic longint shown(int register);
    logic [31:0] packets = (64'(payload_i.length) + (1 << mtu_log_i) - 1) >> mtu_log_i;
    if (register inside {[REG_FRAME_WORDS : REG_FRAME_WORDS + 40]}) begin
      return headers_i.words[(register-REG_FRAME_WORDS)/4];
    end
    if (register inside {[REG_MISSED : REG_MISSED + 12]}) return range_i[8*(register-REG_MISSED)+:32];
    if (register inside {[REG_WQE : REG_WQE + 124]}) return wqe_i[8*(register-REG_WQE)+:32];
    case (register)
      REG_HART: return 3;
      REG_HARTS_LOG: return 2;
      REG_MAC_LOW: return CardMac[31:0];
      REG_MAC_HIGH: return CardMac[47:32];
      REG_FRAME_KIND: return headers_i.kind;
      REG_FRAME_OPCODE: return headers_i.opcode;
      REG_FRAME_FLAGS: return headers_i.flags;
      REG_FRAME_QPN: return headers_i.qpn;
      REG_FRAME_PSN: return {headers_i.psn, 8'b0};
      REG_FRAME_SOURCE: return headers_i.source;
      REG_FRAME_LENGTH: return headers_i.length;
      REG_FRAME_PAYLOAD: return frame_payload_i;
      REG_FRAME_PLACED: return placed_i;
      REG_FRAME_NEXT_PSN: return {next_psn_i, 8'b0};
      REG_ROUND_TRIP: return round_trip_i;
      REG_FRAME_FOLLOWS: return follows_i;
      REG_FETCHED: return fetched_i[31:0];
      REG_FETCHED + 4: return fetched_i[63:32];
      REG_ANSWERED_READS: return answered_i;
      REG_TX_ROOM: return tx_room_i;
      REG_POSTED: return sends.posted;
      REG_POSTED + 4: return receives.posted;
      REG_QUEUE_STATUS: return {sends.pushed, sends.fetching != 0};
      REG_QUEUE_STATUS + 4: return receives.fetching != 0;
      REG_RETIRED: return retired[0];
      REG_RETIRED + 4: return retired[1];
      REG_RETIRED_TICKS: return retired_ticks_i;
      REG_LOOKUP: return lookup_i;
      REG_LENGTH: return payload_i.length;
      REG_PACKETS: return {packets == 0 ? 24'd1 : packets[23:0], 8'b0};
      REG_IOVA_LOW: return payload_i.gathers[0].address[31:0];
      REG_MISSED_RIGHTS: return rights_i;
      default: return -1;
    endcase
  endfunction

  task automatic check_views();
    {headers_i, frame_payload_i, placed_i, follows_i, fetched_i, tx_room_i, retired, retired_ticks_i} = noise();
    {answered_i, sends, receives, lookup_i, payload_i, range_i, rights_i} = noise();
    {next_psn_i, round_trip_i} = noise();
    {wqe_i, mtu_log_i, frame_current_i} = {noise(), 4'(between(8, 12)), 1'b1};
    if (chance(50)) payload_i.length = below(3) << mtu_log_i | below(2);
    `CYCLES(1);
    for (int register = 0; register <= REG_TRANSMIT; register += 4) begin
      int other = between(REG_STOP_PLACING / 4, REG_TRANSMIT / 4) * 4;
      if (shown(register) >= 0) expect_load(register, shown(register));
      if (chance(30) && !(other inside {REG_FLUSH, REG_FETCH})) store(other, $urandom);
    end
    frame_current_i = 0;
    perform(1, chance(50) ? REG_PLACE : REG_ANSWER_READ, 0);
    `EXPECT(failed)
  endtask

  task automatic check_probe();
    store(chance(50) ? REG_FLUSH : REG_FETCH, 0);
    expect_load(REG_PROBE, ProbeBusy);
    {probed_i, probe_failed_i} = {1'b1, chance(50)};
    `CYCLES(1);
    probed_i = 0;
    expect_load(REG_PROBE, probe_failed_i ? ProbeFailed : ProbeDone);
  endtask

  task automatic expect_current(int number);
    expect_load(REG_EVENT_BLOCK, number % MAX_QPS / 4 * CARD_QP_BLOCK_SIZE);
    `EXPECT_EQ(current_o, number % MAX_QPS | 3)
  endtask

  task automatic check_notifications();
    notification_t notification = $urandom | 1 << 20;
    logic [1:0][31:0] tags = noise();
    message_t message = '0;
    {notified_i, notification_i, fault_tags_i} = {1'b1, notification, tags};
    store(REG_WAKE, 13);
    `EXPECT(!wake_o)
    expect_load(REG_PENDING, 2);
    store(REG_WAKE, 2);
    `EXPECT(wake_o)
    expect_load(REG_EVENT, EventNotification);
    expect_load(REG_EVENT_ENTRY, 0);
    {notification_i, fault_tags_i} = noise();
    expect_current(notification.number);
    expect_load(REG_PENDING, 0);
    expect_load(REG_NOTIFICATION, notification);
    for (int i = 0; i < 2; i++) expect_load(REG_FAULT_TAG + 4 * i, tags[i]);
    repeat (2) begin
      // The placer's report goes first.
      report_valid_i = chance(50);
      report_i = $urandom;
      {message.flags, message.number} = report_i;
      if (report_valid_i) u_messages.await(message);
      {message.flags, message.number} = $urandom;
      u_messages.await(message);
      store(REG_NOTIFY, {message.flags, message.number});
    end
    store(REG_SELECT, message.number);
    expect_current(message.number);
  endtask

  task automatic check_waiting();
    store(REG_WAKE, 15);
    access_i = {1'b0, 4'hF, offset_t'(CARD_REGISTERS + REG_EVENT), 32'b0};
    valid_i  = 1;
    `CYCLES(between(1, 9));
    `EXPECT(waiting_o && !done_o)
    from_peer_i = chance(50);
    headers_i.kind = from_peer_i || chance(50) ? FrameRoce : FrameArp;
    headers_i.opcode = below(32);
    frame_current_i = 1;
    expect_load(REG_EVENT, from_peer_i ? headers_i.opcode : EventOtherFrame);
    reliable_i = chance(70);
    expect_load(REG_EVENT_ENTRY, from_peer_i && reliable_i ? 4 * headers_i.opcode + 4 : 0);
    expect_current(headers_i.kind == FrameRoce ? headers_i.qpn : 0);
    expect_load(REG_PENDING, 1);
    {frame_current_i, has_wanted_room_i} = 2'b01;
    expect_load(REG_EVENT, EventTxRoom);
    has_wanted_room_i = 0;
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
    `EXPECT(ip_o == 0 && vlan_o == 0 && !passes_frames_o && state_o == 0 && !wake_o && &alarm_o)
    expect_load(REG_PROBE, ProbeDone);
    store(REG_IP, CardIp);
    for (int round = 1; round <= 60; round++) begin
      store(REG_STATE, round % 4);
      store(REG_VLAN, 67 * round);
      store(REG_PASSES_FRAMES, round % 2);
      check_views();
      check_probe();
      check_notifications();
      check_waiting();
      check_alarm();
      `EXPECT(state_o == round % 4 && ip_o == CardIp && vlan_o == 67 * round && passes_frames_o == round % 2)
      perform(round % 2, round < 3 ? REG_TRANSMIT + 4 : 2048 - 4 * round, 0);
      `EXPECT(failed)
    end
    `UNTIL(u_messages.drained());
    $finish;
  end
endmodule
