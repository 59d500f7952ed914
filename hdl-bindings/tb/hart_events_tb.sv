`include "bench.svh"

// Each event is one that is pending and heeded, and names its block. The alarm comes first, frames
// come in bursts, and neither frames nor pushes starve anything.
module hart_events_tb;
  `BENCH("hart_events")

  pending_t pending_i = 0, heeded_i = '1;
  headers_t headers_i;
  number_t signalled_i, block_o;
  push_t push_i = 0;
  logic valid_o, take_i = 0, intact_o;
  logic [4:0] event_o;

  hart_events #(
      .HARTS(2),
      .Index(1)
  ) u_block (
      .roce_i(headers_i.kind == FrameRoce),
      .opcode_i(headers_i.opcode),
      .addressed_i(number_t'(headers_i.qpn)),
      .offer_i(push_i.offer),
      .spoil_i(push_i.spoil),
      .pushed_i(push_i.number),
      .*
  );

  task automatic take(int wanted, int number);
    `CYCLES(1);
    `EXPECT(valid_o)
    `EXPECT_EQ(event_o, wanted)
    take_i = 1;
    `CYCLES(1);
    take_i = 0;
    if (wanted != EventAlarm) `EXPECT_EQ(block_o, number % MAX_QPS / 2)
  endtask

  task automatic take_frames(int count);
    repeat (count) begin
      headers_i = noise();
      headers_i.kind = frame_kind_e'(chance(70) ? FrameRoce : between(FrameArp, FrameIcmp));
      headers_i.opcode >>= below(4);
      take(headers_i.kind == FrameRoce ? smaller(headers_i.opcode, 'h18) : 'h18, headers_i.qpn);
    end
  endtask

  task automatic offer(bit ours, bit spoiled);
    push_i.number = 2 * $urandom + ours;
    {push_i.offer, push_i.spoil} = 2'b11;
    `CYCLES(1);
    {push_i.offer, push_i.spoil} = {1'b0, spoiled};
    `CYCLES(1);
    push_i.spoil = 0;
  endtask

  initial begin
    `UNTIL(rst_ni);
    repeat (50) begin
      signalled_i = $urandom;
      {pending_i, heeded_i} = {3'b000, 3'b111};
      offer(0, 0);
      `EXPECT(!valid_o)
      offer(1, 1);
      `EXPECT(!valid_o && !intact_o)
      {pending_i, heeded_i} = {3'b111, 3'b000};
      `CYCLES(1);
      `EXPECT(!valid_o)
      heeded_i = 3'b111;
      take(EventAlarm, 0);

      pending_i = '{frame: 1, default: 0};
      take_frames(below(20));
      pending_i.signal = 1;
      take_frames(CARD_FRAME_BURST);
      take(EventSignal, signalled_i);
      offer(1, 0);
      take_frames(CARD_FRAME_BURST);
      take(EventPush, push_i.number);
      `EXPECT(intact_o)
      offer(1, 0);
      take(EventSignal, signalled_i);
      heeded_i.frame = 0;
      take(EventPush, push_i.number);
      take(EventSignal, signalled_i);
    end
    $finish;
  end
endmodule
