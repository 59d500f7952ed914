// A token bucket for frames that are not RoCE. Each costs hart 0 time and its RX queue a place, so a flood
// of them would otherwise crowd out that hart's QPs.
module rx_policer
  import ferronic_regs_pkg::*;
#(
    parameter int Burst = CARD_POLICED_BURST
) (
    input logic        clk_i,
    input logic        rst_ni,
    input logic [31:0] now_i,   // In hart cycles. It leaps when a simulator skips idle time.

    input  logic frame_i,
    output logic admits_o
);
  typedef logic [$clog2(Burst):0] tokens_t;
  typedef logic [31-CARD_POLICED_PERIOD_LOG:0] periods_t;

  periods_t now, then_q, elapsed_q;
  tokens_t earned_q, spent_q;

  assign now = periods_t'(now_i >> CARD_POLICED_PERIOD_LOG);
  assign admits_o = spent_q != tokens_t'(Burst);

  always_ff @(posedge clk_i) begin
    then_q <= now;
    elapsed_q <= now - then_q;
    earned_q <= elapsed_q >= periods_t'(Burst) ? tokens_t'(Burst) : tokens_t'(elapsed_q);
    spent_q <= (spent_q > earned_q ? spent_q - earned_q : '0) + tokens_t'(frame_i && admits_o);
    if (!rst_ni) spent_q <= '0;
  end
endmodule
