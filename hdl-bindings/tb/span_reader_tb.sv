`include "bench.svh"

// Every offset with every length over two beats, long spans, and spans that wrap round the RAM.
module span_reader_tb;
  `BENCH("span_reader")

  typedef logic [7:0] tag_t;

  logic offered, room_o, push_i, valid_o, pop_i, last_o;
  logic [14:0] first_byte_i;
  length_t bytes_i;
  tag_t tag_i, tag_o;
  logic [8:0] beat_o;
  logic [5:0] offset_o;
  beat_bytes_t bytes_o;

  span_reader #(.tag_t(tag_t)) u_block (.*);
  source #(logic [35:0]) u_spans (
      .valid_o(offered),
      .data_o ({first_byte_i, bytes_i, tag_i}),
      .taken_i(push_i),
      .*
  );
  sink #(logic [30:0]) u_chunks (
      .valid_i(valid_o),
      .data_i ({beat_o, offset_o, bytes_o, last_o, tag_o}),
      .taken_o(pop_i),
      .*
  );
  assign push_i = offered && room_o;

  function automatic void send(logic [14:0] first, length_t bytes);
    tag_t tag = $urandom;
    logic [14:0] at = first;
    int left = bytes;
    u_spans.add({first, bytes, tag});
    while (left != 0) begin
      beat_bytes_t size = smaller(left, 64 - at % 64);
      left -= size;
      u_chunks.await({at, size, left == 0, tag});
      at += size;
    end
  endfunction

  // Spans follow each other without a gap.
  always @(posedge clk_i) if (rst_ni && pop_i && last_o) `EXPECT(room_o)

  initial begin
    `UNTIL(rst_ni);
    for (int pair = 0; pair < 64 * 128; pair++) send(64 * below(512) + pair % 64, pair / 64 + 1);
    repeat (50) send(-below(8192), between(1, CARD_MAX_FRAME));
    `UNTIL(u_chunks.drained());
    `CYCLES(4);
    $finish;
  end
endmodule
