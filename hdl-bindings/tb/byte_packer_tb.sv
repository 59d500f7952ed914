`include "bench.svh"

// Every pair of offset and start, every pair of start and length, and packets of many chunks.
module byte_packer_tb;
  `BENCH("byte_packer")

  typedef struct packed {
    logic valid;
    beat_t data;
    logic [5:0] offset;
    beat_bytes_t bytes;
    logic last;
    logic [5:0] start;
  } chunk_t;

  logic offered, is_chunk, valid_i, last_i, valid_o, last_o;
  beat_t data_i, data_o;
  logic [5:0] offset_i, start_i, start_o, starts[$];
  beat_bytes_t bytes_i, end_o;
  Frame sending = new, arriving = new, awaited[$];

  byte_packer u_block (.*);
  source #(chunk_t) u_chunks (
      .valid_o(offered),
      .data_o ({is_chunk, data_i, offset_i, bytes_i, last_i, start_i}),
      .taken_i(offered),
      .*
  );
  assign valid_i = offered && is_chunk;

  function automatic void send(int start, int offset, int bytes, bit last);
    chunk_t chunk = noise();
    {chunk.valid, chunk.last} = {1'b1, last};
    chunk.offset = offset;
    chunk.bytes = bytes;
    chunk.start = start;
    if (starts.size() == awaited.size()) starts.push_back(start);
    sending.put_beat(chunk.data, offset, bytes);
    u_chunks.add(chunk);
    if (last) begin
      awaited.push_back(sending);
      sending = new;
      chunk.valid = 0;
      u_chunks.add(chunk);
    end
  endfunction

  always @(posedge clk_i) begin
    if (rst_ni && valid_o) begin
      `EXPECT(awaited.size() != 0 && end_o > start_o)
      `EXPECT_EQ(start_o, arriving.length() == 0 ? starts[0] : 0)
      if (!last_o) `EXPECT_EQ(end_o, 64)
      arriving.put_beat(data_o, start_o, end_o - start_o);
      if (last_o) begin
        arriving.expect_same(awaited[0]);
        arriving = new;
        awaited.delete(0);
        starts.delete(0);
      end
    end
  end

  initial begin
    int offset, bytes;
    `UNTIL(rst_ni);
    for (int pair = 0; pair < 64 * 64; pair++) begin
      send(pair / 64, pair % 64, between(1, 64 - pair % 64), 1);
      send(pair / 64, below(64 - pair % 64), pair % 64 + 1, 1);
      if (pair % 16 == 0) `UNTIL(awaited.size() == 0);
    end
    repeat (5000) begin
      offset = below(2) * below(64);
      bytes  = chance(40) ? 64 - offset : chance(25) ? 0 : below(65 - offset);
      send(below(64), offset, bytes, sending.length() + bytes != 0 && chance(25));
    end
    send(0, 0, 1, 1);
    `UNTIL(awaited.size() == 0);
    $finish;
  end
endmodule
