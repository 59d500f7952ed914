`include "bench.svh"

// Random gaps or back-pressure. Its mood changes between full speed and a standstill, and some moods
// last long enough to fill or drain a queue.
module throttle
  import bench_pkg::*;
(
    input  logic clk_i,
    output logic open_o
);
  `ALLOW_FIRST_VALUES

  int percent = 0, cycles_left = 0;

  always @(posedge clk_i) begin
    if (cycles_left == 0) begin
      case (below(
          8
      ))
        0: percent = 0;
        1: percent = 15;
        2, 3: percent = 50;
        4: percent = 90;
        default: percent = 100;
      endcase
      cycles_left = between(1, 1 << between(2, 9));
    end
    cycles_left--;
    open_o <= pace == FullSpeed || chance(percent);
  end
endmodule
