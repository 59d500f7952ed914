`include "bench.svh"

// The scheduler with the segmenter. Packets and their pieces for random descriptors, each of which
// retires once and in the order of its stream, at any pace; then turns, urgent packets, aborts and the halt.
module tx_scheduler_tb;
  `BENCH("tx_scheduler", 1)

  localparam int Streams = 8;

  logic halt_i = 0, stalled = 0, valid_i, pop_o, busy_o, packets_fit;
  logic store, cut, discard, urgent, done, finished;
  logic [6:0] descriptor;
  logic [22:0] now_i = 0;
  units_t units;
  tx_op_t op_i;
  logic packet_room_i, packet_push_o, urgent_room_i, urgent_push_o, piece_push_o;
  packet_t packet_o;
  piece_t piece_o, pieces[$];

  tx_scheduler u_block (
      .action_i(op_i.action),
      .stream_i({op_i.burst.number, op_i.burst.response}),
      .pace_i(pace_t'(op_i.cursor.psn)),
      .units_i(units),
      .index_o(descriptor),
      .store_o(store),
      .cut_o(cut),
      .discard_o(discard),
      .urgent_o(urgent),
      .done_i(done),
      .finished_i(finished),
      .*
  );
  segmenter u_segmenter (
      .ip_i(CardIp),
      .index_i(descriptor),
      .store_i(store),
      .burst_i(op_i.burst),
      .cursor_i(op_i.cursor),
      .cut_i(cut),
      .discard_i(discard),
      .urgent_i(urgent),
      .done_o(done),
      .finished_o(finished),
      .units_o(units),
      .*
  );
  source #(tx_op_t) u_ops (
      .valid_o(valid_i),
      .data_o (op_i),
      .taken_i(pop_o),
      .*
  );
  throttle u_packets (
      .clk_i,
      .open_o(packets_fit)
  );
  throttle u_urgent (
      .clk_i,
      .open_o(urgent_room_i)
  );

  assign packet_room_i = packets_fit && !stalled;

  always @(posedge hart_clk_i) now_i <= now_i + 1;

  // A descriptor's index in these is its tag.
  tx_op_t ops[$];
  int packets_seen[$], order[$], before_it[$], newest[Streams];
  bit doomed[$], retired[$];
  int unfinished = 0;

  // The streams are spread over the table, and 0 and 1 are the two of one QP.
  task automatic start(int stream, int bytes, int mtu_log, action_e action);
    tx_op_t op = random_descriptor(bytes, mtu_log, 0);
    op.action = action;
    op.burst.tag = ops.size();
    op.burst.number = stream / 2 * 341;
    op.burst.response = stream % 2;
    op.burst.blank = action == ActionMarker;
    // The tag is taken, so the pace goes in the PSN.
    if (action == ActionPace) op.cursor.psn = bytes;
    before_it.push_back(action == ActionUrgent ? -1 : newest[stream]);
    if (action inside {ActionQueue, ActionMarker}) newest[stream] = ops.size();
    unfinished += !(action inside {ActionAbort, ActionPace});
    ops.push_back(op);
    packets_seen.push_back(0);
    doomed.push_back(0);
    retired.push_back(action inside {ActionAbort, ActionPace});
    u_ops.add(op);
  endtask

  function automatic void check_pieces(tx_op_t op, int from, int bytes);
    int at = from;
    while (at < from + bytes) begin
      piece_t piece;
      `EXPECT(pieces.size() != 0)
      piece = pieces.pop_front();
      `EXPECT(piece.bytes != 0 && at + piece.bytes <= from + bytes)
      `EXPECT_EQ(piece.address, payload_address(op, at))
      at += piece.bytes;
      `EXPECT_EQ(piece.address + piece.bytes - 48'd1, payload_address(op, at - 1))
      `EXPECT_EQ(piece.last, at == from + bytes)
    end
  endfunction

  function automatic void check_packet(packet_t packet);
    int index = packet.fate.tag;
    tx_op_t op = ops[index];
    packet_t wanted = packet_of(op, packets_seen[index]), found = packet;
    Frame headers = headers_of(wanted);
    `EXPECT(index < ops.size() && !retired[index])
    `EXPECT(before_it[index] < 0 || retired[before_it[index]])
    `EXPECT_EQ(urgent_push_o, op.action == ActionUrgent)
    `EXPECT_EQ(packet.fate.blank, op.burst.blank || doomed[index])
    if (packet.fate.blank) begin
      {wanted.fate.blank, wanted.fate.retires} = '1;
      wanted.fate.ack_request = op.burst.flags.ack_request;
      `EXPECT(packet.bytes == 0 && packet.fate == wanted.fate)
    end else begin
      wanted.ip_length   = headers.get(16, 2);
      wanted.ip_checksum = headers.get(24, 2);
      for (int i = wanted.word_count; i < CARD_EXTENSION_WORDS; i++) found.words[i] = wanted.words[i];
      `EXPECT_EQ(found, wanted)
      `EXPECT_EQ(units, packet.bytes == 0 ? 1 : (packet.bytes + 63) / 64)
      check_pieces(op, packets_seen[index] << op.burst.mtu_log, packet.bytes);
      packets_seen[index] = packets_seen[index] + 1;
      order.push_back(index);
    end
    retired[index] = packet.fate.retires || urgent_push_o;
    unfinished -= retired[index];
  endfunction

  always @(posedge clk_i) begin
    if (rst_ni && (packet_push_o || urgent_push_o)) check_packet(packet_o);
    if (rst_ni && piece_push_o) pieces.push_back(piece_o);
    if (rst_ni && pop_o && op_i.action == ActionAbort) begin
      for (int i = before_it[op_i.burst.tag]; i >= 0; i = before_it[i]) doomed[i] = 1;
    end
  end

  initial begin
    int count, sort;
    newest = '{default: -1};
    `UNTIL(rst_ni);

    // An abort retires what its stream has queued, and spares its sibling and later descriptors.
    for (int round = 0; round < 2400; round++) begin
      count = chance(30) ? (between(1, 16) << 8) + between(-1, 1) : below(1 << between(1, 13));
      sort = below(100);
      if (chance(5)) start(below(Streams), below(2) * below(1500), 12, ActionPace);
      if (sort < 80) start(below(Streams), count, between(8, 12), ActionQueue);
      else start(below(Streams), 0, 8, sort < 90 ? ActionUrgent : sort < 96 ? ActionMarker : ActionAbort);
      while (unfinished == CARD_TX_DESCRIPTORS || round / 300 % 2 == 1 && unfinished > 2) `CYCLES(1);
    end
    for (int i = 0; i < Streams; i++) start(i, 0, 12, ActionPace);
    start(0, CARD_MAX_BURST_BYTES, 12, ActionQueue);
    `UNTIL(unfinished == 0);

    // An urgent packet passes streams that have no room, and then those take turns.
    pace = FullSpeed;
    order.delete();
    stalled = 1;
    for (int i = 0; i < 4; i++) start(i % 3, i < 3 ? 10 << 8 : 0, 8, i < 3 ? ActionQueue : ActionUrgent);
    `UNTIL(unfinished == 3);
    stalled = 0;
    `UNTIL(unfinished == 0);
    for (int i = 1; i < 29; i++) `EXPECT(order[i] != order[i+1] && order[i] != order[i+2])

    // A flood of urgent packets does not starve a stream.
    count = ops.size();
    for (int i = 0; i < 40; i++) start(0, i == 0 ? 10 << 8 : 0, 8, i == 0 ? ActionQueue : ActionUrgent);
    `UNTIL(retired[count]);
    `EXPECT(unfinished > 20)
    `UNTIL(unfinished == 0);

    // A halted scheduler finishes its packet and no more.
    start(0, 100 << 8, 8, ActionQueue);
    `UNTIL(packet_push_o);
    halt_i = 1;
    `UNTIL(!busy_o);
    `CYCLES(1);
    order.delete();
    `CYCLES(200);
    `EXPECT(order.size() == 0 && pieces.size() == 0)
    $finish;
  end
endmodule
