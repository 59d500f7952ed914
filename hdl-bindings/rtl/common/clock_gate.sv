// Stops the clock of logic whose state would not change, so that a simulator need not evaluate it.
// Without FERRONIC_GATE_CLOCKS, as in synthesis, the clock runs on to the same effect.
module clock_gate (
    input  logic clk_i,
    input  logic enable_i,
    output logic clk_o
);
`ifdef FERRONIC_GATE_CLOCKS
  logic open;

  always_latch if (!clk_i) open = enable_i;
  assign clk_o = clk_i && open;
`else
  assign clk_o = clk_i;
`endif
endmodule
