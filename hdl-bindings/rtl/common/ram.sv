// A table with one write port and one registered read port. A read of the entry that is being written
// sees the old value.
module ram #(
    parameter type T = logic [31:0],
    parameter int Depth = 16,
    parameter string Style = "auto",  // Or the FPGA's RAM to use: "block" or "ultra".
    localparam int AddressBits = $clog2(Depth)
) (
    input logic clk_i,

    input logic                   write_i,
    input logic [AddressBits-1:0] write_address_i,
    input T                       write_data_i,

    input  logic                   read_i,
    input  logic [AddressBits-1:0] read_address_i,
    output T                       read_data_o
);
  if (Style != "auto" && Style != "block" && Style != "ultra") begin : gen_bad_parameters
    $error("%m: Style must be auto, block or ultra");
  end

  (* ram_style = Style *) logic [$bits(T)-1:0] entries[Depth];

  always_ff @(posedge clk_i) begin
    if (write_i) entries[write_address_i] <= write_data_i;
    if (read_i) read_data_o <= entries[read_address_i];
  end
endmodule
