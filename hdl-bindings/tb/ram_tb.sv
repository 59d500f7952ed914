`include "bench.svh"

// Random accesses. A read of the entry being written sees the old value, and read data is held.
module ram_tb;
  `BENCH("ram")

  logic write_i = 0, read_i = 0;
  logic [2:0] write_address_i, read_address_i;
  logic [31:0] write_data_i, read_data_o, entries[8], held;

  ram #(.Depth(8)) u_block (.*);

  initial begin
    `UNTIL(rst_ni);
    for (int round = 0; round < 3000; round++) begin
      {write_i, read_i, write_address_i, read_address_i} = $urandom;
      write_data_i = $urandom;
      if (round <= 8) {write_i, read_i, write_address_i} = {2'b11, 3'(round)};
      if (read_i) held = entries[read_address_i];
      if (write_i) entries[write_address_i] = write_data_i;
      `CYCLES(1);
      if (round >= 8) `EXPECT_EQ(read_data_o, held)
    end
    $finish;
  end
endmodule
