// Answers a hart's accesses to its registers, and starts the operations that they ask for.
module hart_registers
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1,
    parameter int Index = 0
) (
    input logic        clk_i,
    input logic        rst_ni,
    input logic [47:0] mac_i,
    input logic [63:0] time_i,

    input  logic           valid_i,
    input  access_t        access_i,
    output logic           done_o,
    output logic           error_o,
    output logic    [31:0] data_o,

    output logic        [31:0] ip_o,
    output hart_state_t        state_o,
    output logic               wake_o,
    output logic               waiting_o,  // The hart is held until there is an event.
    output logic        [63:0] alarm_o,    // When the alarm will wake the hart.

    input push_t push_i,

    input  logic    signal_valid_i,
    output logic    signal_pop_o,
    input  signal_t signal_i,
    input  counts_t counts_i,
    input  logic    probe_done_i,
    input  logic    probe_failed_i,

    input  logic            presented_i,
    input  frame_t          frame_i,
    input  logic      [7:0] placed_i,
    input  logic            follows_i,
    input  iova_t           left_off_i,
    output logic            finish_o,
    output coalesce_t       admission_o,
    output iova_t           place_end_o,
    output logic            stop_o,
    input  logic            deciding_i,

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
    input  logic      message_taken_i
);
  logic [31:0] register, value;
  logic store, offer, started_q, waits, ringing, probe_failed_q;
  logic [63:0] due;
  pending_t pending, wake_q;
  probe_e probe_q;
  counts_t counts_q;
  signal_t raised;
  logic asks_event, event_valid, push_intact;
  logic [4:0] next_event;
  number_t event_block;

  assign register = 32'(access_i.offset[10:0]);
  assign value = access_i.data;
  assign store = valid_i && access_i.write;

  // A store that starts something is offered until it is taken, and ends in the next cycle.
  assign waits = access_i.write && register inside {
    REG_PLACE, REG_WRITE, REG_FENCE, REG_INTERRUPT, REG_FETCH, REG_TRANSMIT, REG_RAISE,
    REG_STOP_COALESCING
  };
  assign offer = store && !started_q && !error_o;
  assign write_valid_o = offer && register inside {REG_PLACE, REG_WRITE, REG_FENCE, REG_INTERRUPT};
  assign fetch_valid_o = offer && register == REG_FETCH;
  assign run_valid_o = offer && register == REG_TRANSMIT;
  assign message_valid_o = offer && register == REG_RAISE;
  assign stop_o = offer && register == REG_STOP_COALESCING && !deciding_i;
  assign finish_o = write_taken_i && write_o.landing.release_frame;
  assign error_o = register > REG_TRANSMIT || register == REG_PLACE && !presented_i && !started_q;
  assign asks_event = valid_i && !access_i.write && register == REG_EVENT;
  assign waiting_o = asks_event && !event_valid;
  assign done_o = (!waits || started_q || error_o) && !waiting_o;

  assign raised = $bits(signal_t)'(value);
  assign message_o = '{number: raised.number, flags: raised.flags, default: '0};
  assign signal_pop_o = valid_i && register == REG_SIGNAL && signal_valid_i;
  assign pending = '{alarm: ringing, signal: signal_valid_i, frame: presented_i};
  assign wake_o = |(pending & wake_q);
  assign alarm_o = wake_q.alarm ? due : '1;

  always_ff @(posedge clk_i) begin
    started_q <= write_taken_i || fetch_taken_i || run_taken_i || message_taken_i || stop_o;
    if (signal_pop_o) counts_q <= counts_i;
    if (store && register == REG_IP) ip_o <= value;
    if (store && register == REG_STATE) state_o <= $bits(hart_state_t)'(value);
    if (store && register == REG_WAKE) wake_q <= $bits(pending_t)'(value);
    if (store && register == REG_COALESCE) admission_o <= $bits(coalesce_t)'(value);
    if (finish_o) admission_o <= '0;

    if (probe_failed_i) probe_failed_q <= 1'b1;
    if (probe_done_i) begin
      probe_q <= probe_failed_i || probe_failed_q ? ProbeFailed : ProbeDone;
      probe_failed_q <= 1'b0;
    end
    if (write_taken_i && write_o.landing.fence && write_o.landing.polled
        || fetch_taken_i && fetch_o.order.purpose == FetchForProbe) begin
      probe_q <= ProbeBusy;
    end

    if (!rst_ni) begin
      ip_o <= '0;
      state_o <= '0;
      wake_q <= '0;
      admission_o <= '0;
      probe_q <= ProbeDone;
      probe_failed_q <= 1'b0;
    end
  end

  always_comb begin
    data_o = '0;
    case (register)
      REG_HART: data_o = Index;
      REG_HARTS_LOG: data_o = $clog2(HARTS);
      REG_MAC_LOW: data_o = mac_i[31:0];
      REG_MAC_HIGH: data_o = 32'(mac_i[47:32]);
      REG_TICKS: data_o = time_i[CARD_TICK_LOG+:32];
      REG_TICKS_HIGH: data_o = 32'(time_i[63:CARD_TICK_LOG+32]);
      REG_PENDING: data_o = 32'(pending);
      REG_EVENT: data_o = 32'(next_event);
      REG_EVENT_BLOCK: data_o = 32'(event_block) * CARD_QP_BLOCK_SIZE;
      REG_PUSH_POSTED: data_o = push_i.posted;
      REG_PUSH_INTACT: data_o = 32'(push_intact);
      REG_PROBE: data_o = 32'(probe_q);
      REG_SIGNAL: data_o = signal_valid_i ? 32'(signal_i) : '0;
      REG_COUNTS: data_o = 32'(counts_q);
      REG_FRAME_KIND: data_o = 32'(frame_i.headers.kind);
      REG_FRAME_OPCODE: data_o = 32'(frame_i.headers.opcode);
      REG_FRAME_FLAGS: data_o = 32'(frame_i.headers.flags);
      REG_FRAME_QPN: data_o = 32'(frame_i.headers.qpn);
      REG_FRAME_PSN: data_o = 32'(frame_i.headers.psn);
      REG_FRAME_SOURCE: data_o = frame_i.headers.source;
      REG_FRAME_LENGTH: data_o = 32'(frame_i.headers.length);
      REG_FRAME_FOLLOWS: data_o = 32'(follows_i);
      REG_FRAME_COALESCED: data_o = 32'(placed_i);
      default: begin
        for (int i = 0; i < CARD_FRAME_WORDS; i++) begin
          if (register == REG_FRAME_WORDS + 4 * i) data_o = frame_i.headers.words[i];
        end
        for (int i = 0; i < BAR_PUSH_HEAD_WORDS; i++) begin
          if (register == REG_PUSH_HEAD + 4 * i) data_o = push_i.head[i];
        end
      end
    endcase
  end

  hart_events #(
      .HARTS(HARTS),
      .Index(Index)
  ) u_events (
      .pending_i(pending),
      .heeded_i(wake_q),
      .roce_i(frame_i.headers.kind == FrameRoce),
      .opcode_i(frame_i.headers.opcode),
      .addressed_i(number_t'(frame_i.headers.qpn)),
      .offer_i(push_i.offer),
      .spoil_i(push_i.spoil),
      .pushed_i(push_i.number),
      .signalled_i(signal_i.number),
      .valid_o(event_valid),
      .take_i(asks_event && event_valid),
      .event_o(next_event),
      .block_o(event_block),
      .intact_o(push_intact),
      .*
  );

  hart_staging u_staging (
      .store_i(store),
      .register_i(register),
      .value_i(value),
      .*
  );

  hart_timer u_timer (
      .set_i(store && register == REG_ALARM),
      .ticks_i(value),
      .ringing_o(ringing),
      .due_o(due),
      .*
  );
endmodule
