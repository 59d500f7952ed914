// Passes on one of several offers in each cycle that there is room, giving them turns.
module merge #(
    parameter type T = logic [31:0],
    parameter int Inputs = 3
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic [Inputs-1:0] valid_i,
    input  T                  data_i [Inputs],
    output logic [Inputs-1:0] taken_o,

    input  logic room_i,
    output logic push_o,
    output T     data_o
);
  logic [Inputs-1:0] after_last_q, candidates, winner;

  assign candidates = |(valid_i & after_last_q) ? valid_i & after_last_q : valid_i;
  assign winner = candidates & -candidates;
  assign taken_o = room_i ? winner : '0;
  assign push_o = room_i && |valid_i;

  always_comb begin
    data_o = data_i[0];
    for (int i = 1; i < Inputs; i++) begin
      if (winner[i]) data_o = data_i[i];
    end
  end

  always_ff @(posedge clk_i) begin
    if (!rst_ni) after_last_q <= '0;
    else if (push_o) after_last_q <= -winner & ~winner;
  end
endmodule
