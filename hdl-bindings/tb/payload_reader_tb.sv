`include "bench.svh"

// Pieces at every alignment, with replies out of order and interleaved, and with faults.
module payload_reader_tb;
  `BENCH("payload_reader")

  logic room_o, push_i = 0, request_valid_o, request_taken_i, reply_valid_i;
  piece_t piece_i;
  read_request_t request_o;
  read_beat_t reply_i;
  logic valid_o, pop_i, last_o, fault_o, willing, stalled = 0;
  logic [5:0] offset_o;
  beat_bytes_t bytes_o;
  beat_t data_o;

  payload_reader u_block (.*);
  host_reads u_host (
      .request_valid_i(request_valid_o),
      .request_i(request_o),
      .request_taken_o(request_taken_i),
      .reply_valid_o(reply_valid_i),
      .reply_o(reply_i),
      .*
  );
  throttle u_consumer (
      .clk_i,
      .open_o(willing)
  );

  assign pop_i = rst_ni && valid_o && willing && !stalled;

  Frame arriving = new, awaited[$];
  bit faults[$];
  logic popped = 0, last, faulted = 0;
  int offset, bytes, requests = 0;

  // As the segmenter does, it looks for room once and then pushes every piece.
  task automatic send(int pieces, int most_bytes, int lane);
    Frame payload = new;
    bit   fault = 0;
    `UNTIL(room_o);
    for (int i = 0; i < pieces; i++) begin
      piece_i.address = random_address(chance(5));
      piece_i.bytes = between(1, most_bytes);
      piece_i.last = i == pieces - 1;
      if (lane >= 0) {piece_i.bytes, piece_i.address[5:0]} = {13'(most_bytes), 6'(lane)};
      for (int at = 0; at < piece_i.bytes; at++) begin
        payload.put(1, memory_byte(piece_i.address + at));
        fault |= unmapped(piece_i.address + at);
      end
      push_i = 1;
      `CYCLES(1);
    end
    push_i = 0;
    awaited.push_back(payload);
    faults.push_back(fault);
  endtask

  always @(posedge clk_i) begin
    if (popped) begin
      `EXPECT(bytes != 0 && offset + bytes <= 64)
      arriving.put_beat(data_o, offset, bytes);
      if (last) begin
        `EXPECT(awaited.size() != 0)
        `EXPECT_EQ(faulted, faults[0])
        if (!faulted) arriving.expect_same(awaited[0]);
        awaited.delete(0);
        faults.delete(0);
        arriving = new;
        faulted  = 0;
      end
    end
    {popped, last} = {pop_i, last_o};
    offset = offset_o;
    bytes = bytes_o;
    faulted |= pop_i && fault_o;
    requests += request_taken_i;
    if (request_taken_i)
      `EXPECT(!request_o.id.fetch && request_o.line % 8 + request_o.extra_lines < 8)
  end

  initial begin
    `UNTIL(rst_ni);
    for (int pair = 0; pair < 64 * 66; pair++) send(1, pair / 64 + 1, pair % 64);
    repeat (400) send(between(1, MAX_SGES), 1 << between(1, 10), -1);
    repeat (30) send(1, 4096, below(64));
    `UNTIL(awaited.size() == 0);

    // No slot has leaked, and no more are used than there are.
    pace = FullSpeed;
    stalled = 1;
    requests = 0;
    repeat (10) send(1, 4096, 0);
    `CYCLES(1000);
    `EXPECT_EQ(requests, 64)
    stalled = 0;
    `UNTIL(awaited.size() == 0);
    $finish;
  end
endmodule
