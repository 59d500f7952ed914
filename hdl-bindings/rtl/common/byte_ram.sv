// A RAM with one port and a write enable for each byte. A write leaves the read data as it was.
module byte_ram #(
    parameter int Bytes = 4,
    parameter int Depth = 16
) (
    input  logic                     clk_i,
    input  logic                     enable_i,
    input  logic                     write_i,
    input  logic [        Bytes-1:0] lanes_i,
    input  logic [$clog2(Depth)-1:0] address_i,
    input  logic [      8*Bytes-1:0] data_i,
    output logic [      8*Bytes-1:0] data_o
);
  logic [8*Bytes-1:0] rows[Depth];

  always_ff @(posedge clk_i) begin
    if (enable_i) begin
      if (write_i) begin
        for (int lane = 0; lane < Bytes; lane++) begin
          if (lanes_i[lane]) rows[address_i][8*lane+:8] <= data_i[8*lane+:8];
        end
      end else begin
        data_o <= rows[address_i];
      end
    end
  end
endmodule
