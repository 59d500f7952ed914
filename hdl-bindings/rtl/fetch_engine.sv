// Copies lines of host memory, mostly WQEs, into the RAM of the hart that asked.
module fetch_engine
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
#(
    parameter int HARTS = 1
) (
    input logic clk_i,
    input logic hart_clk_i,
    input logic rst_ni,

    // On the harts' clock.
    output logic                  room_o,
    input  logic                  push_i,
    input  fetch_op_t             op_i,
    output logic      [HARTS-1:0] fill_next_o,  // For whom `fill_o` is in the next cycle.
    output fill_t                 fill_o,
    output logic                  message_valid_o,
    output message_t              message_o,
    input  logic                  message_taken_i,
    output logic                  busy_o,

    output logic          request_valid_o,
    output read_request_t request_o,
    input  logic          request_taken_i,
    input  logic          reply_valid_i,
    input  read_beat_t    reply_i
);
  // A fetch of more lines than one read may have is two reads, whose IDs differ in their top bit.
  localparam int Tags = 16, ReadLines = 8;

  typedef logic [$clog2(Tags)-1:0] tag_t;

  typedef struct packed {
    logic [DataAddressBits-7:0] target_line;
    number_t number;
    fetch_for_e purpose;
  } errand_t;

  typedef struct packed {
    logic [IOVA_BITS-7:0] line;
    logic [3:0] extra_lines;
    tag_t tag;
  } asked_t;

  errand_t errands[Tags];
  logic [Tags-1:0] used_q, faulted_q, two_left_q;
  logic [2*Tags-1:0][2:0] lines_q;
  tag_t next_q;
  asked_t asked;
  logic asked_valid, second_q, splits, advance;

  assign room_o = !used_q[next_q];
  assign busy_o = |used_q || message_valid_o;

  // Both queues have room for every tag.
  fifo #(
      .T(asked_t),
      .Depth(Tags)
  ) u_requests (
      .rst_ni,
      .push_clk_i(hart_clk_i),
      .push_i,
      .data_i({op_i.line, 4'(op_i.order.lines - 1'b1), next_q}),
      .room_o(),
      .pop_clk_i(clk_i),
      .pop_i(advance && !splits),
      .valid_o(asked_valid),
      .data_o(asked),
      .busy_o()
  );

  assign advance = asked_valid && (!request_valid_o || request_taken_i);
  assign splits  = asked.extra_lines[3] && !second_q;

  always_ff @(posedge clk_i) begin
    if (request_taken_i) request_valid_o <= 1'b0;
    if (advance) begin
      request_valid_o <= 1'b1;
      second_q <= splits;
      request_o <= '{
          line: {asked.line[IOVA_BITS-7:6], asked.line[5:0] + (second_q ? 6'(ReadLines) : 6'b0)},
          extra_lines: splits ? '1 : asked.extra_lines[2:0],
          id: '{fetch: 1'b1, tag: 6'({second_q, asked.tag})}
      };
    end
    if (!rst_ni) {request_valid_o, second_q} <= '0;
  end

  read_beat_t reply;
  logic reply_valid, step, line_done, fault;
  logic [1:0] quarter_q;
  tag_t tag;
  logic [$bits(tag_t):0] read;
  logic [3:0] line;
  errand_t errand;

  fifo #(
      .T(read_beat_t),
      .Depth(Tags * CARD_MAX_FETCH_LINES)
  ) u_replies (
      .rst_ni,
      .push_clk_i(clk_i),
      .push_i(reply_valid_i),
      .data_i(reply_i),
      .room_o(),
      .pop_clk_i(hart_clk_i),
      .pop_i(line_done),
      .valid_o(reply_valid),
      .data_o(reply),
      .busy_o()
  );

  assign tag = tag_t'(reply.id.tag);
  assign read = $bits(read)'(reply.id.tag);
  assign line = {read[$bits(tag_t)], lines_q[read]};
  assign errand = errands[tag];
  assign step = reply_valid && !(&quarter_q && message_valid_o);
  assign line_done = step && &quarter_q;
  assign fill_next_o = step ? HARTS'(1) << (32'(errand.number) % HARTS) : '0;
  assign fault = reply.fault || faulted_q[tag];

  always_ff @(posedge hart_clk_i) begin
    if (push_i) begin
      errands[next_q] <= '{
          target_line: op_i.target_line,
          number: op_i.order.number,
          purpose: fetch_for_e'(op_i.order.purpose)
      };
      used_q[next_q] <= 1'b1;
      two_left_q[next_q] <= 32'(op_i.order.lines) > ReadLines;
      next_q <= next_q + 1'b1;
    end

    if (step) begin
      fill_o.row  <= {errand.target_line + (DataAddressBits - 6)'(line), quarter_q};
      fill_o.data <= reply.data[128*quarter_q+:128];
      quarter_q   <= quarter_q + 1'b1;
    end

    if (message_taken_i) message_valid_o <= 1'b0;
    if (line_done) begin
      lines_q[read]  <= reply.last ? '0 : lines_q[read] + 1'b1;
      faulted_q[tag] <= fault;
      if (reply.last) two_left_q[tag] <= 1'b0;
      if (reply.last && !two_left_q[tag]) begin
        faulted_q[tag] <= 1'b0;
        used_q[tag] <= 1'b0;
        message_valid_o <= 1'b1;
        message_o <= '0;
        message_o.number <= errand.number;
        unique case (errand.purpose)
          FetchForSend: begin
            message_o.flags.send_fetched <= 1'b1;
            message_o.flags.send_fetch_fault <= fault;
          end
          FetchForReceive: begin
            message_o.flags.receive_fetched <= 1'b1;
            message_o.flags.receive_fetch_fault <= fault;
          end
          default: begin
            message_o.probe_done   <= 1'b1;
            message_o.probe_failed <= fault;
          end
        endcase
      end
    end

    if (!rst_ni) begin
      used_q <= '0;
      faulted_q <= '0;
      lines_q <= '0;
      next_q <= '0;
      quarter_q <= '0;
      message_valid_o <= 1'b0;
    end
  end
endmodule
