// Gives each AXI read a tag, and sees to it that every one of its beats comes back, good or failed.
//
// A read that is longer than the host allows is asked for in parts, one after the other, so its
// lines arrive in order and need no buffer.
module pcie_reads
  import ferronic_pkg::*;
  import pcie_pkg::*;
#(
    // A read fails after one to two times this many cycles, as a power of two.
    parameter int TimeoutLog = 24
) (
    input logic       clk_i,
    input logic       rst_ni,
    input logic       master_i,
    input logic [2:0] max_read_i, // 128 bytes, doubled this many times.

    input  logic        s_axi_arvalid_i,
    output logic        s_axi_arready_o,
    input  line_t       line_i,
    input  logic  [2:0] extra_lines_i,
    input  logic  [6:0] s_axi_arid_i,
    output logic        s_axi_rvalid_o,   // It cannot wait.
    output beat_t       s_axi_rdata_o,
    output logic  [6:0] s_axi_rid_o,
    output logic  [1:0] s_axi_rresp_o,
    output logic        s_axi_rlast_o,

    output logic read_valid_o,
    output read_tlp_t read_o,
    input logic read_taken_i,

    input logic     arrival_valid_i,
    input arrival_t arrival_i,
    input beat_t    arrival_data_i
);
  typedef logic [Tags-1:0] tags_t;

  // What looks after the tags that have lines left and no request in flight.
  typedef enum logic [1:0] {
    Scan,
    Resume,
    Fail
  } state_e;

  state_e state_q;
  tag_t next_q, scan_q;
  tags_t used_q, asked_q, aged_q, failed_q, stalled_q;
  logic [Tags-1:0][3:0] left_q;
  logic [6:0] ids[Tags];
  line_t ends[Tags];  // The line after each read's last, wrapping within its page.
  logic [3:0] lines, max_lines_q, scan_left_q, left;
  logic [TimeoutLog:0] clock_q;
  logic sent_q, refused_q;  // Of the request that `read_o` still shows.
  logic accept, resume, fill, expected, deliver, idle;

  function automatic tags_t only(logic condition, tag_t tag);
    return condition ? tags_t'(1) << tag : '0;
  endfunction

  function automatic line_t moved(line_t line, logic [5:0] by);
    return {line[$bits(line)-1:6], line[5:0] + by};
  endfunction

  function automatic tags_t on_last_line();
    tags_t tags;
    for (int tag = 0; tag < Tags; tag++) tags[tag] = left_q[tag] == 1;
    return tags;
  endfunction

  assign s_axi_arready_o = !read_valid_o && !used_q[next_q] && state_q != Resume;
  assign accept = s_axi_arvalid_i && s_axi_arready_o;
  assign resume = state_q == Resume && !read_valid_o;
  assign lines = state_q == Resume ? scan_left_q : 4'(extra_lines_i) + 1'b1;

  always_ff @(posedge clk_i) begin
    max_lines_q <= max_read_i == 0 ? 4'd2 : max_read_i == 1 ? 4'd4 : 4'd8;
    if (used_q[next_q]) next_q <= next_q + 1'b1;
    if (accept) begin
      ids[next_q]  <= s_axi_arid_i;
      ends[next_q] <= moved(line_i, 6'(extra_lines_i) + 1'b1);
    end
    if (!read_valid_o) begin
      read_o.tag   <= resume ? scan_q : next_q;
      read_o.line  <= resume ? moved(ends[scan_q], -6'(scan_left_q)) : line_i;
      read_o.lines <= lines < max_lines_q ? lines : max_lines_q;
    end
    read_valid_o <= read_valid_o ? !read_taken_i : accept || resume;
    {sent_q, refused_q} <= {read_taken_i && master_i, read_taken_i && !master_i};
    if (!rst_ni) {next_q, read_valid_o, sent_q, refused_q} <= '0;
  end

  assign left = left_q[arrival_i.tag];
  assign expected = arrival_valid_i && asked_q[arrival_i.tag];
  assign deliver = expected && arrival_i.good && !failed_q[arrival_i.tag] && left != 0;
  assign fill = state_q == Fail && scan_left_q != 0 && !arrival_valid_i;
  assign idle = state_q == Fail && scan_left_q == 0;

  always_ff @(posedge clk_i) begin
    s_axi_rvalid_o <= deliver || fill;
    s_axi_rdata_o <= arrival_valid_i ? arrival_data_i : '1;
    s_axi_rid_o <= ids[arrival_valid_i?arrival_i.tag : scan_q];
    s_axi_rresp_o <= {!arrival_valid_i, 1'b0};
    s_axi_rlast_o <= (arrival_valid_i ? left : scan_left_q) == 1;
    for (int tag = 0; tag < Tags; tag++) begin
      if (deliver && arrival_i.tag == tag_t'(tag)) left_q[tag] <= left_q[tag] - 1'b1;
      if (accept && next_q == tag_t'(tag)) left_q[tag] <= 4'(extra_lines_i) + 1'b1;
    end
    if (!rst_ni) s_axi_rvalid_o <= 1'b0;
  end

  always_ff @(posedge clk_i) begin
    automatic tags_t accepted = only(accept, next_q);
    automatic tags_t sent = only(sent_q, read_o.tag);
    automatic tags_t refused = only(refused_q, read_o.tag);
    // Each tag judges an arrival by its own state, which is shallower than looking that up.
    automatic tags_t arrived = only(arrival_valid_i, arrival_i.tag) & asked_q;
    automatic tags_t ended = arrival_i.ends_request ? arrived : '0;
    automatic tags_t finished = arrival_i.good ? ended & ~failed_q & on_last_line() : '0;
    automatic tags_t expired = clock_q[TimeoutLog] ? asked_q & aged_q & ~ended : '0;
    automatic tags_t spoilt = arrival_i.good ? '0 : arrived;

    clock_q <= clock_q[TimeoutLog] ? '0 : clock_q + 1'b1;
    used_q <= used_q & ~finished & ~only(idle, scan_q) | accepted;
    asked_q <= asked_q & ~ended & ~expired | sent;
    aged_q <= (clock_q[TimeoutLog] ? '1 : aged_q) & ~sent;
    failed_q <= failed_q & ~accepted | spoilt | expired | refused;
    stalled_q <= stalled_q & ~only(state_q != Scan, scan_q) | ended & ~finished | expired | refused;
    if (!rst_ni) {clock_q, used_q, asked_q, stalled_q} <= '0;
  end

  always_ff @(posedge clk_i) begin
    unique case (state_q)
      Scan: begin
        scan_left_q <= left_q[scan_q];
        if (!stalled_q[scan_q]) scan_q <= scan_q + 1'b1;
        else state_q <= failed_q[scan_q] || left_q[scan_q] == 0 ? Fail : Resume;
      end
      Resume: if (resume) state_q <= Scan;
      default: begin
        if (fill) scan_left_q <= scan_left_q - 1'b1;
        if (idle) state_q <= Scan;
      end
    endcase
    if (!rst_ni) begin
      state_q <= Scan;
      scan_q  <= '0;
    end
  end
endmodule
