`include "bench.svh"

// Frames stay whole until they are released, in any order, through laps of the ring. A frame is
// dropped only for its verdict, a full RX queue, or a ring that is nearly out of beats or of IDs.
module rx_buffer_tb;
  `BENCH("rx_buffer", 1)

  localparam int Beats = 1 << BufferBeatBits, Frames = 1 << FrameIdBits;
  localparam int LongestBeats = CARD_MAX_FRAME / 64 + 1;

  typedef struct packed {
    frame_t frame;
    int beats;
    int number;  // Its place among the accepted.
  } held_t;

  logic valid_i = 0, first_i, last_i, read_i = 0, release_i = 0, busy_o, congested_o, arrives, reads;
  beat_t data_i, read_data_o;
  counter_e verdict_i;
  headers_t headers_i;
  logic [1:0] queue_room_i = '1, queue_push_o, room_q, room_heeded_q;
  frame_t frame_o;
  logic [BufferBeatBits-1:0] read_beat_i;
  frame_id_t released_i;
  logic [COUNTERS-1:0] counts_o;

  rx_buffer #(.HARTS(2)) u_block (.*);
  throttle u_wire (
      .clk_i,
      .open_o(arrives)
  );
  throttle u_reader (
      .clk_i,
      .open_o(reads)
  );

  // The room that a frame was judged by is two cycles old when the frame is pushed.
  always @(posedge clk_i) {room_heeded_q, room_q} <= {room_q, queue_room_i};

  held_t held[$];
  // For each accepted frame: the beats accepted before it, and whether it has been released.
  int beats_before[$];
  bit released[$];
  int beats_accepted = 0, oldest = 0, overflows = 0;
  bit releasing = 0, accepted;

  function automatic beat_t contents(headers_t headers, int beat);
    return {16{headers.source + 32'(beat)}};
  endfunction

  task automatic receive(int beats, counter_e verdict);
    headers_t headers = noise();
    logic [COUNTERS-1:0] counts = verdict == CountRxFrames ? 0 : 1 << verdict;
    logic [1:0] queue;
    held_t entry;
    headers.kind = frame_kind_e'(chance(80) ? FrameRoce : between(FrameArp, FrameEthernet));
    queue = headers.kind == FrameRoce && headers.qpn[0] ? 2 : 1;
    for (int beat = 0; beat < beats; beat++) begin
      while (!arrives) `CYCLES(1);
      {valid_i, first_i, last_i} = {1'b1, beat == 0, beat == beats - 1};
      data_i = contents(headers, beat);
      headers_i = last_i ? headers : noise();
      verdict_i = last_i ? verdict : CountRxFrames;
      `CYCLES(1);
      valid_i = 0;
      if (!last_i) `EXPECT(queue_push_o == 0 && counts_o == 0)
    end
    accepted = queue_push_o != 0;
    counts[CountRxOverflow] = verdict == CountRxFrames && !accepted;
    overflows += counts[CountRxOverflow];
    `EXPECT_EQ(counts_o, counts)
    if (accepted) begin
      `EXPECT(verdict == CountRxFrames && queue_push_o == (queue & room_heeded_q))
      `EXPECT_EQ(frame_o.headers, headers)
      entry.frame  = frame_o;
      entry.beats  = beats;
      entry.number = released.size();
      held.push_back(entry);
      released.push_back(0);
      beats_before.push_back(beats_accepted);
      beats_accepted += beats;
      `EXPECT(beats_accepted - beats_before[oldest] <= Beats && released.size() - oldest <= Frames)
    end
  endtask

  task automatic drain();
    releasing = 1;
    `UNTIL(oldest == released.size());
    for (int quiet = 0; quiet < 8; quiet = busy_o ? 0 : quiet + 1) `CYCLES(1);
    `EXPECT(!congested_o)
  endtask

  // Fills the empty buffer until it drops a frame.
  task automatic fill(int most_beats);
    int start = beats_accepted;
    accepted  = 1;
    releasing = 0;
    while (accepted) begin
      if (held.size() <= 620 && beats_accepted - start <= Beats * 3 / 4 - LongestBeats) `EXPECT(!congested_o)
      receive(between(1, most_beats), CountRxFrames);
    end
    `EXPECT(congested_o)
    `EXPECT(
        beats_accepted - beats_before[oldest] > Beats - 2 * LongestBeats || held.size() > Frames - 8)
    repeat (20) receive(between(1, LongestBeats), CountRxFrames);
  endtask

  // The most beats that the parser passes on must not run into the oldest frame.
  task automatic overrun_by_one();
    int left = Beats - LongestBeats + 1;
    releasing = 0;
    pace = FullSpeed;
    while (left != 0) begin
      receive(smaller(left, 64), CountRxFrames);
      left -= smaller(left, 64);
    end
    receive(LongestBeats, CountRxMalformed);
    pace = Erratic;
  endtask

  initial begin : reader
    held_t entry;
    int chosen;
    forever begin
      `UNTIL(releasing && reads && held.size() != 0);
      chosen = below(chance(90) ? smaller(held.size(), 8) : held.size());
      entry  = held[chosen];
      held.delete(chosen);
      for (int beat = 0; beat <= entry.beats; beat++) begin
        read_i = beat < entry.beats;
        read_beat_i = entry.frame.first_beat + beat;
        `CYCLES(1);
        if (beat != 0) `EXPECT_EQ(read_data_o, contents(entry.frame.headers, beat - 1))
      end
      {read_i, release_i, released_i} = {2'b01, entry.frame.id};
      released[entry.number] = 1;
      while (oldest < released.size() && released[oldest]) oldest++;
      `CYCLES(1);
      release_i = 0;
    end
  end

  initial begin
    `UNTIL(rst_ni);
    overrun_by_one();
    drain();
    repeat (2) begin
      fill(LongestBeats - 1);
      drain();
      fill(2);
      // The buffer now hovers round full.
      releasing = 1;
      repeat (1200) begin
        queue_room_i = chance(90) ? '1 : $urandom;
        if (chance(85)) receive(between(1, chance(80) ? 3 : LongestBeats - 1), CountRxFrames);
        else
          receive(between(1, LongestBeats), counter_e'(between(CountRxFiltered, CountRxBadIcrc)));
      end
      queue_room_i = '1;
      drain();
    end
    `EXPECT(overflows != 0 && beats_accepted > 4 * Beats && released.size() > 2 * Frames)
    $finish;
  end
endmodule
