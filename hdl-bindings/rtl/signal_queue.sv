// One hart's doorbells and events. A number waits in the queue at most once, and what is said
// about it meanwhile is merged, so nothing is lost however far firmware falls behind.
module signal_queue
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1
) (
    input logic   clk_i,
    input logic   rst_ni,
    input sweep_t sweep_i,

    output logic     room_o,
    input  logic     push_i,
    input  message_t message_i,

    output logic    valid_o,
    input  logic    pop_i,
    output signal_t signal_o,
    output counts_t counts_o,

    output logic busy_o
);
  localparam int Numbers = MAX_QPS / HARTS;

  typedef logic [$clog2(Numbers)-1:0] index_t;

  typedef enum logic [1:0] {
    Idle,
    Merge,
    Take
  } state_e;

  typedef struct packed {
    signal_flags_t flags;
    counts_t counts;
  } news_t;

  function automatic index_t index_of(number_t number);
    return index_t'(number >> $clog2(HARTS));
  endfunction

  state_e state_q;
  message_t message_q;
  number_t oldest;
  logic waiting, queued, take, shows, joins;
  news_t known, merged, shown;

  assign take = state_q == Idle && waiting && !valid_o;
  assign room_o = state_q == Idle && !take;
  assign busy_o = state_q != Idle || queued && !valid_o;
  // News goes straight to the signal on show if it is about that number, or if nothing waits.
  assign joins = state_q == Merge && valid_o && !pop_i && signal_o.number == message_q.number;
  assign shows = joins || state_q == Merge && !valid_o && !queued && merged.flags != 0;
  assign shown = '{flags: signal_o.flags, counts: counts_o};

  function automatic news_t with_message(news_t news);
    news.flags |= message_q.flags;
    news.flags.counted |= message_q.request_retired | message_q.response_retired | message_q.fenced;
    news.counts.requests += 8'(message_q.request_retired);
    news.counts.responses += 8'(message_q.response_retired);
    news.counts.fences += 8'(message_q.fenced);
    return news;
  endfunction

  assign merged = with_message(joins ? shown : known);

  always_ff @(posedge clk_i) begin
    state_q <= take ? Take : push_i ? Merge : Idle;
    if (push_i) message_q <= message_i;
    if (take) message_q <= '{number: oldest, default: '0};
    if (pop_i) valid_o <= 1'b0;
    if (state_q == Take || shows) begin
      valid_o  <= 1'b1;
      signal_o <= '{number: message_q.number, flags: merged.flags};
      counts_o <= merged.counts;
    end
    if (!rst_ni) begin
      state_q <= Idle;
      valid_o <= 1'b0;
    end
  end

  ram #(
      .T(news_t),
      .Depth(Numbers)
  ) u_news (
      .write_clk_i(clk_i),
      .write_i(sweep_i.active || state_q != Idle),
      .write_address_i(sweep_i.active ? index_t'(sweep_i.index) : index_of(message_q.number)),
      .write_data_i(state_q == Merge && !shows ? merged : '0),
      .read_clk_i(clk_i),
      .read_i(take || push_i),
      .read_address_i(index_of(take ? oldest : message_i.number)),
      .read_data_o(known)
  );

  fifo #(
      .T(number_t),
      .Depth(Numbers)
  ) u_order (
      .rst_ni,
      .push_clk_i(clk_i),
      .push_i(state_q == Merge && !shows && known.flags == 0 && merged.flags != 0),
      .data_i(message_q.number),
      .room_o(),
      .pop_clk_i(clk_i),
      .pop_i(take),
      .valid_o(waiting),
      .data_o(oldest),
      .busy_o(queued)
  );
endmodule
