// Joins the core's Ethernet ports to the 100G MAC, whose clock is unrelated and may stop. While the
// link is down, what the core sends is lost, so the core never waits for a cable.
module ethernet_adapter
  import ferronic_pkg::*;
#(
    parameter int PAUSE_STORM_LOG = 24
) (
    input  logic clk_i,
    input  logic rst_ni,
    output logic link_up_o,

    input  logic         tx_valid_i,
    output logic         tx_ready_o,
    input  beat_t        tx_data_i,
    input  logic  [63:0] tx_keep_i,
    input  logic         tx_last_i,
    input  logic         tx_user_i,
    output logic         rx_valid_o,
    output beat_t        rx_data_o,
    output logic  [63:0] rx_keep_o,
    output logic         rx_last_o,
    output logic         rx_user_o,

    // The MAC. Its resets and its status may be on any clock.
    input  logic         mac_clk_i,
    input  logic         mac_tx_reset_i,
    input  logic         mac_rx_reset_i,
    input  logic         mac_aligned_i,
    input  logic         mac_remote_fault_i,
    output logic         mac_tx_valid_o,
    input  logic         mac_tx_ready_i,
    output beat_t        mac_tx_data_o,
    output logic  [63:0] mac_tx_keep_o,
    output logic         mac_tx_last_o,
    output logic         mac_tx_user_o,
    input  logic         mac_rx_valid_i,
    input  beat_t        mac_rx_data_i,
    input  logic  [63:0] mac_rx_keep_i,
    input  logic         mac_rx_last_i,
    input  logic         mac_rx_user_i
);
  localparam beat_bytes_t ShortestFrame = 60;

  // Any trouble empties both queues. The MAC's side follows `flush_q`, and this side stays stopped
  // until it has seen that side both enter the flush and leave it.
  logic tx_reset, rx_reset, aligned, remote_fault, flush_q, followed, paused;
  logic stop_q, clear_q, cleared_q;
  logic mac_tx_reset, mac_rx_reset, mac_flush, mac_followed_q, mac_paused;

  synchroniser #(5) u_from_mac (
      .clk_i,
      .value_i({mac_tx_reset_i, mac_rx_reset_i, mac_aligned_i, mac_remote_fault_i, mac_followed_q}),
      .value_o({tx_reset, rx_reset, aligned, remote_fault, followed})
  );

  synchroniser #(4) u_to_mac (
      .clk_i  (mac_clk_i),
      .value_i({mac_tx_reset_i, mac_rx_reset_i, flush_q, paused}),
      .value_o({mac_tx_reset, mac_rx_reset, mac_flush, mac_paused})
  );

  always_ff @(posedge mac_clk_i) mac_followed_q <= mac_flush;

  always_ff @(posedge clk_i) begin
    automatic logic trouble = tx_reset || rx_reset || !aligned || remote_fault;
    if (flush_q) flush_q <= trouble || !cleared_q;
    else flush_q <= trouble && !followed;
    stop_q <= flush_q || followed;
    clear_q <= flush_q && followed;
    cleared_q <= clear_q && flush_q;
    if (!rst_ni) {flush_q, stop_q} <= '1;
  end

  assign link_up_o = !stop_q;

  logic tx_inside_q;

  always_ff @(posedge clk_i) begin
    if (tx_valid_i && tx_ready_o) tx_inside_q <= !tx_last_i;
    if (!rst_ni) tx_inside_q <= 1'b0;
  end

  // It holds under two of the longest frames, so little follows a pause that the core obeys.
  frame_fifo #(
      .Depth(128)
  ) u_tx (
      .write_clk_i(clk_i),
      .write_rst_ni(rst_ni),
      .write_stop_i(stop_q),
      .write_clear_i(clear_q),
      .valid_i(tx_valid_i),
      .ready_o(tx_ready_o),
      .data_i(blend(tx_keep_i, tx_data_i, '0)),
      .keep_i(tx_keep_i | (tx_inside_q ? '0 : first_bytes(ShortestFrame))),
      .last_i(tx_last_i),
      .bad_i(tx_user_i),
      .read_clk_i(mac_clk_i),
      .read_rst_ni(!mac_tx_reset),
      .read_stop_i(mac_flush || mac_followed_q),
      .read_clear_i(mac_followed_q && mac_flush),
      .hold_i(mac_paused),
      .valid_o(mac_tx_valid_o),
      .ready_i(mac_tx_ready_i),
      .data_o(mac_tx_data_o),
      .keep_o(mac_tx_keep_o),
      .last_o(mac_tx_last_o),
      .bad_o(mac_tx_user_o)
  );

  frame_fifo #(
      .Depth(512),
      .Receives(1'b1)
  ) u_rx (
      .write_clk_i(mac_clk_i),
      .write_rst_ni(!mac_rx_reset),
      .write_stop_i(mac_flush || mac_followed_q),
      .write_clear_i(mac_followed_q && mac_flush),
      .valid_i(mac_rx_valid_i),
      .ready_o(),
      .data_i(mac_rx_data_i),
      .keep_i(mac_rx_keep_i),
      .last_i(mac_rx_last_i),
      .bad_i(mac_rx_user_i),
      .read_clk_i(clk_i),
      .read_rst_ni(rst_ni),
      .read_stop_i(stop_q),
      .read_clear_i(clear_q),
      .hold_i(1'b0),
      .valid_o(rx_valid_o),
      .ready_i(1'b1),
      .data_o(rx_data_o),
      .keep_o(rx_keep_o),
      .last_o(rx_last_o),
      .bad_o(rx_user_o)
  );

  pause_timer #(
      .StormLog(PAUSE_STORM_LOG)
  ) u_pause (
      .clk_i,
      .rst_ni,
      .valid_i(rx_valid_o),
      .data_i(rx_data_o[143:0]),
      .last_i(rx_last_o),
      .bad_i(rx_user_o),
      .paused_o(paused)
  );
endmodule
