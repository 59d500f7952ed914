// The registers in which a hart prepares operations, and the operation that a store would start.
module hart_staging
  import ferronic_regs_pkg::*;
  import ferronic_pkg::*;
(
    input logic clk_i,

    input logic        store_i,
    input logic [31:0] register_i,  // Its offset.
    input logic [31:0] value_i,

    input frame_t frame_i,
    input iova_t  left_off_i,

    output write_op_t write_o,
    output iova_t     place_end_o,
    output fetch_op_t fetch_o,
    output run_t      run_o
);
  iova_t address_q;
  logic [CARD_INLINE_WORDS-1:0][31:0] data_q;
  logic [DataAddressBits-7:0] target_line_q;
  route_t route_q;
  logic [23:0] qpn_q, psn_q;
  shape_t shape_q;
  logic [CARD_HEAD_WORDS-1:0][31:0] head_q;
  logic [31:0] tail_q;
  logic [RunBits-1:0] bytes_q;
  gather_t [CARD_GATHERS-1:0] gathers_q;

  always_ff @(posedge clk_i) begin
    if (store_i) begin
      case (register_i)
        REG_ADDRESS_LOW: address_q[31:0] <= value_i;
        REG_ADDRESS_HIGH: address_q[47:32] <= value_i[15:0];
        REG_FETCH_TARGET: target_line_q <= value_i[DataAddressBits-1:6];
        REG_ROUTE: route_q[0+:32] <= value_i;
        REG_ROUTE + 4: route_q[32+:32] <= value_i;
        REG_ROUTE + 8: route_q[64+:32] <= value_i;
        REG_ROUTE + 12: route_q[96+:16] <= value_i[15:0];
        REG_QPN: qpn_q <= value_i[23:0];
        REG_PSN: psn_q <= value_i[23:0];
        REG_SHAPE: shape_q <= $bits(shape_t)'(value_i);
        REG_TAIL: tail_q <= value_i;
        REG_BYTES: bytes_q <= RunBits'(value_i);
        default: ;
      endcase
      for (int i = 0; i < CARD_INLINE_WORDS; i++) begin
        if (register_i == REG_DATA + 4 * i) data_q[i] <= value_i;
      end
      for (int i = 0; i < CARD_HEAD_WORDS; i++) begin
        if (register_i == REG_HEAD + 4 * i) head_q[i] <= value_i;
      end
      for (int i = 0; i < CARD_GATHERS; i++) begin
        if (register_i == REG_GATHER_LOW + 4 * i) gathers_q[i].address[31:0] <= value_i;
        if (register_i == REG_GATHER_HIGH + 4 * i) gathers_q[i].address[47:32] <= value_i[15:0];
        if (register_i == REG_GATHER_BYTES + 4 * i) gathers_q[i].bytes <= RunBits'(value_i);
      end
    end
  end

  place_t place;
  write_t write;
  fence_t fence;

  assign place = $bits(place_t)'(value_i);
  assign write = $bits(write_t)'(value_i);
  assign fence = $bits(fence_t)'(value_i);
  assign place_end_o = address_q + iova_t'(place.bytes);

  always_comb begin
    write_o = '0;
    write_o.address = address_q;
    write_o.data = data_q;
    write_o.source = {frame_i.first_beat, 6'b0} + buffer_byte_t'(place.offset);
    write_o.landing.frame = frame_i.id;
    case (register_i)
      REG_PLACE: begin
        if (place.follow) write_o.address = left_off_i;
        write_o.bytes = place.bytes;
        write_o.landing.release_frame = place.finish;
        if (frame_i.headers.kind == FrameRoce) begin
          write_o.landing.number = number_t'(frame_i.headers.qpn);
        end
      end
      REG_WRITE: begin
        write_o.bytes = length_t'(write.bytes);
        write_o.from_data = 1'b1;
        write_o.landing.number = write.number;
        write_o.landing.polled = write.polled;
      end
      REG_FENCE: begin
        write_o.landing.fence  = 1'b1;
        write_o.landing.number = fence.number;
        write_o.landing.polled = fence.polled;
      end
      default: write_o.landing.interrupts = VECTORS'(1) << value_i[$clog2(VECTORS)-1:0];
    endcase
  end

  assign fetch_o = '{
          line: address_q[IOVA_BITS-1:6],
          target_line: target_line_q,
          order: $bits(fetch_t)'(value_i)
      };
  assign run_o = '{
          order: $bits(transmit_t)'(value_i),
          route: route_q,
          qpn: qpn_q,
          psn: psn_q,
          shape: shape_q,
          head: head_q,
          tail: tail_q,
          bytes: bytes_q,
          gathers: gathers_q,
          started: 1'b0
      };
endmodule
