// An Ibex core with its code and data RAM. Other loads and stores leave through `access_o`.
module hart
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1,
    parameter int Index = 0
) (
    input  logic        clk_i,
    input  logic        rst_ni,
    input  logic        wake_i,
    input  logic        waiting_i,  // Its load waits for an event, which counts as sleep.
    output logic        awake_o,
    output logic [31:0] pc_o,     // Of the instruction being executed, or zero while it sleeps.

    // Only while the hart is in reset.
    input logic        load_i,
    input logic [14:0] load_word_i,
    input logic [31:0] load_data_i,

    // While it is booting, the boot unit takes the place of the code RAM.
    input  logic             booting_i,
    output rom_word_t        boot_fetch_word_o,
    input  logic      [31:0] boot_instruction_i,
    output logic             boot_valid_o,
    input  logic             boot_done_i,
    input  logic      [31:0] boot_data_i,

    input  number_t        current_i,  // The QP that is current in the next cycle.
    output access_t        access_o,
    output logic           shared_valid_o,
    input  logic           shared_taken_i,
    input  logic    [31:0] shared_data_i,
    output logic           register_valid_o,
    input  logic           register_done_i,
    input  logic           register_error_i,
    input  logic    [31:0] register_data_i
);
  localparam int DataBytes = CARD_DATA_SIZE + MAX_QPS / HARTS * CARD_QP_BLOCK_SIZE;
  localparam int RowBits = $clog2(DataBytes / 8);

  typedef enum logic [2:0] {
    None,
    Code,
    Boot,
    Data,
    Shared,
    Srq,
    Register,
    Nothing  // A bus error.
  } target_e;

  logic fetch, fetched_q, fetch_error_q, boot_fetch_q, boot_outside_q;
  logic [31:0] fetch_address, instruction_q;
  logic request, granted, write, done;
  logic [3:0] lanes;
  logic [31:0] address, store_data, load_data;
  logic [4:0] read_a, read_b, write_register;
  logic [31:0] value_a, value_b, result;
  logic write_back;
  ibex_pkg::ibex_mubi_t busy;
  ibex_pkg::crash_dump_t dump;
  target_e target, target_q;
  logic [CARD_WATCHDOG_LOG:0] busy_for_q;

  ibex_core #(
      .BranchTargetALU(1'b1),
      .WritebackStage (1'b1)
  ) u_core (
      .clk_i,
      .rst_ni,
      .hart_id_i(32'(Index)),
      .boot_addr_i(CARD_CODE),
      .instr_req_o(fetch),
      .instr_gnt_i(1'b1),
      .instr_rvalid_i(fetched_q),
      .instr_addr_o(fetch_address),
      .instr_rdata_i(booting_i ? boot_instruction_i : instruction_q),
      .instr_err_i(fetch_error_q),
      .data_req_o(request),
      .data_gnt_i(granted),
      .data_rvalid_i(done),
      .data_we_o(write),
      .data_be_o(lanes),
      .data_addr_o(address),
      .data_wdata_o(store_data),
      .data_rdata_i(load_data),
      .data_err_i(target_q == Nothing || register_valid_o && register_error_i),
      .dummy_instr_id_o(),
      .dummy_instr_wb_o(),
      .rf_raddr_a_o(read_a),
      .rf_raddr_b_o(read_b),
      .rf_waddr_wb_o(write_register),
      .rf_we_wb_o(write_back),
      .rf_wdata_wb_ecc_o(result),
      .rf_rdata_a_ecc_i(value_a),
      .rf_rdata_b_ecc_i(value_b),
      .ic_tag_req_o(),
      .ic_tag_write_o(),
      .ic_tag_addr_o(),
      .ic_tag_wdata_o(),
      .ic_tag_rdata_i('{default: '0}),
      .ic_data_req_o(),
      .ic_data_write_o(),
      .ic_data_addr_o(),
      .ic_data_wdata_o(),
      .ic_data_rdata_i('{default: '0}),
      .ic_scr_key_valid_i(1'b0),
      .ic_scr_key_req_o(),
      .irq_software_i(1'b0),
      .irq_timer_i(busy_for_q[CARD_WATCHDOG_LOG]),
      .irq_external_i(wake_i),
      .irq_fast_i('0),
      .irq_nm_i(1'b0),
      .irq_pending_o(),
      .debug_req_i(1'b0),
      .crash_dump_o(dump),
      .double_fault_seen_o(),
      .fetch_enable_i(ibex_pkg::IbexMuBiOn),
      .alert_minor_o(),
      .alert_major_internal_o(),
      .alert_major_bus_o(),
      .core_busy_o(busy)
  );

  ibex_register_file_fpga u_register_file (
      .clk_i,
      .rst_ni,
      .test_en_i(1'b0),
      .dummy_instr_id_i(1'b0),
      .dummy_instr_wb_i(1'b0),
      .raddr_a_i(read_a),
      .rdata_a_o(value_a),
      .raddr_b_i(read_b),
      .rdata_b_o(value_b),
      .waddr_a_i(write_register),
      .wdata_a_i(result),
      .we_a_i(write_back),
      .err_o()
  );

  assign awake_o = rst_ni && busy == ibex_pkg::IbexMuBiOn && !waiting_i;
  assign pc_o = awake_o ? dump.current_pc : '0;

  // The watchdog. A stalled access is the hardware's doing, as under a long pause, so it does not count.
  always_ff @(posedge clk_i) begin
    automatic logic [31:0] register = 32'(access_o.offset[10:0]);
    automatic logic executes = awake_o && (target_q == None || done);
    if (executes && !busy_for_q[CARD_WATCHDOG_LOG]) busy_for_q <= busy_for_q + 1'b1;
    if (register_valid_o && register inside {REG_EVENT, REG_STATE} || booting_i || !rst_ni) busy_for_q <= '0;
  end

  // Each `base` is aligned, so its bits up to the highest of `bytes` are zero.
  function automatic logic is_within(logic [31:0] base, logic [31:0] bytes);
    logic [31:0] low = bytes - 1;
    for (int shift = 1; shift < 32; shift *= 2) low |= low >> shift;
    return (address & ~low) == base && (address & low) < bytes;
  endfunction

  always_comb begin
    if (address < BAR_CODE_SIZE) target = booting_i ? Boot : write ? Nothing : Code;
    else if (is_within(CARD_DATA, DataBytes)) target = Data;
    else if (is_within(CARD_SHARED, CARD_SHARED_SIZE) || is_within(CARD_LOCKS, 4 * CARD_LOCK_COUNT)) target = Shared;
    else if (is_within(CARD_SRQS, 4 * MAX_SRQS * SrqDoorbell)) target = &lanes ? Srq : Nothing;
    else if (address >= CARD_REGISTERS) target = &lanes ? Register : Nothing;
    else target = Nothing;
  end

  // A WQE that a load takes from an SRQ is in the tile's cache a cycle after the load is done. The next
  // access waits for that, since it may start a lookup.
  assign granted = target_q == None || done && target_q != Srq;
  assign boot_valid_o = target_q == Boot;
  assign register_valid_o = target_q == Register;

  logic [31:0] code[BAR_CODE_SIZE/4];
  logic [14:0] code_word;
  logic [31:0] constant_q;
  logic [63:0] row;
  // The shared memory keeps the order of accesses, so only a load waits for it.
  logic [SharedLatency-1:0] shared_taken_q;
  logic stored_q, shared_done;

  assign shared_done = stored_q || shared_taken_q[SharedLatency-1];

  always_ff @(posedge clk_i) begin
    stored_q <= shared_taken_i && access_o.write;
    shared_taken_q <= SharedLatency'({shared_taken_q, shared_taken_i && !access_o.write});
    if (shared_taken_i) shared_valid_o <= 1'b0;
    if (request && granted && target inside {Shared, Srq}) shared_valid_o <= 1'b1;
    if (!rst_ni) shared_valid_o <= 1'b0;
  end

  always_comb begin
    unique case (target_q)
      None: {done, load_data} = '0;
      Code: {done, load_data} = {1'b1, constant_q};
      Boot: {done, load_data} = {boot_done_i, boot_data_i};
      Shared, Srq: {done, load_data} = {shared_done, shared_data_i};
      Register: {done, load_data} = {register_done_i, register_data_i};
      default: {done, load_data} = {1'b1, row[32*access_o.offset[2]+:32]};
    endcase
  end

  always_ff @(posedge clk_i) begin
    automatic logic outside = fetch_address >= BAR_CODE_SIZE;
    // The boot ROM is outside the tile, so a fetch from it takes one more cycle.
    boot_fetch_word_o <= fetch_address[2+:$bits(rom_word_t)];
    {boot_fetch_q, boot_outside_q} <= {rst_ni && fetch, outside};
    fetched_q <= rst_ni && (booting_i ? boot_fetch_q : fetch);
    fetch_error_q <= booting_i ? boot_outside_q : outside;
    if (request && granted) begin
      target_q <= target;
      access_o <= '{write: write, lanes: lanes, offset: offset_t'(address), data: store_data};
      if (!write) access_o.data[NumberBits-1:0] <= current_i;
    end else if (done) begin
      target_q <= None;
    end
    if (!rst_ni) target_q <= None;
  end

  // One port fetches instructions. The other loads the firmware, and then reads its constants.
  assign code_word = load_i ? load_word_i : address[16:2];

  always_ff @(posedge clk_i) begin
    instruction_q <= code[fetch_address[16:2]];
    constant_q <= code[code_word];
    if (load_i) code[code_word] <= load_data_i;
  end

  byte_ram #(
      .Bytes(8),
      .Depth(DataBytes / 8)
  ) u_data (
      .clk_i,
      .enable_i(request && granted && target == Data),
      .write_i(write),
      .lanes_i(8'(lanes) << 4 * address[2]),
      .address_i(address[3+:RowBits]),
      .data_i({2{store_data}}),
      .data_o(row)
  );
endmodule
