// Makes a locally administered MAC address from the FPGA's serial number, so that two new cards differ.
module serial_mac (
    input logic clk_i,  // Always running.

    output logic dna_read_o,
    output logic dna_shift_o,
    input  logic dna_i,

    output logic [47:0] mac_o  // Constant from 2 µs after configuration.
);
  localparam int SerialBits = 96;
  // Its first cycles let the clock settle.
  localparam logic [7:0] Read = 8'd31, Done = Read + 8'(SerialBits + 1);
  // The CRC-40 of GSM: numbers that differ only within 40 bits give different addresses.
  localparam logic [39:0] Polynomial = 40'h00_0482_0009;

  logic [ 7:0] step_q = '0;
  logic [39:0] digest_q = '0;

  assign dna_read_o = step_q == Read;
  assign dna_shift_o = step_q > Read && step_q != Done;
  assign mac_o = {8'h02, digest_q};

  always_ff @(posedge clk_i) begin
    if (step_q != Done) step_q <= step_q + 1'b1;
    if (dna_shift_o) digest_q <= digest_q << 1 ^ (digest_q[39] ^ dna_i ? Polynomial : '0);
  end
endmodule
