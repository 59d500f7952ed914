`include "bench.svh"

// Takes a stream under random back-pressure. It checks that each item is the next that the bench
// awaits, and that an offer stays as it is until it is taken.
module sink #(
    parameter type T = logic
) (
    input  logic clk_i,
    input  logic rst_ni,
    input  logic valid_i,
    input  T     data_i,
    output logic taken_o
);
  `ALLOW_FIRST_VALUES

  logic [$bits(T)-1:0] awaited[$];
  logic open, stalled = 0;

  throttle u_throttle (
      .clk_i,
      .open_o(open)
  );

  function automatic void await(T item);
    awaited.push_back(item);
  endfunction

  function automatic bit drained();
    return awaited.size() == 0;
  endfunction

  assign taken_o = valid_i && open;

  always @(posedge clk_i) begin
    if (stalled) `EXPECT(valid_i)
    stalled = rst_ni && valid_i && !open;
    if (rst_ni && valid_i) begin
      `EXPECT(awaited.size() != 0)
      `EXPECT_EQ(data_i, awaited[0])
      if (open) awaited.delete(0);
    end
  end
endmodule
