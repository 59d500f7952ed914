`include "bench.svh"

// The placer with the QPs' contexts. Admitted packets are placed one after another, never up to the end
// of their memory. Any packet that differs in one respect becomes the current frame, with the count of
// those placed, as does every packet after a stop. A stranger's frame disturbs no admission.
// The response to a QP's oldest READ is placed whole and reported, if it is exactly what was asked for, be
// that a part or a rest. A mark on a peer's frame is reported once, and changes nothing else.
// As many packets as firmware says are skipped, while each has the next PSN and is no acknowledgement.
// A UC QP's requests are placed alike, and a packet of the other transport is a stranger's.
module placer_tb;
  `BENCH("placer", 1)

  // Odd streams are the responses of the QP whose requests are the stream before. The last QP is never
  // given a context, and the one before it is of UC.
  localparam int Streams = 12, UcQp = Streams / 2 - 2;

  typedef struct packed {
    headers_t next;
    iova_t address;
    int room, placed;
    bit admitted;
  } stream_t;

  logic frame_valid_i = 0, frame_pop_o, place_valid_o, place_taken_i = 0, current_o, from_peer_o;
  logic finish_i = 0, admit_i, follows_o, deciding_o, filter_read, store_i = 0;
  length_t skip_i = 0;
  logic place_skips_o, is_plain_read_i, report_valid_o, report_taken_i = 0;
  logic [7:0] answered_o;
  notification_t report_o;
  logic [23:0] next_psn_o;
  logic [3:0] mtu_log_i;
  headers_t headers_i;
  length_t payload_o;
  logic [6:0] placed_o;
  logic [8:0] filter_index, current_i;
  logic [31:0] room_i, register_i, value_i;
  iova_t address_i, left_off_o;
  qp_filter_t filter;
  qp_context_t context_o, contexts[Streams/2];

  placer #(
      .HARTS(2)
  ) u_block (
      .filter_read_o(filter_read),
      .filter_index_o(filter_index),
      .filter_i(filter),
      .*
  );
  qp_contexts #(
      .Qps(MAX_QPS / 2)
  ) u_contexts (
      .filter_read_i(filter_read),
      .filter_index_i(filter_index),
      .filter_o(filter),
      .*
  );

  stream_t streams[Streams];
  int placed = 0, uc_placed = 0, pops = 0, most_placed = 0, whole = 0;

  assign mtu_log_i = context_o.settings.mtu_log;

  task automatic store(int register, int value);
    {store_i, register_i, value_i} = {1'b1, register, value};
    `CYCLES(1);
    store_i = 0;
  endtask

  function automatic int transport_of(int s);
    return s / 2 == UcQp ? 'h20 : 0;
  endfunction

  task automatic connect(int qp);
    qp_context_t made = noise();
    logic [7:0][31:0] words;
    made.qpn[9:0] = qp * 200 + 1;
    made.settings.mtu_log = between(8, 12);
    made.settings.connected = qp < Streams / 2 - 1;
    made.settings.unreliable = qp == UcQp;
    contexts[qp] = made;
    words = {32'(made.cqs), 32'(made.settings), 32'(made.qpn), 32'(made.peer_qpn), 128'(made.route)};
    current_i = qp * 100;
    for (int i = 0; i < 8 && made.settings.connected; i++) begin
      {store_i, register_i, value_i} = {1'b1, REG_ROUTE + 4 * i, words[i]};
      `CYCLES(1);
    end
    store(REG_FORGET_READS, 0);
    `CYCLES(1);
    if (made.settings.connected) `EXPECT_EQ(context_o, made)
    for (int s = 2 * qp; s < 2 * qp + 2; s++) begin
      streams[s] = '0;
      streams[s].next.qpn = made.qpn;
      streams[s].next.source = made.route.ip;
      streams[s].next.length = 1 << made.settings.mtu_log;
      streams[s].next.opcode = s % 2 == 1 ? 'h0E : 'h01 + transport_of(s);
    end
  endtask

  function automatic logic [7:0] opcode_for(int s);
    if (s % 2 == 1) return between('h0D, 'h12);
    return transport_of(s) + (chance(70) ? between(0, 'h0C) : between('h13, 'h1F));
  endfunction

  task automatic expect_placed(int s);
    `EXPECT(place_valid_o && !place_skips_o && !current_o && deciding_o)
    `EXPECT(left_off_o == streams[s].address && payload_o == headers_i.length)
    place_taken_i = 1;
    streams[s].address += headers_i.length;
    streams[s].room -= headers_i.length;
    streams[s].next.psn++;
    streams[s].placed++;
    placed++;
    uc_placed += s / 2 == UcQp;
    if (streams[s].placed > most_placed) most_placed = streams[s].placed;
  endtask

  task automatic expect_current(int s);
    stream_t stream = streams[s];
    int opcode = int'(headers_i.opcode) - transport_of(s);
    int payload = int'(headers_i.length) - 4 * words_behind(opcode);
    bit from_peer = headers_i.kind == FrameRoce && contexts[s/2].settings.connected && payload >= 0
        && headers_i.source == stream.next.source && headers_i.qpn == stream.next.qpn
        && opcode >= 0 && opcode < (s / 2 == UcQp ? 'h0C : 'h20);
    `EXPECT(current_o && !place_valid_o && !deciding_o)
    `EXPECT_EQ(from_peer_o, from_peer)
    `EXPECT_EQ(follows_o, from_peer && stream.admitted && headers_i.psn == stream.next.psn
               && payload <= stream.room)
    if (follows_o) `EXPECT_EQ(left_off_o, stream.address)
    {finish_i, admit_i, address_i} = {1'b1, chance(90), random_address(0)};
    room_i = payload + (below(chance(20) ? 200 : 8) << contexts[s/2].settings.mtu_log) + below(2);
    if (from_peer) begin
      `EXPECT(placed_o == stream.placed && payload_o == payload)
      if (stream.placed != 0) `EXPECT_EQ(next_psn_o, stream.next.psn)
      stream.next.psn = headers_i.psn + 1;
      if (s % 2 == 0) stream.next.opcode = transport_of(s) + (opcode inside {'h06, 'h07} ? 'h07 : 'h01);
      stream.address = address_i + payload;
      stream.room = room_i - payload;
      stream.placed = 0;
      stream.admitted = admit_i;
      streams[s] = stream;
    end
  endtask

  task automatic stop();
    for (int s = 0; s < Streams; s++) streams[s].admitted = 0;
    store(REG_STOP_PLACING, 0);
  endtask

  // Offers `headers_i`, perhaps with a mark, and waits for the verdict.
  task automatic offer();
    bit is_marked = chance(10), is_reported;
    {frame_valid_i, headers_i.marked} = {1'b1, is_marked};
    `UNTIL(place_valid_o || current_o || report_valid_o);
    is_reported = report_valid_o;
    if (is_reported) begin
      `CYCLES(below(3));
      `EXPECT(deciding_o && report_o == {16'h4000, number_t'(headers_i.qpn)})
      report_taken_i = 1;
      `CYCLES(1);
      report_taken_i = 0;
    end
    `EXPECT_EQ(is_reported, is_marked && from_peer_o)
  endtask

  task automatic receive(int s, bit disturbed);
    bit is_next;
    headers_i = streams[s].next;
    case (disturbed ? below(10) : -1)
      0: headers_i.kind = frame_kind_e'(between(FrameArp, FrameEthernet));
      1: headers_i.source ^= 1 << below(32);
      2: headers_i.qpn ^= 1 << between(NumberBits, 23);
      3: headers_i.psn ^= 1 << below(24);
      4: headers_i.psn = -between(1, 3);
      5: headers_i.opcode = opcode_for(s);
      6: headers_i.opcode ^= 'h20 << below(3);
      7: headers_i.length ^= 1 << below(13);
      8: {headers_i.opcode, headers_i.length} = {opcode_for(s), length_t'(below(32))};
      9: headers_i.flags.ack_request = 1;
      default: ;
    endcase
    is_next = headers_i == streams[s].next;
    offer();
    `CYCLES(below(2) * below(4));
    if (is_next && streams[s].admitted && streams[s].placed < CARD_MAX_PLACED
        && headers_i.length < streams[s].room) begin
      expect_placed(s);
    end else begin
      // The registers rely on a new verdict three cycles after a stop.
      if (disturbed && chance(3)) begin
        stop();
        `CYCLES(3);
      end
      expect_current(s);
    end
    `CYCLES(1);
    {frame_valid_i, place_taken_i, finish_i} = '0;
  endtask

  task automatic check_opcodes(int qp);
    for (int opcode = 0; opcode < 256; opcode++) begin
      int s = 2 * qp + (opcode inside {['h0D : 'h12]});
      headers_i = streams[s].next;
      {headers_i.opcode, headers_i.flags.ack_request} = {8'(opcode), 1'b1};
      offer();
      expect_current(s);
      `CYCLES(1);
      {frame_valid_i, finish_i} = '0;
    end
  endtask

  // Offers a packet of a response, which is placed at `address` or else becomes current.
  task automatic respond(bit is_placed, iova_t address, int count, bit answers);
    offer();
    `EXPECT_EQ(place_valid_o, is_placed)
    if (is_placed) `EXPECT(left_off_o == address && !place_skips_o)
    else if (from_peer_o) `EXPECT_EQ(placed_o, count)
    if (!is_placed && answers) store(REG_ANSWER_READ, 0);
    {place_taken_i, finish_i, admit_i} = {is_placed, !is_placed, 1'b0};
    `CYCLES(1);
    {frame_valid_i, place_taken_i, finish_i} = '0;
    `CYCLES(below(3));
    `EXPECT_EQ(report_valid_o, is_placed && answers)
    if (report_valid_o) `EXPECT(deciding_o && report_o == {16'h0002, number_t'(headers_i.qpn)})
    report_taken_i = report_valid_o;
    `CYCLES(1);
    report_taken_i = 0;
  endtask

  // Sends a whole response. If one packet is flawed, it and the rest are left to firmware.
  task automatic answer(int qp, expected_t read);
    int mtu = 1 << contexts[qp].settings.mtu_log, packets = read.bytes == 0 ? 1 : (read.bytes + mtu - 1) / mtu;
    int flawed = chance(25) ? below(packets) : packets;
    bit is_placing = read.admitted;
    for (int i = 0; i < packets; i++) begin
      bit is_last = i == packets - 1, is_middle = i != 0 && !is_last;
      int count = is_placing && i != 0, flaw = i == flawed ? below(is_middle ? 3 : 4) : -1;
      headers_i = streams[2*qp+1].next;
      headers_i.psn = read.psn + i;
      headers_i.opcode = packets == 1 ? 'h10 : i == 0 ? 'h0D : is_last ? 'h0F : 'h0E;
      headers_i.length = smaller(mtu, read.bytes - i * mtu) + (is_middle ? 0 : 4);
      case (flaw)
        0: headers_i.psn ^= 1 << below(24);
        1: headers_i.length++;
        2: headers_i.opcode = is_last ? 'h11 : 'h10;
        3: headers_i.words[0] = between(1, 7) << 29;
        default: ;
      endcase
      is_placing &= i != flawed;
      respond(is_placing, read.address + i * mtu, count, is_last);
    end
    whole += is_placing;
  endtask

  // Makes up a READ, which may be a part of what the lookup has found, and stores it to this register.
  task automatic ask(int qp, int register, logic [7:0] number, output expected_t read);
    int mtu_log = contexts[qp].settings.mtu_log, packets = chance(30) ? between(1, 4) : 0;
    read = noise();
    read.admitted = chance(85);
    read.address = random_address(0);
    read.bytes = (below(chance(5) ? 80 : 4) << mtu_log) + below(2) * below(256);
    {is_plain_read_i, address_i, room_i} = {read.admitted, read.address, read.bytes};
    if (packets != 0) begin
      store(REG_READ_PACKETS, packets);
      read.bytes = smaller(read.bytes, packets << mtu_log);
    end
    store(register, {read.psn, number});
  endtask

  task automatic check_reads(int qp);
    expected_t reads[$], asked;
    int count = between(1, MAX_READS);
    logic [7:0] first;
    current_i = qp * 100;
    if (chance(2)) store(REG_FORGET_READS, 0);
    `CYCLES(2);
    first = answered_o;
    reads.delete();
    for (int i = 0; i < count; i++) begin
      ask(qp, REG_EXPECT_RESPONSE, first + i, asked);
      reads.push_back(asked);
    end
    if (chance(50)) begin
      int again = below(count);
      ask(qp, REG_EXPECT_REST, first + again, asked);
      reads[again] = asked;
    end
    for (int i = 0; i < count; i++) begin
      if (chance(2)) begin
        stop();
        for (int j = 0; j < count; j++) begin
          expected_t read = reads[j];
          read.admitted = 0;
          reads[j] = read;
        end
      end
      // A run of duplicates that reaches an admitted response ends there.
      if (reads[i].admitted && chance(30)) begin
        headers_i = streams[2*qp+1].next;
        headers_i.psn = reads[i].psn - 1;
        pass(0, 1);
      end
      answer(qp, reads[i]);
      `EXPECT_EQ(answered_o, 8'(first + i + 1))
    end
    // Nothing is in flight, so a duplicate goes nowhere, although its entry is still there.
    headers_i.opcode = 'h10;
    {headers_i.psn, headers_i.length, headers_i.words[0]} = {reads[0].psn, length_t'(reads[0].bytes % 4096 + 4), 32'b0};
    respond(0, 0, 0, 0);
  endtask

  // Offers `headers_i`. If it becomes current, firmware has `count` more skipped.
  task automatic pass(bit is_skipped, int count);
    offer();
    `EXPECT(is_skipped ? place_valid_o && place_skips_o : current_o)
    {place_taken_i, finish_i, admit_i, skip_i} = {is_skipped, !is_skipped, 1'b0, length_t'(count)};
    `CYCLES(1);
    {frame_valid_i, place_taken_i, finish_i, skip_i} = '0;
  endtask

  task automatic check_skips(int s);
    int count = below(12), ending = below(5), skipped = ending == 0 ? count : below(count + 1);
    logic [23:0] after;
    headers_i = streams[s].next;
    headers_i.psn = chance(10) ? -below(6) : $urandom;
    pass(0, count);
    repeat (skipped) begin
      headers_i.psn++;
      headers_i.opcode = s % 2 == 1 ? between('h0D, 'h10) : opcode_for(s);
      pass(1, 5);
    end
    headers_i.psn++;
    after = headers_i.psn;
    case (ending)
      1: headers_i.psn ^= 1 << below(24);
      2: stop();
      3: begin
        if (s % 2 == 1) headers_i.opcode = between('h11, 'h12);
        else headers_i.psn--;
      end
      4: begin
        headers_i.source++;
        pass(0, 0);
        headers_i.source--;
        repeat (count - skipped) begin
          pass(1, 0);
          headers_i.psn++;
          after = headers_i.psn;
        end
      end
      default: ;
    endcase
    pass(0, 0);
    `EXPECT(next_psn_o == after && placed_o == 0)
  endtask

  always @(posedge clk_i) if (rst_ni) pops += frame_pop_o;

  initial begin
    `UNTIL(rst_ni);
    for (int qp = 0; qp < Streams / 2; qp++) connect(qp);
    for (int round = 1; round <= 12000; round++) begin
      receive(below(Streams), round < 8000 && chance(20));
      `EXPECT_EQ(pops, round)
      if (round < 4000 && chance(1)) stop();
    end
    `EXPECT(placed > 4000 && uc_placed > 300 && most_placed == CARD_MAX_PLACED)
    for (int qp = UcQp - 1; qp <= UcQp + 1; qp++) check_opcodes(qp);
    for (int qp = 0; qp < Streams / 2 - 1; qp++) connect(qp);
    repeat (300) check_reads(below(UcQp));
    `EXPECT(whole > 1000)
    repeat (600) check_skips(below(2 * UcQp));
    $finish;
  end
endmodule
