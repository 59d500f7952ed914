// One hart with everything that is its alone: registers, signals, lane and coalescer. Only the
// lane's input runs on the datapath's clock.
module tile
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1,
    parameter int Index = 0
) (
    input logic          clk_i,
    input logic          hart_clk_i,
    input logic          rst_ni,
    input logic          run_i,
    input sweep_t        sweep_i,
    input logic   [47:0] mac_i,
    input logic   [63:0] time_i,

    input logic        load_i,
    input logic [14:0] load_word_i,
    input logic [31:0] load_data_i,

    input  logic             booting_i,
    output rom_word_t        boot_fetch_word_o,
    input  logic      [31:0] boot_instruction_i,
    output logic             boot_valid_o,
    input  logic             boot_done_i,
    input  logic      [31:0] boot_data_i,

    input push_t push_i,

    output logic   lane_room_o,
    input  logic   lane_push_i,
    input  frame_t frame_i,

    output logic     delivery_room_o,
    input  logic     delivery_i,
    input  message_t delivered_i,

    input logic  fill_next_i,  // `fill_i` is for this hart in the next cycle.
    input fill_t fill_i,

    output logic           shared_valid_o,
    output access_t        access_o,
    input  logic           shared_taken_i,
    input  logic    [31:0] shared_data_i,

    output logic      write_valid_o,
    output write_op_t write_o,
    input  logic      write_taken_i,
    output logic      fetch_valid_o,
    output fetch_op_t fetch_o,
    input  logic      fetch_taken_i,
    output logic      run_valid_o,
    output run_t      run_o,
    input  logic      run_taken_i,
    output logic      message_valid_o,
    output message_t  message_o,
    input  logic      message_taken_i,

    output logic        [31:0] ip_o,
    output hart_state_t        state_o,
    output logic        [63:0] alarm_o,
    output logic        [31:0] pc_o,
    output logic               busy_o
);
  logic running_q, wake, waiting, awake, register_valid, register_done, register_error;
  logic [31:0] register_data;
  logic [63:0] alarm;

  // All that reaches the core's control within a cycle must come from registers on this clock.
  // Otherwise a simulator evaluates the sleeping core after all.
  logic tile_clk, lane_busy, signals_busy, shared_done_q, filling_q;
  logic [2:0] dozing_q;  // The core's prefetching takes a moment to settle.

  clock_gate u_gate (
      .clk_i(hart_clk_i),
      .enable_i(!(&dozing_q) || !waiting || !rst_ni || !run_i || sweep_i.active || lane_busy
                || signals_busy || delivery_i || fill_next_i || push_i.spoil || time_i >= alarm),
      .clk_o(tile_clk)
  );

  always_ff @(posedge tile_clk) begin
    running_q <= rst_ni && run_i;
    shared_done_q <= shared_taken_i;
    filling_q <= fill_next_i;
    dozing_q <= {dozing_q[1:0], waiting && !fill_next_i && !delivery_i && !lane_busy};
  end

  hart #(
      .HARTS(HARTS),
      .Index(Index)
  ) u_hart (
      .clk_i(tile_clk),
      .rst_ni(running_q),
      .fill_valid_i(filling_q),
      .shared_done_i(shared_done_q),
      .wake_i(wake),
      .waiting_i(waiting),
      .awake_o(awake),
      .register_valid_o(register_valid),
      .register_done_i(register_done),
      .register_error_i(register_error),
      .register_data_i(register_data),
      .*
  );

  logic signal_valid, signal_pop;
  signal_t signal;
  counts_t counts;

  signal_queue #(
      .HARTS(HARTS)
  ) u_signals (
      .clk_i(tile_clk),
      .room_o(delivery_room_o),
      .push_i(delivery_i),
      .message_i(delivered_i),
      .valid_o(signal_valid),
      .pop_i(signal_pop),
      .signal_o(signal),
      .counts_o(counts),
      .busy_o(signals_busy),
      .*
  );

  frame_t frame;
  logic frame_valid, frame_pop;

  fifo #(
      .T(frame_t),
      .Depth(512),
      .Slack(1)
  ) u_lane (
      .rst_ni,
      .push_clk_i(clk_i),
      .push_i(lane_push_i),
      .data_i(frame_i),
      .room_o(lane_room_o),
      .pop_clk_i(tile_clk),
      .pop_i(frame_pop),
      .valid_o(frame_valid),
      .data_o(frame),
      .busy_o(lane_busy)
  );

  logic place_valid, own_valid, presented, follows, finish, stop, deciding;
  write_op_t place, own;
  logic [7:0] placed;
  coalesce_t admission;
  iova_t place_end, left_off;

  coalescer #(
      .HARTS(HARTS)
  ) u_coalescer (
      .clk_i(tile_clk),
      .frame_valid_i(frame_valid),
      .frame_i(frame),
      .frame_pop_o(frame_pop),
      .place_valid_o(place_valid),
      .place_o(place),
      .place_taken_i(write_taken_i && place_valid),
      .presented_o(presented),
      .placed_o(placed),
      .follows_o(follows),
      .left_off_o(left_off),
      .finish_i(finish),
      .admission_i(admission),
      .address_i(place_end),
      .stop_i(stop),
      .deciding_o(deciding),
      .*
  );

  // The coalescer offers in at most one cycle of three, so firmware is not starved.
  assign write_valid_o = place_valid || own_valid;

  always_comb begin
    write_o = place_valid ? place : own;
    write_o.data = own.data;
  end

  hart_registers #(
      .HARTS(HARTS),
      .Index(Index)
  ) u_registers (
      .clk_i(tile_clk),
      .valid_i(register_valid),
      .access_i(access_o),
      .done_o(register_done),
      .error_o(register_error),
      .data_o(register_data),
      .wake_o(wake),
      .waiting_o(waiting),
      .alarm_o(alarm),
      .signal_valid_i(signal_valid),
      .signal_pop_o(signal_pop),
      .signal_i(signal),
      .counts_i(counts),
      .probe_done_i(delivery_i && delivered_i.probe_done),
      .probe_failed_i(delivery_i && delivered_i.probe_failed),
      .presented_i(presented),
      .frame_i(frame),
      .placed_i(placed),
      .follows_i(follows),
      .left_off_i(left_off),
      .finish_o(finish),
      .admission_o(admission),
      .place_end_o(place_end),
      .stop_o(stop),
      .deciding_i(deciding),
      .write_valid_o(own_valid),
      .write_o(own),
      .write_taken_i(write_taken_i && !place_valid),
      .*
  );

  assign alarm_o = running_q ? alarm : '1;

  always_ff @(posedge tile_clk) busy_o <= awake || running_q && wake || signals_busy || deciding;
endmodule
