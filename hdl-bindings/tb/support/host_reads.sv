`include "bench.svh"

// Host memory behind the read port. It answers after a random delay, out of order, and mixes the
// beats of different reads.
module host_reads
  import ferronic_pkg::*;
  import bench_pkg::*;
(
    input logic clk_i,
    input logic rst_ni,

    input  logic          request_valid_i,
    input  read_request_t request_i,
    output logic          request_taken_o,
    output logic          reply_valid_o,
    output read_beat_t    reply_o
);
  `ALLOW_FIRST_VALUES

  // 600 ns, the round trip of the timing model.
  localparam int Latency = 150;

  read_request_t reads[$];
  int due[$];
  int cycle = 0, most_reads = 0;
  logic [127:0] ids_in_use = '0;
  logic accepts, answers;

  throttle u_requests (
      .clk_i,
      .open_o(accepts)
  );
  throttle u_replies (
      .clk_i,
      .open_o(answers)
  );

  assign request_taken_o = rst_ni && request_valid_i && accepts;

  always @(posedge clk_i) begin
    automatic int chosen = pace == FullSpeed ? 0 : below(reads.size());
    cycle++;
    reply_valid_o <= 0;
    if (answers && reads.size() != 0 && due[chosen] <= cycle) begin
      automatic read_request_t read = reads[chosen];
      automatic iova_t address = {read.line, 6'b0};
      automatic read_beat_t reply;
      reply.data = memory_line(address);
      reply.id = read.id;
      reply.fault = unmapped(address);
      reply.last = read.extra_lines == 0;
      reply_valid_o <= 1;
      reply_o <= reply;
      read.line++;
      read.extra_lines--;
      reads[chosen] = read;
      if (reply.last) begin
        ids_in_use[read.id] = 0;
        reads.delete(chosen);
        due.delete(chosen);
      end
    end
    if (request_taken_o) begin
      `EXPECT(!ids_in_use[request_i.id])
      `EXPECT(int'(request_i.line[5:0]) + request_i.extra_lines < 64)
      ids_in_use[request_i.id] = 1;
      reads.push_back(request_i);
      due.push_back(cycle + (pace == FullSpeed ? Latency : below(Latency)));
      if (reads.size() > most_reads) most_reads = reads.size();
    end
  end
endmodule
