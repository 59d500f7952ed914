// Cuts runs into packets.
//
// Unfinished runs circle in a ring. One whose ticket its flow is serving yields a packet on each
// lap, so flows take turns and each stays in order, with no list or scheduler for each QP.
module segmenter
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
(
    input logic        clk_i,
    input logic        hart_clk_i,
    input logic        rst_ni,
    input sweep_t      sweep_i,
    input logic        halt_i,      // Start no more packets.
    input logic [31:0] ip_i,

    // On the harts' clock.
    output logic room_o,
    input  logic push_i,
    input  run_t run_i,

    input  logic    packet_room_i,
    output logic    packet_push_o,
    input  logic    urgent_room_i,
    output logic    urgent_push_o,
    output packet_t packet_o,

    input  logic   piece_room_i,  // For all the pieces of one packet.
    output logic   piece_push_o,
    output piece_t piece_o,

    output logic busy_o
);
  typedef enum logic [2:0] {
    Idle,
    Decide,
    Measure,  // How much comes from the current gather.
    Gather,
    Sum,  // The IP checksum is on its way.
    Emit,
    Requeue
  } state_e;

  typedef logic [5:0] ticket_t;

  state_e state_q, state_d;
  run_t fresh, circling, run_q;
  logic fresh_valid, take_fresh, fresh_busy;
  logic ring_valid, take_ring, ring_room, ring_busy, requeue;
  logic packet_fits;

  assign packet_fits = packet_room_i && piece_room_i;
  assign take_fresh = state_q == Idle && !halt_i && fresh_valid && ring_room && urgent_room_i;
  assign take_ring = state_q == Idle && !halt_i && ring_valid && packet_fits && !take_fresh;
  assign busy_o = state_q != Idle || !halt_i && (fresh_busy || ring_busy);

  fifo #(
      .T(run_t)
  ) u_fresh (
      .rst_ni,
      .push_clk_i(hart_clk_i),
      .push_i,
      .data_i(run_i),
      .room_o,
      .pop_clk_i(clk_i),
      .pop_i(take_fresh),
      .valid_o(fresh_valid),
      .data_o(fresh),
      .busy_o(fresh_busy)
  );

  fifo #(
      .T(run_t),
      .Depth(MAX_HARTS * CARD_MAX_RUNS)
  ) u_ring (
      .rst_ni,
      .push_clk_i(clk_i),
      .push_i(requeue),
      .data_i(run_q),
      .room_o(ring_room),
      .pop_clk_i(clk_i),
      .pop_i(take_ring),
      .valid_o(ring_valid),
      .data_o(circling),
      .busy_o(ring_busy)
  );

  // The ticket that each flow serves.
  ticket_t serving, ahead;
  action_e action;
  logic aborted, set_ticket, final_q, blank_q;

  assign action = action_e'(run_q.order.action);
  assign ahead = run_q.order.ticket - serving;
  assign aborted = action == ActionRun && ahead[5];
  assign set_ticket = state_q == Decide && action == ActionAbort
      || state_q == Emit && action == ActionRun && final_q && !blank_q;

  ram #(
      .T(ticket_t),
      .Depth(2 * MAX_QPS)
  ) u_tickets (
      .write_clk_i(clk_i),
      .write_i(sweep_i.active || set_ticket),
      .write_address_i(sweep_i.active ? sweep_i.index : {run_q.order.number, run_q.order.response}),
      .write_data_i(sweep_i.active ? '0 : run_q.order.ticket + ticket_t'(action == ActionRun)),
      .read_clk_i(clk_i),
      .read_i(state_q == Idle),
      .read_address_i(take_fresh ? {fresh.order.number, fresh.order.response}
                                 : {circling.order.number, circling.order.response}),
      .read_data_o(serving)
  );

  length_t bytes_q, left_q, take_q;
  logic ends_packet_q;

  always_comb begin
    state_d = state_q;
    requeue = 1'b0;
    unique case (state_q)
      Idle: if (take_fresh || take_ring) state_d = Decide;
      Decide: begin
        if (action == ActionUrgent) state_d = Measure;
        else if (action != ActionRun) state_d = Idle;
        else if (packet_fits && aborted) state_d = Emit;
        else if (packet_fits && ahead == 0) state_d = Measure;
        else begin
          requeue = 1'b1;
          state_d = Idle;
        end
      end
      Measure: state_d = Gather;
      Gather: state_d = ends_packet_q ? Sum : Measure;
      Sum: state_d = Emit;
      Emit: state_d = final_q ? Idle : Requeue;
      Requeue: begin
        requeue = 1'b1;
        state_d = Idle;
      end
      default: ;
    endcase
  end

  logic [2:0] word_count_q;
  length_t ip_length_q;
  logic summing_q;

  always_ff @(posedge clk_i) begin
    state_q   <= rst_ni ? state_d : Idle;
    summing_q <= state_q == Measure;
    unique case (state_q)
      Idle: begin
        if (take_fresh) run_q <= fresh;
        else if (take_ring) run_q <= circling;
      end
      Decide: begin
        automatic logic [RunBits-1:0] mtu = RunBits'(1) << run_q.order.mtu_log;
        automatic logic empty = aborted || action == ActionUrgent;
        automatic logic fits = run_q.bytes <= mtu;
        automatic length_t bytes = empty ? '0 : length_t'(fits ? run_q.bytes : mtu);
        blank_q <= aborted;
        final_q <= empty || fits;
        bytes_q <= bytes;
        left_q <= bytes;
        word_count_q <= !run_q.started ? run_q.shape.head_words : 3'(fits && run_q.shape.tail);
      end
      Measure: begin
        automatic logic enough = run_q.gathers[0].bytes >= RunBits'(left_q);
        ends_packet_q <= enough;
        take_q <= enough ? left_q : length_t'(run_q.gathers[0].bytes);
        ip_length_q <= (bytes_q + length_t'({word_count_q, 2'b0})
            + length_t'(PayloadAt - IpAt + ROCE_ICRC_BYTES + 3)) & ~length_t'(3);
      end
      Gather: begin
        left_q <= left_q - take_q;
        if (ends_packet_q) begin
          run_q.gathers[0].address <= run_q.gathers[0].address + iova_t'(take_q);
          run_q.gathers[0].bytes   <= run_q.gathers[0].bytes - RunBits'(take_q);
        end else begin
          // What comes in at the far end is endless, so that a run always finishes.
          run_q.gathers[CARD_GATHERS-2:0] <= run_q.gathers[CARD_GATHERS-1:1];
          run_q.gathers[CARD_GATHERS-1].bytes <= '1;
        end
      end
      Emit: begin
        run_q.psn <= run_q.psn + 1'b1;
        run_q.bytes <= run_q.bytes - RunBits'(bytes_q);
        run_q.started <= 1'b1;
      end
      default: ;
    endcase
  end

  logic [15:0] checksum;

  ip_checksum u_checksum (
      .clk_i,
      .valid_i(summing_q),
      .header_i(ip_header(
          ip_i, run_q.route.ip, run_q.route.traffic_class, run_q.route.hop_limit, ip_length_q, '0
      )),
      .checksum_o(checksum)
  );

  assign piece_push_o = state_q == Gather && take_q != 0;
  assign piece_o = '{address: run_q.gathers[0].address, bytes: take_q, last: ends_packet_q};

  packet_t packet_q;

  always_ff @(posedge clk_i) begin
    packet_push_o <= state_q == Emit && action == ActionRun;
    urgent_push_o <= state_q == Emit && action == ActionUrgent;
    if (state_q == Emit) begin
      packet_q <= '{
          route: run_q.route,
          opcode: !run_q.started ? run_q.shape.first : final_q ? run_q.shape.last : run_q.shape.middle,
          flags: '{
              solicited: final_q && run_q.shape.solicited,
              ack_request: final_q && run_q.shape.ack_request
          },
          qpn: run_q.qpn,
          psn: run_q.psn,
          words: {run_q.head[CARD_HEAD_WORDS-1:1], run_q.started ? run_q.tail : run_q.head[0]},
          word_count: word_count_q,
          bytes: bytes_q,
          ip_length: ip_length_q,
          ip_checksum: '0,
          fate: '{
              kind: frame_kind_e'(run_q.order.kind),
              blank: blank_q,
              faulted: 1'b0,
              retires: final_q && action == ActionRun,
              number: run_q.order.number,
              response: run_q.order.response
          }
      };
    end
  end

  // The checksum arrives in the cycle of the push.
  always_comb begin
    packet_o = packet_q;
    packet_o.ip_checksum = checksum;
  end
endmodule
