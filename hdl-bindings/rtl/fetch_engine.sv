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
    output logic      [HARTS-1:0] fill_valid_o,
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
  localparam int Tags = 16;

  typedef logic [$clog2(Tags)-1:0] tag_t;

  typedef struct packed {
    logic [DataAddressBits-7:0] target_line;
    number_t number;
    fetch_for_e purpose;
  } errand_t;

  errand_t errands[Tags];
  logic [Tags-1:0] used_q, faulted_q;
  logic [Tags-1:0][2:0] lines_q;
  tag_t next_q;
  read_request_t request;

  assign room_o = !used_q[next_q];
  assign busy_o = |used_q || message_valid_o;
  assign request = '{
          line: op_i.line,
          extra_lines: 3'(op_i.order.lines - 1'b1),
          id: '{fetch: 1'b1, tag: 6'(next_q)}
      };

  // Both queues have room for every tag.
  fifo #(
      .T(read_request_t),
      .Depth(Tags)
  ) u_requests (
      .rst_ni,
      .push_clk_i(hart_clk_i),
      .push_i,
      .data_i(request),
      .room_o(),
      .pop_clk_i(clk_i),
      .pop_i(request_taken_i),
      .valid_o(request_valid_o),
      .data_o(request_o),
      .busy_o()
  );

  read_beat_t reply;
  logic reply_valid, step, line_done, fault;
  logic [1:0] quarter_q;
  tag_t tag;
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
  assign errand = errands[tag];
  assign step = reply_valid && !(&quarter_q && message_valid_o);
  assign line_done = step && &quarter_q;
  assign fault = reply.fault || faulted_q[tag];

  always_ff @(posedge hart_clk_i) begin
    if (push_i) begin
      errands[next_q] <= '{
          target_line: op_i.target_line,
          number: op_i.order.number,
          purpose: fetch_for_e'(op_i.order.purpose)
      };
      used_q[next_q] <= 1'b1;
      next_q <= next_q + 1'b1;
    end

    fill_valid_o <= step ? HARTS'(1) << (32'(errand.number) % HARTS) : '0;
    if (step) begin
      fill_o.row  <= {errand.target_line + (DataAddressBits - 6)'(lines_q[tag]), quarter_q};
      fill_o.data <= reply.data[128*quarter_q+:128];
      quarter_q   <= quarter_q + 1'b1;
    end

    if (message_taken_i) message_valid_o <= 1'b0;
    if (line_done) begin
      lines_q[tag]   <= reply.last ? '0 : lines_q[tag] + 1'b1;
      faulted_q[tag] <= fault && !reply.last;
      if (reply.last) begin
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
