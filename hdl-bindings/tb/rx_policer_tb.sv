`include "bench.svh"

// Each class's burst, alone and beside RoCE, the rate behind it, and the credit that a rest gives, also across
// skipped time and a wrap.
module rx_policer_tb;
  `BENCH("rx_policer")

  logic [31:0] now_i = -600_000;
  logic roce_i = 0, frame_i = 0, admits_o;
  policed_e class_i = PolicedForHost;
  int admitted = 0;

  rx_policer u_block (
      .now_i(now_i[31:9]),
      .*
  );

  always @(posedge clk_i) if (rst_ni) admitted += frame_i && admits_o;

  // Offers frames in every cycle, while the time moves on by this many hart cycles in each of 320 steps.
  task automatic flood(policed_e policed, int step, int wanted);
    {class_i, frame_i} = {policed, 1'b1};
    admitted = 0;
    repeat (320) begin
      now_i += step;
      `CYCLES(1);
    end
    `CYCLES(4);
    frame_i = 0;
    `EXPECT_EQ(admitted, wanted)
  endtask

  task automatic rest(int hart_cycles);
    now_i += hart_cycles;
    `CYCLES(4);
  endtask

  initial begin
    `UNTIL(rst_ni);
    repeat (10) begin
      rest(between(1 << 19, 1 << between(20, 30)));
      flood(PolicedForHost, 0, 128);
      flood(PolicedOwnArp, 0, 128);
      flood(PolicedForFirmware, 0, 32);
      flood(PolicedForHost, 0, 0);
      flood(PolicedForHost, 128, 80);
      flood(PolicedOwnArp, 128, 20);
      flood(PolicedForFirmware, 0, 20);

      rest(1 << 19);
      roce_i = 1;
      `CYCLES(1);
      roce_i = 0;
      rest(1 << 15);
      flood(PolicedForHost, 0, 32);
      flood(PolicedOwnArp, 0, 12);
      flood(PolicedForFirmware, 0, 4);
    end
    $finish;
  end
endmodule
