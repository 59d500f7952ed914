`include "bench.svh"

// The pacer inside the scheduler, with a stand-in for the segmenter. Rates alone and among hundreds of
// streams that wait, the credit after a rest, changes of pace, and what must not wait for one.
module tx_pacer_tb;
  `BENCH("tx_pacer", 1)

  localparam int Descriptors = 1024, Slowest = CARD_SLOWEST_PACE;

  logic halt_i = 0, valid_i = 0, packet_room_i = 1, urgent_room_i = 1, pop_o, busy_o;
  logic store_o, cut_o, discard_o, done_i, finished_i;
  logic [22:0] now_i;
  logic [9:0] index_o;
  action_e action_i;
  stream_t stream_i;
  pace_t pace_i;
  units_t units_i;

  tx_scheduler #(
      .Descriptors(Descriptors)
  ) u_block (
      .urgent_o(),
      .*
  );

  // By descriptor, and then by stream.
  int owner[Descriptors], left[Descriptors], size[Descriptors];
  int sent[2*MAX_QPS], unretired[2*MAX_QPS];
  int cycle = 0, new_packets, new_units;
  logic [4:0] cutting = 0;

  assign now_i  = cycle / 2 - 20_000;  // It wraps on the way.
  assign done_i = cutting[4];

  always @(posedge clk_i) begin
    cycle   <= cycle + 1;
    cutting <= {cutting, rst_ni && cut_o};
    if (rst_ni && store_o) {owner[index_o], left[index_o], size[index_o]} = {32'(stream_i), new_packets, new_units};
    if (rst_ni && cut_o) begin
      sent[owner[index_o]] += !discard_o && left[index_o] != 0;
      left[index_o] = discard_o || left[index_o] == 0 ? 0 : left[index_o] - 1;
      unretired[owner[index_o]] -= left[index_o] == 0;
      finished_i <= left[index_o] == 0;
      units_i <= size[index_o];
    end
  end

  task automatic order(int stream, action_e action, int packets = 0, int units = 1);
    {valid_i, stream_i, new_packets, new_units} = {1'b1, stream_t'(stream), packets, units};
    action_i = action;
    unretired[stream] += action inside {ActionQueue, ActionMarker};
    `UNTIL(pop_o);
    `CYCLES(1);
    valid_i = 0;
  endtask

  task automatic set_pace(int stream, int value);
    pace_i = value;
    order(stream, ActionPace);
  endtask

  task automatic expect_retired(int stream, int least, int most);
    int began = cycle;
    `UNTIL(unretired[stream] == 0);
    if (cycle - began < least || cycle - began > most) begin
      $fatal(1, "stream %0d took %0d cycles, not %0d to %0d", stream, cycle - began, least, most);
    end
  endtask

  // After a rest, the first packet and at most one more go at once.
  task automatic check_rate(int stream, int value, int units, int packets, int late);
    real each = value * units / 256.0;
    set_pace(stream, value);
    `CYCLES(3 * int'(each));
    order(stream, ActionQueue, packets, units);
    expect_retired(stream, int'(each * (packets - 2)), int'(each * (packets - 1)) + late);
  endtask

  initial begin
    int unpaced;
    for (int i = 0; i < 2 * MAX_QPS; i++) {sent[i], unretired[i]} = '0;
    `UNTIL(rst_ni);
    unpaced = cycle;
    order(0, ActionQueue, 500);
    `UNTIL(unretired[0] == 0);
    unpaced = cycle - unpaced;

    check_rate(1, 333, 64, 200, 40);
    check_rate(1, 400, 16, 400, 40);
    check_rate(2047, 9999, 1, 100, 40);
    repeat (5) check_rate(between(700, 2000), between(512, 3000), between(16, 64), 20, 40);

    // A marker behind a packet, a marker alone and an abort do not wait. Nor does a faster pace.
    set_pace(3, Slowest);
    `CYCLES(5000);
    sent[3] = 0;
    order(3, ActionQueue, 1, 64);
    order(3, ActionMarker);
    expect_retired(3, 0, 5000);
    order(3, ActionMarker);
    expect_retired(3, 0, 10);
    repeat (2) order(3, ActionQueue, 5, 64);
    `CYCLES(1000);
    order(3, ActionAbort);
    expect_retired(3, 0, 60);
    order(3, ActionQueue, 2, 64);
    `CYCLES(1000);
    `EXPECT(sent[3] == 1 && busy_o)
    set_pace(3, 1000);
    expect_retired(3, 0, 300);
    // A slower pace applies to the wait in progress, and zero ends it.
    `CYCLES(1000);
    order(3, ActionQueue, 10, 64);
    `CYCLES(400);
    set_pace(3, Slowest);
    `CYCLES(30);
    sent[3] = 0;
    `CYCLES(2000);
    `EXPECT_EQ(sent[3], 0)
    set_pace(3, 0);
    expect_retired(3, 0, 150);

    // Hundreds that wait slow neither an unpaced stream nor, in the long run, a paced one.
    for (int stream = 100; stream < 700; stream++) begin
      set_pace(stream, Slowest);
      order(stream, ActionQueue, 3, 64);
    end
    `CYCLES(10_000);
    set_pace(0, 0);
    order(0, ActionQueue, 500);
    expect_retired(0, 0, unpaced);
    check_rate(1, 400, 64, 500, 3500);
    for (int stream = 100; stream < 700; stream++) begin
      `EXPECT(sent[stream] == 1 && unretired[stream] == 1)
      order(stream, ActionAbort);
    end
    `UNTIL(!busy_o);
    for (int stream = 0; stream < 2 * MAX_QPS; stream++) `EXPECT_EQ(unretired[stream], 0)
    $finish;
  end
endmodule
