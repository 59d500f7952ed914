// The Internet checksum of a 20-byte header. It is zero for a header that holds its own.
module ip_checksum
  import ferronic_pkg::*;
(
    input  logic         clk_i,
    input  logic         valid_i,
    input  logic [159:0] header_i,   // In frame order.
    output logic [ 15:0] checksum_o  // Three cycles later, and held until the next.
);
  logic [2:1] valid_q;
  logic [16:0] pairs_q[5];
  logic [19:0] sum_q;
  logic [16:0] folded, folded_with_carry;

  assign folded = 17'(sum_q[15:0]) + 17'(sum_q[19:16]);
  assign folded_with_carry = 17'(sum_q[15:0]) + 17'(sum_q[19:16]) + 17'd1;

  always_ff @(posedge clk_i) begin
    valid_q <= {valid_q[1], valid_i};
    if (valid_i) begin
      for (int i = 0; i < 5; i++) begin
        pairs_q[i] <= 17'(header_i[32*i+:16]) + 17'(header_i[32*i+16+:16]);
      end
    end
    if (valid_q[1]) begin
      sum_q <= 20'(pairs_q[0]) + 20'(pairs_q[1]) + 20'(pairs_q[2]) + 20'(pairs_q[3])
          + 20'(pairs_q[4]);
    end
    // A ones' complement sum is the same in either byte order, so only the result is swapped.
    if (valid_q[2]) checksum_o <= ~swap16(16'(folded[16] ? folded_with_carry : folded));
  end
endmodule
