`include "bench.svh"

// The queues with their cache. What is held is what the host posted, through releases, rewinds,
// pushes, failed and stale fetches, bad doorbells and reopening, in narrow and wide rings from one entry
// up. Whenever all is quiet, nothing waits that has room, and firmware has heard of everything. A shared
// receive queue takes no doorbell and fetches nothing.
module work_queues_tb;
  `BENCH("work_queues", 1)

  // Odd queues are receive queues.
  localparam int Harts = 8, Queues = 6;

  typedef struct packed {
    page_t page;
    int size, posted, completed, first;
    int known;  // The end of what was held when all was last quiet.
    bit open, wide, shared, watched, told, may_fail;
  } queue_t;

  logic room_o, delivery_i, store_i = 0, settled_o, pushable, push, push_done_o, busy_o;
  logic notify_room_i, notify_o, fetch_valid_o, fetch_taken_i, fetch_room, answers, fill_valid_i = 0;
  logic [31:0] register_i, value_i, tag_o;
  message_t message_i;
  number_t current_i, push_number;
  wqe_entry_t push_entry, read_entry_i;
  page_t page_i;
  iova_t probed_i;
  work_queue_t queues_o[2];
  notification_t notification_o;
  fetch_op_t fetch_o, fetches[$];
  fill_t fill_i;
  pushed_wqe_t pushed_i;
  logic read_i = 1, read_more_i = 0, read_receive_i;
  logic [1023:0] wqe_o;

  work_queues #(
      .HARTS(Harts)
  ) u_block (
      .pushable_i(pushable),
      .cache_free_i(!fill_valid_i),
      .cache_push_o(push),
      .cache_number_o(push_number),
      .cache_entry_o(push_entry),
      .*
  );
  wqe_cache #(
      .HARTS(Harts)
  ) u_cache (
      .pushable_o(pushable),
      .push_i(push),
      .push_number_i(push_number),
      .push_entry_i(push_entry),
      .read_number_i(current_i),
      .*
  );
  source #(message_t) u_messages (
      .valid_o(delivery_i),
      .data_o (message_i),
      .taken_i(delivery_i && room_o),
      .*
  );
  throttle u_notifications (
      .clk_i,
      .open_o(notify_room_i)
  );
  throttle u_fetches (
      .clk_i,
      .open_o(fetch_room)
  );
  throttle u_host (
      .clk_i,
      .open_o(answers)
  );

  assign fetch_taken_i = rst_ni && fetch_valid_o && fetch_room;

  queue_t queues[Queues];
  iova_t probes[$];
  int filled = 0, pushes = 0, checked = 0, wide_checked = 0, shared_releases = 0, failures = 0, doorbells = 0;
  int bad_due = 0, receives_due = 0, mail_due = 0;
  bit pushing = 0;

  function automatic number_t number_of(int q);
    return q / 2 * 41 * Harts + 3;
  endfunction

  // A line of a ring, while it belongs to the WQE with this index.
  function automatic beat_t content(iova_t address, int index);
    beat_t line = memory_line(address ^ 48'(index) << 24);
    return line & ~512'hFC_00_F8;
  endfunction

  function automatic int size_log_of(int q);
    return (q % 2 == 1 ? 6 : 7) + queues[q].wide;
  endfunction

  // A wide WQE has two halves.
  function automatic logic [1023:0] wqe_of(int q, int index, int half = 0);
    iova_t address = {queues[q].page, 12'b0} + (2 * (index % queues[q].size) + half << size_log_of(q) - 1);
    return {content(address + (q % 2 == 1 ? 0 : 64), index), content(address, index)};
  endfunction

  function automatic void send(int q, news_e news, int value, bit failed = 0, bit mail = 0);
    message_t message = '0;
    {message.number, message.news, message.value, message.failed} = {number_of(q), news, value, failed};
    message.flags.mail = mail;
    u_messages.add(message);
  endfunction

  // The host answers the oldest fetch, a line at a time.
  always @(posedge clk_i) begin
    fill_valid_i <= 0;
    if (answers && fetches.size() != 0) begin
      automatic fetch_op_t op = fetches[0];
      automatic bit sends = op.news == NewsSendFetched;
      automatic int q = op.number / (41 * Harts) * 2 + (sends ? 0 : 1);
      automatic iova_t address = 64 * (op.line + filled);
      automatic int newest = queues[q].posted - 1;
      automatic int slot = address - {queues[q].page, 12'b0} >> size_log_of(q);
      automatic bit fails = filled == op.extra_lines && queues[q].may_fail && chance(20);
      fill_valid_i <= 1;
      fill_i <= '{
          number: op.number,
          news: op.news,
          entry: op.entry + (sends ? filled / 2 : filled),
          is_head: sends && filled % 2 == 0,
          data: fails ? '0 : content(address, newest - (newest - slot & queues[q].size - 1))
      };
      filled++;
      failures += fails;
      if (filled > op.extra_lines) begin
        send(q, op.news, 0, fails);
        fetches.delete(0);
        filled = 0;
      end
    end
    if (fetch_taken_i) begin
      `EXPECT(int'(fetch_o.line[5:0]) + fetch_o.extra_lines < 64)
      if (fetch_o.news == NewsProbed) begin
        `EXPECT(probes.size() != 0 && fetch_o.line == probes[0] / 64 && fetch_o.extra_lines == 0)
        probes.delete(0);
      end
      fetches.push_back(fetch_o);
    end
    if (rst_ni && notify_o) begin
      automatic notification_flags_t flags = notification_o.flags;
      `EXPECT(notify_room_i)
      if (flags.send) queues[notification_o.number/(41*Harts)*2].told = 1;
      if (flags.mail) `EXPECT_EQ(tag_o, notification_o.number)
      bad_due -= flags.bad_doorbell;
      receives_due -= flags.receive;
      mail_due -= flags.mail;
    end
    if (rst_ni) begin
      doorbells -= delivery_i && room_o && message_i.news inside {[NewsSendDoorbell : NewsPush]};
      pushes += push;
      if (push) `EXPECT(push_number != number_of(0))
      if (push_done_o) pushing = 0;
    end
  end

  // The staged words may change as soon as the store has finished.
  task automatic store(int register, int value);
    {store_i, register_i, value_i} = {1'b1, register, value};
    `CYCLES(1);
    {store_i, page_i} = {1'b0, page_t'({$urandom, $urandom})};
    while (!settled_o) `CYCLES(1);
  endtask

  task automatic control(int q, queue_action_e action);
    queue_control_t order = '{
        pd: queues[q].page,
        shared: queues[q].shared,
        wide: queues[q].wide,
        takes_pushes: q != 0,
        entries_log: $clog2(queues[q].size),
        receive: q % 2,
        action: action
    };
    page_i = queues[q].page;
    store(REG_QUEUE_CONTROL, order);
  endtask

  task automatic ring(int q, int value, bit good, bit pushed = 0);
    send(q, pushed ? NewsPush : q % 2 == 1 ? NewsReceiveDoorbell : NewsSendDoorbell, value);
    doorbells++;
    bad_due += !good;
    receives_due += good && q % 2 == 1 && queues[q].watched;
  endtask

  task automatic post(int q);
    int room = queues[q].completed + queues[q].size - queues[q].posted;
    bit pushed = q % 2 == 0 && room != 0 && !pushing && chance(70);
    if (pushed) begin
      logic [1023:0] wqe = wqe_of(q, queues[q].posted);
      {pushing, pushed_i} = {1'b1, wqe[512+:128], wqe[159:0]};
    end
    if (queues[q].shared) begin
      ring(q, queues[q].posted + below(2), 0);
    end else begin
      queues[q].posted += pushed ? 1 : below(smaller(room, 1 << below(6)) + 1);
      ring(q, queues[q].posted, 1, pushed);
    end
  endtask

  task automatic check_held(int q);
    work_queue_t view = queues_o[q%2];
    int index = view.first + below(view.held);
    logic [1023:0] wanted = wqe_of(q, index);
    logic [31:0] words = q % 2 == 0 ? '1 : 32'hFFFF_0000;
    // Only a WRITE, a SEND or a READ, inline or with one SGE at most, needs no more than a push has.
    if (view.pushed && q % 2 == 0 && wanted[7:0] <= 4 && (wanted[11] || wanted[23:16] <= 1)) begin
      words = 32'h000F_001F;
    end
    `EXPECT(view.first == queues[q].first && view.held <= CARD_CACHED_WQES >> view.wide)
    `EXPECT(view.wide == queues[q].wide && view.shared == queues[q].shared && view.pd == pd_t'(queues[q].page))
    `EXPECT(view.first + view.held <= queues[q].posted)
    {read_receive_i, read_entry_i} = {q % 2 == 1, wqe_entry_t'(index << view.wide)};
    `CYCLES(1);
    for (int i = 0; i < 32; i++) if (view.held != 0 && words[i]) `EXPECT_EQ(wqe_o[32*i+:32], wanted[32*i+:32])
    checked += view.held != 0;
    if (view.held != 0 && view.wide && words[31]) begin
      {read_i, read_more_i, read_entry_i} = {2'b01, ~read_entry_i};
      `CYCLES(1);
      {read_i, read_more_i} = 2'b10;
      if (q % 2 == 0) `EXPECT_EQ(wqe_o[511:0], wanted[511:0])
      wanted = wqe_of(q, index, 1);
      `EXPECT_EQ(wqe_o[1023:512], wanted[1023:512])
      wide_checked++;
    end
  endtask

  // A fetch of the ring that it had may still be on its way.
  task automatic reopen(int q);
    `UNTIL(doorbells == 0 && !pushing);
    control(q, QueueClose);
    ring(q, queues[q].posted, 0);
    `UNTIL(doorbells == 0);
    queues[q] = '0;
    queues[q].page = random_address(0) >> 12;
    queues[q].size = 1 << (chance(10) ? MAX_QUEUE_LOG : below(8));
    {queues[q].open, queues[q].watched, queues[q].may_fail} = {1'b1, chance(50), chance(30)};
    queues[q].wide = chance(40);
    queues[q].shared = q % 2 == 1 && chance(q == 1 ? 60 : 10);
    control(q, QueueOpen);
    if (queues[q].watched) control(q, QueueWatch);
  endtask

  task automatic check_quiet();
    `UNTIL(u_messages.drained() && fetches.size() == 0 && !busy_o);
    `EXPECT(bad_due == 0 && receives_due == 0 && mail_due == 0 && probes.size() == 0 && !pushing)
    for (int q = 0; q < Queues; q++) begin
      work_queue_t view;
      current_i = number_of(q);
      `CYCLES(2);
      view = queues_o[q%2];
      `EXPECT(view.open == queues[q].open && view.posted == queues[q].posted && view.fetching == 0)
      if (view.broken) `EXPECT(queues[q].may_fail)
      else `EXPECT(view.first + view.held == view.posted
                   || 32'(view.held) << view.wide > CARD_CACHED_WQES - CARD_FETCHED_WQES)
      if (q % 2 == 0 && view.held != 0 && view.first + view.held > queues[q].known) `EXPECT(queues[q].told)
      {queues[q].known, queues[q].told} = {view.first + 32'(view.held), 1'b0};
      ring(q, view.first + queues[q].size + 1, 0);
    end
    `UNTIL(doorbells == 0);
  endtask

  initial begin
    int q, sort;
    for (q = 0; q < Queues; q++) queues[q] = '0;
    `UNTIL(rst_ni);
    for (int round = 0; round < 9000; round++) begin
      if (round % 40 == 0) check_quiet();
      q = below(Queues);
      sort = below(100);
      current_i = number_of(q);
      `CYCLES(1 + below(3));
      if (!queues[q].open || sort == 0) begin
        reopen(q);
      end else if (sort < 30) begin
        post(q);
      end else if (sort < 60) begin
        // Mostly within what is held, and otherwise back or beyond it.
        if (sort < 54) queues[q].first += smaller(below(20), queues_o[q%2].held);
        else queues[q].first = between(queues[q].completed, queues_o[q%2].posted);
        if (queues[q].shared) begin
          queues[q].first += below(3);
          queues[q].posted = queues[q].first;
          shared_releases++;
        end
        store(REG_RELEASE + 4 * (q % 2), queues[q].first);
        if (chance(80)) queues[q].completed = queues[q].first;
      end else if (sort < 63) begin
        control(q, QueueRefetch);
      end else if (sort < 66) begin
        ring(q, queues[q].posted + (chance(50) ? -between(1, 3) : queues[q].size + 1), 0);
      end else if (sort < 68) begin
        send(q, NewsRequestRetired, number_of(q), 0, sort == 66);
        mail_due += sort == 66;
      end else if (sort == 68) begin
        probed_i = random_address(0);
        probes.push_back(probed_i);
        store(REG_FETCH, 0);
      end
      check_held(q);
    end
    check_quiet();
    `EXPECT(pushes > 20 && checked > 1000 && wide_checked > 200 && shared_releases > 50 && failures > 5)
    $finish;
  end
endmodule
