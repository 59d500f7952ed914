// Carries whole frames between unrelated clocks, and gives each out without a gap.
//
// To empty it, stop both sides, and clear each while the other is stopped. A frame that is on its
// way out then ends at once, marked as bad.
module frame_fifo
  import ferronic_pkg::*;
#(
    parameter int Depth = 128,  // Beats: more than the longest frame has.
    // Its writer cannot wait, so a frame that does not fit is lost. Bad frames are then passed on,
    // for the reader to count; otherwise they are dropped here.
    parameter bit Receives = 1'b0
) (
    input  logic         write_clk_i,
    input  logic         write_rst_ni,   // The writer starts afresh.
    input  logic         write_stop_i,   // Frames are taken and lost.
    input  logic         write_clear_i,
    input  logic         valid_i,
    output logic         ready_o,
    input  beat_t        data_i,
    input  logic  [63:0] keep_i,
    input  logic         last_i,
    input  logic         bad_i,

    input  logic         read_clk_i,
    input  logic         read_rst_ni,   // The reader starts afresh.
    input  logic         read_stop_i,
    input  logic         read_clear_i,
    input  logic         hold_i,        // No new frame starts.
    output logic         valid_o,
    input  logic         ready_i,
    output beat_t        data_o,
    output logic  [63:0] keep_o,
    output logic         last_o,
    output logic         bad_o
);
  localparam int Bits = $clog2(Depth);

  typedef logic [Bits:0] count_t;

  typedef struct packed {
    logic bad;
    logic last;
    logic [63:0] keep;
    beat_t data;
  } entry_t;

  function automatic count_t to_gray(count_t count);
    return count ^ count >> 1;
  endfunction

  function automatic count_t from_gray(count_t gray);
    count_t count;
    for (int i = 0; i <= Bits; i++) count[i] = ^(gray >> i);
    return count;
  endfunction

  // Beats cross one way and frames the other, since only those counts never jump.
  count_t written_q, frame_start_q, frames_q, frames_gray_q, freed_gray, freed_q;
  count_t read_q, read_gray_q, started_q, started_gray_q, frames_gray;
  logic room_q, inside_q, losing_q, take, lose;

  assign ready_o = room_q || write_stop_i || losing_q;
  assign take = valid_i && (ready_o || Receives);
  assign lose = !room_q || write_stop_i || losing_q;

  always_ff @(posedge write_clk_i) begin
    freed_q <= from_gray(freed_gray);
    room_q <= count_t'(written_q - freed_q) < count_t'(Depth - 1);
    frames_gray_q <= to_gray(frames_q);
    if (write_stop_i && inside_q) losing_q <= 1'b1;
    if (take) begin
      {inside_q, losing_q} <= last_i ? '0 : {1'b1, lose};
      if (!lose) written_q <= written_q + 1'b1;
      if (last_i && (lose || bad_i && !Receives)) written_q <= frame_start_q;
      else if (last_i) {frame_start_q, frames_q} <= {written_q + 1'b1, frames_q + 1'b1};
    end
    if (write_clear_i) {written_q, frame_start_q, frames_q, frames_gray_q} <= '0;
    if (!write_rst_ni) {inside_q, losing_q} <= '0;
  end

  entry_t entry;
  logic entry_valid_q, advance, goes_on, start, read;

  assign advance = !valid_o || ready_i;
  assign goes_on = entry_valid_q && !entry.last;
  assign start = !goes_on && started_gray_q != frames_gray && !hold_i && !read_stop_i;
  assign read = advance && (goes_on || start);

  always_ff @(posedge read_clk_i) begin
    read_gray_q <= to_gray(read_q);
    if (read) read_q <= read_q + 1'b1;
    if (advance && start)
      {started_q, started_gray_q} <= {started_q + 1'b1, to_gray(started_q + 1'b1)};
    if (advance) begin
      entry_valid_q <= read;
      valid_o <= entry_valid_q || valid_o && !last_o;
      {bad_o, last_o, keep_o, data_o} <= entry;
      if (!entry_valid_q) {bad_o, last_o, keep_o} <= '1;
    end
    if (read_stop_i) entry_valid_q <= 1'b0;
    if (read_clear_i) {read_q, read_gray_q, started_q, started_gray_q} <= '0;
    if (!read_rst_ni) {entry_valid_q, valid_o} <= '0;
  end

  synchroniser #(Bits + 1) u_freed (
      .clk_i  (write_clk_i),
      .value_i(read_gray_q),
      .value_o(freed_gray)
  );

  synchroniser #(Bits + 1) u_frames (
      .clk_i  (read_clk_i),
      .value_i(frames_gray_q),
      .value_o(frames_gray)
  );

  logic [$bits(entry_t)-1:0] entries[Depth];

  always_ff @(posedge write_clk_i) begin
    if (take && !lose) entries[written_q[Bits-1:0]] <= {bad_i && last_i && Receives, last_i, keep_i, data_i};
  end

  always_ff @(posedge read_clk_i) if (advance) entry <= entries[read_q[Bits-1:0]];
endmodule
