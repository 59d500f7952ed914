`include "bench.svh"

// The burst, the rate behind it, and the credit that a rest gives, also across skipped time and a wrap.
module rx_policer_tb;
  `BENCH("rx_policer")

  logic [31:0] now_i = -2000;
  logic frame_i = 0, admits_o;
  int admitted = 0;

  rx_policer u_block (.*);

  always @(posedge clk_i) if (rst_ni) admitted += frame_i && admits_o;

  // Offers frames in every cycle, while the time moves on by this many hart cycles in each of 300 steps.
  task automatic flood(int step, int wanted);
    admitted = 0;
    frame_i  = 1;
    repeat (300) begin
      now_i += step;
      `CYCLES(1);
    end
    `CYCLES(CARD_POLICED_BURST);
    frame_i = 0;
    `EXPECT_EQ(admitted, wanted)
  endtask

  task automatic rest(int hart_cycles);
    now_i += hart_cycles;
    `CYCLES(4);
  endtask

  initial begin
    `UNTIL(rst_ni);
    `CYCLES(4);
    flood(0, 128);
    flood(0, 0);
    flood(128, 75);
    rest(512 * 17);
    flood(0, 17);
    repeat (20) begin
      rest(512 * between(128, 1 << between(8, 21)));
      flood(0, 128);
    end
    $finish;
  end
endmodule
