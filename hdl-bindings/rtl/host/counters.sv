// The hardware's counts of frames and faults. Only power-on clears them.
module counters
  import ferronic_regs_pkg::*;
(
    input  logic                clk_i,
    input  logic                rst_ni,
    input  logic [COUNTERS-1:0] events_i,
    output logic [        63:0] counts_o[COUNTERS]
);
  logic [COUNTERS-1:0] events_q;

  always_ff @(posedge clk_i) begin
    events_q <= events_i;
    if (events_q != 0 || !rst_ni) begin
      for (int i = 0; i < COUNTERS; i++) counts_o[i] <= rst_ni ? counts_o[i] + 64'(events_q[i]) : '0;
    end
  end
endmodule
