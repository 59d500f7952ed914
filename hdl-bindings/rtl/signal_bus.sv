// Carries each message to the hart that owns its number, keeping the order of each source.
module signal_bus
  import ferronic_pkg::*;
#(
    parameter int HARTS   = 1,
    parameter int Sources = 2
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic     [Sources-1:0] valid_i,
    input  message_t               message_i[Sources],
    output logic     [Sources-1:0] taken_o,

    input  logic     [HARTS-1:0] room_i,
    output logic     [HARTS-1:0] delivery_o,
    output message_t             delivered_o
);
  logic [HARTS-1:0] addressee_q;
  message_t chosen;
  logic room, push;

  assign delivery_o = addressee_q & room_i;
  assign room = addressee_q == delivery_o;

  merge #(
      .T(message_t),
      .Inputs(Sources)
  ) u_merge (
      .data_i(message_i),
      .room_i(room),
      .push_o(push),
      .data_o(chosen),
      .*
  );

  always_ff @(posedge clk_i) begin
    if (room) addressee_q <= push ? HARTS'(1) << (32'(chosen.number) % HARTS) : '0;
    if (push) delivered_o <= chosen;
    if (!rst_ni) addressee_q <= '0;
  end
endmodule
