`include "bench.svh"

// Good frames of each kind and length, mixed with frames that have one flaw each, while frames for the
// host are passed and while they are not.
module rx_parser_tb;
  `BENCH("rx_parser")

  typedef enum int {
    Sound,
    Padded,
    RoutedOn,
    LimitedMember,
    OtherMac,
    Broadcast,
    OtherEtherType,
    OtherIp,
    Fragment,
    OtherProtocol,
    OtherPort,
    OtherPartition,
    OtherVlan,
    BadFcs,
    Runt,
    Truncated,
    TooLong,
    IpOptions,
    ShortIpLength,
    HugeIpLength,
    UnevenLength,
    WrongUdpLength,
    OtherVersion,
    PadWithoutPayload,
    BadChecksum,
    FlippedBit,
    Variants
  } variant_e;

  typedef struct packed {
    beat_t data;
    logic [63:0] keep;
    logic last;
    logic bad;
    logic foreign;
  } input_t;

  logic [47:0] mac_i = CardMac;
  logic [31:0] ip_i = CardIp;
  logic passes_frames_i = 0;
  logic valid_i, last_i, bad_i, foreign_i, valid_o, first_o, last_o;
  beat_t data_i, data_o;
  logic [63:0] keep_i;
  counter_e verdict_o, verdicts[$];
  frame_kind_e kinds[$];
  headers_t headers_o;
  Frame arriving = new, awaited[$];

  // Time runs so fast that the policer admits everything.
  logic [31:9] now_i = 0;
  always @(posedge clk_i) now_i <= now_i + 16;

  rx_parser u_block (.*);
  source #(input_t) u_beats (
      .valid_o(valid_i),
      .data_o ({data_i, keep_i, last_i, bad_i, foreign_i}),
      .taken_i(valid_i),
      .*
  );

  // It has no ICRC yet.
  function automatic Frame build(frame_kind_e kind, int bytes);
    Frame frame = new;
    int   pad = -bytes & 3;
    frame.put_ethernet(CardMac, noise(), kind == FrameArp ? 'h806 : 'h800);
    if (kind == FrameArp) begin
      frame.put_random(28);
    end else begin
      frame.put_ip(ip_i, $urandom, kind == FrameIcmp ? 1 : 17, $urandom, $urandom,
                   kind == FrameIcmp ? 28 + bytes : 44 + bytes + pad);
      frame.set(18, 2, $urandom);
      if (kind == FrameRoce) frame.put_transport(noise(), pad);
      frame.put_random(kind == FrameIcmp ? 8 + bytes : bytes + pad);
    end
    return frame;
  endfunction

  function automatic bit applies(variant_e variant, frame_kind_e kind);
    if (variant inside {Sound, Padded, OtherMac, Broadcast, OtherVlan, BadFcs, Runt, TooLong}) return 1;
    if (variant inside {OtherEtherType, OtherIp, Fragment, Truncated, IpOptions, ShortIpLength,
                        HugeIpLength, BadChecksum}) begin
      return kind != FrameArp;
    end
    return kind == FrameRoce;
  endfunction

  function automatic counter_e verdict_of(variant_e variant, frame_kind_e kind);
    if (variant == FlippedBit) return CountRxBadIcrc;
    if (variant == BadChecksum) return CountRxBadChecksum;
    if (variant >= BadFcs) return CountRxMalformed;
    if (variant == Broadcast && kind == FrameArp) return CountRxFrames;
    return variant >= OtherMac ? CountRxFiltered : CountRxFrames;
  endfunction

  function automatic bit is_for_host(Frame frame);
    bit is_ours = frame.get(0, 6) == CardMac;
    bit is_roce = is_ours && frame.get(12, 2) == 'h800 && frame.get(20, 2) % 'h4000 == 0 && frame.get(23, 1) == 17
        && frame.get(30, 4) == ip_i && frame.get(36, 2) == 4791;
    return (is_ours || frame.get(0, 1) % 2 == 1) && frame.get(12, 2) != 'h806 && !is_roce;
  endfunction

  function automatic void flip(Frame frame, int at, int size, int bits);
    longint unsigned value = frame.get(at, size);
    frame.set(at, size, value ^ 64'd1 << below(bits));
  endfunction

  function automatic void set_lengths(Frame frame, frame_kind_e kind, int ip_length);
    frame.set(16, 2, ip_length);
    if (kind == FrameRoce) frame.set(38, 2, ip_length - 20);
  endfunction

  function automatic void queue(Frame frame, frame_kind_e kind, bit bad_fcs, bit foreign, counter_e verdict);
    for (int i = 0; i < frame.beats(); i++) begin
      input_t beat;
      beat.data = beat_of(frame, i);
      beat.keep = frame.keep(i);
      beat.last = i == frame.beats() - 1;
      beat.bad  = beat.last && bad_fcs;
      beat.foreign = i == 0 ? foreign : chance(50);
      u_beats.add(beat);
    end
    awaited.push_back(frame);
    verdicts.push_back(verdict);
    kinds.push_back(kind);
  endfunction

  // A control frame is a pause only with the right address, type and opcode.
  function automatic void send_pause();
    Frame frame = new;
    int   flaw = passes_frames_i ? 3 * below(2) : below(8);
    frame.put_ethernet(48'h0180_C200_0001, noise(), 'h8808);
    frame.put(2, 'h0101);
    frame.put_random(44);
    if (flaw == 1) flip(frame, 0, 6, 48);
    if (flaw == 2) flip(frame, 12, 4, 32);
    queue(frame, FrameArp, flaw == 0, chance(50), flaw == 0 ? CountRxMalformed : flaw < 3 ? CountRxFiltered : CountRxPauses);
  endfunction

  function automatic void send(frame_kind_e kind, int bytes, variant_e variant);
    Frame frame = build(kind, variant == PadWithoutPayload ? 0 : bytes);
    case (variant)
      LimitedMember: frame.set(44, 2, 'h7FFF);
      OtherMac: flip(frame, 0, 6, 48);
      Broadcast: frame.set(0, 6, '1);
      OtherEtherType: flip(frame, 12, 2, 16);
      OtherIp: flip(frame, 30, 4, 32);
      Fragment: flip(frame, 20, 2, 14);
      OtherProtocol: frame.set(23, 1, 6);
      OtherPort: flip(frame, 36, 2, 16);
      OtherPartition: flip(frame, 44, 2, 15);
      IpOptions: flip(frame, 14, 1, 8);
      ShortIpLength: set_lengths(frame, kind, 4 * below(kind == FrameRoce ? 11 : 7));
      HugeIpLength: set_lengths(frame, kind, frame.get(16, 2) + 8192 * between(1, 7));
      UnevenLength: begin
        frame.put_random(between(1, 3));
        set_lengths(frame, kind, frame.length() - 10);
      end
      WrongUdpLength: flip(frame, 38, 2, 16);
      OtherVersion: flip(frame, 43, 1, 4);
      PadWithoutPayload: frame.set(43, 1, 16 * between(1, 3));
      default: ;
    endcase
    if (kind == FrameRoce) frame.put_icrc();
    if (variant == RoutedOn) begin
      frame.set(15, 1, $urandom);
      frame.set(22, 1, $urandom);
      frame.set(40, 2, $urandom);
      frame.set(46, 1, $urandom);
    end
    if (kind != FrameArp) frame.seal_ip();
    case (variant)
      Padded: frame.put_random(chance(10) ? CARD_MAX_FRAME - frame.length() : between(1, 150));
      Runt: frame.cut(between(1, 41));
      // It keeps its P_Key, without which it might count as filtered instead.
      Truncated:
      frame.cut(chance(50) || frame.length() < 47 ? frame.length() - 1 : between(
                46, frame.length() - 1));
      TooLong: frame.put_random(CARD_MAX_FRAME + 1 - frame.length() + below(2) * below(6000));
      BadChecksum: flip(frame, 24, 2, 16);
      FlippedBit: flip(frame, between(47, frame.length() - 1), 1, 8);
      default: ;
    endcase
    if (passes_frames_i && is_for_host(frame) && frame.length() >= 42 && !(variant inside {OtherVlan, BadFcs, TooLong})) begin
      queue(frame, FrameEthernet, 0, 0, ip_i == 0 ? CountRxFiltered : CountRxFrames);
    end else begin
      queue(frame, kind, variant == BadFcs, variant == OtherVlan, ip_i == 0 ? CountRxFiltered : verdict_of(variant, kind));
    end
  endfunction

  function automatic void check_headers(Frame frame, frame_kind_e kind);
    int words_at = kind == FrameRoce ? 54 : 14, words = kind == FrameRoce ? CARD_FRAME_WORDS : 7;
    `EXPECT_EQ(headers_o.kind, kind)
    if (kind inside {FrameArp, FrameEthernet}) `EXPECT_EQ(headers_o.length, frame.length())
    else `EXPECT_EQ(headers_o.source, frame.get(26, 4))
    if (kind == FrameIcmp) `EXPECT_EQ(headers_o.length, frame.get(16, 2) - 28)
    if (kind == FrameRoce) begin
      `EXPECT_EQ(headers_o.marked, frame.get(15, 1) % 4 == 3)
      `EXPECT_EQ(headers_o.opcode, frame.get(42, 1))
      `EXPECT_EQ(headers_o.flags.solicited, frame.get(43, 1) / 128)
      `EXPECT_EQ(headers_o.flags.ack_request, frame.get(50, 1) / 128)
      `EXPECT_EQ(headers_o.qpn, frame.get(47, 3))
      `EXPECT_EQ(headers_o.psn, frame.get(51, 3))
      `EXPECT_EQ(headers_o.length, frame.get(16, 2) - 44 - frame.get(43, 1) / 16 % 4)
    end else begin
      `EXPECT_EQ({headers_o.qpn, headers_o.psn}, frame.get(6, 6))
    end
    for (int i = 0; i < words && words_at + 4 * i + 4 <= frame.length(); i++) begin
      `EXPECT_EQ(headers_o.words[i], frame.get(words_at + 4 * i, 4))
    end
  endfunction

  always @(posedge clk_i) begin
    if (rst_ni && valid_o) begin
      `EXPECT(awaited.size() != 0)
      `EXPECT_EQ(first_o, arriving.length() == 0)
      arriving.put_beat(data_o, 0, 64);
      `EXPECT(arriving.length() <= CARD_MAX_FRAME + 64)
      if (last_o) begin
        automatic Frame frame = awaited.pop_front();
        automatic counter_e verdict = verdicts.pop_front();
        automatic frame_kind_e kind = kinds.pop_front();
        `EXPECT_EQ(verdict_o, verdict)
        if (verdict == CountRxFrames) begin
          `EXPECT_EQ(arriving.beats(), frame.beats())
          arriving.cut(frame.length());
          arriving.expect_same(frame);
          check_headers(frame, kind);
        end
        if (verdict == CountRxPauses) begin
          for (int i = 0; i < 5; i++) `EXPECT_EQ(headers_o.words[i], frame.get(14 + 4 * i, 4))
        end
        arriving = new;
      end
    end
  end

  initial begin
    frame_kind_e kind;
    variant_e variant;
    int bytes;
    `UNTIL(rst_ni);
    for (int round = 0; round < 3000; round++) begin
      kind = frame_kind_e'(below(3));
      variant = variant_e'(round % 2 ? below(Variants) : Sound);
      bytes = chance(50) ? below(8) : chance(97) ? below(200) : below(4200);
      if (!applies(variant, kind)) kind = FrameRoce;
      // Every length first, and last a card without an address.
      if (round < 400) begin
        kind = round % 2 ? FrameIcmp : FrameRoce;
        variant = Sound;
        bytes = round / 2;
      end else if (round >= 2980) begin
        `UNTIL(awaited.size() == 0);
        ip_i = 0;
        variant = Sound;
      end
      pace = round / 200 % 2 ? FullSpeed : Erratic;
      send(kind, bytes, variant);
      if (round % 20 == 7) send_pause();
      if (round % 50 == 49) begin
        `UNTIL(awaited.size() == 0);
        passes_frames_i = round >= 1999;
      end
    end
    $finish;
  end
endmodule
