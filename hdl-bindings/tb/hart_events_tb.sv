`include "bench.svh"

// Each event is one that is pending, and names its QP. The alarm comes first, frames come in bursts,
// and notifications take turns with room in the transmitter.
module hart_events_tb;
  `BENCH("hart_events")

  pending_t pending_i = 0;
  logic from_peer_i, valid_o, take_i = 0, takes_notification_o;
  logic [7:0] opcode_i;
  number_t addressed_i, number_o;
  notification_t notification_i;
  logic [5:0] event_o;

  hart_events u_block (.*);

  // Frames that have passed something else, and whether room came last of the other two.
  int burst = 0, frames = 0, rooms = 0, notifications = 0;
  bit room_was_last = 0;

  always @(posedge clk_i) begin
    automatic bit others = pending_i.notification || pending_i.tx_room, pops = 0;
    if (rst_ni) `EXPECT_EQ(valid_o, pending_i != 0)
    if (take_i && pending_i.alarm) begin
      `EXPECT_EQ(event_o, EventAlarm)
    end else if (take_i && pending_i.frame && (!others || burst < CARD_FRAME_BURST)) begin
      `EXPECT_EQ(event_o, from_peer_i ? opcode_i % 32 : EventOtherFrame)
      `EXPECT_EQ(number_o, addressed_i)
      burst += others;
      frames++;
    end else if (take_i && pending_i.tx_room && !(pending_i.notification && room_was_last)) begin
      `EXPECT_EQ(event_o, EventTxRoom)
      {burst, room_was_last} = 1;
      rooms++;
    end else if (take_i) begin
      `EXPECT_EQ(event_o, notification_i.flags == 1 ? EventSend
                 : notification_i.flags inside {2, 3} ? EventProgress : EventNotification)
      `EXPECT_EQ(number_o, notification_i.number)
      {burst, room_was_last} = 0;
      notifications++;
      pops = 1;
    end
    `EXPECT_EQ(takes_notification_o, pops)
  end

  initial begin
    `UNTIL(rst_ni);
    repeat (10000) begin
      if (chance(10)) pending_i = $urandom;
      pending_i.alarm = chance(5);
      {from_peer_i, addressed_i} = $urandom;
      opcode_i = below('h2C);  // RC's or UC's.
      notification_i = $urandom;
      if (chance(70)) notification_i.flags = between(1, 7);
      take_i = pending_i != 0 && chance(70);
      `CYCLES(1);
    end
    `EXPECT(frames > 500 && rooms > 500 && notifications > 500)
    $finish;
  end
endmodule
