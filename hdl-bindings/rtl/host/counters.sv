// The hardware's counts of frames and faults. Only power-on clears them.
//
// Events come on the datapath's clock, and are counted two cycles at a time on the harts'. The host
// port then reads the counts on its own clock, and their carry chains have twice as long.
module counters
  import ferronic_regs_pkg::*;
(
    input logic                clk_i,
    input logic [COUNTERS-1:0] events_i,

    input  logic        hart_clk_i,
    input  logic        rst_ni,
    output logic [63:0] counts_o  [COUNTERS]
);
  logic [1:0][COUNTERS-1:0] recent_q, pair_q;
  logic clear_q;

  always_ff @(posedge clk_i) recent_q <= {recent_q[0], events_i};

  always_ff @(posedge hart_clk_i) begin
    pair_q  <= recent_q;
    clear_q <= !rst_ni;
    if (pair_q != 0 || clear_q) begin
      for (int i = 0; i < COUNTERS; i++) begin
        automatic logic [1:0] events = 2'(pair_q[0][i]) + 2'(pair_q[1][i]);
        if (events != 0) counts_o[i] <= counts_o[i] + 64'(events);
        if (clear_q) counts_o[i] <= '0;
      end
    end
  end
endmodule
