`include "bench.svh"

// Each counter follows its own events, alone or all at once.
module counters_tb;
  `BENCH("counters")

  logic [COUNTERS-1:0] events_i = '0;
  logic [63:0] counts_o[COUNTERS], wanted[COUNTERS];

  counters u_block (.*);

  initial begin
    wanted = '{default: 0};
    `UNTIL(rst_ni);
    for (int round = 0; round < 100; round++) begin
      repeat (round) begin
        events_i = round % 2 ? $urandom : 1 << below(2 * COUNTERS);
        for (int i = 0; i < COUNTERS; i++) wanted[i] += events_i[i];
        `CYCLES(1);
      end
      events_i = '0;
      `CYCLES(5);
      for (int i = 0; i < COUNTERS; i++) `EXPECT_EQ(counts_o[i], wanted[i])
    end
    $finish;
  end
endmodule
