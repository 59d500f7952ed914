// Chooses the descriptor that yields the next packet.
//
// Each TX stream is a linked list of descriptors, which `segmenter` stores. Streams that have any wait
// in a ring and yield one packet a turn, so a short message never waits for the whole of a long one.
module tx_scheduler
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    // More than the harts may queue, so that one is always free.
    parameter int Descriptors = 128,
    localparam int IndexBits = $clog2(Descriptors)
) (
    input logic   clk_i,
    input logic   rst_ni,
    input sweep_t sweep_i,
    input logic   halt_i,   // Start no more packets.

    input  logic                   valid_i,
    output logic                   pop_o,
    input  action_e                action_i,
    input  logic    [NumberBits:0] stream_i,

    input logic packet_room_i,
    input logic urgent_room_i,

    output logic [IndexBits-1:0] index_o,
    output logic                 store_o,    // The order becomes this descriptor.
    output logic                 cut_o,      // This descriptor yields a packet.
    output logic                 discard_o,  // With `cut_o`: it only retires.
    output logic                 urgent_o,
    input  logic                 done_i,
    input  logic                 finished_i, // With `done_i`: that was its last.

    output logic busy_o
);
  typedef logic [IndexBits-1:0] index_t;
  typedef logic [NumberBits:0] stream_t;

  typedef enum logic [2:0] {
    Idle,
    Enqueue,
    Select,
    Cut,
    Wait
  } state_e;

  typedef struct packed {
    logic   active;
    logic   aborted;       // Up to and including `last_aborted`.
    index_t head;
    index_t tail;
    index_t last_aborted;
  } list_t;

  state_e state_q;
  stream_t stream_q, next_stream;
  list_t list, list_q, changed;
  index_t index_q, link, freed, free;
  logic [IndexBits:0] never_used_q;
  logic ring_valid, ring_busy, takes_order, takes_turn, queues, goes_at_once, ends_turn;

  // An urgent packet lets a stream go next, so that a flood of ACKs starves nothing.
  assign takes_turn = state_q == Idle && !halt_i && ring_valid && packet_room_i
      && (!valid_i || !urgent_room_i || urgent_o);
  assign takes_order = state_q == Idle && valid_i && urgent_room_i && !takes_turn;
  assign queues = state_q == Enqueue && action_i inside {ActionQueue, ActionMarker};
  assign goes_at_once = queues && !list.active && !ring_busy && packet_room_i;
  assign ends_turn = state_q == Wait && done_i && !urgent_o;
  assign free = never_used_q[IndexBits] ? freed : index_t'(never_used_q);

  assign pop_o = state_q == Enqueue;
  assign store_o = state_q == Enqueue;
  assign index_o = index_q;
  assign cut_o = state_q == Cut;
  assign discard_o = list_q.aborted && !urgent_o;
  assign busy_o = state_q != Idle || !halt_i && ring_busy;

  always_comb begin
    changed = state_q == Enqueue ? list : list_q;
    if (queues) begin
      if (!list.active) changed.head = index_q;
      {changed.active, changed.tail} = {1'b1, index_q};
    end else if (state_q == Enqueue && action_i == ActionAbort) begin
      {changed.aborted, changed.last_aborted} = {list.active, list.tail};
    end else if (state_q == Wait && finished_i) begin
      changed.head   = link;
      changed.active = list_q.head != list_q.tail;
      if (list_q.head == list_q.last_aborted) changed.aborted = 1'b0;
    end
  end

  always_ff @(posedge clk_i) begin
    unique case (state_q)
      Idle: begin
        stream_q <= takes_turn ? next_stream : stream_i;
        index_q  <= free;
        if (takes_turn) state_q <= Select;
        else if (takes_order) state_q <= Enqueue;
      end
      Enqueue: begin
        list_q   <= changed;
        urgent_o <= action_i == ActionUrgent;
        state_q  <= goes_at_once || action_i == ActionUrgent ? Cut : Idle;
        if (queues && !never_used_q[IndexBits]) never_used_q <= never_used_q + 1'b1;
      end
      Select: begin
        {list_q, index_q, urgent_o} <= {list, list.head, 1'b0};
        state_q <= Cut;
      end
      Cut: state_q <= Wait;
      Wait: if (done_i) state_q <= Idle;
      default: ;
    endcase
    if (!rst_ni) begin
      state_q <= Idle;
      {never_used_q, urgent_o} <= '0;
    end
  end

  table_ram #(
      .T(list_t),
      .Depth(2 * MAX_QPS)
  ) u_lists (
      .clk_i,
      .write_i(sweep_i.active || state_q == Enqueue || ends_turn),
      .write_address_i(sweep_i.active ? sweep_i.index : stream_q),
      .write_data_i(sweep_i.active ? '0 : changed),
      .read_i(state_q == Idle),
      .read_address_i(takes_turn ? next_stream : stream_i),
      .read_data_o(list)
  );

  table_ram #(
      .T(index_t),
      .Depth(Descriptors)
  ) u_links (
      .clk_i,
      .write_i(queues && list.active),
      .write_address_i(list.tail),
      .write_data_i(index_q),
      .read_i(cut_o),
      .read_address_i(index_q),
      .read_data_o(link)
  );

  fifo #(
      .T(index_t),
      .Depth(Descriptors)
  ) u_free (
      .rst_ni,
      .push_clk_i(clk_i),
      .push_i(ends_turn && finished_i),
      .data_i(index_q),
      .room_o(),
      .pop_clk_i(clk_i),
      .pop_i(queues && never_used_q[IndexBits]),
      .valid_o(),
      .data_o(freed),
      .busy_o()
  );

  // A stream in it has a descriptor, so it cannot fill.
  fifo #(
      .T(stream_t),
      .Depth(Descriptors)
  ) u_ring (
      .rst_ni,
      .push_clk_i(clk_i),
      .push_i(queues && !list.active && !goes_at_once || ends_turn && changed.active),
      .data_i(stream_q),
      .room_o(),
      .pop_clk_i(clk_i),
      .pop_i(takes_turn),
      .valid_o(ring_valid),
      .data_o(next_stream),
      .busy_o(ring_busy)
  );

`ifdef FERRONIC_ASSERT
  always_ff @(posedge clk_i) begin
    if (rst_ni) begin
      DoneOnlyAfterCut : assert (!done_i || state_q == Wait);
    end
  end
`endif
endmodule
