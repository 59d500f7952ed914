// A master for one SPI flash chip, in mode 0, on one data line each way or on four. What arrives
// passes through a CRC-32, and can go straight into code RAM. Its registers are `RomRegisters`.
module spi_master
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HalfPeriod = 1  // Cycles between two edges of the SPI clock.
) (
    input logic clk_i,
    input logic rst_ni,

    input  logic        store_i,     // Never while it is busy.
    input  logic [31:0] register_i,
    input  logic [31:0] value_i,
    output logic [31:0] data_o,
    output logic [31:0] crc_o,
    output logic        busy_o,

    output logic       load_o,      // Of `data_o`.
    output code_word_t load_word_o,

    output logic       spi_sck_o,
    output logic       spi_cs_no,
    output logic [3:0] spi_dq_o,
    output logic [3:0] spi_dq_oe_o,
    input  logic [3:0] spi_dq_i
);
  if (HalfPeriod < 1 || HalfPeriod > 256) begin : gen_bad_parameters
    $error("%m: HalfPeriod must be from 1 to 256");
  end

  localparam logic [31:0] Polynomial = 32'hEDB8_8320;
  // The chip needs 50 ns between two commands.
  localparam int RestCycles = 7;
  // Lines 2 and 3 are the chip's write protect and hold until a command uses four, so they stay high.
  localparam logic [3:0] OneLineOutputs = 4'b1101;

  typedef enum logic [1:0] {
    Idle,
    Shifting,
    Resting
  } state_e;

  state_e state_q;
  transfer_t asked;
  logic [$bits(asked.bytes)-1:0] bytes_q;
  logic quad_q, loads_q, arrived_q, ends_byte;
  logic [7:0] wait_q, byte_q, shifted;
  logic [2:0] clocks_q;
  logic [1:0] lane_q;

  function automatic logic [31:0] crc_after(logic [31:0] crc, logic [7:0] octet);
    logic [31:0] rest = crc ^ 32'(octet);
    for (int i = 0; i < 8; i++) rest = rest >> 1 ^ (rest[0] ? Polynomial : '0);
    return rest;
  endfunction

  assign asked = $bits(transfer_t)'(value_i);
  assign busy_o = state_q != Idle || arrived_q;
  assign spi_dq_o = quad_q ? byte_q[7:4] : {3'b110, byte_q[7]};
  assign shifted = quad_q ? {byte_q[3:0], spi_dq_i} : {byte_q[6:0], spi_dq_i[1]};
  assign ends_byte = clocks_q == (quad_q ? 3'd1 : 3'd7);

  always_ff @(posedge clk_i) begin
    {arrived_q, load_o} <= '0;
    if (arrived_q) crc_o <= crc_after(crc_o, data_o[31:24]);
    if (load_o) load_word_o <= load_word_o + 1'b1;

    if (state_q == Idle) begin
      if (store_i && register_i == ROM_REG_DATA) data_o <= value_i;
      if (store_i && register_i == ROM_REG_CRC) crc_o <= value_i;
      if (store_i && register_i == ROM_REG_SELECT) begin
        spi_cs_no <= !value_i[0];
        quad_q <= 1'b0;
        // The chip may drive all four lines until a moment after it is deselected.
        spi_dq_oe_o <= value_i[0] ? OneLineOutputs : '0;
        wait_q <= 8'(RestCycles - 1);
        if (!value_i[0]) state_q <= Resting;
      end
      if (store_i && register_i == ROM_REG_TRANSFER && asked.bytes != 0) begin
        {bytes_q, quad_q, loads_q} <= {asked.bytes, asked.quad, asked.load};
        spi_dq_oe_o <= !asked.quad ? OneLineOutputs : asked.receive ? '0 : '1;
        byte_q <= data_o[7:0];
        {clocks_q, lane_q, load_word_o} <= '0;
        wait_q <= 8'(HalfPeriod - 1);
        state_q <= Shifting;
      end
    end else if (wait_q != 0) begin
      wait_q <= wait_q - 1'b1;
    end else if (state_q == Resting) begin
      state_q <= Idle;
    end else begin
      wait_q <= 8'(HalfPeriod - 1);
      spi_sck_o <= !spi_sck_o;
      // Sampling as the clock falls, and not as it rises, gives the chip's answer a whole period.
      if (spi_sck_o) begin
        byte_q   <= ends_byte ? data_o[15:8] : shifted;
        clocks_q <= ends_byte ? '0 : clocks_q + 1'b1;
        if (ends_byte) begin
          data_o <= {shifted, data_o[31:8]};
          arrived_q <= 1'b1;
          load_o <= loads_q && &lane_q;
          lane_q <= lane_q + 1'b1;
          bytes_q <= bytes_q - 1'b1;
          if (bytes_q == 1) state_q <= Idle;
        end
      end
    end

    if (!rst_ni) begin
      state_q <= Idle;
      {spi_sck_o, spi_dq_oe_o, arrived_q, load_o} <= '0;
      spi_cs_no <= 1'b1;
    end
  end

`ifdef FERRONIC_ASSERT
  always_ff @(posedge clk_i) NoStoreWhenBusy : assert (!(rst_ni && store_i && busy_o));
`endif
endmodule
