`include "bench.svh"

// One offer passes whenever one can, and none waits for more than a turn of each other.
module merge_tb;
  `BENCH("merge")

  localparam int Inputs = 5;

  logic [Inputs-1:0] valid_i, taken_o;
  logic [31:0] data_i[Inputs], data_o;
  logic room_i, push_o;
  int passed = 0;

  merge #(.Inputs(Inputs)) u_block (.*);
  throttle u_room (
      .clk_i,
      .open_o(room_i)
  );

  for (genvar n = 0; n < Inputs; n++) begin : gen_inputs
    int overtaken = 0;

    source #(logic [31:0]) u_offers (
        .valid_o(valid_i[n]),
        .data_o (data_i[n]),
        .taken_i(taken_o[n]),
        .*
    );

    initial repeat (1000) gen_inputs[n].u_offers.add($urandom);

    always @(posedge clk_i) begin
      if (rst_ni && taken_o[n]) `EXPECT(valid_i[n] && data_o == data_i[n])
      overtaken = rst_ni && valid_i[n] && !taken_o[n] ? overtaken + push_o : 0;
      `EXPECT(overtaken < Inputs)
    end
  end

  always @(posedge clk_i) begin
    if (rst_ni) begin
      `EXPECT_EQ(push_o, room_i && valid_i != 0)
      `EXPECT_EQ($countones(taken_o), push_o)
      passed += push_o;
    end
  end

  initial begin
    `UNTIL(passed == 1000 * Inputs);
    $finish;
  end
endmodule
