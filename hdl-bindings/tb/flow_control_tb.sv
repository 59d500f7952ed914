`include "bench.svh"

// Frames pass whole, around the card's own pauses. A pause stops only its own priority, lasts for its
// quanta, ends early when told to, and is given up in either direction once it has lasted too long.
module flow_control_tb;
  `BENCH("flow_control")

  localparam int PatienceLog = 12, Patience = 1 << PatienceLog;

  logic halt_i = 0, congested_i = 0, pause_i = 0, sent_o, busy_o;
  logic [47:0] mac_i = CardMac;
  logic [4:0][31:0] words_i;
  logic valid_i, ready_o, last_i, user_i = 0, tx_valid_o, tx_ready_i, tx_last_o, tx_user_o;
  priority_t priority_i;
  beat_t data_i, tx_data_o;
  logic [63:0] keep_i, tx_keep_o;
  Frame awaited[$];
  int asked[$];
  int passed = 0, counted = 0;

  flow_control #(.PatienceLog(PatienceLog)) u_block (.*);
  source #(logic [579:0]) u_beats (
      .valid_o(valid_i),
      .data_o ({data_i, keep_i, last_i, priority_i}),
      .taken_i(valid_i && ready_o),
      .*
  );
  mac u_mac (
      .valid_i(tx_valid_o),
      .ready_o(tx_ready_i),
      .data_i (tx_data_o),
      .keep_i (tx_keep_o),
      .last_i (tx_last_o),
      .user_i (tx_user_o),
      .*
  );

  function automatic void send(priority_t level);
    Frame frame = new;
    frame.put_ethernet(noise(), CardMac, 'h800);
    frame.put_random(between(28, 200));
    for (int i = 0; i < frame.beats(); i++) begin
      u_beats.add({beat_of(frame, i), frame.keep(i), i == frame.beats() - 1, i == 0 ? level : ~level});
    end
    awaited.push_back(frame);
  endfunction

  always @(negedge clk_i) begin
    if (rst_ni) counted += sent_o;
    if (u_mac.frames.size() != 0) begin
      automatic Frame frame = u_mac.frames.pop_front();
      automatic Frame wanted = new;
      if (frame.get(12, 2) == 'h8808) begin
        wanted.put_ethernet(48'h0180_C200_0001, CardMac, 'h8808);
        wanted.put(4, 'h0101_00FF);
        repeat (8) wanted.put(2, frame.get(18, 2));
        asked.push_back(frame.get(18, 2));
      end else begin
        wanted = awaited.pop_front();
        passed++;
      end
      frame.expect_same(wanted);
    end
  end

  task automatic pause(int level, bit enabled, int quanta);
    words_i = noise();
    words_i[0][7:0] = 8'(enabled) << level;
    words_i[1+level/2][16*(1-level%2)+:16] = quanta;
    pause_i = 1;
    `CYCLES(1);
    pause_i = 0;
    `CYCLES(4);
  endtask

  task automatic expect_delay(int level, int cycles);
    int waited = 0;
    send(level);
    while (awaited.size() != 0) begin
      `CYCLES(1);
      waited++;
    end
    if (waited < cycles - 2 || waited > cycles + 10) $fatal(1, "waited %0d, not %0d", waited, cycles);
  endtask

  initial begin
    `UNTIL(rst_ni);
    repeat (300) begin
      send(below(8));
      if (chance(20)) pause(below(8), 1, below(50));
      if (chance(20)) congested_i = !congested_i;
      `CYCLES(below(10));
    end
    congested_i = 0;
    `UNTIL(awaited.size() == 0 && !busy_o);
    `CYCLES(2);
    `EXPECT(passed == 300 && asked.size() > 10 && asked[asked.size()-1] == 0 && counted == asked.size())

    pace = FullSpeed;
    for (int level = 0; level < 8; level++) begin
      pause(level, 0, 250);
      expect_delay(level, 0);
      pause(level, 1, 250);
      expect_delay(level, 320);
      pause(level, 1, 'hFFFF);
      for (int other = 0; other < 8; other++) if (other != level) expect_delay(other, 0);
      pause(level, 1, 0);
      expect_delay(level, 0);
    end
    pause(3, 1, 'hFFFF);
    expect_delay(3, Patience);
    // Giving up on one priority leaves the others their pauses.
    pause(5, 1, 250);
    expect_delay(5, 320);
    halt_i = 1;
    `CYCLES(4);
    `EXPECT(!busy_o)
    halt_i = 0;

    asked.delete();
    congested_i = 1;
    `CYCLES(2 * Patience);
    `EXPECT(asked.size() == 17 && asked[0] == 'hFFFF && asked[15] == 'hFFFF && asked[16] == 0)
    `EXPECT(!busy_o)
    $finish;
  end
endmodule
