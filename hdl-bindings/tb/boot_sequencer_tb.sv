`include "bench.svh"

// Each way from one stage to another, each verdict of a trial, the watchdog's time, and which
// function resets count. Throughout, no hart runs on from one program into another.
module boot_sequencer_tb;
  `BENCH("boot_sequencer")

  localparam int TrialCycles = 2_000_000 / 8, Tick = 1 << CARD_TICK_LOG;

  logic [63:0] time_i = 0, skip = 0, alarm_o;
  boot_order_t order_i = '0;
  logic function_reset_i = 0, advance_i = 0, run_o, booting_o, reset_o, resetting_i = 1;
  stage_e asked_i, stage_o;
  cause_e cause_o;
  hart_state_t states_i[2], states[2];

  boot_sequencer #(.HARTS(2)) u_block (.*);

  int resets = 0, resetting_for = 5;
  logic running = 0, was_booting;

  // The reset sequencer, and the register that holds the harts in reset.
  always @(posedge clk_i) begin
    time_i   <= time_i + skip + 1;
    states_i <= states;
    if (running) `EXPECT_EQ(booting_o, was_booting)
    running = rst_ni && run_o && !resetting_i;
    was_booting = booting_o;
    if (resetting_for > 0) resetting_for -= rst_ni;
    else if (reset_o) {resetting_for, resets} = {between(3, 20), resets + 32'd1};
    resetting_i <= resetting_for > 0;
  end

  // Lets any reset pass, which clears the harts' states at its very end.
  task automatic expect_stage(stage_e stage, int new_resets);
    `CYCLES(1);
    {order_i, function_reset_i, advance_i} = '0;
    `CYCLES(3);
    while (resetting_i) begin
      if (resetting_for <= 2) {states[0], states[1]} = '0;
      `CYCLES(1);
    end
    `CYCLES(between(1, 10));
    `EXPECT_EQ(stage_o, stage)
    `EXPECT_EQ(resets, new_resets)
    `EXPECT_EQ(run_o, stage != StageHalted)
    `EXPECT_EQ(booting_o, stage == StageBooting || stage == StageService)
    `EXPECT_EQ(&alarm_o, stage != StageTrial)
    resets = 0;
  endtask

  task automatic expect_rom(cause_e cause);
    expect_stage(StageBooting, 1);
    `EXPECT_EQ(cause_o, cause)
    function_reset_i = 1;
    expect_stage(StageBooting, 0);
    `EXPECT_EQ(cause_o, cause)
  endtask

  task automatic advance(stage_e stage);
    advance_i = 1;
    asked_i   = stage;
    expect_stage(stage, stage != StageService);
  endtask

  task automatic try_image();
    logic [63:0] began = time_i;
    int hart = below(2);
    advance(StageTrial);
    `EXPECT(alarm_o + Tick >= began + TrialCycles && alarm_o <= began + TrialCycles + Tick)
    {function_reset_i, advance_i, states[hart].ready} = '1;
    asked_i = StageFlashed;
    expect_stage(StageTrial, 0);
    if (chance(33)) begin
      states[1-hart].ready = 1;
      `CYCLES(1);
      expect_rom(CausePassed);
    end else if (chance(50)) begin
      states[1-hart] = '{crashed: 1'b1, ready: chance(50)};
      `CYCLES(1);
      expect_rom(CauseCrashed);
    end else begin
      skip = alarm_o - time_i - 3;
      `CYCLES(1);
      skip = 0;
      `UNTIL(stage_o != StageTrial);
      `EXPECT(time_i + Tick >= began + TrialCycles)
      expect_rom(CauseHung);
    end
  endtask

  initial begin
    {states[0], states[1]} = '0;
    `UNTIL(rst_ni);
    expect_stage(StageBooting, 0);
    `EXPECT_EQ(cause_o, CauseBoot)
    repeat (100) begin
      repeat (below(3)) try_image();
      advance(chance(33) ? StageService : chance(50) ? StageFlashed : StageTrial);
      order_i.run = 1;
      expect_stage(stage_o, 0);
      if (chance(30)) begin
        order_i.halt = 1;
        expect_stage(StageHalted, 0);
        function_reset_i = 1;
        expect_stage(StageHalted, 1);
        order_i.run = chance(50);
        expect_stage(order_i.run ? StageLoaded : StageHalted, 0);
      end
      if (stage_o inside {StageFlashed, StageLoaded}) begin
        function_reset_i = 1;
        expect_stage(stage_o, 1);
      end
      if (stage_o == StageService && chance(50)) function_reset_i = 1;
      else if (chance(50)) order_i.boot = 1;
      else order_i.serve = 1;
      expect_rom(order_i.serve ? CauseServe : CauseBoot);
    end
    $finish;
  end
endmodule
