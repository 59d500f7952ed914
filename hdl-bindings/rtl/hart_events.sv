// Chooses what a hart attends to next, so that firmware needs one load and one jump to get there.
module hart_events
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1,
    parameter int Index = 0
) (
    input logic clk_i,
    input logic rst_ni,

    input pending_t          pending_i,
    input pending_t          heeded_i,
    input logic              roce_i,       // About the presented frame, as are the next two.
    input logic        [7:0] opcode_i,
    input number_t           addressed_i,
    input number_t           signalled_i,
    input logic              offer_i,      // About the host's push, as are the next two.
    input logic              spoil_i,
    input number_t           pushed_i,

    output logic          valid_o,
    input  logic          take_i,
    output logic    [4:0] event_o,
    output number_t       block_o,  // Of the event last taken.
    output logic          intact_o
);
  logic [$clog2(CARD_FRAME_BURST+1)-1:0] burst_q;
  logic offered_q, pushed_last_q, intact_q, alarm, frame, signal, push, is_rc;
  logic frame_wins, push_wins;
  number_t number;

  assign alarm = pending_i.alarm && heeded_i.alarm;
  assign frame = pending_i.frame && heeded_i.frame;
  assign signal = pending_i.signal && heeded_i.signal;
  // Pushes take turns with signals, so that a host starves nothing.
  assign push = offered_q && heeded_i.signal && !(pushed_last_q && (signal || frame));
  assign frame_wins = frame && (32'(burst_q) != CARD_FRAME_BURST || !(signal || push));
  assign push_wins = push && !frame_wins;
  assign is_rc = roce_i && opcode_i < 8'(EventOtherFrame);
  assign number = frame_wins ? addressed_i : push_wins ? pushed_i : signalled_i;

  assign valid_o = alarm || frame || signal || push;
  assign intact_o = intact_q && !spoil_i;

  always_comb begin
    if (alarm) event_o = EventAlarm;
    else if (frame_wins) event_o = is_rc ? opcode_i[4:0] : EventOtherFrame;
    else event_o = push_wins ? EventPush : EventSignal;
  end

  always_ff @(posedge clk_i) begin
    if (take_i) block_o <= number >> $clog2(HARTS);
    if (take_i && !alarm) begin
      if (push_wins) begin
        {offered_q, intact_q, pushed_last_q} <= 3'b011;
      end else if (!frame_wins) begin
        {burst_q, pushed_last_q} <= '0;
      end else if ((signal || push) && 32'(burst_q) != CARD_FRAME_BURST) begin
        burst_q <= burst_q + 1'b1;
      end
    end
    if (spoil_i) {offered_q, intact_q} <= '0;
    if (offer_i && 32'(pushed_i) % HARTS == Index) offered_q <= 1'b1;
    if (!rst_ni) {offered_q, intact_q, burst_q, pushed_last_q} <= '0;
  end
endmodule
