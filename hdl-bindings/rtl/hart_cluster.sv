// The tiles, and the turns that they take at the engines, the shared memory and the signal bus.
module hart_cluster
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS   = 1,
    parameter int Sources = 1   // Of messages, outside the tiles.
) (
    input logic          clk_i,
    input logic          hart_clk_i,
    input logic          rst_ni,
    input logic          tiles_rst_ni,
    input logic          run_i,
    input sweep_t        sweep_i,
    input logic   [47:0] mac_i,
    input logic   [63:0] time_i,

    input logic        load_i,
    input logic [14:0] load_word_i,
    input logic [31:0] load_data_i,

    // Hart 0 runs the boot ROM, while the others stay in reset.
    input  logic             booting_i,
    output rom_word_t        boot_fetch_word_o,
    input  logic      [31:0] boot_instruction_i,
    output logic             boot_valid_o,
    output access_t          boot_access_o,
    input  logic             boot_done_i,
    input  logic      [31:0] boot_data_i,

    input push_t push_i,

    input  logic           host_valid_i,
    input  access_t        host_access_i,
    output logic           host_done_o,
    output logic    [31:0] shared_data_o,

    input  logic     [Sources-1:0] message_valid_i,
    input  message_t               message_i      [Sources],
    output logic     [Sources-1:0] message_taken_o,

    output logic   [HARTS-1:0] lane_room_o,
    input  logic   [HARTS-1:0] lane_push_i,
    input  frame_t             frame_i,

    input logic  [HARTS-1:0] fill_next_i,
    input fill_t             fill_i,

    input  logic      write_room_i,
    output logic      write_push_o,
    output write_op_t write_o,
    input  logic      fetch_room_i,
    output logic      fetch_push_o,
    output fetch_op_t fetch_o,
    input  logic      run_room_i,
    output logic      run_push_o,
    output run_t      run_o,

    output logic        [31:0] ip_o,
    output hart_state_t        states_o[HARTS],
    output logic        [63:0] alarms_o[HARTS],
    output logic        [31:0] pcs_o   [HARTS],
    output logic               busy_o
);
  logic [HARTS-1:0] write_valid, write_taken, fetch_valid, fetch_taken, run_valid, run_taken;
  logic [HARTS-1:0] delivery_room, delivery, busy;
  write_op_t writes[HARTS];
  fetch_op_t fetches[HARTS];
  run_t runs[HARTS];
  logic [31:0] ips[HARTS];
  rom_word_t boot_fetch_words[HARTS];
  logic [HARTS-1:0] boot_valid;
  message_t delivered;

  // The tiles come first in these, and then what is outside.
  logic [HARTS:0] shared_valid, shared_taken;
  access_t accesses[HARTS+1];
  logic [HARTS+Sources-1:0] message_valid, message_taken;
  message_t messages[HARTS+Sources];

  assign shared_valid[HARTS] = host_valid_i;
  assign accesses[HARTS] = host_access_i;
  always_ff @(posedge hart_clk_i) host_done_o <= shared_taken[HARTS];
  assign message_valid[HARTS+:Sources] = message_valid_i;
  assign message_taken_o = message_taken[HARTS+:Sources];
  assign ip_o = ips[0];
  assign boot_fetch_word_o = boot_fetch_words[0];
  assign boot_valid_o = |boot_valid;
  assign boot_access_o = accesses[0];
  assign busy_o = |busy;

  for (genvar i = 0; i < Sources; i++) begin : gen_sources
    assign messages[HARTS+i] = message_i[i];
  end

  for (genvar i = 0; i < HARTS; i++) begin : gen_tiles
    tile #(
        .HARTS(HARTS),
        .Index(i)
    ) u_tile (
        .rst_ni(tiles_rst_ni),
        .run_i(run_i && (i == 0 || !booting_i)),
        .booting_i(i == 0 && booting_i),
        .boot_fetch_word_o(boot_fetch_words[i]),
        .boot_valid_o(boot_valid[i]),
        .boot_done_i(i == 0 && boot_done_i),
        .lane_room_o(lane_room_o[i]),
        .lane_push_i(lane_push_i[i]),
        .delivery_room_o(delivery_room[i]),
        .delivery_i(delivery[i]),
        .delivered_i(delivered),
        .fill_next_i(fill_next_i[i]),
        .shared_valid_o(shared_valid[i]),
        .access_o(accesses[i]),
        .shared_taken_i(shared_taken[i]),
        .shared_data_i(shared_data_o),
        .write_valid_o(write_valid[i]),
        .write_o(writes[i]),
        .write_taken_i(write_taken[i]),
        .fetch_valid_o(fetch_valid[i]),
        .fetch_o(fetches[i]),
        .fetch_taken_i(fetch_taken[i]),
        .run_valid_o(run_valid[i]),
        .run_o(runs[i]),
        .run_taken_i(run_taken[i]),
        .message_valid_o(message_valid[i]),
        .message_o(messages[i]),
        .message_taken_i(message_taken[i]),
        .ip_o(ips[i]),
        .state_o(states_o[i]),
        .alarm_o(alarms_o[i]),
        .pc_o(pcs_o[i]),
        .busy_o(busy[i]),
        .*
    );
  end

  merge #(
      .T(write_op_t),
      .Inputs(HARTS)
  ) u_writes (
      .clk_i  (hart_clk_i),
      .rst_ni,
      .valid_i(write_valid),
      .data_i (writes),
      .taken_o(write_taken),
      .room_i (write_room_i),
      .push_o (write_push_o),
      .data_o (write_o)
  );

  merge #(
      .T(fetch_op_t),
      .Inputs(HARTS)
  ) u_fetches (
      .clk_i  (hart_clk_i),
      .rst_ni,
      .valid_i(fetch_valid),
      .data_i (fetches),
      .taken_o(fetch_taken),
      .room_i (fetch_room_i),
      .push_o (fetch_push_o),
      .data_o (fetch_o)
  );

  merge #(
      .T(run_t),
      .Inputs(HARTS)
  ) u_runs (
      .clk_i  (hart_clk_i),
      .rst_ni,
      .valid_i(run_valid),
      .data_i (runs),
      .taken_o(run_taken),
      .room_i (run_room_i),
      .push_o (run_push_o),
      .data_o (run_o)
  );

  shared_memory #(
      .Ports(HARTS + 1)
  ) u_shared (
      .clk_i(hart_clk_i),
      .rst_ni,
      .unlock_all_i(sweep_i.active),
      .valid_i(shared_valid),
      .access_i(accesses),
      .taken_o(shared_taken),
      .data_o(shared_data_o)
  );

  signal_bus #(
      .HARTS  (HARTS),
      .Sources(HARTS + Sources)
  ) u_signals (
      .clk_i(hart_clk_i),
      .rst_ni,
      .valid_i(message_valid),
      .message_i(messages),
      .taken_o(message_taken),
      .room_i(delivery_room),
      .delivery_o(delivery),
      .delivered_o(delivered)
  );
endmodule
