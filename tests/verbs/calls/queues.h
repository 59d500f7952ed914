// The checks of calls.c about kinds of queue: shared, unreliable, wide, resized and stamped.

// Replaces an end's QP by one of this shape, which gets the end's CQ unless it names another.
static void reshape(struct end *end, struct ibv_qp_init_attr *shape) {
  CHECK(!ibv_destroy_qp(end->qp));
  if (!shape->send_cq) shape->send_cq = shape->recv_cq = end->cq;
  CHECK((end->qp = ibv_create_qp(end->pd, shape)));
  enter_init(end->qp);
}

// The same for an extended QP, which signals every request.
static struct ibv_qp_ex *extend(struct end *end, uint64_t operations) {
  struct ibv_qp_init_attr_ex shape = {
      .send_cq = end->cq, .recv_cq = end->cq, .cap = {4, 4, 1, 1, 0}, .qp_type = end->qp->qp_type,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, .pd = end->pd,
      .sq_sig_all = 1, .send_ops_flags = operations};
  CHECK(!ibv_destroy_qp(end->qp) && (end->qp = ibv_create_qp_ex(end->context, &shape)));
  enter_init(end->qp);
  return ibv_qp_to_qp_ex(end->qp);
}

static void open_ends(struct end *a, struct end *b, enum ibv_qp_type type) {
  open_end(a, 0, type);
  open_end(b, 1, type);
}

static void join(struct end *a, struct end *b) {
  aim(a, b);
  aim(b, a);
}

static void await_event(struct end *end, enum ibv_event_type type, void *object) {
  struct ibv_async_event event;
  do {
    CHECK(is_readable(end->context->async_fd, PATIENCE_MS));
    CHECK(!ibv_get_async_event(end->context, &event));
    ibv_ack_async_event(&event);
  } while (event.event_type == IBV_EVENT_COMM_EST);
  CHECK(event.event_type == type && (void *)event.element.qp == object);
}

static void shared_receives(void) {
  struct end a, b;
  open_ends(&a, &b, IBV_QPT_RC);
  struct ibv_srq_init_attr_ex asked = {
      .srq_context = &b, .attr = {3, 1, 0}, .srq_type = IBV_SRQT_BASIC, .pd = b.pd,
      .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD};
  // The header sends these attributes to ibv_create_srq, unless they name a CQ, which a basic SRQ ignores.
  asked.comp_mask |= IBV_SRQ_INIT_ATTR_CQ;
  struct ibv_srq *srq = ibv_create_srq_ex(b.context, &asked);
  CHECK(srq && srq->srq_context == &b && srq->pd == b.pd && asked.attr.max_sge == 4);
  struct ibv_qp_init_attr shape = {.srq = srq, .cap = {4, ~0u, 1, ~0u, 0}, .qp_type = IBV_QPT_RC};
  reshape(&b, &shape);
  CHECK(b.qp->srq == srq && !shape.cap.max_recv_wr && ibv_destroy_srq(srq) == EBUSY);
  join(&a, &b);

  struct ibv_sge rooms[4];
  struct ibv_recv_wr receives[4], *failed;
  for (int n = 0; n < 4; n++) {
    rooms[n] = part(&b, 10 * n, 10);
    receives[n] = (struct ibv_recv_wr){n, n < 3 ? &receives[n + 1] : NULL, &rooms[n], 1};
  }
  CHECK(ibv_post_recv(b.qp, receives, &failed) == EINVAL && failed == receives);
  CHECK(ibv_post_srq_recv(srq, receives, &failed) == ENOMEM && failed == &receives[3]);
  struct ibv_srq_attr now = {.srq_limit = 4};
  CHECK(ibv_modify_srq(srq, &now, IBV_SRQ_LIMIT) == EINVAL);
  CHECK(!ibv_modify_srq(srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT));
  for (unsigned n = 0; n < 2; n++) {
    CHECK(!ibv_query_srq(srq, &now) && now.max_wr == 3 && now.max_sge == 4 && now.srq_limit == 2);
    sprintf(a.buffer, "number %u", n);
    CHECK(!perform(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, part(&a, 0, 9)));
    CHECK(next_completion(&b).wr_id == n && !strcmp(b.buffer + 10 * n, a.buffer));
  }
  await_event(&b, IBV_EVENT_SRQ_LIMIT_REACHED, srq);
  CHECK(!ibv_query_srq(srq, &now) && !now.srq_limit);

  // The receive that is left is not the QP's to flush.
  CHECK(!ibv_modify_qp(b.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
  await_event(&b, IBV_EVENT_QP_LAST_WQE_REACHED, b.qp);
  CHECK(!ibv_poll_cq(b.cq, 1, &(struct ibv_wc){0}));
  reshape(&b, &(struct ibv_qp_init_attr){.qp_type = IBV_QPT_RC});
  CHECK(!ibv_destroy_srq(srq));
  close_end(&a);
  close_end(&b);
}

static void unreliable(void) {
  struct end a, b;
  open_ends(&a, &b, IBV_QPT_UC);
  struct ibv_qp_ex *qp = extend(&a, IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM);
  join(&a, &b);
  for (int n = 0; n < 3000; n++) a.buffer[n] = n % 251 + 1;
  post_receive(&b, 1, part(&b, 0, 3000));
  post_receive(&b, 2, part(&b, 0, 0));
  CHECK(!perform(&a, (struct ibv_send_wr){.opcode = IBV_WR_SEND}, part(&a, 0, 3000)));
  ibv_wr_start(qp);
  ibv_wr_rdma_write_imm(qp, b.mr->rkey, (uintptr_t)b.buffer + 3000, htonl(7));
  ibv_wr_set_sge(qp, a.mr->lkey, (uintptr_t)a.buffer, 3000);
  CHECK(!ibv_wr_complete(qp) && !next_completion(&a).status && next_completion(&b).byte_len == 3000);
  struct ibv_wc wc = next_completion(&b);
  CHECK(wc.opcode == IBV_WC_RECV_RDMA_WITH_IMM && wc.wr_id == 2 && wc.imm_data == htonl(7));
  CHECK(!memcmp(b.buffer, a.buffer, 3000) && !memcmp(b.buffer + 3000, a.buffer, 3000));
  struct ibv_send_wr read = rdma(IBV_WR_RDMA_READ, (uintptr_t)b.buffer, b.mr->rkey), *failed;
  CHECK(ibv_post_send(a.qp, &read, &failed) == EINVAL);
  close_end(&a);
  close_end(&b);
}

static void wide_requests(void) {
  struct end a, b;
  struct ibv_device_attr limits;
  open_ends(&a, &b, IBV_QPT_RC);
  CHECK(!ibv_query_device(a.context, &limits) && limits.max_sge == 8);
  CHECK(limits.max_qp_rd_atom == 16 && limits.max_qp_init_rd_atom == 16);
  CHECK(limits.max_mr >= 16384 && limits.max_cqe >= 1000000);
  reshape(&a, &(struct ibv_qp_init_attr){.cap = {8, 8, 8, 8, 220}, .qp_type = IBV_QPT_RC});
  struct ibv_qp_init_attr sender = {.cap = {4, 4, 1, 1, 220}, .qp_type = IBV_QPT_RC};
  struct ibv_qp_init_attr receiver = {.cap = {4, 4, 1, 8, 0}, .qp_type = IBV_QPT_RC};
  reshape(&a, &sender);
  reshape(&b, &receiver);
  CHECK(sender.cap.max_send_sge == 8 && sender.cap.max_recv_sge == 4 && receiver.cap.max_send_sge == 4);
  join(&a, &b);

  int each = sender.cap.max_inline_data / 8;
  struct ibv_sge pieces[8], rooms[8];
  for (int n = 0; n < 8; n++) pieces[n] = part(&a, 100 * n, each), rooms[n] = part(&b, 50 * n, each);
  struct ibv_recv_wr receive = {.sg_list = rooms, .num_sge = 8}, *lost;
  struct ibv_send_wr send = {.sg_list = pieces, .num_sge = 8, .opcode = IBV_WR_SEND}, *failed;
  for (int is_inline = 0; is_inline < 2; is_inline++) {
    for (int n = 0; n < 800; n++) a.buffer[n] = n % 251 + is_inline;
    send.send_flags = IBV_SEND_SIGNALED | (is_inline ? IBV_SEND_INLINE : 0);
    CHECK(!ibv_post_recv(b.qp, &receive, &lost) && !ibv_post_send(a.qp, &send, &failed));
    CHECK(!next_completion(&a).status && next_completion(&b).byte_len == sender.cap.max_inline_data);
    for (int n = 0; n < 8; n++) CHECK(!memcmp(b.buffer + 50 * n, a.buffer + 100 * n, each));
    CHECK(ibv_post_send(b.qp, &send, &failed) == EINVAL);
  }
  CHECK(ibv_post_recv(a.qp, &receive, &lost) == EINVAL);
  close_end(&a);
  close_end(&b);
}

static void atomic_writes(void) {
  struct end a, b;
  open_ends(&a, &b, IBV_QPT_RC);
  struct ibv_qp_ex *qp = extend(&a, IBV_QP_EX_WITH_ATOMIC_WRITE);
  join(&a, &b);
  ibv_wr_start(qp);
  ibv_wr_atomic_write(qp, b.mr->rkey, (uintptr_t)b.buffer + 8, "12345678 and no more");
  CHECK(!ibv_wr_complete(qp));
  struct ibv_wc wc = next_completion(&a);
  CHECK(!wc.status && wc.opcode == IBV_WC_ATOMIC_WRITE && !strcmp(b.buffer + 8, "12345678"));
  close_end(&a);
  close_end(&b);
}

static uint64_t card_clock(struct end *end) {
  struct ibv_values_ex values = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
  CHECK(!ibv_query_rt_values_ex(end->context, &values) && values.comp_mask);
  return values.raw_clock.tv_nsec;
}

// A CQ keeps its completions, and their timestamps, through every size.
static void resizing(void) {
  struct end a, b;
  struct ibv_device_attr_ex limits;
  open_ends(&a, &b, IBV_QPT_RC);
  CHECK(!ibv_query_device_ex(a.context, NULL, &limits) && limits.orig_attr.max_cqe >= 1000000);
  CHECK(limits.hca_core_clock == 125000 && limits.completion_timestamp_mask == UINT64_MAX);
  struct ibv_cq_init_attr_ex asked = {.cqe = 2, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
  struct ibv_cq_ex *stamped = ibv_create_cq_ex(a.context, &asked);
  struct ibv_cq *cq = ibv_cq_ex_to_cq(stamped);
  reshape(&a, &(struct ibv_qp_init_attr){
      .send_cq = cq, .recv_cq = cq, .cap = {4, 0, 1, 0, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1});
  join(&a, &b);

  uint64_t last = card_clock(&a);
  int sizes[] = {limits.orig_attr.max_cqe, 4, 100, 4};
  for (int n = 0; n < 4; n++) {
    struct ibv_send_wr write = {.wr_id = n, .opcode = IBV_WR_RDMA_WRITE}, *failed;
    CHECK(!ibv_post_send(a.qp, &write, &failed) && !ibv_resize_cq(cq, sizes[n]));
    CHECK(cq->cqe >= sizes[n] && cq->cqe < 2 * sizes[n]);
  }
  CHECK(ibv_resize_cq(cq, 2) == EINVAL && ibv_resize_cq(cq, sizes[0] + 1) == EINVAL && cq->cqe == 4);
  for (uint64_t n = 0; n < 4; n++) {
    int outcome;
    while ((outcome = ibv_start_poll(stamped, &(struct ibv_poll_cq_attr){0})) == ENOENT) continue;
    CHECK(!outcome && !stamped->status && stamped->wr_id == n);
    CHECK(ibv_wc_read_completion_ts(stamped) > last);
    last = ibv_wc_read_completion_ts(stamped);
    ibv_end_poll(stamped);
  }
  CHECK(last < card_clock(&a));
}
