`include "bench.svh"

// Frames of every length round the beats, with the card's tag, another or none, back to back and with
// gaps. An untagged frame after a gap passes in no time.
module vlan_stripper_tb;
  `BENCH("vlan_stripper")

  vlan_t vlan_i = 0;
  logic valid_i, last_i, bad_i, valid_o, last_o, bad_o, foreign_o, rested = 0, starts = 1;
  beat_t data_i, data_o;
  logic [63:0] keep_i, keep_o;

  vlan_stripper u_block (.*);
  source #(logic [577:0]) u_beats (
      .valid_o(valid_i),
      .data_o ({data_i, keep_i, last_i, bad_i}),
      .taken_i(valid_i),
      .*
  );

  Frame arriving = new, awaited[$];
  bit bad[$], foreign[$];

  function automatic void send(int length);
    Frame frame = new, wanted = new;
    int sort = below(4);
    bit is_bad = chance(20), strips = sort < 2 && length >= 16;
    frame.put_random(length < 16 ? 16 : length);
    frame.set(12, 2, sort < 3 ? 'h8100 : 'h8100 ^ 1 << below(16));
    frame.set(14, 2, below(16) << 12 | vlan_i ^ (sort == 2 ? 1 << below(12) : 0));
    // Only a first beat can hold a tag.
    if (length >= 80) frame.set(76, 4, 32'h8100_0000 | vlan_i);
    for (int i = 0; i < length; i++) if (!strips || i < 12 || i >= 16) wanted.put(1, frame.bytes[i]);
    for (int i = 0; i < (length + 63) / 64; i++) begin
      bit last = 64 * (i + 1) >= length;
      logic [63:0] keep = last ? first_bytes(length - 64 * i) : '1;
      u_beats.add({beat_of(frame, i), keep, last, last && is_bad});
    end
    awaited.push_back(wanted);
    bad.push_back(is_bad);
    foreign.push_back(vlan_i != 0 && !strips);
  endfunction

  always @(posedge clk_i) begin
    if (rst_ni && valid_i && starts && rested && data_i[96+:16] != 'h0081) `EXPECT(valid_o && data_o == data_i)
    rested = !valid_i;
    if (rst_ni && valid_i) starts = last_i;
    if (rst_ni && valid_o) begin
      `EXPECT(awaited.size() != 0)
      `EXPECT(last_o ? keep_o[0] && (keep_o & keep_o + 64'd1) == 0 : &keep_o)
      if (arriving.length() == 0) `EXPECT_EQ(foreign_o, foreign[0])
      arriving.put_beat(data_o, 0, $countones(keep_o));
      if (last_o) begin
        automatic Frame wanted = awaited.pop_front();
        arriving.expect_same(wanted);
        `EXPECT_EQ(bad_o, bad[0])
        bad.delete(0);
        foreign.delete(0);
        arriving = new;
      end
    end
  end

  initial begin
    `UNTIL(rst_ni);
    for (int round = 0; round < 12; round++) begin
      vlan_i = round % 2 == 0 ? 0 : between(1, 4094);
      pace   = round / 2 % 2 == 0 ? FullSpeed : Erratic;
      for (int length = 1; length < 200; length++) send(round < 8 ? length : between(50, 140));
      `UNTIL(awaited.size() == 0);
    end
    $finish;
  end
endmodule
