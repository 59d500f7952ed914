`include "bench.svh"

// The descriptor that each order makes, from staged words or from a WQE, and the count of room and the
// tags that retiring leaves.
module tx_port_tb;
  `BENCH("tx_port")

  logic store_i = 0, message_valid_i = 0, has_wanted_room_o, valid_o, taken_i;
  logic [31:0] ticks_i, register_i, value_i, retired_o[2], retired_ticks_o;
  number_t current_i;
  qp_context_t context_i;
  payload_t payload_i;
  logic [1023:0] wqe_i;
  message_t message_i;
  logic [7:0] room_o;
  tx_op_t op_o, staged;

  tx_port #(.HARTS(4)) u_block (.*);
  sink #(tx_op_t) u_ops (
      .valid_i(valid_o),
      .data_i (op_o),
      .taken_o(taken_i),
      .*
  );

  int room = CARD_TX_DESCRIPTORS, wanted_room = 0;

  task automatic store(int register, int value);
    {store_i, register_i, value_i} = {1'b1, register, value};
    `CYCLES(1);
    store_i = 0;
  endtask

  task automatic stage();
    staged = noise();
    wanted_room = chance(20) ? 0 : room + below(2);
    store(REG_TX_ROOM_WANTED, wanted_room);
    store(REG_PSN, {staged.cursor.psn, 8'b0});
    store(REG_TAG, staged.burst.tag);
    for (int i = 0; i < CARD_EXTENSION_WORDS; i++) store(REG_EXTENSION + 4 * i, staged.burst.extension[i]);
  endtask

  task automatic transmit();
    // By the WQE's opcode.
    logic [15:0][7:0] opcodes = 128'h1D_00_00_00_00_00_17_00_00_14_13_0C_05_04_0B_0A;
    transmit_t order = $urandom;
    tx_op_t op = staged;
    int verb = chance(10) ? 9 : chance(10) ? 15 : below(7);
    {wqe_i, current_i} = {noise(), number_t'($urandom)};
    {context_i, payload_i} = noise();
    wqe_i[7:0] = verb;
    context_i.settings.mtu_log = between(8, 12);
    payload_i.length = below(CARD_MAX_BURST_BYTES + 1);
    if (chance(50)) payload_i.offset = 0;
    order.kind = chance(80) ? FrameRoce : between(FrameArp, FrameEthernet);
    order.action = below(ActionPace + 1);
    order.opcode = chance(20) ? 'h64 : chance(10) ? 'h81 : below('h15);
    order.packets = chance(50) ? 0 : between(1, 64);

    op.action = action_e'(order.action);
    op.after_writes = order.after_writes;
    op.burst.number = current_i;
    op.burst.response = order.response;
    op.burst.kind = frame_kind_e'(order.kind);
    op.burst.blank = op.action == ActionMarker;
    op.burst.notify = order.notify;
    op.burst.route = context_i.route;
    op.burst.qpn = context_i.peer_qpn;
    op.burst.mtu_log = context_i.settings.mtu_log;
    op.burst.opcode = order.from_wqe ? opcodes[verb] : order.opcode;
    op.burst.unreliable = context_i.settings.unreliable && op.burst.opcode != 'h81;
    op.burst.flags.ack_request = order.ack_request && !context_i.settings.unreliable;
    op.burst.flags.solicited = order.from_wqe ? wqe_i[10] && verb inside {1, 2, 3, 9} : order.solicited;
    op.burst.ends = order.packets == 0;
    op.burst.is_repeat = order.is_repeat;
    if (op.action == ActionUrgent) op.burst.route.traffic_class[1:0] = 0;
    if (op.burst.opcode == 'h81) {op.burst.route.traffic_class, op.burst.flags} = {8'hC0, 2'b0};
    if (order.from_wqe) begin
      {op.burst.extension[0], op.burst.extension[1]} = wqe_i[64+:64] + payload_i.offset;
      op.burst.extension[2] = wqe_i[128+:32];
      {op.burst.extension[3], op.burst.extension[4]} =
          verb inside {5, 6} ? wqe_i[192+:64] : {payload_i.length, wqe_i[32+:32]};
      if (verb == 4 && !op.burst.ends) begin
        op.burst.extension[3] = smaller(payload_i.length, int'(order.packets) << op.burst.mtu_log);
      end
      {op.burst.extension[5], op.burst.extension[6]} = wqe_i[256+:64];
    end
    op.cursor.starts = payload_i.offset == 0;
    op.cursor.gathers = payload_i.gathers;
    op.cursor.bytes = op.burst.ends ? payload_i.length : int'(order.packets) << op.burst.mtu_log;
    if (op.action != ActionQueue || order.kind == FrameRoce && op.burst.opcode inside {'h0C, ['h11 : 'h14], 'h81}) begin
      op.cursor.bytes = 0;
    end
    u_ops.await(op);
    room -= op.action inside {ActionQueue, ActionMarker};
    store(REG_TRANSMIT, order);
  endtask

  task automatic hear(news_e news);
    {message_i, ticks_i} = noise();
    {message_valid_i, message_i.news} = {1'b1, news};
    room += news inside {NewsRequestRetired, NewsResponseRetired};
    if (chance(50)) transmit();
    else `CYCLES(1);
    {message_valid_i, current_i} = {1'b0, message_i.number};
    `CYCLES(1);
    if (news == NewsRequestRetired) `EXPECT(retired_o[0] == message_i.value && retired_ticks_o == ticks_i)
    else `EXPECT(retired_o[0] != message_i.value)
    `EXPECT_EQ(retired_o[1] == message_i.value, news == NewsResponseRetired)
  endtask

  initial begin
    `UNTIL(rst_ni);
    `EXPECT(room_o == room && !has_wanted_room_o)
    for (int round = 0; round < 3000; round++) begin
      // What is staged outlives the descriptor.
      if (round % 3 == 0) stage();
      if (room < between(2, CARD_TX_DESCRIPTORS)) hear(news_e'(between(NewsReceiveFetched, NewsProbed)));
      else transmit();
      while (valid_o) `CYCLES(1);
      `EXPECT(u_ops.drained() && room_o == room)
      `EXPECT_EQ(has_wanted_room_o, wanted_room != 0 && room >= wanted_room)
    end
    $finish;
  end
endmodule
