`include "bench.svh"

// The clocks, the reset and the watchdog of one bench. All benches share a program, and only the one
// that `+bench=NAME` chooses gets a clock.
module harness
  import ferronic_pkg::*;
#(
    parameter string Name   = "",
    parameter bit    Sweeps = 0    // The reset lasts for a sweep of the tables.
) (
    output logic   clk_o,
    output logic   hart_clk_o,
    output logic   rst_no,
    output sweep_t sweep_o
);
  `ALLOW_FIRST_VALUES

  localparam int ResetCycles = Sweeps ? 1 << SweepBits : 8;
  localparam int MostCycles = 200_000;

  int cycle = 0;  // Of the harts' clock.

  initial begin
    string chosen;
    clk_o = 0;
    hart_clk_o = 0;
    if ($value$plusargs("bench=%s", chosen) && chosen == Name) begin
      forever begin
        #1 clk_o = 1;
        hart_clk_o = !hart_clk_o;
        #1 clk_o = 0;
      end
    end
  end

  always @(posedge hart_clk_o) begin
    cycle <= cycle + 1;
    if (cycle == MostCycles) $fatal(1, "%s is stuck", Name);
  end

  assign rst_no  = cycle >= ResetCycles;
  assign sweep_o = '{active: !rst_no, index: cycle};
endmodule
