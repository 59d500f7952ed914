`include "bench.svh"

// Several depths, with and without slack, from empty to full and back.
module fifo_tb;
  `BENCH("fifo")

  localparam int Items = 3000;
  localparam int Cases = 3;
  localparam int Depths[Cases] = '{2, 16, 8};
  localparam int Slacks[Cases] = '{0, 6, 1};

  logic [Cases-1:0] finished;

  for (genvar n = 0; n < Cases; n++) begin : gen_cases
    localparam int Depth = Depths[n], Slack = Slacks[n];

    logic willing, push_i, room_o, pop_i, valid_o, busy_o;
    logic [31:0] data_i, data_o;
    // The writer decides `Slack` cycles before it pushes.
    logic [Slack:0] decided;
    logic [Slack:0] deciding_q = '0;
    int started = 0, held, pushed = 0, popped = 0, most_held = 0;

    assign decided = {deciding_q, rst_ni && willing && room_o && started < Items};
    assign push_i = decided[Slack];
    assign held = pushed - popped;
    assign finished[n] = popped == Items && !busy_o && most_held >= Depth;

    fifo #(
        .Depth(Depth),
        .Slack(Slack)
    ) u_block (
        .*
    );
    throttle u_writer (
        .clk_i,
        .open_o(willing)
    );
    sink #(logic [31:0]) u_reader (
        .clk_i,
        .rst_ni,
        .valid_i(valid_o),
        .data_i (data_o),
        .taken_o(pop_i)
    );

    always @(posedge clk_i) begin
      deciding_q <= decided;
      started <= started + decided[0];
      pushed <= pushed + push_i;
      data_i <= $urandom;
      if (push_i) gen_cases[n].u_reader.await(data_i);
      if (rst_ni) `EXPECT_EQ(busy_o, held != 0)
      if (held > most_held) most_held = held;
      if (rst_ni && pop_i) popped <= popped + 1;
    end
  end

  initial begin
    `UNTIL(&finished);
    $finish;
  end
endmodule
