`include "bench.svh"

// It shows what was pushed. Whatever could make the line stale withdraws it, and nothing else does.
// The line's data outlasts its withdrawal by a cycle.
module push_buffer_tb;
  `BENCH("push_buffer")

  logic write_i = 0;
  logic [31:0] offset_i, value_i;
  pushed_wqe_t wqe_o, wqe;
  pushed_line_t line_o, line;

  push_buffer u_block (.*);

  task automatic write(logic [31:0] offset, logic [31:0] value);
    {write_i, offset_i, value_i} = {1'b1, offset, value};
    `CYCLES(1);
    write_i = 0;
  endtask

  initial begin
    `UNTIL(rst_ni);
    `EXPECT(!line_o.valid)
    for (int round = 0; round < 60; round++) begin
      wqe  = noise();
      line = {1'b1, 42'({$urandom, $urandom}), beat_t'(noise())};
      for (int i = 0; i < BAR_PUSH_HEAD_WORDS; i++) write(BAR_PUSH_HEAD + 4 * i, wqe[i]);
      write(BAR_PUSH_DOORBELLS + 4 * below(MAX_QPS), $urandom);
      for (int i = 0; i < 16; i++) write(BAR_PUSH_LINE + 4 * i, line.data[32*i+:32]);
      write(BAR_PUSH_ADDRESS, 64 * line.line);
      `EXPECT(!line_o.valid)
      write(BAR_PUSH_ADDRESS + 4, line.line >> 26);
      write(BAR_PUSH_HEAD + 4 * BAR_PUSH_HEAD_WORDS, $urandom);
      write(BAR_RECEIVE_DOORBELLS, $urandom);
      `EXPECT(wqe_o == wqe && line_o == line)
      case (round % 5)
        0: write(BAR_SEND_DOORBELLS + 4 * below(MAX_QPS), 0);
        1: write(BAR_PUSH_DOORBELLS + 4 * below(MAX_QPS), 0);
        2: write(BAR_COMMAND, 0);
        3: write(BAR_PUSH_LINE + 4 * below(16), 0);
        default: write(BAR_PUSH_ADDRESS, 0);
      endcase
      `EXPECT(!line_o.valid && line_o.data == line.data && wqe_o == wqe)
    end
    $finish;
  end
endmodule
