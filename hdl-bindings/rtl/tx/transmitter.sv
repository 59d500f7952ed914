// From firmware's descriptors to frames on the wire.
module transmitter
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1
) (
    input logic          clk_i,
    input logic          hart_clk_i,
    input logic          rst_ni,
    input sweep_t        sweep_i,
    input logic          halt_i,
    input logic   [47:0] mac_i,
    input logic   [31:0] ip_i,
    input logic   [22:0] now_i,       // In hart cycles.

    // On the harts' clock.
    output logic     room_o,
    input  logic     push_i,
    input  tx_op_t   op_i,
    output logic     message_valid_o,
    output message_t message_o,
    input  logic     message_taken_i,

    // From the write engine.
    input logic    landed_i,  // The writes that a descriptor of this QP's hart waits for.
    input number_t landed_number_i,
    input logic    dropping_i,

    output logic          request_valid_o,
    output read_request_t request_o,
    input  logic          request_taken_i,
    input  logic          reply_valid_i,
    input  read_beat_t    reply_i,

    output logic         tx_valid_o,
    input  logic         tx_ready_i,
    output beat_t        tx_data_o,
    output logic  [63:0] tx_keep_o,
    output logic         tx_last_o,
    output logic         tx_user_o,

    // With a frame's first beat: the top of its type of service, or zero if it is not IPv4.
    output priority_t tx_priority_o,
    // With every beat, and with `sent_o`: the frame is for the card's own MAC address.
    output logic      tx_loops_o,

    output logic          sent_request_valid_o,
    output sent_request_t sent_request_o,

    output logic sent_o,
    output logic busy_o
);
  logic [3:0] busy;
  assign busy_o = |busy;

  logic packet_room, packet_push, urgent_room, urgent_push, piece_room, piece_push;
  packet_t packet;
  piece_t  piece;

  localparam int Descriptors = HARTS << $clog2(ferronic_regs_pkg::CARD_TX_DESCRIPTORS + 1);

  tx_op_t op;
  logic op_valid, op_pop, store, cut, discard, urgent, done, finished;
  logic [$clog2(Descriptors)-1:0] index;
  units_t units;

  tx_intake #(
      .HARTS(HARTS)
  ) u_intake (
      .valid_o(op_valid),
      .pop_i(op_pop),
      .op_o(op),
      .busy_o(busy[3]),
      .*
  );

  tx_scheduler #(
      .Descriptors(Descriptors)
  ) u_scheduler (
      .valid_i(op_valid),
      .pop_o(op_pop),
      .action_i(op.action),
      .stream_i({op.burst.number, op.burst.response}),
      .pace_i(pace_t'(op.burst.tag)),
      .packet_room_i(packet_room && piece_room),
      .urgent_room_i(urgent_room),
      .index_o(index),
      .store_o(store),
      .cut_o(cut),
      .discard_o(discard),
      .urgent_o(urgent),
      .done_i(done),
      .finished_i(finished),
      .units_i(units),
      .busy_o(busy[0]),
      .*
  );

  segmenter #(
      .Descriptors(Descriptors)
  ) u_segmenter (
      .index_i(index),
      .store_i(store),
      .burst_i(op.burst),
      .cursor_i(op.cursor),
      .cut_i(cut),
      .discard_i(discard),
      .urgent_i(urgent),
      .done_o(done),
      .finished_o(finished),
      .units_o(units),
      .packet_push_o(packet_push),
      .urgent_push_o(urgent_push),
      .packet_o(packet),
      .piece_push_o(piece_push),
      .piece_o(piece),
      .*
  );

  logic payload_valid, payload_pop, payload_last, payload_fault;
  logic [5:0] payload_offset;
  beat_bytes_t payload_bytes;
  beat_t payload_data;

  payload_reader u_reader (
      .room_o(piece_room),
      .push_i(piece_push),
      .piece_i(piece),
      .valid_o(payload_valid),
      .pop_i(payload_pop),
      .offset_o(payload_offset),
      .bytes_o(payload_bytes),
      .last_o(payload_last),
      .fault_o(payload_fault),
      .data_o(payload_data),
      .*
  );

  logic beat_room, beat_push, beat_last, fate_room, fate_push;
  beat_t beat;
  beat_bytes_t beat_bytes;
  fate_t fate;

  tx_assembler u_assembler (
      .packet_room_o(packet_room),
      .packet_push_i(packet_push),
      .urgent_room_o(urgent_room),
      .urgent_push_i(urgent_push),
      .packet_i(packet),
      .payload_valid_i(payload_valid),
      .payload_pop_o(payload_pop),
      .payload_offset_i(payload_offset),
      .payload_bytes_i(payload_bytes),
      .payload_last_i(payload_last),
      .payload_fault_i(payload_fault),
      .payload_data_i(payload_data),
      .beat_room_i(beat_room),
      .beat_push_o(beat_push),
      .beat_o(beat),
      .beat_bytes_o(beat_bytes),
      .beat_last_o(beat_last),
      .fate_room_i(fate_room),
      .fate_push_o(fate_push),
      .fate_o(fate),
      .busy_o(busy[1]),
      .*
  );

  tx_finisher u_finisher (
      .beat_room_o(beat_room),
      .beat_push_i(beat_push),
      .beat_i(beat),
      .beat_bytes_i(beat_bytes),
      .beat_last_i(beat_last),
      .fate_room_o(fate_room),
      .fate_push_i(fate_push),
      .fate_i(fate),
      .busy_o(busy[2]),
      .*
  );
endmodule
