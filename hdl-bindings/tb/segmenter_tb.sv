`include "bench.svh"

// Packets and their pieces for random runs, then the order of flows: tickets, turns, urgent packets,
// aborts and the halt.
module segmenter_tb;
  `BENCH("segmenter", 1)

  localparam int Flows = 8;

  logic halt_i = 0, stalled = 0, offered, room_o, push_i, busy_o, packets_fit;
  logic [31:0] ip_i = CardIp;
  run_t run_i;
  logic packet_room_i, packet_push_o, urgent_room_i, urgent_push_o, piece_room_i, piece_push_o;
  packet_t packet_o;
  piece_t piece_o, pieces[$];

  segmenter u_block (.*);
  source #(run_t) u_runs (
      .clk_i  (hart_clk_i),
      .valid_o(offered),
      .data_o (run_i),
      .taken_i(push_i),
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
  throttle u_pieces (
      .clk_i,
      .open_o(piece_room_i)
  );

  assign push_i = offered && room_o;
  assign packet_room_i = packets_fit && !stalled;

  // A run's index in these is its destination QPN.
  run_t runs[$];
  int packets_seen[$], order[$];
  bit doomed[$], retired[$];
  logic [5:0] next_ticket[Flows], served[Flows];
  int unfinished = 0;

  // The flows are spread over the table, and 0 and 1 are the two of one QP.
  function automatic run_t stage(int flow, int bytes, int mtu_log, action_e action);
    run_t run = random_run(bytes, mtu_log, 0);
    run.qpn = runs.size();
    run.order.number = flow / 2 * 341;
    run.order.response = flow % 2;
    run.order.action = action;
    run.order.ticket = next_ticket[flow];
    next_ticket[flow] += action == ActionRun;
    unfinished += action != ActionAbort;
    runs.push_back(run);
    packets_seen.push_back(0);
    doomed.push_back(0);
    retired.push_back(0);
    return run;
  endfunction

  function automatic void start(int flow, int bytes, int mtu_log, action_e action);
    run_t run = stage(flow, bytes, mtu_log, action);
    u_runs.add(run);
  endfunction

  function automatic void check_pieces(run_t run, int from, int bytes);
    int at = from;
    while (at < from + bytes) begin
      piece_t piece;
      `EXPECT(pieces.size() != 0)
      piece = pieces.pop_front();
      `EXPECT(piece.bytes != 0 && at + piece.bytes <= from + bytes)
      `EXPECT_EQ(piece.address, payload_address(run, at))
      at += piece.bytes;
      `EXPECT_EQ(piece.address + piece.bytes - 48'd1, payload_address(run, at - 1))
      `EXPECT_EQ(piece.last, at == from + bytes)
    end
  endfunction

  function automatic void check_packet(packet_t packet);
    int   index = packet.qpn;
    run_t run = runs[index];
    int   flow = run.order.number / 341 * 2 + run.order.response;
    packet_t wanted = packet_of(run, packets_seen[index]), found = packet;
    Frame headers = headers_of(wanted);
    `EXPECT(index < runs.size() && !retired[index])
    `EXPECT_EQ(urgent_push_o, run.order.action == ActionUrgent)
    if (packet.fate.blank) begin
      {wanted.fate.blank, wanted.fate.retires} = '1;
      `EXPECT(doomed[index] && packet.bytes == 0 && packet.fate == wanted.fate)
    end else begin
      wanted.ip_length   = headers.get(16, 2);
      wanted.ip_checksum = headers.get(24, 2);
      for (int i = 0; i < CARD_HEAD_WORDS; i++)
      if (i >= wanted.word_count) found.words[i] = wanted.words[i];
      `EXPECT_EQ(found, wanted)
      check_pieces(run, packets_seen[index] << run.order.mtu_log, packet.bytes);
      packets_seen[index] = packets_seen[index] + 1;
      order.push_back(index);
      if (packet_push_o && !doomed[index]) begin
        `EXPECT_EQ(run.order.ticket, served[flow])
        served[flow] += packet.fate.retires;
      end
    end
    retired[index] = packet.fate.retires || urgent_push_o;
    unfinished -= retired[index];
  endfunction

  always @(posedge clk_i) begin
    if (rst_ni && (packet_push_o || urgent_push_o)) check_packet(packet_o);
    if (rst_ni && piece_push_o) pieces.push_back(piece_o);
  end

  initial begin
    run_t early;
    int first, flow, count;
    next_ticket = '{default: 0};
    served = '{default: 0};
    `UNTIL(rst_ni);

    for (int round = 0; round < 600; round++) begin
      count = chance(30) ? (between(1, 16) << 8) + between(-1, 1) : below(1 << between(1, 13));
      if (chance(10)) start(below(Flows), 0, 8, ActionUrgent);
      else start(below(Flows), count, between(8, 12), ActionRun);
      if (round % 20 == 19) `UNTIL(unfinished == 0);
    end
    start(0, CARD_MAX_RUN_BYTES, 12, ActionRun);
    `UNTIL(unfinished == 0);

    // A run waits for its ticket, however early it comes.
    pace = FullSpeed;
    order.delete();
    early = stage(2, 600, 8, ActionRun);
    start(2, 600, 8, ActionRun);
    `CYCLES(200);
    `EXPECT(order.size() == 0 && busy_o)
    u_runs.add(early);
    `UNTIL(unfinished == 0);

    // An urgent packet passes runs that have no room, and then those take turns.
    order.delete();
    stalled = 1;
    for (int i = 0; i < 3; i++) start(i, 10 << 8, 8, ActionRun);
    start(0, 0, 8, ActionUrgent);
    `UNTIL(unfinished == 3);
    stalled = 0;
    `UNTIL(unfinished == 0);
    for (int i = 1; i < 30; i++) `EXPECT(order[i] != order[i+1])

    // An abort retires the earlier runs of its flow, and spares its sibling and later runs.
    pace = Erratic;
    repeat (25) begin
      flow  = below(Flows);
      first = runs.size();
      count = between(1, CARD_MAX_FLOW_RUNS - 1);
      repeat (count) start(flow, 200 << 8, 8, ActionRun);
      start(flow ^ 1, 2000, 8, ActionRun);
      `UNTIL(u_runs.drained());
      `CYCLES(below(100));
      for (int i = 0; i < count; i++) doomed[first+i] = 1;
      start(flow, 0, 8, ActionAbort);
      served[flow] = next_ticket[flow];
      start(flow, 700, 8, ActionRun);
      `UNTIL(unfinished == 0);
      `EXPECT(packets_seen[first+count-1] < 200)
    end

    // A halted segmenter finishes its packet and no more.
    start(0, 100 << 8, 8, ActionRun);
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
