`include "bench.svh"

// Random headers, those whose sums carry the most, and those that hold their own checksum.
module ip_checksum_tb;
  `BENCH("ip_checksum")

  logic valid_i;
  logic [159:0] header_i;
  logic [15:0] checksum_o, held, awaited[$];
  logic [2:0] started = '0;
  bit holding = 0;

  ip_checksum u_block (.*);
  source #(logic [159:0]) u_headers (
      .valid_o(valid_i),
      .data_o (header_i),
      .taken_i(valid_i),
      .*
  );

  always @(posedge clk_i) begin
    if (started[2]) begin
      held = awaited.pop_front();
      holding = 1;
    end
    if (holding) `EXPECT_EQ(checksum_o, held)
    started = {started, rst_ni && valid_i};
  end

  initial begin
    Frame header;
    logic [15:0] half;
    `UNTIL(rst_ni);
    for (int round = 0; round < 3000; round++) begin
      header = new;
      repeat (10) begin
        half = round % 3 == 0 ? $urandom : between(-2, 2);
        header.put(2, round % 2 ? half : {half[7:0], half[15:8]});
      end
      if (round % 5 == 0) begin
        header.set(10, 2, 0);
        header.set(10, 2, header.checksum(0));
        `EXPECT_EQ(header.checksum(0), 0)
      end
      u_headers.add(beat_of(header, 0));
      awaited.push_back(header.checksum(0));
    end
    `UNTIL(awaited.size() == 0);
    $finish;
  end
endmodule
