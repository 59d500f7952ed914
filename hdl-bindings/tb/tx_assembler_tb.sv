`include "bench.svh"

// Headers of each kind and length before payload in chunks of any shape, blank packets, faults, and
// urgent packets, which must not wait for another's payload.
module tx_assembler_tb;
  `BENCH("tx_assembler")

  typedef struct packed {
    beat_t data;
    logic [5:0] offset;
    beat_bytes_t bytes;
    logic last;
    logic fault;
  } chunk_t;

  logic [47:0] mac_i = CardMac;
  logic [31:0] ip_i = CardIp;
  logic packet_room_o, packet_push_i = 0, urgent_room_o, urgent_push_i = 0;
  packet_t packet_i;
  logic
      payload_offered,
      withheld = 0,
      payload_valid_i,
      payload_pop_o,
      payload_last_i,
      payload_fault_i;
  logic [5:0] payload_offset_i;
  beat_bytes_t payload_bytes_i, beat_bytes_o;
  beat_t next_data, payload_data_i, beat_o;
  logic beat_room_i, beat_push_o, beat_last_o, fate_room_i, fate_push_o, busy_o;
  fate_t fate_o;

  tx_assembler u_block (.*);
  source #(chunk_t) u_payload (
      .valid_o(payload_offered),
      .data_o ({next_data, payload_offset_i, payload_bytes_i, payload_last_i, payload_fault_i}),
      .taken_i(payload_pop_o),
      .*
  );
  throttle u_beats (
      .clk_i,
      .open_o(beat_room_i)
  );
  throttle u_fates (
      .clk_i,
      .open_o(fate_room_i)
  );

  assign payload_valid_i = payload_offered && !withheld;

  // Urgent packets have `fate.response` set here, and the two sorts keep their own orders.
  Frame arriving = new, ordinary[$], urgent[$], awaited[$];
  fate_t ordinary_fates[$], urgent_fates[$];
  int late_beats = 0;

  task automatic send(int bytes, int words, bit is_urgent);
    packet_t packet = noise();
    Frame frame;
    int left;
    packet.fate.kind = frame_kind_e'(chance(85) ? FrameRoce : between(FrameArp, bytes == 0 ? FrameIcmp : FrameEthernet));
    packet.fate.blank = !is_urgent && chance(5);
    {packet.fate.faulted, packet.fate.response} = {1'b0, is_urgent};
    packet.bytes = packet.fate.blank ? 0 : bytes;
    packet.word_count = words;
    if (chance(5)) packet.opcode = 'h81;
    frame = headers_of(packet);
    if (packet.fate.kind == FrameRoce) begin
      packet.ip_length   = frame.get(16, 2);
      packet.ip_checksum = frame.get(24, 2);
    end

    `UNTIL(is_urgent ? urgent_room_o : packet_room_o);
    {packet_i, urgent_push_i, packet_push_i} = {packet, is_urgent, !is_urgent};
    left = packet.bytes;
    while (left != 0) begin
      chunk_t chunk = noise();
      chunk.offset = below(2) * below(64);
      chunk.bytes  = smaller(left, chance(70) ? 64 - chunk.offset : between(1, 64 - chunk.offset));
      left -= chunk.bytes;
      chunk.last  = left == 0;
      chunk.fault = chance(2);
      packet.fate.faulted |= chunk.fault;
      frame.put_beat(chunk.data, chunk.offset, chunk.bytes);
      u_payload.add(chunk);
    end
    if (packet.fate.kind == FrameRoce) frame.put(-packet.bytes & 3, 0);
    if (is_urgent) begin
      urgent.push_back(frame);
      urgent_fates.push_back(packet.fate);
    end else begin
      ordinary.push_back(frame);
      ordinary_fates.push_back(packet.fate);
    end
    `CYCLES(1);
    {urgent_push_i, packet_push_i} = '0;
  endtask

  always @(posedge clk_i) begin
    automatic Frame  frame;
    automatic fate_t fate;
    if (payload_pop_o) payload_data_i <= next_data;
    if (rst_ni && fate_push_o) begin
      if (fate_o.response) begin
        frame = urgent.pop_front();
        fate  = urgent_fates.pop_front();
      end else begin
        frame = ordinary.pop_front();
        fate  = ordinary_fates.pop_front();
      end
      `EXPECT_EQ(fate_o, fate)
      if (!fate.blank) awaited.push_back(frame);
    end
    if (rst_ni && beat_push_o) begin
      `EXPECT(beat_last_o ? beat_bytes_o != 0 && awaited.size() != 0 : beat_bytes_o == 64)
      arriving.put_beat(beat_o, 0, beat_bytes_o);
      if (beat_last_o) begin
        arriving.expect_same(awaited[0]);
        awaited.delete(0);
        arriving = new;
      end
    end
    late_beats = beat_room_i || !rst_ni ? 0 : late_beats + beat_push_o;
    `EXPECT(late_beats <= 6)
  end

  initial begin
    `UNTIL(rst_ni);
    for (int round = 0; round < 8 * 132; round++) begin
      send(round / 8, round % 8, 0);
      if (chance(20)) send(0, below(8), 1);
    end
    repeat (20) send(below(4097), below(8), 0);
    `UNTIL(!busy_o);

    withheld = 1;
    while (u_payload.drained()) send(100, 0, 0);
    send(0, 1, 1);
    `UNTIL(urgent.size() == 0);
    withheld = 0;
    `UNTIL(!busy_o);
    `CYCLES(10);
    `EXPECT(ordinary.size() == 0 && awaited.size() == 0)
    $finish;
  end
endmodule
