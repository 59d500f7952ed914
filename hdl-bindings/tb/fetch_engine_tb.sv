`include "bench.svh"

// Fetches of every length for two harts, answered out of order. Each is reported once, and only
// after all its rows have been filled.
module fetch_engine_tb;
  `BENCH("fetch_engine")

  logic offered, room_o, push_i, message_valid_o, message_taken_i, busy_o, listens;
  fetch_op_t op_i;
  logic [1:0] fill_next_o, filled;
  fill_t fill_o;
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

  // Each number makes one fetch, into its own 32 lines of RAM.
  fetch_op_t ops[MAX_QPS];
  logic [63:0] rows_due[MAX_QPS];
  logic [MAX_QPS-1:0] reported = '0;
  int in_flight = 0;

  function automatic message_t report_of(fetch_op_t op);
    message_t message = '0;
    bit fault = 0;
    for (int i = 0; i < op.order.lines; i++) fault |= unmapped(64 * (op.line + i));
    message.number = op.order.number;
    case (op.order.purpose)
      FetchForSend: {message.flags.send_fetched, message.flags.send_fetch_fault} = {1'b1, fault};
      FetchForReceive:
      {message.flags.receive_fetched, message.flags.receive_fetch_fault} = {1'b1, fault};
      default: {message.probe_done, message.probe_failed} = {1'b1, fault};
    endcase
    return message;
  endfunction

  always @(posedge hart_clk_i) begin
    filled <= fill_next_o;
    if (rst_ni && filled != 0) begin
      automatic int number = fill_o.row / 128;
      automatic int row = fill_o.row - 4 * ops[number].target_line;
      automatic beat_t line = memory_line(64 * (ops[number].line + row / 4));
      `EXPECT(row inside {[0 : 63]} && rows_due[number][row])
      `EXPECT_EQ(filled, 1 << number % 2)
      `EXPECT_EQ(fill_o.data, line[128*(row%4)+:128])
      rows_due[number][row] = 0;
    end
    if (rst_ni && message_taken_i) begin
      `EXPECT(rows_due[message_o.number] == 0 && !reported[message_o.number])
      `EXPECT_EQ(message_o, report_of(ops[message_o.number]))
      reported[message_o.number] = 1;
    end
    if (rst_ni) begin
      `EXPECT_EQ(busy_o, in_flight != 0)
      in_flight += int'(push_i) - int'(message_taken_i);
    end
    if (rst_ni && request_valid_o) `EXPECT(request_o.id.fetch)
  end

  initial begin
    fetch_op_t op;
    `UNTIL(rst_ni);
    for (int number = 0; number < MAX_QPS; number++) begin
      op.order.number = number;
      op.order.lines = between(1, CARD_MAX_FETCH_LINES);
      op.order.purpose = below(3);
      op.line = random_address(chance(20)) / 64;
      op.line[5:0] = below(65 - op.order.lines);
      op.target_line = 32 * number + below(16);
      ops[number] = op;
      rows_due[number] = ~({64{1'b1}} << 4 * op.order.lines);
      u_ops.add(op);
    end
    `UNTIL(&reported);
    `EXPECT(u_host.most_reads > 8)
    $finish;
  end
endmodule
