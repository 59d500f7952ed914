`include "bench.svh"

// Looped frames with gaps, among frames from the wire at every load. Each side keeps its order, no frame is
// broken into, and only a wire that leaves no cycle free loses any, RoCE and pauses last.
module loopback_tb;
  `BENCH("loopback")

  localparam int Longest = CARD_MAX_FRAME / 64;

  logic offered, push_i, room_o, wire_valid_i = 0, valid_o, dropped_o, busy_o;
  rx_beat_t sent_i, wire_i, beat_o;

  loopback u_block (.*);
  source #(rx_beat_t) u_sent (
      .valid_o(offered),
      .data_o (sent_i),
      .taken_i(push_i),
      .*
  );

  assign push_i = offered && room_o;

  // A beat's lowest bit says that it is looped.
  logic [$bits(rx_beat_t)-1:0] looped[$], from_wire[$];
  bit in_frame = 0, is_looped, may_drop = 0, may_drop_all = 0;
  int missed = 0, dropped = 0;

  function automatic void loop(int beats);
    bit is_bad = chance(10);
    for (int i = 0; i < beats; i++) begin
      rx_beat_t beat = noise();
      {beat.data[0], beat.last} = {1'b1, i == beats - 1};
      beat.bad = beat.last && is_bad;
      u_sent.add(beat);
      if (!is_bad) looped.push_back(beat);
    end
  endfunction

  // A frame from the wire, which takes this share of the cycles.
  task automatic receive(int beats, int percent, bit is_precious = 0);
    for (int i = 0; i < beats; i++) begin
      while (!chance(percent)) `CYCLES(1);
      wire_i = noise();
      {wire_i.data[0], wire_i.last} = {1'b0, i == beats - 1};
      if (i == 0) {wire_i.data[8*36+:16], wire_i.data[8*12+:16]} = '0;
      if (i == 0 && is_precious && chance(50)) wire_i.data[8*36+:16] = 'hB712;
      else if (i == 0 && is_precious) wire_i.data[8*12+:16] = 'h0888;
      from_wire.push_back(wire_i);
      wire_valid_i = 1;
      `CYCLES(1);
      wire_valid_i = 0;
    end
  endtask

  function automatic void miss_frame();
    rx_beat_t beat = from_wire.pop_front();
    `EXPECT(may_drop && (may_drop_all || {beat.data[8*36+:16], beat.data[8*12+:16]} == 0))
    while (!beat.last) beat = from_wire.pop_front();
    missed++;
  endfunction

  always @(posedge clk_i) begin
    if (rst_ni) dropped += dropped_o;
    if (rst_ni && wire_valid_i && !busy_o && !may_drop) `EXPECT(valid_o && beat_o == wire_i)
    if (rst_ni && in_frame && is_looped) `EXPECT(valid_o)
    if (rst_ni && valid_o) begin
      if (!in_frame) is_looped = beat_o.data[0];
      if (is_looped) begin
        `EXPECT(looped.size() != 0 && beat_o == looped[0])
        looped.delete(0);
      end else begin
        while (!in_frame && from_wire.size() != 0 && beat_o != from_wire[0]) miss_frame();
        `EXPECT(from_wire.size() != 0 && beat_o == from_wire[0])
        from_wire.delete(0);
      end
      in_frame = !beat_o.last;
    end
  end

  task automatic drain();
    `UNTIL(u_sent.drained() && !busy_o);
    `CYCLES(4);
    while (from_wire.size() != 0) miss_frame();
    `EXPECT(looped.size() == 0 && missed == dropped)
  endtask

  initial begin
    time began;
    `UNTIL(rst_ni);
    // A wire of 100 Gb/s takes 78% of the cycles.
    for (int round = 0; round < 16; round++) begin
      pace = round % 2 ? FullSpeed : Erratic;
      repeat (round % 4 == 3 ? 0 : 20) loop(chance(50) ? between(1, 3) : chance(50) ? Longest : between(1, Longest));
      repeat (60) receive(chance(70) ? between(1, 3) : between(1, Longest + 2), round < 8 ? 78 : between(20, 78));
      drain();
    end

    // Alone, looped frames go faster than the wire's.
    pace  = FullSpeed;
    began = $time;
    repeat (40) loop(65);
    drain();
    `EXPECT(($time - began) / 2 < 40 * 67 + 100)

    // They get through a flood.
    may_drop = 1;
    repeat (5) loop(Longest);
    repeat (2000) receive(2, 100, chance(50));
    `EXPECT(looped.size() == 0)
    drain();
    `EXPECT(dropped != 0 && dropped < 300)
    may_drop_all = 1;
    repeat (2) loop(Longest);
    repeat (2400) receive(2, 100, 1);
    `EXPECT(looped.size() == 0)
    drain();
    $finish;
  end
endmodule
