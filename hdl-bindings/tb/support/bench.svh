// What every bench starts with and checks with.
`ifndef BENCH_SVH
`define BENCH_SVH

// Benches give their variables first values. A waiver file cannot say so to Verilator 5.006.
`define ALLOW_FIRST_VALUES /*verilator lint_off PROCASSINIT*/

// Declares the clocks and the reset under the names that blocks give those ports, for `.*`.
`define BENCH(name, sweeps = 0) \
  `ALLOW_FIRST_VALUES \
  import ferronic_regs_pkg::*; \
  import ferronic_pkg::*; \
  import bench_pkg::*; \
  logic clk_i, hart_clk_i, rst_ni; \
  sweep_t sweep_i; \
  harness #(.Name(name), .Sweeps(sweeps)) u_harness ( \
      .clk_o(clk_i), .hart_clk_o(hart_clk_i), .rst_no(rst_ni), .sweep_o(sweep_i));

`define EXPECT(condition) \
  begin \
    if (!(condition)) $fatal(1, "expected %s", `"condition`"); \
  end

`define EXPECT_EQ(found, wanted) \
  begin \
    if ((found) != (wanted)) $fatal(1, "%s is 'h%0h, not 'h%0h", `"found`", found, wanted); \
  end

// A bench's own sequence acts on falling edges, so it never races with the block.
`define CYCLES(count) repeat (count) @(negedge clk_i)
`define UNTIL(condition) \
  for (bit reached = 0; !reached; reached = (condition)) @(negedge clk_i)

`endif
