`include "bench.svh"

// Fetches of every length for two harts and the SRQs, answered out of order. Each is reported once, and only
// after all its lines have been filled. Lines that an SRQ hands out pass between them, and never wait.
module fetch_engine_tb;
  `BENCH("fetch_engine")

  logic offered, room_o, push_i, message_valid_o, message_taken_i, busy_o, listens;
  fetch_op_t op_i;
  logic [1:0] fill_valid_o;
  logic srq_fill_valid_o, srq_fetched_o, srq_fetched_taken_i, handed_valid_i = 0, was_handed = 0;
  fill_t fill_o, handed_i, handed;
  message_t message_o;
  logic request_valid_o, request_taken_i, reply_valid_i;
  read_request_t request_o;
  read_beat_t reply_i;

  fetch_engine #(.HARTS(2)) u_block (.*);
  source #(fetch_op_t) u_ops (
      .clk_i  (hart_clk_i),
      .valid_o(offered),
      .data_o (op_i),
      .taken_i(push_i),
      .*
  );
  host_reads u_host (
      .request_valid_i(request_valid_o),
      .request_i(request_o),
      .request_taken_o(request_taken_i),
      .reply_valid_o(reply_valid_i),
      .reply_o(reply_i),
      .*
  );
  throttle u_listener (
      .clk_i (hart_clk_i),
      .open_o(listens)
  );

  assign push_i = offered && room_o;
  assign message_taken_i = message_valid_o && listens;
  assign srq_fetched_taken_i = srq_fetched_o && listens;

  // Each number makes one fetch.
  fetch_op_t ops[MAX_QPS];
  logic [15:0] lines_due[MAX_QPS];
  logic [MAX_QPS-1:0] reported = '0;
  int in_flight = 0;

  function automatic message_t report_of(fetch_op_t op);
    message_t message = '0;
    for (int i = 0; i <= op.extra_lines; i++) message.failed |= unmapped(64 * (op.line + i));
    message.number = op.number;
    message.news = op.news;
    return message;
  endfunction

  always @(posedge hart_clk_i) begin
    automatic bit ends = message_taken_i || srq_fetched_taken_i;
    if (was_handed) begin
      `EXPECT(fill_valid_o == 1 << handed.number % 2 && !srq_fill_valid_o && fill_o == handed)
    end else if (rst_ni && (fill_valid_o != 0 || srq_fill_valid_o)) begin
      automatic fetch_op_t op = ops[fill_o.number];
      automatic fill_entry_t wqe = fill_o.entry - op.entry;
      automatic int line = op.news == NewsSendFetched ? 2 * wqe + (fill_o.is_head ? 0 : 1) : wqe;
      `EXPECT(line < 16 && lines_due[op.number][line])
      `EXPECT(fill_o.news == op.news && (op.news == NewsSendFetched || !fill_o.is_head))
      `EXPECT_EQ({srq_fill_valid_o, fill_valid_o}, op.news == NewsSrqFetched ? 4 : 1 << op.number % 2)
      `EXPECT_EQ(fill_o.data, memory_line(64 * (op.line + line)))
      lines_due[op.number][line] = 0;
    end
    {was_handed, handed} = {handed_valid_i, handed_i};
    handed_valid_i <= rst_ni && chance(10);
    handed_i <= noise();
    if (rst_ni && ends) begin
      `EXPECT(message_valid_o != srq_fetched_o && srq_fetched_o == (message_o.news == NewsSrqFetched))
      `EXPECT(lines_due[message_o.number] == 0 && !reported[message_o.number])
      `EXPECT_EQ(message_o, report_of(ops[message_o.number]))
      reported[message_o.number] = 1;
    end
    if (rst_ni) begin
      `EXPECT_EQ(busy_o, in_flight != 0)
      in_flight += int'(push_i) - int'(ends);
    end
    if (rst_ni && request_valid_o) `EXPECT(request_o.id.fetch)
  end

  initial begin
    fetch_op_t op;
    `UNTIL(rst_ni);
    for (int number = 0; number < MAX_QPS; number++) begin
      op.number = number;
      op.news = chance(10) ? NewsProbed : chance(60) ? NewsSendFetched : NewsReceiveFetched;
      op.extra_lines = op.news == NewsProbed ? 0 : below(CARD_FETCHED_WQES);
      if (op.news == NewsSendFetched) op.extra_lines = 2 * op.extra_lines + 1;
      if (chance(20)) {op.news, op.extra_lines} = {NewsSrqFetched, 4'(number)};
      op.line = random_address(chance(20)) / 64;
      op.line[5:0] = below(64 - op.extra_lines);
      op.entry = $urandom;
      ops[number] = op;
      lines_due[number] = (2 << op.extra_lines) - 1;
      u_ops.add(op);
    end
    `UNTIL(&reported);
    `EXPECT(u_host.most_reads > 8)
    $finish;
  end
endmodule
