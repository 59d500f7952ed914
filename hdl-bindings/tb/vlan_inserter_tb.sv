`include "bench.svh"

// Frames of every length round the beats, with and without a VLAN, which changes at any moment. At full
// speed no cycle is lost.
module vlan_inserter_tb;
  `BENCH("vlan_inserter")

  vlan_t vlan_i = 0;
  logic valid_i, ready_o, last_i, user_i, valid_o, ready_i, last_o, user_o;
  priority_t priority_i;
  beat_t data_i, data_o;
  logic [63:0] keep_i, keep_o;

  vlan_inserter u_block (.*);
  source #(logic [580:0]) u_beats (
      .valid_o(valid_i),
      .data_o ({data_i, keep_i, last_i, user_i, priority_i}),
      .taken_i(valid_i && ready_o),
      .*
  );
  mac u_mac (
      .valid_i(valid_o),
      .ready_o(ready_i),
      .data_i (data_o),
      .keep_i (keep_o),
      .last_i (last_o),
      .user_i (user_o),
      .*
  );

  Frame awaited[$];
  int details[$];  // Whether to discard it, above its priority.
  int beats = 0;
  bit changing = 0;

  function automatic void send(int length);
    Frame frame = new;
    logic [3:0] detail = $urandom;
    frame.put_random(length);
    for (int i = 0; i < frame.beats(); i++) begin
      bit last = i == frame.beats() - 1;
      u_beats.add({beat_of(frame, i), frame.keep(i), last, last && detail[3], i == 0 ? detail[2:0] : ~detail[2:0]});
    end
    awaited.push_back(frame);
    details.push_back(detail);
    beats += (length + (vlan_i != 0 ? 4 : 0) + 63) / 64;
  endfunction

  always @(negedge clk_i) begin
    if (changing && chance(10)) vlan_i = vlan_i == 0 ? 77 : 0;
    if (u_mac.frames.size() != 0) begin
      automatic Frame frame = u_mac.frames.pop_front(), plain = awaited.pop_front(), wanted = new;
      automatic int detail = details.pop_front();
      automatic int vlan = !changing ? vlan_i : frame.length() == plain.length() ? 0 : 77;
      for (int i = 0; i < plain.length(); i++) begin
        if (i == 12 && vlan != 0) wanted.put(4, 32'h8100_0000 | detail % 8 << 13 | vlan);
        wanted.put(1, plain.bytes[i]);
      end
      frame.expect_same(wanted);
      `EXPECT_EQ(u_mac.discarded[0], detail / 8)
      u_mac.discarded.delete(0);
    end
  end

  initial begin
    time began;
    `UNTIL(rst_ni);
    for (int round = 0; round < 6; round++) begin
      vlan_i = round % 2 == 0 && round < 4 ? between(1, 4094) : 0;
      changing = round >= 4;
      pace = round / 2 == 1 ? FullSpeed : Erratic;
      `CYCLES(2);
      {began, beats} = {$time, 32'b0};
      for (int length = 42; length < 200; length++) send(length);
      send(CARD_MAX_FRAME);
      `UNTIL(awaited.size() == 0);
      if (pace == FullSpeed) `EXPECT(($time - began) / 2 <= beats + 3)
    end
    $finish;
  end
endmodule
