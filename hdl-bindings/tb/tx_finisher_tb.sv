`include "bench.svh"

// The ICRC at each place in a beat, the spilled one too, frames without one, and every fate.
// Each frame has its priority, and each request that leaves is shown once. Those for the card are looped.
module tx_finisher_tb;
  `BENCH("tx_finisher")

  logic beat_room_o, beat_push_i = 0, beat_last_i, fate_room_o, fate_push_i = 0;
  beat_t beat_i, tx_data_o;
  beat_bytes_t beat_bytes_i;
  fate_t fate_i;
  logic tx_valid_o, tx_ready_i, tx_last_o, tx_user_o, message_valid_o, message_taken_i;
  logic sent_o, busy_o, willing, tx_loops_o, loops;
  logic [47:0] mac_i = CardMac;
  logic [63:0] tx_keep_o;
  message_t message_o;
  priority_t tx_priority_o;
  logic sent_request_valid_o, starts = 1;
  sent_request_t sent_request_o;
  logic [$bits(sent_request_t)-1:0] requests[$];

  tx_finisher u_block (.*);
  mac u_mac (
      .valid_i(tx_valid_o),
      .ready_o(tx_ready_i),
      .data_i (tx_data_o),
      .keep_i (tx_keep_o),
      .last_i (tx_last_o),
      .user_i (tx_user_o),
      .*
  );
  sink #(message_t) u_messages (
      .clk_i  (hart_clk_i),
      .valid_i(message_valid_o),
      .data_i (message_o),
      .taken_o(message_taken_i),
      .*
  );
  throttle u_assembler (
      .clk_i,
      .open_o(willing)
  );

  Frame awaited[$];
  bit discarded[$];
  int uncounted = 0;

  task automatic send(frame_kind_e kind, int length);
    Frame  frame = new;
    fate_t fate = noise();
    fate.kind = kind;
    fate.blank = length == 0;
    fate.faulted = !fate.blank && chance(10);
    fate.retires |= fate.blank;
    frame.put_random(length);
    if (!fate.blank) frame.set(12, 2, kind == FrameArp ? 'h806 : 'h800);
    // Only a first beat holds a destination.
    if (length >= 70) frame.set(64, 6, CardMac);
    if (!fate.blank && chance(50)) frame.set(0, 6, chance(60) ? CardMac : CardMac ^ 48'd1 << below(48));
    if (fate.rc_request && !fate.blank && !fate.faulted) begin
      requests.push_back({fate.number, fate.ack_request, fate.is_repeat, fate.psn, fate.retires ? fate.tag[31:8] : fate.psn});
    end
    `UNTIL(fate_room_o);
    for (int beat = 0; beat < frame.beats(); beat++) begin
      while (!(beat_room_o && willing)) `CYCLES(1);
      beat_i = beat_of(frame, beat);
      beat_bytes_i = frame.bytes_in_beat(beat);
      beat_last_i = beat == frame.beats() - 1;
      beat_push_i = 1;
      `CYCLES(1);
      beat_push_i = 0;
    end
    if (kind == FrameRoce) frame.put_icrc();
    if (fate.retires || fate.faulted) u_messages.await(message_of(fate));
    if (!fate.blank) begin
      awaited.push_back(frame);
      discarded.push_back(fate.faulted);
      uncounted += !fate.faulted;
    end
    {fate_push_i, fate_i} = {1'b1, fate};
    `CYCLES(1);
    fate_push_i = 0;
  endtask

  always @(posedge clk_i) begin
    if (rst_ni) uncounted -= sent_o;
    if (rst_ni && tx_valid_o && tx_ready_i) begin
      if (starts) `EXPECT_EQ(tx_priority_o, tx_data_o[8*13+:8] == 6 ? 0 : tx_data_o[8*15+:8] / 32)
      if (starts) loops = tx_data_o[47:0] == 48'h57_13_CE_8A_46_02;
      `EXPECT_EQ(tx_loops_o, loops)
      starts = tx_last_o;
    end
    if (rst_ni && sent_request_valid_o) begin
      `EXPECT(requests.size() != 0 && sent_request_o == requests[0])
      requests.delete(0);
    end
  end

  initial begin
    Frame frame;
    `UNTIL(rst_ni);
    for (int round = 0; round < 1200; round++) begin
      if (chance(10)) send(FrameRoce, 0);
      send(FrameRoce, 54 + 4 * (round % 40));
      if (round % 3 == 0) send(frame_kind_e'(between(FrameArp, FrameIcmp)), 42 + round / 3 % 130);
      if (round % 100 == 0) send(FrameRoce, 54 + 4096);
    end
    `UNTIL(!busy_o);
    // It is no longer busy once its last message is on offer.
    `UNTIL(!message_valid_o);
    `CYCLES(2);
    `EXPECT(u_mac.frames.size() == awaited.size() && u_messages.drained() && uncounted == 0)
    `EXPECT_EQ(requests.size(), 0)
    for (int i = 0; i < awaited.size(); i++) begin
      frame = u_mac.frames[i];
      frame.expect_same(awaited[i]);
      `EXPECT_EQ(u_mac.discarded[i], discarded[i])
    end
    $finish;
  end
endmodule
