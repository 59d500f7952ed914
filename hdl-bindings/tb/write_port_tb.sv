`include "bench.svh"

// The operation that each store and each placed packet starts, once, however long the write engine
// takes to accept it.
module write_port_tb;
  `BENCH("write_port")

  logic store_i = 0, free_o, place_valid_i = 0, place_taken_o, finish_o, admit_o, advance_o;
  logic valid_o, taken_i, place_skips_i;
  logic [31:0] register_i, value_i;
  data_words_t data_o, staged;
  number_t current_i;
  qp_context_t context_i;
  iova_t target_i, left_off_i;
  frame_t frame_i;
  length_t frame_payload_i, advance_bytes_o, skip_o;
  write_op_t op_o;

  // Clears what the engine ignores.
  function automatic write_op_t meaning(write_op_t given);
    write_op_t op = given;
    if (op.kind < FromData) op.data = '0;
    else op.source = '0;
    if (op.kind > FromData) op.address = '0;
    if (op.kind != ToCqControl) op.cq = op.kind > FromData ? op.cq.cq : 0;
    if (!op.landing.release_frame) op.landing.frame = '0;
    return op;
  endfunction

  write_port u_block (.*);
  sink #(write_op_t) u_ops (
      .valid_i(valid_o),
      .data_i (meaning(op_o)),
      .taken_o(taken_i),
      .*
  );

  int advanced = 0, finished = 0, admitted = 0;
  bit was_taken = 0;

  always @(posedge clk_i) begin
    if (advance_o) advanced += advance_bytes_o;
    finished += finish_o;
    admitted += finish_o && admit_o;
    if (place_taken_o) place_valid_i <= 0;
    `EXPECT(!(place_taken_o && free_o))
    if (was_taken) `EXPECT(free_o)
    was_taken = taken_i && valid_o;
  end

  task automatic store(int register, int value);
    {store_i, register_i, value_i} = {1'b1, register, value};
    `CYCLES(1);
    store_i = 0;
  endtask

  task automatic start(int sort);
    write_op_t op = '0;
    int value = $urandom, register = 0, extension = 4 * below(8);
    place_t place = value;
    transmit_t transmit = value;
    {current_i, context_i, target_i, left_off_i, frame_i} = noise();
    frame_payload_i = below(4097);
    place_skips_i = chance(20);
    frame_i.headers.length = frame_payload_i + extension;
    {op.kind, op.address, op.data, op.landing.number} = {FromData, target_i, staged, current_i};
    op.landing.frame = frame_i.id;
    case (sort)
      0: begin
        {op.kind, op.address, op.bytes} = {FromBufferUnseen, left_off_i, frame_payload_i};
        if (place_skips_i) {op.kind, op.bytes} = {Skipped, length_t'(0)};
        op.source = 64 * frame_i.first_beat + 54 + extension;
        op.landing.number = frame_i.headers.qpn;
        op.landing.release_frame = 1;
      end
      1, 2: begin
        {register, op.kind} = {REG_PLACE, FromBuffer};
        if (place.follow) op.address = left_off_i;
        op.bytes = place.whole ? frame_payload_i : place.bytes;
        op.source = 64 * frame_i.first_beat + (place.whole ? 54 + extension : place.offset);
        op.landing.release_frame = place.finish;
        finished -= place.finish;
        admitted -= place.finish && place.admit;
      end
      3: begin
        value = between(1, 32);
        {register, op.bytes} = {REG_WRITE, length_t'(value)};
      end
      4, 5: begin
        register = REG_COMPLETE + 4 * (sort - 4);
        {op.kind, op.cq.cq} = sort == 4 ? {ToSendCq, context_i.cqs.send} : {ToReceiveCq, context_i.cqs.receive};
        op.bytes = 32;
        {op.data[0], op.data[6]} = {32'(context_i.qpn), value};
        // The flags for a header, immediate data and an invalidated key.
        if (!value[24] && !value[25] && !value[27]) op.data[3] = 0;
        if (!value[24]) op.data[5:4] = 0;
      end
      6: {register, op.kind, op.cq} = {REG_CQ_CONTROL, ToCqControl, cq_control_t'(value)};
      7: {register, op.landing.probe} = {REG_FLUSH, 1'b1};
      8: {register, op.landing.interrupts} = {REG_INTERRUPT, 4'b1 << value[1:0]};
      default: {register, op.landing.frees_descriptor} = {REG_TRANSMIT, 1'b1};
    endcase
    if (sort inside {1, 2, 3}) advanced -= op.bytes;
    while (sort != 0 && !free_o) `CYCLES(1);
    if (register != REG_TRANSMIT || transmit.after_writes) u_ops.await(meaning(op));
    if (sort != 0) store(register, value);
    else place_valid_i = 1;
    if (register == REG_PLACE) `EXPECT_EQ(skip_o, place.skip ? place.offset : 0)
    `UNTIL(!place_valid_i);
    `EXPECT(advanced == 0 && finished == 0 && admitted == 0)
  endtask

  initial begin
    `UNTIL(rst_ni);
    for (int round = 0; round < 3000; round++) begin
      if (round % 4 == 0) begin
        staged = noise();
        for (int i = 0; i < CARD_DATA_WORDS; i++) store(REG_DATA + 4 * i, staged[i]);
      end
      `EXPECT_EQ(data_o, staged)
      start(below(10));
    end
    `UNTIL(u_ops.drained());
    $finish;
  end
endmodule
