`include "bench.svh"

// Admitted packets are placed one after another. Any packet that differs in one respect is
// presented, with the count of those placed, as is every packet after a stop.
module coalescer_tb;
  `BENCH("coalescer", 1)

  localparam int Flows = 8;

  typedef struct packed {
    headers_t next;
    iova_t address;
    int left;
    int placed;
    bit staged;
  } flow_t;

  logic frame_valid_i = 0, frame_pop_o, place_valid_o, place_taken_i = 0, presented_o;
  logic finish_i = 0, stop_i = 0, follows_o, deciding_o;
  frame_t frame_i;
  write_op_t place_o;
  logic [7:0] placed_o;
  coalesce_t admission_i;
  iova_t address_i, left_off_o;

  coalescer #(.HARTS(2)) u_block (.*);

  // Odd flows are the responses of the QP whose requests are the flow before.
  flow_t flows[Flows];
  int placed = 0, pops = 0;

  function automatic logic [7:0] opcode_for(int flow);
    if (flow % 2 == 1) return between('h0D, 'h12);
    return chance(70) ? between(0, 'h0C) : between('h13, 'h17);
  endfunction

  task automatic expect_placed(int flow);
    write_op_t wanted = '0;
    wanted.address = flows[flow].address;
    wanted.bytes = frame_i.headers.length;
    wanted.source = 64 * frame_i.first_beat + 54;
    wanted.coalesced = 1;
    wanted.landing.number = frame_i.headers.qpn;
    wanted.landing.release_frame = 1;
    wanted.landing.frame = frame_i.id;
    `EXPECT(place_valid_o && !presented_o && deciding_o)
    `EXPECT_EQ(place_o, wanted)
    place_taken_i = 1;
    flows[flow].address += wanted.bytes;
    flows[flow].next.psn++;
    flows[flow].left--;
    flows[flow].placed++;
    placed++;
  endtask

  task automatic expect_presented(int flow);
    `EXPECT(presented_o && !place_valid_o && !deciding_o)
    `EXPECT_EQ(placed_o, frame_i.headers.kind == FrameRoce ? flows[flow].placed : 0)
    `EXPECT_EQ(follows_o, flows[flow].staged && frame_i.headers.kind == FrameRoce
               && frame_i.headers.source == flows[flow].next.source
               && frame_i.headers.qpn == flows[flow].next.qpn
               && frame_i.headers.psn == flows[flow].next.psn)
    if (follows_o) `EXPECT_EQ(left_off_o, flows[flow].address)
    admission_i.packets = chance(3) ? 255 : below(8);
    admission_i.opcode = opcode_for(flow);
    admission_i.bytes = 1 << between(8, 12);
    if (chance(10)) {admission_i.packets, admission_i.bytes} = 0;
    address_i = random_address(0);
    finish_i = 1;
    if (frame_i.headers.kind == FrameRoce) begin
      flows[flow].next = frame_i.headers;
      flows[flow].next.psn++;
      flows[flow].next.opcode = admission_i.opcode;
      flows[flow].next.length = admission_i.bytes;
      flows[flow].next.flags.ack_request = 0;
      flows[flow].address = address_i;
      flows[flow].left = admission_i.packets;
      flows[flow].placed = 0;
      flows[flow].staged = admission_i.bytes != 0;
    end
  endtask

  task automatic receive(int flow, bit disturbed);
    frame_i = noise();
    frame_i.headers = flows[flow].next;
    if (disturbed) begin
      case (below(
          8
      ))
        0: frame_i.headers.kind = frame_kind_e'(between(FrameArp, FrameIcmp));
        1: frame_i.headers.source ^= 1 << below(32);
        2: frame_i.headers.qpn ^= 1 << between(NumberBits, 23);
        3: frame_i.headers.psn ^= 1 << below(24);
        4: frame_i.headers.psn = -between(1, 3);
        5: frame_i.headers.opcode = opcode_for(flow);
        6: frame_i.headers.length ^= 1 << below(13);
        default: frame_i.headers.flags.ack_request = 1;
      endcase
    end
    frame_valid_i = 1;
    `UNTIL(place_valid_o || presented_o);
    `CYCLES(below(2) * below(4));
    if (frame_i.headers == flows[flow].next && flows[flow].left != 0) expect_placed(flow);
    else expect_presented(flow);
    `CYCLES(1);
    {frame_valid_i, place_taken_i, finish_i} = '0;
  endtask

  always @(posedge clk_i) if (rst_ni) pops += frame_pop_o;

  initial begin
    for (int flow = 0; flow < Flows; flow ++) begin
      flows[flow] = '0;
      flows[flow].next.qpn = flow / 2 * 340 + 1;
      flows[flow].next.opcode = opcode_for(flow);
    end
    `UNTIL(rst_ni);
    for (int round = 1; round <= 8000; round++) begin
      receive(below(Flows), chance(round < 4000 ? 20 : 1));
      `EXPECT_EQ(pops, round)
      if (round < 4000 && chance(1)) begin
        stop_i = 1;
        for (int flow = 0; flow < Flows; flow ++) {flows[flow].left, flows[flow].staged} = 0;
        `CYCLES(1);
        stop_i = 0;
      end
    end
    `EXPECT(placed > 4000)
    $finish;
  end
endmodule
