`include "bench.svh"

// From runs to frames, byte for byte: every payload length round a beat behind every length of
// head, long runs on many flows, ARP and ICMP, urgent packets, faults, and the line rate.
module transmitter_tb;
  `BENCH("transmitter", 1)

  localparam int Flows = 8;

  logic halt_i = 0;
  logic [47:0] mac_i = CardMac;
  logic [31:0] ip_i = CardIp;
  logic offered, room_o, push_i, message_valid_o, message_taken_i, sent_o, busy_o;
  run_t run_i;
  message_t message_o;
  logic request_valid_o, request_taken_i, reply_valid_i;
  read_request_t request_o;
  read_beat_t reply_i;
  logic tx_valid_o, tx_ready_i, tx_last_o, tx_user_o, listens;
  beat_t tx_data_o;
  logic [63:0] tx_keep_o;

  transmitter u_block (.*);
  source #(run_t) u_runs (
      .clk_i  (hart_clk_i),
      .valid_o(offered),
      .data_o (run_i),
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

  // A run's index in these is the end of its destination's MAC address.
  run_t runs[$];
  int packets_seen[$];
  logic [5:0] next_ticket[Flows], served[Flows];
  message_t awaited[$], heard[$];
  int unfinished = 0, uncounted = 0, discards = 0;

  function automatic void start(run_t staged, int flow);
    run_t run = staged;
    run.route.mac[23:0] = runs.size();
    {run.order.number, run.order.response} = flow;
    run.order.ticket = next_ticket[flow];
    if (run.order.action == ActionRun) next_ticket[flow]++;
    runs.push_back(run);
    packets_seen.push_back(0);
    u_runs.add(run);
    unfinished++;
  endfunction

  function automatic void check(Frame frame, bit discarded);
    int index = frame.get(3, 3), flow;
    run_t run = runs[index];
    packet_t packet = packet_of(run, packets_seen[index]);
    Frame wanted = headers_of(packet);
    `EXPECT(index < runs.size() && packets_seen[index] < packets_in(run))
    for (int i = 0; i < packet.bytes; i++) begin
      iova_t address = payload_address(run, (packets_seen[index] << run.order.mtu_log) + i);
      wanted.put(1, memory_byte(address));
      packet.fate.faulted |= unmapped(address);
    end
    if (packet.fate.kind == FrameRoce) begin
      wanted.put(-packet.bytes & 3, 0);
      wanted.put_icrc();
    end
    `EXPECT_EQ(discarded, packet.fate.faulted)
    if (!discarded) frame.expect_same(wanted);

    flow = {run.order.number, run.order.response};
    if (run.order.action == ActionRun) `EXPECT_EQ(run.order.ticket, served[flow])
    if (packet.fate.retires) served[flow]++;
    if (packet.fate.retires || discarded) awaited.push_back(message_of(packet.fate));
    packets_seen[index] = packets_seen[index] + 1;
    unfinished -= packets_seen[index] == packets_in(run);
    uncounted += !discarded;
    discards += discarded;
  endfunction

  always @(posedge hart_clk_i) if (rst_ni && message_taken_i) heard.push_back(message_o);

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
    run_t run;
    time  began;
    next_ticket = '{default: 0};
    served = '{default: 0};
    `UNTIL(rst_ni);
    for (int round = 0; round < 1500; round++) begin
      if (round < 8 * 132) begin
        run = random_run(round / 8, 8, 0);
        run.shape.head_words = round % 8;
      end else begin
        run = random_run(below(1 << between(1, 13)), between(8, 12), chance(15));
        if (chance(20)) begin
          run.bytes %= 200;
          run.order.kind = between(FrameArp, FrameIcmp);
          run.shape.head_words = 7;
        end
        if (chance(20)) begin
          run.bytes = 0;
          run.order.action = ActionUrgent;
        end
      end
      start(run, below(Flows));
      if (round % CARD_MAX_FLOW_RUNS == CARD_MAX_FLOW_RUNS - 1) `UNTIL(unfinished == 0);
    end
    `UNTIL(unfinished == 0);

    // A packet of 4 KiB lasts 83 cycles on the wire, and the first waits for the host.
    pace  = FullSpeed;
    began = $time;
    run   = random_run(CARD_MAX_RUN_BYTES, 12, 0);
    start(run, 0);
    `UNTIL(unfinished == 0);
    `EXPECT(($time - began) / 2 < 64 * 83 + 200)

    `CYCLES(50);
    `EXPECT(!busy_o && heard.size() == 0 && awaited.size() == 0 && uncounted == 0 && discards != 0)
    $finish;
  end
endmodule
