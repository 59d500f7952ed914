// Types that cross the ports of the card's blocks. What firmware or the host can see is in
// ferronic_regs_pkg.
package ferronic_pkg;
  import ferronic_regs_pkg::*;

  localparam int NumberBits = $clog2(MAX_QPS);
  localparam int RunBits = $clog2(CARD_MAX_RUN_BYTES) + 1;
  // Function reset sweeps the tables, of which the largest has two entries for each QP.
  localparam int SweepBits = NumberBits + 1;
  // The receive buffer: 256 KiB, and at most 1,024 frames.
  localparam int BufferBeatBits = 12;
  localparam int FrameIdBits = 10;
  // Enough for a hart's RAM when it has every QP.
  localparam int DataAddressBits = $clog2(CARD_DATA_SIZE + MAX_QPS * CARD_QP_BLOCK_SIZE);

  // The sources of reads.
  localparam int ForFetches = 0, ForPayload = 1;

  // Where each header starts in a frame.
  localparam int IpAt = 14;
  localparam int UdpAt = 34;
  localparam int BthAt = 42;
  localparam int PayloadAt = 54;

  typedef logic [511:0] beat_t;  // Byte 0 is bits 7:0.
  typedef logic [6:0] beat_bytes_t;  // 0 to 64.
  typedef logic [12:0] length_t;  // Bytes within one frame.
  typedef logic [IOVA_BITS-1:0] iova_t;
  typedef logic [NumberBits-1:0] number_t;
  typedef logic [FrameIdBits:0] frame_id_t;  // The top bit counts laps.
  typedef logic [BufferBeatBits+5:0] buffer_byte_t;
  typedef logic [$clog2(BAR_CODE_SIZE/4)-1:0] code_word_t;
  typedef logic [$clog2(ROM_SIZE/4)-1:0] rom_word_t;

  // What the host has just written to `RUN` or `BOOT`.
  typedef struct packed {
    logic halt;
    logic run;
    logic boot;
    logic serve;
  } boot_order_t;

  typedef struct packed {
    logic active;
    logic [SweepBits-1:0] index;
  } sweep_t;

  // A load or store that leaves the hart or the host port. It is held until it is done.
  typedef struct packed {
    logic write;
    logic [3:0] lanes;
    logic [18:0] offset;
    logic [31:0] data;
  } access_t;

  // What the signal bus carries to the hart that owns `number`.
  typedef struct packed {
    number_t number;
    signal_flags_t flags;
    logic request_retired;
    logic response_retired;
    logic fenced;
    logic probe_done;
    logic probe_failed;
  } message_t;

  // The WQE that the host has pushed, for the hart that owns `number`.
  typedef struct packed {
    // For one cycle. Its doorbell is stored within ten more, long before firmware could look.
    logic offer;
    logic spoil;  // For one cycle, no later than any change to the rest.
    number_t number;
    logic [31:0] posted;
    logic [BAR_PUSH_HEAD_WORDS-1:0][31:0] head;
  } push_t;

  // A copy of a line of host memory.
  typedef struct packed {
    logic valid;
    logic [IOVA_BITS-7:0] line;
    beat_t data;
  } pushed_line_t;

  // The headers of a received frame, as the `frame_` registers show them.
  typedef struct packed {
    frame_kind_e kind;
    logic [7:0] opcode;
    frame_flags_t flags;
    logic [23:0] qpn;
    logic [23:0] psn;
    logic [31:0] source;
    length_t length;
    logic [CARD_FRAME_WORDS-1:0][31:0] words;
  } headers_t;

  typedef struct packed {
    headers_t headers;
    frame_id_t id;
    logic [BufferBeatBits-1:0] first_beat;
  } frame_t;

  // What the write engine does once an operation's bytes, and all before them, have landed.
  typedef struct packed {
    number_t number;
    logic polled;
    logic fence;
    logic [VECTORS-1:0] interrupts;
    logic release_frame;
    frame_id_t frame;
  } landing_t;

  typedef struct packed {
    iova_t address;
    length_t bytes;
    logic from_data;  // Otherwise from the receive buffer, at `source`.
    buffer_byte_t source;
    logic [CARD_INLINE_WORDS-1:0][31:0] data;
    logic coalesced;
    landing_t landing;
  } write_op_t;

  typedef struct packed {
    logic [IOVA_BITS-7:0] line;
    logic [DataAddressBits-7:0] target_line;
    fetch_t order;
  } fetch_op_t;

  // Sixteen fetched bytes on their way into a hart's RAM.
  typedef struct packed {
    logic [DataAddressBits-5:0] row;
    logic [127:0] data;
  } fill_t;

  typedef struct packed {
    logic fetch;  // Otherwise payload.
    logic [5:0] tag;
  } read_id_t;

  typedef struct packed {
    logic [IOVA_BITS-7:0] line;
    logic [2:0] extra_lines;
    read_id_t id;
  } read_request_t;

  typedef struct packed {
    beat_t data;
    read_id_t id;
    logic fault;
    logic last;
  } read_beat_t;

  // The layout of the host's `Route`, without its reserved bytes.
  typedef struct packed {
    logic [7:0] hop_limit;
    logic [7:0] traffic_class;
    logic [15:0] source_port;
    logic [47:0] mac;
    logic [31:0] ip;
  } route_t;

  typedef struct packed {
    iova_t address;
    logic [RunBits-1:0] bytes;
  } gather_t;

  typedef struct packed {
    transmit_t order;
    route_t route;
    logic [23:0] qpn;
    logic [23:0] psn;
    shape_t shape;
    logic [CARD_HEAD_WORDS-1:0][31:0] head;
    logic [31:0] tail;
    logic [RunBits-1:0] bytes;
    gather_t [CARD_GATHERS-1:0] gathers;
    logic started;
  } run_t;

  // Host memory that is part of a packet's payload.
  typedef struct packed {
    iova_t address;
    length_t bytes;
    logic last;
  } piece_t;

  // What becomes of a packet at the end of the transmitter.
  typedef struct packed {
    frame_kind_e kind;
    logic blank;  // No frame: it only retires an aborted run.
    logic faulted;
    logic retires;
    number_t number;
    logic response;
  } fate_t;

  typedef struct packed {
    route_t route;
    logic [7:0] opcode;
    frame_flags_t flags;
    logic [23:0] qpn;
    logic [23:0] psn;
    logic [CARD_HEAD_WORDS-1:0][31:0] words;
    logic [2:0] word_count;
    length_t bytes;
    length_t ip_length;
    logic [15:0] ip_checksum;
    fate_t fate;
  } packet_t;

  // One bit for each of the first `bytes` bytes of a beat.
  function automatic logic [63:0] first_bytes(beat_bytes_t bytes);
    return ~({64{1'b1}} << bytes);
  endfunction

  // Takes the bytes of `chosen` that `mask` names, and the rest from `other`.
  function automatic beat_t blend(logic [63:0] mask, beat_t chosen, beat_t other);
    beat_t bits;
    for (int word = 0; word < 16; word++) begin
      bits[32*word+:32] = {
        {8{mask[4*word+3]}}, {8{mask[4*word+2]}}, {8{mask[4*word+1]}}, {8{mask[4*word]}}
      };
    end
    return chosen & bits | other & ~bits;
  endfunction

  // Turns a word from network order into a number, or back.
  function automatic logic [31:0] swap32(logic [31:0] word);
    return {word[7:0], word[15:8], word[23:16], word[31:24]};
  endfunction

  function automatic logic [15:0] swap16(logic [15:0] half);
    return {half[7:0], half[15:8]};
  endfunction

  // The IP header of a RoCE packet, in frame order. Its ID is zero, since it may not be fragmented.
  function automatic logic [159:0] ip_header(logic [31:0] source, logic [31:0] destination,
                                             logic [7:0] traffic_class, logic [7:0] hop_limit,
                                             length_t length, logic [15:0] checksum);
    return {
      swap32(destination),
      swap32(source),
      swap32({hop_limit, 8'(IP_PROTOCOL_UDP), checksum}),
      swap32(32'(IP_DONT_FRAGMENT)),
      swap32({8'(IP_VERSION_AND_LENGTH), traffic_class, 16'(length)})
    };
  endfunction
endpackage
