`include "bench.svh"

// From descriptors to frames, byte for byte: every payload length round a beat behind every length of
// header, long descriptors in many streams, ARP and ICMP, urgent packets, markers, faults, and the line
// rate.
module transmitter_tb;
  `BENCH("transmitter", 1)

  localparam int Streams = 8;

  logic halt_i = 0, landed_i = 0, dropping_i = 0;
  number_t landed_number_i = 0;
  logic [47:0] mac_i = CardMac;
  logic [31:0] ip_i = CardIp;
  logic offered, room_o, push_i, message_valid_o, message_taken_i, sent_o, busy_o;
  tx_op_t op_i;
  message_t message_o;
  logic request_valid_o, request_taken_i, reply_valid_i;
  read_request_t request_o;
  read_beat_t reply_i;
  logic tx_valid_o, tx_ready_i, tx_last_o, tx_user_o, listens;
  beat_t tx_data_o;
  logic [63:0] tx_keep_o;
  logic [22:0] now_i = 0;

  transmitter u_block (
      .sent_request_valid_o(),
      .sent_request_o(),
      .tx_priority_o(),
      .tx_loops_o(),
      .*
  );
  source #(tx_op_t) u_ops (
      .clk_i  (hart_clk_i),
      .valid_o(offered),
      .data_o (op_i),
      .taken_i(push_i),
      .*
  );
  host_reads u_host (
      .request_valid_i(request_valid_o),
      .request_i(request_o),
      .request_taken_o(request_taken_i),
      .reply_valid_o(reply_valid_i),
      .reply_o(reply_i),
      .*
  );
  mac u_mac (
      .valid_i(tx_valid_o),
      .ready_o(tx_ready_i),
      .data_i (tx_data_o),
      .keep_i (tx_keep_o),
      .last_i (tx_last_o),
      .user_i (tx_user_o),
      .*
  );
  throttle u_listener (
      .clk_i (hart_clk_i),
      .open_o(listens)
  );

  assign push_i = offered && room_o;
  assign message_taken_i = message_valid_o && listens;

  // A descriptor's index in these is its tag, and the end of its destination's MAC address.
  tx_op_t ops[$];
  int packets_seen[$], served[Streams];
  message_t awaited[$], heard[$];
  int unfinished = 0, uncounted = 0, discards = 0;

  function automatic void start(tx_op_t staged, int stream);
    tx_op_t op = staged;
    op.burst.tag = ops.size();
    op.burst.route.mac[23:0] = ops.size();
    {op.burst.number, op.burst.response} = stream;
    ops.push_back(op);
    packets_seen.push_back(0);
    u_ops.add(op);
    unfinished++;
  endfunction

  function automatic void check(Frame frame, bit discarded);
    int index = frame.get(3, 3);
    tx_op_t op = ops[index];
    packet_t packet = packet_of(op, packets_seen[index]);
    Frame wanted = headers_of(packet);
    `EXPECT(index < ops.size() && packets_seen[index] < packets_in(op) && !op.burst.blank)
    for (int i = 0; i < packet.bytes; i++) begin
      iova_t address = payload_address(op, (packets_seen[index] << op.burst.mtu_log) + i);
      wanted.put(1, memory_byte(address));
      packet.fate.faulted |= unmapped(address);
    end
    if (packet.fate.kind == FrameRoce) begin
      wanted.put(-packet.bytes & 3, 0);
      wanted.put_icrc();
    end
    `EXPECT_EQ(discarded, packet.fate.faulted)
    if (!discarded) frame.expect_same(wanted);

    if (packet.fate.retires || discarded) awaited.push_back(message_of(packet.fate));
    packets_seen[index] = packets_seen[index] + 1;
    unfinished -= packets_seen[index] == packets_in(op);
    uncounted += !discarded;
    discards += discarded;
  endfunction

  // Each stream retires in order. A marker has no frame, so nothing awaits its message.
  function automatic void hear(message_t message);
    tx_op_t op = ops[message.value];
    int stream = {op.burst.number, op.burst.response};
    if (message.news != NewsNone) begin
      `EXPECT(int'(message.value) > served[stream])
      served[stream] = message.value;
    end
    if (op.burst.blank) begin
      packet_t packet = packet_of(op, 0);
      `EXPECT_EQ(message, message_of(packet.fate))
      unfinished--;
    end else begin
      heard.push_back(message);
    end
  endfunction

  always @(posedge hart_clk_i) if (rst_ni && message_taken_i) hear(message_o);

  always @(negedge clk_i) begin
    if (rst_ni) uncounted -= sent_o;
    if (u_mac.frames.size() != 0) begin
      check(u_mac.frames[0], u_mac.discarded[0]);
      u_mac.frames.delete(0);
      u_mac.discarded.delete(0);
    end
    if (heard.size() != 0 && awaited.size() != 0) begin
      `EXPECT_EQ(heard[0], awaited[0])
      heard.delete(0);
      awaited.delete(0);
    end
  end

  initial begin
    // One for each length of extension headers.
    logic [6:0][7:0] opcodes = 56'h13_0B_0A_65_64_05_04;
    tx_op_t op;
    time began;
    served = '{default: -1};
    `UNTIL(rst_ni);
    for (int round = 0; round < 1400; round++) begin
      if (round < 7 * 132) begin
        op = random_descriptor(round / 7, 8, 0);
        {op.burst.opcode, op.burst.ends, op.cursor.starts} = {opcodes[round%7], 2'b11};
        op.burst.unreliable &= op.burst.opcode <= 'h0B;
      end else begin
        op = random_descriptor(below(1 << between(1, 13)), between(8, 12), chance(15));
        if (chance(20)) begin
          op.cursor.bytes %= 200;
          op.burst.kind = frame_kind_e'(between(FrameArp, FrameIcmp));
        end
        if (chance(30)) begin
          op.cursor.bytes = 0;
          op.burst.blank = chance(30);
          op.action = op.burst.blank ? ActionMarker : ActionUrgent;
        end
      end
      start(op, below(Streams));
      if (round % 100 == 99) `UNTIL(unfinished == 0);
    end
    `UNTIL(unfinished == 0);

    // A packet of 4 KiB lasts 83 cycles on the wire, and the first waits for the host.
    pace  = FullSpeed;
    began = $time;
    op    = random_descriptor(CARD_MAX_BURST_BYTES, 12, 0);
    start(op, 0);
    `UNTIL(unfinished == 0);
    `EXPECT(($time - began) / 2 < 64 * 83 + 200)

    `CYCLES(50);
    `EXPECT(!busy_o && heard.size() == 0 && awaited.size() == 0 && uncounted == 0 && discards != 0)
    $finish;
  end
endmodule
