`include "bench.svh"

// It shows what was pushed. Whatever could make a copy stale spoils the head or withdraws the line,
// and nothing else does.
module push_buffer_tb;
  `BENCH("push_buffer")

  logic write_i = 0;
  logic [31:0] offset_i, value_i;
  push_t push_o, push;
  pushed_line_t line_o, line;

  push_buffer u_block (.*);

  task automatic write(logic [31:0] offset, logic [31:0] value, bit spoils);
    {write_i, offset_i, value_i} = {1'b1, offset, value};
    `CYCLES(1);
    write_i = 0;
    `EXPECT(push_o.spoil == spoils && push_o.offer == (offset / 4096 == BAR_PUSH_DOORBELLS / 4096))
  endtask

  initial begin
    `UNTIL(rst_ni);
    `EXPECT(!line_o.valid)
    for (int round = 0; round < 60; round++) begin
      push = noise();
      line = {1'b1, 42'({$urandom, $urandom}), beat_t'(noise())};
      for (int i = 0; i < BAR_PUSH_HEAD_WORDS; i++) write(BAR_PUSH_HEAD + 4 * i, push.head[i], 1);
      write(BAR_PUSH_DOORBELLS + 4 * push.number, push.posted, 1);
      for (int i = 0; i < 16; i++) write(BAR_PUSH_LINE + 4 * i, line.data[32*i+:32], 0);
      write(BAR_PUSH_ADDRESS, 64 * line.line, 0);
      `EXPECT(!line_o.valid)
      write(BAR_PUSH_ADDRESS + 4, line.line >> 26, 0);
      write(BAR_PUSH_HEAD + 4 * BAR_PUSH_HEAD_WORDS, $urandom, 0);
      write(BAR_RECEIVE_DOORBELLS, $urandom, 0);
      `EXPECT(push_o.number == push.number && push_o.posted == push.posted)
      `EXPECT(push_o.head == push.head && line_o == line)
      case (round % 5)
        0: write(BAR_SEND_DOORBELLS + 4 * below(MAX_QPS), 0, 0);
        1: write(BAR_PUSH_DOORBELLS + 4 * below(MAX_QPS), 0, 1);
        2: write(BAR_COMMAND, 0, 1);
        3: write(BAR_PUSH_LINE + 4 * below(16), 0, 0);
        default: write(BAR_PUSH_ADDRESS, 0, 0);
      endcase
      `EXPECT(!line_o.valid)
    end
    $finish;
  end
endmodule
