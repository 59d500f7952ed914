// Random choices and reference models for the benches. The models work a bit or a byte at a time,
// and share no function or protocol constant with the RTL.
package bench_pkg;
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;

  localparam logic [47:0] CardMac = 48'h02_46_8A_CE_13_57;
  localparam logic [31:0] CardIp = 32'hC000_0202;

  // Every throttle obeys it.
  typedef enum {
    Erratic,
    FullSpeed
  } pace_e;
  pace_e pace = Erratic;

  function automatic int below(int limit);
    /* verilator no_inline_task */
    return limit == 0 ? 0 : $urandom % limit;
  endfunction

  function automatic int between(int low, int high);
    return low + below(high - low + 1);
  endfunction

  function automatic bit chance(int percent);
    return below(100) < percent;
  endfunction

  // Enough random bits for any structure.
  function automatic logic [1023:0] noise();
    logic [1023:0] bits;
    for (int i = 0; i < 32; i++) bits[32*i+:32] = $urandom;
    return bits;
  endfunction

  function automatic int smaller(int a, int b);
    return a < b ? a : b;
  endfunction

  // Host memory holds a hash of each address.
  function automatic logic [7:0] memory_byte(longint unsigned address);
    longint unsigned mixed = address * 64'h9E37_79B9_7F4A_7C15;
    mixed = (mixed ^ mixed >> 29) * 64'hBF58_476D_1CE4_E5B9;
    return mixed[63:56];
  endfunction

  function automatic beat_t memory_line(iova_t address);
    beat_t line;
    for (int i = 0; i < 64; i++) line[8*i+:8] = memory_byte(address + i);
    return line;
  endfunction

  // In the upper half of host memory, every fourth line faults.
  function automatic bit unmapped(iova_t address);
    return address[47] && address[7:6] == 2;
  endfunction

  // An address, often just short of a 4 KiB boundary or of a long carry.
  function automatic iova_t random_address(bit may_fault);
    iova_t address = {$urandom, $urandom};
    if (chance(25)) address[11:7] = '1;
    if (chance(10)) address[35:12] = '1;
    address[47:46] = {may_fault, 1'b0};
    return address;
  endfunction

  // An Ethernet frame without its FCS, or any other string of bytes.
  class Frame;
    logic [7:0] bytes[$];

    function int length();
      return bytes.size();
    endfunction

    function int beats();
      return (bytes.size() + 63) / 64;
    endfunction

    function int bytes_in_beat(int index);
      return smaller(64, bytes.size() - 64 * index);
    endfunction

    function logic [63:0] keep(int index);
      logic [63:0] mask;
      for (int i = 0; i < 64; i++) mask[i] = 64 * index + i < bytes.size();
      return mask;
    endfunction

    // Fields are big-endian.
    function longint unsigned get(int at, int size);
      longint unsigned value = 0;
      for (int i = 0; i < size; i++) value = value << 8 | bytes[at+i];
      return value;
    endfunction

    function void set(int at, int size, longint unsigned value);
      for (int i = 0; i < size; i++) bytes[at+i] = value >> 8 * (size - 1 - i);
    endfunction

    function void put(int size, longint unsigned value);
      for (int i = size - 1; i >= 0; i--) bytes.push_back(value >> 8 * i);
    endfunction

    function void put_random(int size);
      repeat (size) bytes.push_back($urandom);
    endfunction

    function void put_beat(beat_t data, int from, int size);
      for (int i = from; i < from + size; i++) bytes.push_back(data[8*i+:8]);
    endfunction

    function void cut(int size);
      while (bytes.size() > size) bytes.delete(bytes.size() - 1);
    endfunction

    function void put_ethernet(logic [47:0] to, logic [47:0] from, int ether_type);
      put(6, to);
      put(6, from);
      put(2, ether_type);
    endfunction

    function void put_ip(logic [31:0] to, logic [31:0] from, int protocol, int traffic_class,
                         int hop_limit, int total_length);
      put(1, 'h45);
      put(1, traffic_class);
      put(2, total_length);
      put(4, 'h4000);
      put(1, hop_limit);
      put(1, protocol);
      put(2, 0);
      put(4, from);
      put(4, to);
      seal_ip();
    endfunction

    // The UDP header and the BTH.
    function void put_transport(packet_t packet, int pad);
      put(2, packet.route.source_port);
      put(2, 4791);
      put(2, get(16, 2) - 20);
      put(2, 0);
      put(1, packet.opcode);
      put(1, packet.flags.solicited * 128 + (packet.opcode == 'h81 ? 0 : 64) + pad * 16);
      put(2, 'hFFFF);
      put(1, packet.opcode == 'h81 ? 64 : 0);
      put(3, packet.qpn);
      put(1, packet.flags.ack_request * 128);
      put(3, packet.psn);
    endfunction

    // Of the 20 bytes at `at`, by RFC 1071.
    function logic [15:0] checksum(int at);
      int sum = 0;
      for (int i = 0; i < 20; i += 2) begin
        sum += get(at + i, 2);
        if (sum > 'hFFFF) sum -= 'hFFFF;
      end
      return ~sum;
    endfunction

    function void seal_ip();
      set(24, 2, 0);
      set(24, 2, checksum(14));
    endfunction

    // Of the whole frame, which does not hold one yet.
    function logic [31:0] icrc();
      logic [31:0] crc = '1;
      // Eight bytes of ones come before the IP header.
      for (int at = 6; at < bytes.size(); at++) begin
        crc ^= at < 14 || at inside {15, 22, 24, 25, 40, 41, 46} ? 8'hFF : bytes[at];
        repeat (8) crc = crc >> 1 ^ (crc[0] ? 32'hEDB8_8320 : 0);
      end
      return ~crc;
    endfunction

    function void put_icrc();
      logic [31:0] crc = icrc();
      for (int i = 0; i < 4; i++) put(1, crc[8*i+:8]);
    endfunction

    function void expect_same(Frame wanted);
      if (bytes.size() != wanted.bytes.size()) begin
        $fatal(1, "%0d bytes came, not %0d", bytes.size(), wanted.bytes.size());
      end
      for (int i = 0; i < bytes.size(); i++) begin
        if (bytes[i] != wanted.bytes[i]) begin
          $fatal(1, "byte %0d of %0d is 'h%h, not 'h%h", i, bytes.size(), bytes[i],
                 wanted.bytes[i]);
        end
      end
    endfunction
  endclass

  // What lies beyond the frame's end is random.
  function automatic beat_t beat_of(Frame frame, int index);
    beat_t data = noise();
    int bytes = frame.bytes_in_beat(index);
    for (int i = 0; i < bytes; i++) data[8*i+:8] = frame.bytes[64*index+i];
    return data;
  endfunction

  // The frame of a packet that the card sends, up to its payload.
  function automatic Frame headers_of(packet_t packet);
    Frame frame = new;
    int   pad = (4 - packet.bytes % 4) % 4;
    if (packet.fate.kind == FrameEthernet) return frame;
    frame.put_ethernet(packet.route.mac, CardMac, packet.fate.kind == FrameArp ? 'h806 : 'h800);
    if (packet.fate.kind == FrameRoce) begin
      frame.put_ip(packet.route.ip, CardIp, 17, packet.route.traffic_class, packet.route.hop_limit,
                   44 + 4 * packet.word_count + packet.bytes + pad);
      frame.put_transport(packet, pad);
    end
    for (int i = 0; i < packet.word_count; i++) frame.put(4, packet.words[i]);
    return frame;
  endfunction

  function automatic int packets_in(tx_op_t op);
    return op.cursor.bytes == 0 ? 1 : ((int'(op.cursor.bytes) - 1) >> op.burst.mtu_log) + 1;
  endfunction

  // Where byte `at` of a descriptor's payload comes from.
  function automatic iova_t payload_address(tx_op_t op, int at);
    /* verilator no_inline_task */
    int piece = 0, offset = at;
    while (offset >= op.cursor.gathers[piece].bytes) begin
      offset -= op.cursor.gathers[piece].bytes;
      piece++;
    end
    return op.cursor.gathers[piece].address + offset;
  endfunction

  // Words of extension headers behind a BTH with this opcode.
  function automatic int words_behind(int opcode);
    /* verilator no_inline_task */
    case (opcode)
      'h03, 'h05, 'h09, 'h0D, 'h0F, 'h10, 'h11, 'h16, 'h17: return 1;
      'h64: return 2;
      'h12, 'h65: return 3;
      'h06, 'h0A, 'h0C, 'h1D, 'h81: return 4;
      'h0B: return 5;
      'h13, 'h14: return 7;
      default: return 0;
    endcase
  endfunction

  // The opcode of a packet of a message that would have the opcode `only` as one packet.
  function automatic int opcode_within(int only, bit first, bit last);
    /* verilator no_inline_task */
    if (first && last) return only;
    case (only)
      'h04, 'h05: return first ? 'h00 : last ? only - 2 : 'h01;
      'h17: return first ? 'h00 : last ? 'h16 : 'h01;
      'h0A, 'h0B: return first ? 'h06 : last ? only - 2 : 'h07;
      'h10: return first ? 'h0D : last ? 'h0F : 'h0E;
      default: return only;
    endcase
  endfunction

  // Packet `index` of a descriptor, without its IP length and checksum.
  function automatic packet_t packet_of(tx_op_t op, int index);
    packet_t packet = '0;
    bit last = index == packets_in(op) - 1, roce = op.burst.kind == FrameRoce;
    packet.route = op.burst.route;
    packet.qpn = op.burst.qpn;
    packet.psn = op.cursor.psn + index;
    packet.bytes = last ? op.cursor.bytes - (index << op.burst.mtu_log) : 1 << op.burst.mtu_log;
    packet.opcode = opcode_within(op.burst.opcode, index == 0 && op.cursor.starts, last && op.burst.ends);
    packet.flags.ack_request = last && op.burst.flags.ack_request;
    packet.flags.solicited = last && op.burst.ends && op.burst.flags.solicited;
    packet.word_count = roce ? words_behind(packet.opcode) : 7;
    packet.words = op.burst.extension;
    if (roce && (packet.word_count == 1 || packet.opcode == 'h12)) packet.words >>= 32 * 4;
    if (op.burst.unreliable) packet.opcode += 'h20;
    packet.fate.kind = op.burst.kind;
    packet.fate.retires = last && op.action != ActionUrgent;
    packet.fate.notify = op.burst.notify;
    packet.fate.tag = op.burst.tag;
    packet.fate.number = op.burst.number;
    packet.fate.response = op.burst.response;
    packet.fate.rc_request = roce && packet.opcode inside {[0 : 'h0C], ['h13 : 'h1F]};
    packet.fate.ack_request = packet.flags.ack_request;
    packet.fate.is_repeat = op.burst.is_repeat;
    packet.fate.psn = packet.psn;
    return packet;
  endfunction

  // A RoCE descriptor whose payload lies in up to eight pieces, some of them empty.
  function automatic tx_op_t random_descriptor(int bytes, int mtu_log, bit may_fault);
    logic [15:0][7:0] opcodes = 128'h1D_81_65_64_14_13_12_11_0C_10_10_17_0B_0A_05_04;
    tx_op_t op = noise();
    int left = bytes, pieces = between(1, MAX_SGES);
    op.action = ActionQueue;
    op.after_writes = 0;
    op.burst.kind = FrameRoce;
    op.burst.blank = 0;
    op.burst.mtu_log = mtu_log;
    op.burst.opcode = opcodes[below(bytes > 1 << mtu_log ? 7 : 16)];
    op.burst.unreliable &= op.burst.opcode <= 'h0B;
    op.cursor.bytes = bytes;
    if (chance(10)) op.cursor.psn = -below(4);
    for (int i = 0; i < pieces; i++) begin
      int size = below(left + 1);
      if (chance(20)) size = size >> mtu_log << mtu_log;
      if (chance(20)) size = smaller(left, below(3));
      if (i == pieces - 1) size = smaller(left + below(2) * below(100), CARD_MAX_BURST_BYTES);
      op.cursor.gathers[i].address = random_address(may_fault);
      op.cursor.gathers[i].bytes   = size;
      left -= size;
    end
    return op;
  endfunction

  // What the tile hears of a packet's fate, if `fate.retires || fate.faulted`.
  function automatic message_t message_of(fate_t fate);
    message_t message = '0;
    message.number = fate.number;
    message.value = fate.tag;
    message.flags.retired = fate.retires && fate.notify;
    message.flags.request_fault = fate.faulted && !fate.response;
    message.flags.response_fault = fate.faulted && fate.response;
    if (fate.retires) message.news = fate.response ? NewsResponseRetired : NewsRequestRetired;
    return message;
  endfunction
endpackage
