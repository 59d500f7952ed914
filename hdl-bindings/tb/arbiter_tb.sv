`include "bench.svh"

// Every offer comes out once and in the order taken, none waits for more than one turn of each other
// input, and a busy arbiter passes one in every second cycle.
module arbiter_tb;
  `BENCH("arbiter")

  localparam int Inputs = 5, Offers = 700;

  logic [Inputs-1:0] valid_i, taken_o;
  logic [31:0] data_i[Inputs], data_o;
  logic valid_o, ready_i;
  int passed_over[Inputs], total = 0;

  arbiter #(.Inputs(Inputs)) u_block (.*);
  sink #(logic [31:0]) u_output (
      .valid_i(valid_o),
      .data_i (data_o),
      .taken_o(ready_i),
      .*
  );

  for (genvar n = 0; n < Inputs; n++) begin : gen_inputs
    source #(logic [31:0]) u_offers (
        .valid_o(valid_i[n]),
        .data_o (data_i[n]),
        .taken_i(taken_o[n]),
        .*
    );

    initial repeat (Offers) gen_inputs[n].u_offers.add($urandom);
  end

  always @(posedge clk_i) begin
    if (rst_ni) `EXPECT($onehot0(taken_o) && (taken_o & ~valid_i) == 0)
    for (int n = 0; n < Inputs; n++) begin
      passed_over[n] = rst_ni && valid_i[n] && !taken_o[n] ? passed_over[n] + (taken_o != 0) : 0;
      `EXPECT(passed_over[n] <= Inputs)
      if (rst_ni && taken_o[n]) u_output.await(data_i[n]);
    end
    if (rst_ni) total += ready_i;
  end

  initial begin
    int began;
    `UNTIL(total >= Inputs * Offers / 2);
    pace = FullSpeed;
    `CYCLES(10);
    began = total;
    `CYCLES(200);
    `EXPECT_EQ(total - began, 100)
    pace = Erratic;
    `UNTIL(total == Inputs * Offers);
    `CYCLES(20);
    `EXPECT(total == Inputs * Offers && valid_i == 0 && u_output.drained())
    $finish;
  end
endmodule
