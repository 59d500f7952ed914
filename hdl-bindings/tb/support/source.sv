// Offers what a bench has added, in order and with random gaps.
module source #(
    parameter type T = logic
) (
    input  logic clk_i,
    input  logic rst_ni,
    output logic valid_o,
    output T     data_o,
    input  logic taken_i
);
  logic [$bits(T)-1:0] items[$];
  logic open;

  throttle u_throttle (
      .clk_i,
      .open_o(open)
  );

  function automatic void add(T item);
    items.push_back(item);
  endfunction

  function automatic bit drained();
    return items.size() == 0 && !valid_o;
  endfunction

  always @(posedge clk_i) begin
    if (!rst_ni || taken_i) valid_o <= 0;
    if (rst_ni && open && items.size() != 0 && (!valid_o || taken_i)) begin
      valid_o <= 1;
      data_o  <= items[0];
      items.delete(0);
    end
  end
endmodule
