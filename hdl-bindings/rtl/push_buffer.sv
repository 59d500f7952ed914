// Holds what the host pushes ahead of the card's own reads: the head of one WQE, and one line of
// payload. Both are only copies, so the card loses nothing but time when they are overwritten.
module push_buffer
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
(
    input logic clk_i,
    input logic rst_ni,

    // Every write to the BAR.
    input logic        write_i,
    input logic [31:0] offset_i,
    input logic [31:0] value_i,

    output push_t        push_o,
    output pushed_line_t line_o
);
  logic [31:0] page;
  logic to_head, to_line, pushes, commands;

  assign page = offset_i & ~32'hFFF;
  assign to_head = offset_i >= BAR_PUSH_HEAD && offset_i < BAR_PUSH_HEAD + 4 * BAR_PUSH_HEAD_WORDS;
  assign to_line = offset_i >= BAR_PUSH_LINE && offset_i <= BAR_PUSH_ADDRESS;
  assign pushes = page == BAR_PUSH_DOORBELLS;
  assign commands = offset_i == BAR_COMMAND;

  always_ff @(posedge clk_i) begin
    push_o.offer <= write_i && pushes;
    push_o.spoil <= write_i && (to_head || pushes || commands);
    if (write_i) begin
      if (pushes) {push_o.number, push_o.posted} <= {offset_i[2+:NumberBits], value_i};
      for (int i = 0; i < BAR_PUSH_HEAD_WORDS; i++) begin
        if (offset_i == BAR_PUSH_HEAD + 4 * i) push_o.head[i] <= value_i;
      end
      for (int i = 0; i < 16; i++) begin
        if (offset_i == BAR_PUSH_LINE + 4 * i) line_o.data[32*i+:32] <= value_i;
      end
      // The host's line can only be used for something else after a doorbell or a command.
      if (to_line || pushes || commands || page == BAR_SEND_DOORBELLS) line_o.valid <= 1'b0;
      if (offset_i == BAR_PUSH_ADDRESS) line_o.line[25:0] <= value_i[31:6];
      if (offset_i == BAR_PUSH_ADDRESS + 4) begin
        line_o.line[IOVA_BITS-7:26] <= value_i[IOVA_BITS-33:0];
        line_o.valid <= 1'b1;
      end
    end
    if (!rst_ni) line_o.valid <= 1'b0;
  end
endmodule
