// Brings a value from an unrelated clock. It must come from a register, and change by one bit at a
// time. The constraints find these registers by name.
module synchroniser #(
    parameter int Bits = 1
) (
    input  logic            clk_i,
    input  logic [Bits-1:0] value_i,
    output logic [Bits-1:0] value_o
);
  (* ASYNC_REG = "TRUE" *) logic [Bits-1:0] crossing_q, settled_q;

  always_ff @(posedge clk_i) {settled_q, crossing_q} <= {crossing_q, value_i};

  assign value_o = settled_q;
endmodule
