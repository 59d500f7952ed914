`include "bench.svh"

// CQEs take consecutive places in their ring, and never one that the host has not read: the CQ closes
// instead. An armed CQ interrupts once, for the first fitting CQE that the host had not seen. A resize changes the
// ring and nothing else, and a CQ with timestamps has entries of twice the size.
module completion_queues_tb;
  `BENCH("completion_queues")

  localparam int Cqs = 4;

  typedef struct packed {
    iova_t ring;
    int size, irq, produced, consumed;
    int solicited;  // CQEs up to the last that was solicited.
    bit stamped, closed, armed_for_any, armed_for_solicited;
  } cq_t;

  logic start_i = 0, control_i, done_o, appends_o, stamped_o, overflows_o;
  consumed_t consumed_i = '0;
  cq_control_t order_i;
  data_words_t data_i;
  iova_t address_o;
  logic [31:0] sequence_o;
  logic [VECTORS-1:0] interrupts_o;

  completion_queues u_block (.*);

  cq_t cqs[Cqs];
  int overflows = 0, interrupts = 0, resizes = 0;

  // Meanwhile the host reports on a CQ that is not under test.
  task automatic perform();
    start_i = 1;
    while (start_i || !done_o) begin
      consumed_i = '{valid: chance(50), cq: 1, count: $urandom};
      `CYCLES(1);
      start_i = 0;
    end
    consumed_i.valid = 0;
    `CYCLES(1);
  endtask

  task automatic step(int n);
    cq_t cq = cqs[n];
    int sort = cq.size == 0 || cq.closed && chance(30) || chance(1) ? 0 : between(1, 10);
    bit fires = 0, solicited = chance(20), appends = 0;
    {order_i, data_i} = noise();
    order_i.cq = n * 341;
    control_i = sort < 3;
    if (sort == 0 || sort == 1 && chance(30)) begin
      order_i.action = sort == 0 ? CqOpen : CqResize;
      if (sort == 0) cq = '{irq: order_i.vector, stamped: order_i.stamped, default: 0};
      resizes += sort;
      order_i.entries_log = chance(10) ? MAX_CQ_LOG : below(6);
      cq.ring = random_address(0) & ~48'hFFF;
      cq.size = 1 << order_i.entries_log;
      data_i[1:0] = cq.ring;
    end else if (sort < 3) begin
      int seen = chance(50) ? cq.produced : between(cq.consumed, cq.produced);
      order_i.action = CqArm;
      data_i[0] = {sort == 1, 31'(seen)};
      if (sort == 1) cq.armed_for_solicited = 1;
      else cq.armed_for_any = 1;
      fires = seen < (sort == 1 ? cq.solicited : cq.produced);
    end else begin
      // The status and the flag.
      logic [8:0] marks = !solicited ? 0 : chance(50) ? 1 : 2 << below(8);
      {data_i[6][15:8], data_i[6][30]} = marks;
      cq.closed |= cq.produced - cq.consumed >= cq.size;
      appends = !cq.closed;
      fires = appends && (cq.armed_for_any || cq.armed_for_solicited && solicited);
    end
    perform();
    `EXPECT(appends_o == appends && overflows_o == (!control_i && !appends))
    `EXPECT_EQ(interrupts_o, VECTORS'(fires) << cq.irq)
    if (fires) {cq.armed_for_any, cq.armed_for_solicited} = '0;
    if (appends) begin
      `EXPECT_EQ(address_o, cq.ring + (32 << cq.stamped) * (cq.produced % cq.size) + 24 * cq.stamped)
      `EXPECT_EQ(stamped_o, cq.stamped)
      cq.produced++;
      `EXPECT_EQ(sequence_o, cq.produced)
      if (solicited) cq.solicited = cq.produced;
    end
    overflows += overflows_o;
    interrupts += fires;
    if (chance(30)) begin
      cq.consumed = between(cq.consumed, cq.produced);
      consumed_i = '{valid: 1, cq: order_i.cq, count: cq.consumed};
      `CYCLES(1);
      consumed_i.valid = 0;
      `CYCLES(1);
    end
    cqs[n] = cq;
  endtask

  initial begin
    for (int n = 0; n < Cqs; n++) cqs[n] = '0;
    `UNTIL(rst_ni);
    repeat (10000) step(below(Cqs));
    `EXPECT(overflows > 100 && interrupts > 100 && resizes > 100)
    $finish;
  end
endmodule
