`include "bench.svh"

// Every length over four beats and some long frames, back to back and with gaps.
module icrc_tb;
  `BENCH("icrc")

  // The IP packet of a SEND of "abc", and its ICRC as it appears on the wire.
  localparam logic [351:0] KnownPacket = {
    160'h45000030_00014000_4011b6b8_c0000201_c0000202,
    192'hc00012b7_001c0000_0410ffff_00000011_80000005_61626300
  };
  localparam logic [31:0] KnownIcrc = 32'h8012c554;

  typedef struct packed {
    beat_t data;
    logic first;
    logic last;
    beat_bytes_t bytes;
  } input_t;

  logic valid_i, first_i, last_i, valid_o;
  beat_t data_i;
  beat_bytes_t bytes_i;
  logic [31:0] crc_o, held, awaited[$];
  logic [5:0] ends = '0;
  bit holding = 0;

  icrc u_block (.*);
  source #(input_t) u_beats (
      .valid_o(valid_i),
      .data_o ({data_i, first_i, last_i, bytes_i}),
      .taken_i(valid_i),
      .*
  );

  function automatic void send(Frame frame);
    for (int i = 0; i < frame.beats(); i++) begin
      input_t beat;
      beat.data  = beat_of(frame, i);
      beat.first = i == 0;
      beat.last  = i == frame.beats() - 1;
      beat.bytes = frame.bytes_in_beat(i);
      u_beats.add(beat);
    end
    awaited.push_back(frame.icrc());
  endfunction

  always @(posedge clk_i) begin
    if (rst_ni) begin
      `EXPECT_EQ(valid_o, ends[5])
      ends = {ends, valid_i && last_i};
      if (valid_o) begin
        held = awaited.pop_front();
        holding = 1;
      end
      if (holding) `EXPECT_EQ(~crc_o, held)
    end
  end

  initial begin
    Frame frame;
    `UNTIL(rst_ni);
    frame = new;
    frame.put_random(14);
    for (int i = 10; i >= 0; i--) frame.put(4, KnownPacket[32*i+:32]);
    send(frame);
    frame.put_icrc();
    `EXPECT_EQ(frame.get(58, 4), KnownIcrc)

    for (int length = 14; length < 340; length++) begin
      frame = new;
      frame.put_random(length < 320 ? length : between(320, CARD_MAX_FRAME));
      send(frame);
    end
    `UNTIL(awaited.size() == 0);
    $finish;
  end
endmodule
