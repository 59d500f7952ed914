`include "bench.svh"

// Collects the card's frames under random back-pressure, and checks the stream's rules.
module mac
  import ferronic_pkg::*;
  import bench_pkg::*;
(
    input  logic         clk_i,
    input  logic         rst_ni,
    input  logic         valid_i,
    output logic         ready_o,
    input  beat_t        data_i,
    input  logic  [63:0] keep_i,
    input  logic         last_i,
    input  logic         user_i
);
  `ALLOW_FIRST_VALUES

  Frame frames[$];
  bit discarded[$];
  Frame arriving = new;
  logic stalled = 0;
  logic [577:0] offered;

  throttle u_throttle (
      .clk_i,
      .open_o(ready_o)
  );

  always @(posedge clk_i) begin
    if (stalled) `EXPECT(valid_i && offered == {data_i, keep_i, last_i, user_i})
    stalled = rst_ni && valid_i && !ready_o;
    offered = {data_i, keep_i, last_i, user_i};
    if (rst_ni && valid_i && ready_o) begin
      `EXPECT(last_i ? keep_i[0] && (keep_i & keep_i + 64'd1) == 0 : &keep_i)
      arriving.put_beat(data_i, 0, $countones(keep_i));
      if (last_i) begin
        frames.push_back(arriving);
        discarded.push_back(user_i);
        arriving = new;
      end
    end
  end
endmodule
