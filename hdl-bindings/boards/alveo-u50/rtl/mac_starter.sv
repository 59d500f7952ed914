// Brings the 100G MAC up, whatever PCIe does. A receiver that was started without a signal may never
// lock, so it is restarted until it has one.
module mac_starter #(
    parameter int PatienceLog = 26  // 0.67 s.
) (
    input  logic clk_i,      // 100 MHz, and always running.
    input  logic started_i,  // The FPGA has been configured.
    input  logic aligned_i,
    output logic reset_o,
    output logic rx_reset_o
);
  localparam int PulseLog = 7;

  logic started, aligned;
  // Nothing resets these, so they rely on the values that the bitstream gives them.
  logic [PulseLog:0] age_q = '0;
  logic [PatienceLog-1:0] waited_q = '0;

  synchroniser #(2) u_status (
      .clk_i,
      .value_i({started_i, aligned_i}),
      .value_o({started, aligned})
  );

  always_ff @(posedge clk_i) begin
    if (started && !age_q[PulseLog]) age_q <= age_q + 1'b1;
    waited_q <= aligned ? '0 : waited_q + 1'b1;
    reset_o <= !age_q[PulseLog];
    rx_reset_o <= &waited_q[PatienceLog-1:PulseLog];
  end
endmodule
