// One hart's alarm.
module hart_timer
  import ferronic_regs_pkg::*;
(
    input logic        clk_i,
    input logic        rst_ni,
    input logic [63:0] time_i,

    input logic        set_i,
    input logic [31:0] ticks_i,  // From now; zero for never.

    output logic        ringing_o,
    output logic [63:0] due_o       // All ones for never.
);
  localparam int TickBits = 64 - CARD_TICK_LOG;

  logic [TickBits-1:0] now, due_q;
  logic set_q;

  assign now   = time_i[63:CARD_TICK_LOG];
  assign due_o = set_q ? {due_q, CARD_TICK_LOG'(0)} : '1;

  always_ff @(posedge clk_i) begin
    ringing_o <= set_q && !set_i && now >= due_q;
    if (set_i) begin
      set_q <= ticks_i != 0;
      due_q <= now + TickBits'(ticks_i);
    end
    if (!rst_ni) set_q <= 1'b0;
  end
endmodule
