`include "bench.svh"

// Requests from both sides reach AXI in the order taken, and each reply goes to the side that asked.
module read_port_tb;
  `BENCH("read_port")

  localparam int Requests = 1500;

  logic [1:0] request_valid_i, request_taken_o, m_axi_rresp_i;
  read_request_t request_i[2];
  logic payload_valid_o, fetch_valid_o, faulted_o;
  read_beat_t reply_o, awaited[$];
  logic m_axi_arvalid_o, m_axi_arready_i, m_axi_rvalid_i, m_axi_rready_o, m_axi_rlast_i;
  logic [63:0] m_axi_araddr_o;
  logic [ 7:0] m_axi_arlen_o;
  logic [6:0] m_axi_arid_o, m_axi_rid_i;
  beat_t m_axi_rdata_i;
  int issued = 0, uncounted = 0;

  read_port u_block (.*);
  sink #(logic [78:0]) u_addresses (
      .valid_i(m_axi_arvalid_o),
      .data_i ({m_axi_araddr_o, m_axi_arlen_o, m_axi_arid_o}),
      .taken_o(m_axi_arready_i),
      .*
  );
  source #(logic [521:0]) u_replies (
      .valid_o(m_axi_rvalid_i),
      .data_o ({m_axi_rdata_i, m_axi_rid_i, m_axi_rresp_i, m_axi_rlast_i}),
      .taken_i(m_axi_rvalid_i && m_axi_rready_o),
      .*
  );

  for (genvar side = 0; side < 2; side++) begin : gen_sides
    source #(read_request_t) u_requests (
        .valid_o(request_valid_i[side]),
        .data_o (request_i[side]),
        .taken_i(request_taken_o[side]),
        .*
    );
    initial repeat (Requests) gen_sides[side].u_requests.add({$urandom, $urandom});
  end

  always @(posedge clk_i) begin
    automatic read_request_t request = request_i[request_taken_o[1]];
    automatic read_beat_t reply;
    if (rst_ni) begin
      `EXPECT(request_taken_o != 2'b11)
      if (request_taken_o != 0)
        u_addresses.await({64'(request.line) << 6, 8'(request.extra_lines), request.id});
      if (m_axi_arready_i) begin
        reply.fault = chance(10);
        reply.id = m_axi_arid_o;
        for (int beat = 0; beat <= m_axi_arlen_o; beat++) begin
          reply.data = noise();
          reply.last = beat == m_axi_arlen_o;
          u_replies.add({reply.data, reply.id, reply.fault, reply.fault && chance(50), reply.last});
          awaited.push_back(reply);
        end
        uncounted += reply.fault;
        issued++;
      end
      if (payload_valid_o || fetch_valid_o) begin
        `EXPECT(awaited.size() != 0)
        reply = awaited.pop_front();
        `EXPECT_EQ(reply_o, reply)
        `EXPECT(fetch_valid_o == reply.id.fetch && payload_valid_o != reply.id.fetch)
      end
      uncounted -= faulted_o;
    end
  end

  initial begin
    `UNTIL(issued == 2 * Requests && awaited.size() == 0);
    `CYCLES(4);
    `EXPECT_EQ(uncounted, 0)
    $finish;
  end
endmodule
