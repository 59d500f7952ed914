`include "bench.svh"

// The timer with its scanner. Which requests are timed and which responses stop them, what an earlier QP
// leaves behind, when silence is reported and when not, and bursts of both. Idle time is skipped up to
// the alarm, as the simulator does it, and the 32-bit stamps wrap on the way.
module response_timer_tb;
  `BENCH("response_timer", 1)

  localparam int Silence = CARD_SILENCE_CYCLES, Scan = MAX_QPS / 2 + 30;

  logic [63:0] time_i = 64'hFFFF_0000, skip = 0, alarm_o;
  logic [31:0] now_i;
  logic request_valid_i = 0, response_valid_i = 0, message_valid_o, message_taken_i, busy_o, listens;
  sent_request_t request_i;
  number_t response_number_i;
  logic [23:0] response_psn_i;
  message_t message_o;

  response_timer u_block (.*);
  throttle u_bus (
      .clk_i (hart_clk_i),
      .open_o(listens)
  );

  assign message_taken_i = message_valid_o && listens;

  // By slot: what has been reported since the last check.
  int samples[MAX_QPS], sample[MAX_QPS], silences[MAX_QPS];
  longint silent_at[MAX_QPS];
  int busy_cycles = 0;

  always @(posedge clk_i) begin
    now_i <= time_i;
    busy_cycles += rst_ni && busy_o;
  end

  always @(posedge hart_clk_i) begin
    time_i <= time_i + 1 + skip;
    if (rst_ni && message_taken_i && message_o.news == NewsRoundTrip) begin
      `EXPECT(message_o.flags == 0 && message_o.value != 0)
      samples[message_o.number]++;
      sample[message_o.number] = message_o.value;
    end else if (rst_ni && message_taken_i) begin
      `EXPECT(message_o.news == NewsNone && message_o.flags == 'h8000)
      silences[message_o.number]++;
      silent_at[message_o.number] = time_i;
    end
  end

  task automatic request(int slot, int psn, bit ack_request = 1, bit is_repeat = 0, int packets = 1);
    request_i = {number_t'(slot), ack_request, is_repeat, 24'(psn), 24'(psn + packets - 1)};
    request_valid_i = 1;
    `CYCLES(1);
    request_valid_i = 0;
  endtask

  task automatic respond(int slot, int psn);
    {response_valid_i, response_number_i, response_psn_i} = {1'b1, number_t'(slot), 24'(psn)};
    `CYCLES(1);
    response_valid_i = 0;
  endtask

  task automatic pass(int cycles);
    longint last = time_i + cycles, limit;
    int quiet = 0;
    while (time_i < last) begin
      `CYCLES(2);
      quiet = busy_o || message_valid_o ? 0 : quiet + 1;
      limit = alarm_o < last ? alarm_o : last;
      if (quiet > 8 && limit > time_i + 8) begin
        skip = limit - time_i - 8;
        `CYCLES(2);
        {skip, quiet} = '0;
      end
    end
  endtask

  // Zero stands for no sample.
  task automatic expect_sample(int slot, int cycles);
    pass(20);
    `EXPECT_EQ(samples[slot], cycles != 0)
    if (cycles != 0 && (sample[slot] < cycles || sample[slot] > cycles + 3)) begin
      $fatal(1, "the round trip is %0d, not %0d", sample[slot], cycles);
    end
    samples[slot] = 0;
  endtask

  task automatic expect_silence(int slot, bit is_silent);
    longint since = time_i;
    pass(3 * Silence);
    `EXPECT_EQ(silences[slot], is_silent)
    if (is_silent) `EXPECT(silent_at[slot] >= since + Silence - 1 && silent_at[slot] < since + Silence + Scan)
    `EXPECT(&alarm_o)
    {silences[slot], samples[slot]} = '0;
  endtask

  task automatic check_round_trips(int slot, int psn);
    int cycles = between(20, Silence - 100);
    // Only the first of several requests is timed, and an earlier PSN does not stop it.
    request(slot, psn, 0);
    pass(50);
    request(slot, psn + 1);
    request(slot, psn + 2);
    respond(slot, psn);
    pass(cycles);
    respond(slot, psn + 1);
    respond(slot, psn + 2);
    expect_sample(slot, cycles);
    // A READ is timed to any early packet of its response, but not to a far one.
    for (int i = 0; i < 2; i++) begin
      request(slot, psn + 3 + 1000 * i, 1, 0, 1000);
      pass(cycles);
      respond(slot, psn + 3 + 1000 * i + 255 + i);
      expect_sample(slot, i == 0 ? cycles : 0);
    end
    // A repeat cancels, and starts nothing.
    request(slot, psn + 2003);
    request(slot, psn + 2004, chance(50), 1);
    pass(cycles);
    respond(slot, psn + 2004);
    expect_sample(slot, 0);
    // A new QP finds a timer running: with a PSN far ahead, the same, or just behind.
    for (int i = 0; i < 3; i++) begin
      request(slot, psn + (i == 0 ? 'h40_0000 : i == 1 ? 0 : -5));
      pass(1000);
      request(slot, psn);
      pass(cycles);
      respond(slot, psn);
      expect_sample(slot, cycles);
    end
    `EXPECT(silences[slot] == 0 && &alarm_o)
  endtask

  task automatic check_silence(int slot, int psn);
    request(slot, psn, 0);
    expect_silence(slot, 0);
    request(slot, psn + 1, 1, chance(50), 10);
    expect_silence(slot, 1);
    // Either kind of packet starts another period, however often.
    for (int i = 0; i < 4; i++) begin
      if (i % 2 == 0) respond(slot, psn + 9);
      else request(slot, psn + 11 + i / 2, 0);
      if (i < 3) pass(Silence - 100);
    end
    expect_silence(slot, 1);
    respond(slot, psn + 10 + below(2));
    expect_silence(slot, 0);
    // A round trip may be longer than a silence.
    request(slot, psn + 20);
    pass(5 * Silence);
    respond(slot, psn + 20);
    expect_sample(slot, 5 * Silence);
    `EXPECT_EQ(silences[slot], 1)
    silences[slot] = 0;
  endtask

  initial begin
    longint sent[MAX_QPS];
    for (int i = 0; i < MAX_QPS; i++) {samples[i], silences[i]} = '0;
    `UNTIL(rst_ni);
    pace = FullSpeed;
    for (int round = 0; round < 8; round++) begin
      check_round_trips(round == 0 ? MAX_QPS - 1 : below(MAX_QPS), round == 0 ? -2 : $urandom);
      check_silence(round < 2 ? round * (MAX_QPS - 1) : below(MAX_QPS), round == 0 ? -5 : $urandom);
    end

    // It rests while a QP waits, and does not scan for one that has had its answer.
    busy_cycles = 0;
    request(7, 0);
    pass(Silence - 100);
    respond(7, 0);
    expect_silence(7, 0);
    `EXPECT(busy_cycles < 40)

    // Each of several deadlines is met.
    for (int i = 0; i < 10; i++) begin
      sent[i] = time_i;
      request(1000 - 100 * i, 0);
      pass(between(1, 2000));
    end
    pass(2 * Silence);
    for (int i = 0; i < 10; i++) begin
      automatic int slot = 1000 - 100 * i;
      automatic longint late = silent_at[slot] - sent[i] - Silence;
      `EXPECT(silences[slot] == 1 && late >= 0 && late < 2 * Scan)
      silences[slot] = 0;
    end

    // No request is lost at the transmitter's highest rate, under a flood of responses and on a slow bus.
    pace = Erratic;
    {response_valid_i, response_number_i, response_psn_i} = {1'b1, number_t'(0), 24'd0};
    for (int slot = 0; slot < MAX_QPS; slot++) begin
      request(slot, 100);
      if (slot > 17) `CYCLES(2);
    end
    response_valid_i = 0;
    pass(3 * Silence);
    for (int slot = 0; slot < MAX_QPS; slot++) `EXPECT_EQ(silences[slot], 1)
    `EXPECT(&alarm_o && !busy_o)
    $finish;
  end
endmodule
