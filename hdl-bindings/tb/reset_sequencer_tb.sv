`include "bench.svh"

// Power-on and each request sweep every entry, and a request never cuts into a busy datapath.
module reset_sequencer_tb;
  `BENCH("reset_sequencer")

  logic request_i = 0, datapath_busy_i = 0, tiles_rst_no, datapath_rst_no;
  sweep_t sweep_o;

  reset_sequencer u_block (.*);

  task automatic expect_sweep();
    logic [2**SweepBits-1:0] swept = '0;
    while (sweep_o.active) begin
      `EXPECT(!tiles_rst_no && !datapath_rst_no)
      swept[sweep_o.index] = 1;
      {request_i, datapath_busy_i} = $urandom;
      `CYCLES(1);
    end
    request_i = 0;
    `EXPECT(&swept)
    repeat (40) begin
      `EXPECT(tiles_rst_no && datapath_rst_no && !sweep_o.active)
      `CYCLES(1);
    end
  endtask

  initial begin
    `UNTIL(rst_ni);
    expect_sweep();
    for (int round = 0; round < 5; round++) begin
      request_i = 1;
      // Work on its way between two blocks shows as a short pause.
      repeat (1 + 20 * round) begin
        datapath_busy_i = 1;
        repeat (between(
            1, 15
        )) begin
          `CYCLES(1);
          `EXPECT(!tiles_rst_no && datapath_rst_no && !sweep_o.active)
          {request_i, datapath_busy_i} = '0;
        end
      end
      `UNTIL(sweep_o.active);
      expect_sweep();
    end
    $finish;
  end
endmodule
