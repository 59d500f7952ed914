`include "bench.svh"

// Samples and orders to forget in any mixture, from the zeros that the sweep leaves.
module round_trips_tb;
  `BENCH("round_trips", 1)

  logic sample_i = 0, forget_i = 0, storing_o;
  logic [2:0] index_i, current_i;
  logic [31:0] cycles_i, round_trip_o, latest[8];

  round_trips #(.Qps(8)) u_block (.*);

  initial begin
    latest = '{default: 0};
    `UNTIL(rst_ni);
    repeat (2000) begin
      repeat (below(4)) begin
        {index_i, current_i} = 6'($urandom);
        {cycles_i, sample_i} = {$urandom, chance(40)};
        forget_i = !storing_o && chance(30);
        if (forget_i) latest[current_i] = 0;
        if (sample_i) latest[index_i] = cycles_i;
        `CYCLES(1);
      end
      {sample_i, forget_i, current_i} = {2'b0, 3'($urandom)};
      `CYCLES(2);
      `EXPECT_EQ(round_trip_o, latest[current_i])
    end
    $finish;
  end
endmodule
