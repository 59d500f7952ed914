// The CRC behind RoCEv2's ICRC, over whole Ethernet frames at a beat a cycle.
//
// Every beat is folded in at full width, with zeros beyond the frame's end. The CRC is linear, so
// those zeros are then taken out again by running it backwards.
module icrc
  import ferronic_pkg::*;
(
    input logic clk_i,

    input logic        valid_i,
    input beat_t       data_i,
    input logic        first_i,
    input logic        last_i,
    input beat_bytes_t bytes_i,  // 64 unless it is the last beat, and never 0.

    // Six cycles after a last beat, and held until the next. The ICRC is its inverse.
    output logic        valid_o,
    output logic [31:0] crc_o
);
  localparam logic [31:0] Polynomial = 32'hEDB8_8320;

  // A register preset to ones that takes eight 0xFF bytes equals a zero one that takes four. Those
  // stand in for the end of the Ethernet header, and zeros before them change nothing.
  localparam beat_t Ignored = beat_t'({80{1'b1}});
  // Those four bytes, and the fields that routers may change.
  localparam beat_t Ones = beat_t'(32'hFFFF_FFFF) << 8 * (IpAt - 4)
      | beat_t'(8'hFF) << 8 * (IpAt + 1) | beat_t'(8'hFF) << 8 * (IpAt + 8)
      | beat_t'(16'hFFFF) << 8 * (IpAt + 10) | beat_t'(16'hFFFF) << 8 * (UdpAt + 6)
      | beat_t'(8'hFF) << 8 * (BthAt + 4);

  // The bits of a beat on which bit `row` of the CRC after it depends.
  function automatic beat_t forward_taps(logic [4:0] row);
    beat_t taps = '0;
    logic [31:0] crc = 1;
    for (int position = 511; position >= 0; position--) begin
      crc = crc[0] ? crc >> 1 ^ Polynomial : crc >> 1;
      taps[position] = crc[row];
    end
    return taps;
  endfunction

  // The bits of a CRC on which bit `row` of the CRC before `zeros` zero bytes depends.
  function automatic logic [31:0] backward_taps(logic [4:0] row, int zeros);
    logic [31:0] taps = '0;
    logic [31:0] crc = 1;
    for (int position = -8 * zeros; position < 32; position++) begin
      if (position >= 0) taps[position] = crc[row];
      crc = crc[31] ? (crc ^ Polynomial) << 1 | 1 : crc << 1;
    end
    return taps;
  endfunction

  logic [2:1] valid_q, first_q;
  logic [6:1] ends_q;
  logic [5:0] zeros_q[1:5];
  beat_t masked_q;
  logic [31:0] term_q, folded_q;

  always_ff @(posedge clk_i) begin
    valid_q <= {valid_q[1], valid_i};
    first_q <= {first_q[1], first_i};
    ends_q <= {ends_q[5:1], valid_i && last_i};
    zeros_q[1] <= 6'(7'd64 - bytes_i);
    for (int stage = 2; stage <= 5; stage++) zeros_q[stage] <= zeros_q[stage-1];
    if (valid_i) begin
      masked_q <= blend(first_bytes(bytes_i), first_i ? data_i & ~Ignored | Ones : data_i, '0);
    end
  end

  for (genvar row = 0; row < 32; row++) begin : gen_forward
    localparam beat_t Taps = forward_taps(row);
    always_ff @(posedge clk_i) begin
      if (valid_q[1]) term_q[row] <= ^(masked_q & Taps);
      // The CRC so far acts like the first four bytes of the next beat.
      if (valid_q[2]) folded_q[row] <= term_q[row] ^ (!first_q[2] && ^(folded_q & Taps[31:0]));
    end
  end

  // Each stage takes out two bits' worth of the count of zeros.
  logic [31:0] unwound[4];
  assign unwound[0] = folded_q;

  for (genvar stage = 0; stage < 3; stage++) begin : gen_backward
    logic [31:0] crc_q;
    for (genvar row = 0; row < 32; row++) begin : gen_row
      localparam logic [3:0][31:0] Taps = {
        backward_taps(row, 3 << 2 * stage),
        backward_taps(row, 2 << 2 * stage),
        backward_taps(row, 1 << 2 * stage),
        backward_taps(row, 0)
      };
      always_ff @(posedge clk_i) begin
        if (ends_q[3+stage]) crc_q[row] <= ^(unwound[stage] & Taps[zeros_q[3+stage][2*stage+:2]]);
      end
    end
    assign unwound[stage+1] = crc_q;
  end

  assign valid_o = ends_q[6];
  assign crc_o   = unwound[3];
endmodule
