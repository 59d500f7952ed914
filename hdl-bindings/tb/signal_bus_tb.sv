`include "bench.svh"

// Every message reaches the hart that owns its number once, in the order of its source.
module signal_bus_tb;
  `BENCH("signal_bus")

  localparam int Harts = 2, Sources = 4, Messages = 700;

  logic [Sources-1:0] valid_i, taken_o;
  message_t message_i[Sources], delivered_o, messages[Sources*Messages];
  logic [Harts-1:0] room_i, delivery_o;
  int delivered[Sources], total = 0;

  signal_bus #(
      .HARTS  (Harts),
      .Sources(Sources)
  ) u_block (
      .*
  );

  // A message's source is in the top of its number.
  for (genvar n = 0; n < Sources; n++) begin : gen_sources
    source #(message_t) u_messages (
        .valid_o(valid_i[n]),
        .data_o (message_i[n]),
        .taken_i(taken_o[n]),
        .*
    );

    initial begin
      message_t message;
      delivered[n] = 0;
      for (int i = 0; i < Messages; i++) begin
        message = $urandom;
        message.number[9:8] = n;
        messages[n*Messages+i] = message;
        gen_sources[n].u_messages.add(message);
      end
    end
  end

  for (genvar n = 0; n < Harts; n++) begin : gen_harts
    throttle u_room (
        .clk_i,
        .open_o(room_i[n])
    );
  end

  always @(posedge clk_i) begin
    automatic int from = delivered_o.number[9:8];
    if (rst_ni && delivery_o != 0) begin
      `EXPECT_EQ(delivery_o, room_i & 1 << delivered_o.number % Harts)
      `EXPECT_EQ(delivered_o, messages[from*Messages+delivered[from]])
      delivered[from]++;
      total++;
    end
  end

  initial begin
    `UNTIL(total == Sources * Messages);
    `CYCLES(20);
    `EXPECT_EQ(total, Sources * Messages)
    $finish;
  end
endmodule
