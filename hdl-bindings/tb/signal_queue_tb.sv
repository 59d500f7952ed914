`include "bench.svh"

// No flag or count is lost, repeated or invented, when a few numbers are hammered and when every
// number waits at once.
module signal_queue_tb;
  `BENCH("signal_queue", 1)

  localparam int Harts = 2;

  logic offered, room_o, push_i, valid_o, pop_i, busy_o, listens, asleep = 0;
  message_t message_i;
  signal_t  signal_o;
  counts_t  counts_o;

  signal_queue #(.HARTS(Harts)) u_block (.*);
  source #(message_t) u_messages (
      .valid_o(offered),
      .data_o (message_i),
      .taken_i(push_i),
      .*
  );
  throttle u_firmware (
      .clk_i,
      .open_o(listens)
  );

  assign push_i = offered && room_o;
  assign pop_i  = rst_ni && valid_o && listens && !asleep;

  // What has been said of each number since its last signal, and those numbers in order.
  signal_flags_t flags[MAX_QPS];
  counts_t counts[MAX_QPS];
  number_t waiting[$];
  logic merging = 0;
  message_t merged;

  function automatic void send(int number, bit may_be_silent);
    message_t message = $urandom & $urandom & $urandom;
    message.number = number * Harts + 1;
    message.flags = may_be_silent && chance(50) ? 0 : 1 << below($bits(signal_flags_t));
    message.flags.counted = 0;
    message.fenced |= !may_be_silent;
    u_messages.add(message);
  endfunction

  // A message takes a cycle to reach the signal on show.
  always @(posedge clk_i) begin
    automatic number_t number = merged.number;
    if (rst_ni && valid_o) begin
      `EXPECT(waiting.size() != 0)
      `EXPECT_EQ(signal_o.number, waiting[0])
      `EXPECT_EQ(signal_o.flags, flags[signal_o.number])
      `EXPECT_EQ(counts_o, counts[signal_o.number])
    end
    if (pop_i) begin
      {flags[signal_o.number], counts[signal_o.number]} = '0;
      waiting.delete(0);
    end
    if (merging) begin
      automatic bit was_waiting = flags[number] != 0;
      flags[number] |= merged.flags;
      counts[number].requests += merged.request_retired;
      counts[number].responses += merged.response_retired;
      counts[number].fences += merged.fenced;
      flags[number].counted = counts[number] != 0;
      if (!was_waiting && flags[number] != 0) waiting.push_back(number);
    end
    {merging, merged} = {rst_ni && push_i, message_i};
  end

  initial begin
    for (int i = 0; i < MAX_QPS; i++) {flags[i], counts[i]} = '0;
    `UNTIL(rst_ni);
    for (int round = 0; round < 6000; round++) send(below(1 << round / 600), 1);
    `UNTIL(u_messages.drained() && waiting.size() == 0 && !valid_o);

    asleep = 1;
    for (int round = 0; round < 3 * MAX_QPS / Harts; round++) send(round, 0);
    `UNTIL(u_messages.drained() && !busy_o);
    `EXPECT_EQ(waiting.size(), MAX_QPS / Harts)
    asleep = 0;
    `UNTIL(waiting.size() == 0 && !valid_o);
    `CYCLES(10);
    `EXPECT(!busy_o && !valid_o)
    $finish;
  end
endmodule
