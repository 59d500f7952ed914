`include "bench.svh"

// No flag or fault tag is lost, repeated or invented, when a few numbers are hammered and when every
// number waits at once.
module notification_queue_tb;
  `BENCH("notification_queue", 1)

  localparam int Harts = 2;

  logic offered, room_o, push_i, valid_o, pop_i, busy_o, listens, asleep = 0;
  notification_t notification_i, notification_o;
  logic [31:0] tag_i;
  logic [1:0][31:0] fault_tags_o;

  notification_queue #(.HARTS(Harts)) u_block (.*);
  source #(logic [$bits(notification_t)+31:0]) u_messages (
      .valid_o(offered),
      .data_o ({notification_i, tag_i}),
      .taken_i(push_i),
      .*
  );
  throttle u_firmware (
      .clk_i,
      .open_o(listens)
  );

  assign push_i = offered && room_o;
  assign pop_i  = rst_ni && valid_o && listens && !asleep;

  // What has been said of each number since it was last taken, and those numbers in order.
  notification_flags_t flags[MAX_QPS];
  logic [1:0][31:0] tags[MAX_QPS];
  number_t waiting[$];
  logic merging = 0;
  notification_t merged;
  logic [31:0] merged_tag;

  function automatic void send(int number);
    notification_t notification;
    notification.number = number * Harts + 1;
    notification.flags  = $urandom & $urandom & $urandom | 1 << below($bits(notification_flags_t));
    u_messages.add({notification, $urandom});
  endfunction

  // News takes a cycle to reach the notification on show.
  always @(posedge clk_i) begin
    automatic number_t shown = notification_o.number, number = merged.number;
    if (rst_ni && valid_o) begin
      `EXPECT(waiting.size() != 0)
      `EXPECT_EQ(shown, waiting[0])
      `EXPECT_EQ(notification_o.flags, flags[shown])
      if (flags[shown].request_fault) `EXPECT_EQ(fault_tags_o[0], tags[shown][0])
      if (flags[shown].response_fault) `EXPECT_EQ(fault_tags_o[1], tags[shown][1])
    end
    if (pop_i) begin
      flags[shown] = '0;
      waiting.delete(0);
    end
    if (merging) begin
      if (flags[number] == 0) waiting.push_back(number);
      if (!flags[number].request_fault) tags[number][0] = merged_tag;
      if (!flags[number].response_fault) tags[number][1] = merged_tag;
      flags[number] |= merged.flags;
    end
    {merging, merged, merged_tag} = {rst_ni && push_i, notification_i, tag_i};
  end

  initial begin
    for (int i = 0; i < MAX_QPS; i++) flags[i] = '0;
    `UNTIL(rst_ni);
    for (int round = 0; round < 6000; round++) send(below(1 << round / 600));
    `UNTIL(u_messages.drained() && waiting.size() == 0 && !valid_o);

    asleep = 1;
    for (int round = 0; round < 3 * MAX_QPS / Harts; round++) send(round);
    `UNTIL(u_messages.drained() && !busy_o);
    `EXPECT_EQ(waiting.size(), MAX_QPS / Harts)
    asleep = 0;
    `UNTIL(waiting.size() == 0 && !valid_o);
    `CYCLES(10);
    `EXPECT(!busy_o && !valid_o)
    $finish;
  end
endmodule
