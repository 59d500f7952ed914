// Takes the frames of one hart's RX queue. It places those that firmware has admitted, and makes every
// other one the current frame, with a verdict on whether it comes from the peer of a connected QP.
//
// A QP has a placement context for its peer's requests, and one for its responses. A stranger's frame
// touches neither.
module placer
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1,
    localparam int IndexBits = $clog2(MAX_QPS / HARTS)
) (
    input logic   clk_i,
    input logic   rst_ni,
    input sweep_t sweep_i,

    input  logic     frame_valid_i,
    input  headers_t headers_i,
    output logic     frame_pop_o,

    output logic                       filter_read_o,
    output logic       [IndexBits-1:0] filter_index_o,
    input  qp_filter_t                 filter_i,

    output logic place_valid_o,  // The frame's payload is to go to `left_off_o`.
    input  logic place_taken_i,

    output logic           current_o,
    output logic           from_peer_o,
    output length_t        payload_o,
    output logic    [ 6:0] placed_o,
    output logic           follows_o,
    output iova_t          left_off_o,

    // Firmware has finished with the current frame. With `admit_i`, its payload went to this memory.
    input logic         finish_i,
    input logic         admit_i,
    input iova_t        address_i,
    input logic  [31:0] room_i,

    input  logic stop_i,     // Only while it is not deciding.
    output logic deciding_o
);
  typedef enum logic [1:0] {
    Idle,
    Match,
    Place,
    Current
  } state_e;

  typedef struct packed {
    logic admitted;
    logic writes;  // The message is a WRITE.
    logic [6:0] placed;
    logic [23:0] psn;
    iova_t address;
    logic [31:0] room;
    // Stopping starts a new epoch, which ends every admission without visiting it.
    logic [31:0] epoch;
  } context_t;

  state_e state_q;
  logic [31:0] epoch_q;
  context_t placement, next;
  logic [IndexBits:0] index;
  logic response;

  assign response = is_response(headers_i.opcode);
  assign filter_index_o = IndexBits'(number_t'(headers_i.qpn) >> $clog2(HARTS));
  assign filter_read_o = state_q == Idle && frame_valid_i;
  assign index = {filter_index_o, response};

  assign current_o = state_q == Current;
  assign deciding_o = state_q == Match || state_q == Place;
  assign place_valid_o = state_q == Place;
  assign frame_pop_o = place_taken_i || finish_i;
  assign placed_o = placement.placed;
  assign left_off_o = placement.address;

  always_ff @(posedge clk_i) begin
    unique case (state_q)
      Idle: if (frame_valid_i) state_q <= Match;
      Match: begin
        automatic length_t extension = length_t'({extension_words(headers_i.opcode), 2'b0});
        automatic length_t payload = headers_i.length - extension;
        automatic logic from_peer = headers_i.kind == FrameRoce && filter_i.settings.connected
            && headers_i.qpn == filter_i.qpn && headers_i.source == filter_i.ip
            && headers_i.opcode < 8'(EventOtherFrame) && headers_i.length >= extension;
        automatic logic is_next = from_peer && placement.admitted && placement.epoch == epoch_q
            && headers_i.psn == placement.psn;
        automatic logic [7:0] middle = response ? OpcodeReadResponseMiddle
            : placement.writes ? OpcodeWriteMiddle : OpcodeSendMiddle;
        automatic logic admitted = is_next && headers_i.opcode == middle
            && !headers_i.flags.ack_request && 32'(placement.placed) < CARD_MAX_PLACED
            && headers_i.length == length_t'(1) << filter_i.settings.mtu_log
            && 32'(headers_i.length) < placement.room;
        from_peer_o <= from_peer;
        payload_o <= payload;
        follows_o <= is_next && 32'(payload) <= placement.room;
        state_q <= admitted ? Place : Current;
      end
      default: if (frame_pop_o || stop_i) state_q <= Idle;
    endcase
    if (stop_i) begin
      epoch_q <= epoch_q + 1'b1;
      state_q <= Idle;
    end
    if (!rst_ni) begin
      state_q <= Idle;
      epoch_q <= '0;
    end
  end

  always_comb begin
    next = '{
        admitted: admit_i,
        writes: headers_i.opcode inside {OpcodeWriteFirst, OpcodeWriteMiddle},
        placed: '0,
        psn: headers_i.psn + 1'b1,
        address: address_i + iova_t'(payload_o),
        room: room_i - 32'(payload_o),
        epoch: epoch_q
    };
    if (state_q == Place) begin
      {next.admitted, next.placed} = {1'b1, placement.placed + 1'b1};
      next.address = placement.address + iova_t'(payload_o);
      next.room = placement.room - 32'(payload_o);
    end
    if (sweep_i.active) {next.admitted, next.placed} = '0;
  end

  table_ram #(
      .T(context_t),
      .Depth(2 * MAX_QPS / HARTS)
  ) u_contexts (
      .clk_i,
      .write_i(sweep_i.active || frame_pop_o && from_peer_o),
      .write_address_i(sweep_i.active ? (IndexBits + 1)'(sweep_i.index) : index),
      .write_data_i(next),
      .read_i(filter_read_o),
      .read_address_i(index),
      .read_data_o(placement)
  );

`ifdef FERRONIC_ASSERT
  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      NoStopWhileDeciding : assert (!(stop_i && deciding_o));
      FinishOnlyCurrentFrame : assert (!finish_i || current_o);
    end
  end
`endif
endmodule
