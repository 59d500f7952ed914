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
      put(1, packet.flags.solicited * 128 + pad * 16);
      put(2, 'hFFFF);
      put(4, packet.qpn);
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
    frame.put_ethernet(packet.route.mac, CardMac, packet.fate.kind == FrameArp ? 'h806 : 'h800);
    if (packet.fate.kind == FrameRoce) begin
      frame.put_ip(packet.route.ip, CardIp, 17, packet.route.traffic_class, packet.route.hop_limit,
                   44 + 4 * packet.word_count + packet.bytes + pad);
      frame.put_transport(packet, pad);
    end
    for (int i = 0; i < packet.word_count; i++) frame.put(4, packet.words[i]);
    return frame;
  endfunction

  function automatic int packets_in(run_t run);
    return run.bytes == 0 ? 1 : ((int'(run.bytes) - 1) >> run.order.mtu_log) + 1;
  endfunction

  // Where byte `at` of a run's payload comes from.
  function automatic iova_t payload_address(run_t run, int at);
    int piece = 0, offset = at;
    while (offset >= run.gathers[piece].bytes) begin
      offset -= run.gathers[piece].bytes;
      piece++;
    end
    return run.gathers[piece].address + offset;
  endfunction

  // Packet `index` of a run, without its IP length and checksum.
  function automatic packet_t packet_of(run_t run, int index);
    packet_t packet = '0;
    bit last = index == packets_in(run) - 1;
    packet.route = run.route;
    packet.qpn = run.qpn;
    packet.psn = run.psn + index;
    packet.bytes = last ? run.bytes - (index << run.order.mtu_log) : 1 << run.order.mtu_log;
    packet.opcode = index == 0 ? run.shape.first : last ? run.shape.last : run.shape.middle;
    packet.flags.ack_request = last && run.shape.ack_request;
    packet.flags.solicited = last && run.shape.solicited;
    packet.word_count = index == 0 ? run.shape.head_words : last && run.shape.tail;
    packet.words = index == 0 ? run.head : run.tail;
    packet.fate.kind = frame_kind_e'(run.order.kind);
    packet.fate.retires = last && run.order.action == ActionRun;
    packet.fate.number = run.order.number;
    packet.fate.response = run.order.response;
    return packet;
  endfunction

  // A RoCE run whose payload lies in up to four pieces, some of them empty.
  function automatic run_t random_run(int bytes, int mtu_log, bit may_fault);
    run_t run = noise();
    int left = bytes, pieces = between(1, CARD_GATHERS);
    run.order.kind = FrameRoce;
    run.order.action = ActionRun;
    run.order.mtu_log = mtu_log;
    run.bytes = bytes;
    run.started = 0;
    if (chance(10)) run.psn = -below(4);
    for (int i = 0; i < pieces; i++) begin
      int size = below(left + 1);
      if (chance(20)) size = size >> mtu_log << mtu_log;
      if (chance(20)) size = smaller(left, below(3));
      if (i == pieces - 1) size = smaller(left + below(2) * below(100), CARD_MAX_RUN_BYTES);
      run.gathers[i].address = random_address(may_fault);
      run.gathers[i].bytes   = size;
      left -= size;
    end
    return run;
  endfunction

  // What firmware hears of a packet's fate, if `fate.retires || fate.faulted`.
  function automatic message_t message_of(fate_t fate);
    message_t message = '0;
    message.number = fate.number;
    if (fate.response)
      {message.response_retired, message.flags.response_fault} = {fate.retires, fate.faulted};
    else {message.request_retired, message.flags.request_fault} = {fate.retires, fate.faulted};
    return message;
  endfunction
endpackage
