`include "bench.svh"

// Orders leave as they came. One that follows writes waits until as many of its own hart's have
// landed, whether that is before or after it arrives, and is blank once a write has been dropped.
module tx_intake_tb;
  `BENCH("tx_intake")

  localparam int Harts = 2, Orders = 3000;

  logic halt_i = 0, offered, room_o, push_i, landed_i = 0, dropping_i = 0, valid_o, pop_i, busy_o;
  logic listens, lands;
  tx_op_t op_i, op_o, ops[$];
  number_t landed_number_i;

  tx_intake #(.HARTS(Harts)) u_block (.*);
  source #(tx_op_t) u_ops (
      .clk_i  (hart_clk_i),
      .valid_o(offered),
      .data_o (op_i),
      .taken_i(push_i),
      .*
  );
  throttle u_scheduler (
      .clk_i,
      .open_o(listens)
  );
  throttle u_writes (
      .clk_i,
      .open_o(lands)
  );

  assign push_i = offered && room_o;
  assign pop_i  = rst_ni && valid_o && listens;

  int landing[Harts], landed[Harts], passed = 0;
  bit announced = 0;

  // A partner starts when its order is offered.
  always @(posedge hart_clk_i) begin
    if (rst_ni && offered && !announced) landing[op_i.burst.number%Harts] += op_i.after_writes;
    announced = rst_ni && offered && !push_i;
    if (rst_ni && push_i) ops.push_back(op_i);
  end

  always @(posedge clk_i) begin
    automatic number_t number = $urandom;
    if (pop_i) begin
      automatic tx_op_t wanted = ops.pop_front();
      wanted.burst.blank |= wanted.after_writes && dropping_i;
      `EXPECT_EQ(op_o, wanted)
      landed[wanted.burst.number%Harts] -= wanted.after_writes;
      `EXPECT(landed[wanted.burst.number%Harts] >= 0)
      passed++;
    end
    if (halt_i) `EXPECT(!valid_o && !busy_o)
    if (landed_i) landed[landed_number_i%Harts]++;
    {landed_i, landed_number_i} <= {lands && landing[number%Harts] != 0, number};
    if (lands && landing[number%Harts] != 0) landing[number%Harts]--;
    dropping_i <= passed > Orders / 2;
    halt_i <= chance(2);
  end

  initial begin
    {landing[0], landing[1], landed[0], landed[1]} = '0;
    repeat (Orders) u_ops.add(noise());
    `UNTIL(passed == Orders);
    `CYCLES(10);
    `EXPECT(!busy_o && landed[0] == 0 && landed[1] == 0)
    $finish;
  end
endmodule
