// Takes the frames of one hart's lane. It places those that firmware has admitted in advance, and
// presents every other one to firmware.
module coalescer
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1
) (
    input logic   clk_i,
    input logic   rst_ni,
    input sweep_t sweep_i,

    input  logic   frame_valid_i,
    input  frame_t frame_i,
    output logic   frame_pop_o,

    output logic      place_valid_o,
    output write_op_t place_o,
    input  logic      place_taken_i,

    output logic            presented_o,
    output logic      [7:0] placed_o,
    output logic            follows_o,
    output iova_t           left_off_o,
    input  logic            finish_i,
    input  coalesce_t       admission_i,  // With `finish_i`; zeros for none.
    input  iova_t           address_i,

    input  logic stop_i,     // Only while it is not deciding.
    output logic deciding_o
);
  localparam int Entries = 2 * MAX_QPS / HARTS;

  typedef logic [$clog2(Entries)-1:0] index_t;

  typedef enum logic [1:0] {
    Idle,
    Match,
    Place,
    Present
  } state_e;

  typedef struct packed {
    coalesce_t admission;
    logic [7:0] placed;
    logic [31:0] source;
    logic [23:0] qpn;
    logic [23:0] psn;
    iova_t address;
    // Stopping starts a new epoch, which ends every admission without visiting it.
    logic [31:0] epoch;
  } entry_t;

  state_e state_q, state_d;
  logic [31:0] epoch_q;
  entry_t entry, next_entry;
  headers_t headers;
  index_t index;
  logic roce, response, admitted;

  assign headers = frame_i.headers;
  assign roce = headers.kind == FrameRoce;
  assign response = headers.opcode >= OpcodeReadResponseFirst
      && headers.opcode <= OpcodeAtomicAcknowledge;
  assign index = index_t'({number_t'(headers.qpn) >> $clog2(HARTS), response});
  assign follows_o = roce && entry.admission.bytes != 0 && entry.epoch == epoch_q
      && headers.source == entry.source && headers.qpn == entry.qpn && headers.psn == entry.psn;
  assign admitted = follows_o && entry.placed != entry.admission.packets
      && headers.opcode == entry.admission.opcode && headers.length == entry.admission.bytes
      && !headers.flags.ack_request;
  assign left_off_o = entry.address;

  assign presented_o = state_q == Present;
  assign placed_o = roce ? entry.placed : '0;
  assign deciding_o = state_q == Match || state_q == Place;
  assign place_valid_o = state_q == Place;
  assign frame_pop_o = place_taken_i || finish_i;

  always_comb begin
    place_o = '0;
    place_o.address = entry.address;
    place_o.bytes = headers.length;
    place_o.source = {frame_i.first_beat, 6'(PayloadAt)};
    place_o.coalesced = 1'b1;
    place_o.landing.number = number_t'(headers.qpn);
    place_o.landing.release_frame = 1'b1;
    place_o.landing.frame = frame_i.id;
  end

  always_comb begin
    next_entry = '{
        admission: admission_i,
        placed: '0,
        source: headers.source,
        qpn: headers.qpn,
        psn: headers.psn + 1'b1,
        address: address_i,
        epoch: epoch_q
    };
    if (state_q == Place) begin
      next_entry.admission = entry.admission;
      next_entry.placed = entry.placed + 1'b1;
      next_entry.address = entry.address + iova_t'(headers.length);
    end
    if (sweep_i.active) {next_entry.admission, next_entry.placed} = '0;
  end

  always_comb begin
    unique case (state_q)
      Idle: state_d = frame_valid_i ? Match : Idle;
      Match: state_d = admitted ? Place : Present;
      default: state_d = frame_pop_o ? Idle : state_q;
    endcase
  end

  always_ff @(posedge clk_i) begin
    state_q <= rst_ni ? state_d : Idle;
    epoch_q <= rst_ni ? epoch_q + 32'(stop_i) : '0;
  end

  ram #(
      .T(entry_t),
      .Depth(Entries)
  ) u_entries (
      .write_clk_i(clk_i),
      .write_i(sweep_i.active || frame_pop_o && roce),
      .write_address_i(sweep_i.active ? index_t'(sweep_i.index) : index),
      .write_data_i(next_entry),
      .read_clk_i(clk_i),
      .read_i(state_q == Idle && frame_valid_i),
      .read_address_i(index),
      .read_data_o(entry)
  );
endmodule
