// The checks of calls.c about keys: windows, re-registration, and what is left when their owner goes.

static enum ibv_wc_status write_byte(struct end *from, void *to, uint32_t key) {
  return perform(from, rdma(IBV_WR_RDMA_WRITE, (uintptr_t)to, key), part(from, 0, 1));
}

// Registers an end's buffer again, for windows and with no remote rights.
static struct ibv_mw_bind_info bindable(struct end *end) {
  int rights = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND;
  struct ibv_mr *mr = ibv_reg_mr(end->pd, end->buffer, sizeof end->buffer, rights);
  CHECK(mr);
  return (struct ibv_mw_bind_info){mr, (uintptr_t)end->buffer + 10, 4, IBV_ACCESS_REMOTE_WRITE};
}

static struct ibv_mw *bind_type_1(struct end *end, struct ibv_mw_bind_info info) {
  struct ibv_mw *mw = ibv_alloc_mw(end->pd, IBV_MW_TYPE_1);
  CHECK(mw);
  uint32_t first = mw->rkey;
  CHECK(!ibv_bind_mw(end->qp, mw, &(struct ibv_mw_bind){5, IBV_SEND_SIGNALED, info}));
  struct ibv_wc wc = next_completion(end);
  CHECK(!wc.status && wc.opcode == IBV_WC_BIND_MW && wc.wr_id == 5 && mw->rkey == ibv_inc_rkey(first));
  return mw;
}

static void windows(void) {
  struct end a, b;
  open_ends(&a, &b, IBV_QPT_RC);
  struct ibv_qp_ex *qp = extend(&b, IBV_QP_EX_WITH_BIND_MW | IBV_QP_EX_WITH_LOCAL_INV);
  join(&a, &b);
  a.buffer[0] = 'w';
  struct ibv_mw_bind_info info = bindable(&b);
  struct ibv_mw *one = bind_type_1(&b, info), *two = ibv_alloc_mw(b.pd, IBV_MW_TYPE_2);
  CHECK(two && !ibv_alloc_mw(b.pd, 3) && errno == EINVAL && ibv_dereg_mr(info.mr) == EBUSY);
  CHECK(ibv_rereg_mr(info.mr, IBV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, 0) && errno == EBUSY);
  CHECK(!write_byte(&a, b.buffer + 10, one->rkey));
  CHECK(!ibv_bind_mw(b.qp, one, &(struct ibv_mw_bind){0}) && !next_completion(&b).status);

  struct ibv_send_wr bind = {.opcode = IBV_WR_BIND_MW, .bind_mw = {two, ibv_inc_rkey(two->rkey), info}};
  uint32_t key = bind.bind_mw.rkey;
  CHECK(!perform(&b, bind, part(&b, 0, 0)) && !write_byte(&a, b.buffer + 11, key));
  post_receive(&b, 0, part(&b, 0, 0));
  struct ibv_send_wr last = {.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = key};
  CHECK(!perform(&a, last, part(&a, 0, 0)));
  struct ibv_wc wc = next_completion(&b);
  CHECK(!wc.status && wc.wc_flags == IBV_WC_WITH_INV && wc.invalidated_rkey == key);

  info.mw_access_flags |= IBV_ACCESS_ZERO_BASED;
  ibv_wr_start(qp);
  ibv_wr_bind_mw(qp, two, key = ibv_inc_rkey(key), &info);
  CHECK(!ibv_wr_complete(qp) && !next_completion(&b).status && !write_byte(&a, (void *)2, key));
  ibv_wr_start(qp);
  ibv_wr_local_inv(qp, key);
  CHECK(!ibv_wr_complete(qp) && next_completion(&b).opcode == IBV_WC_LOCAL_INV);
  CHECK(!ibv_dereg_mr(info.mr) && write_byte(&a, (void *)3, key) == IBV_WC_REM_ACCESS_ERR);
  CHECK(!strcmp(b.buffer + 10, "www") && !ibv_dealloc_mw(one) && !ibv_dealloc_mw(two));
  close_end(&a);
  close_end(&b);
}

static void reregistration(void) {
  struct end a, b;
  static char old[1], new[1];
  open_pair(&a, &b, IBV_QPT_RC);
  a.buffer[0] = 'r';
  struct ibv_pd *other = ibv_alloc_pd(b.context);
  struct ibv_mr *mr = ibv_reg_mr(other, old, 1, IBV_ACCESS_REMOTE_READ);
  CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_PD | IBV_REREG_MR_CHANGE_ACCESS, b.pd, NULL, 0, ALL_RIGHTS));
  CHECK(mr->pd == b.pd && !ibv_dealloc_pd(other) && !write_byte(&a, old, mr->rkey) && *old == 'r');

  int refused = ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, (void *)constant, 1, 0);
  CHECK(refused == IBV_REREG_MR_ERR_INPUT && errno == EFAULT && !write_byte(&a, old, mr->rkey));
  CHECK(!ibv_rereg_mr(mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, new, 1, 0) && mr->addr == new);
  CHECK(!write_byte(&a, new, mr->rkey) && *new == 'r');
  CHECK(write_byte(&a, old, mr->rkey) == IBV_WC_REM_ACCESS_ERR && !ibv_dereg_mr(mr));
  close_end(&a);
  close_end(&b);
}

// Takes every SRQ of the second card, and binds a window that is older than its region.
static void hoard(struct end *a, struct end *b) {
  open_pair(a, b, IBV_QPT_RC);
  struct ibv_mw *mw = ibv_alloc_mw(b->pd, IBV_MW_TYPE_1);
  CHECK(mw && !ibv_bind_mw(b->qp, mw, &(struct ibv_mw_bind){0, IBV_SEND_SIGNALED, bindable(b)}));
  CHECK(!next_completion(b).status);
  while (ibv_create_srq(b->pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}})) continue;
  CHECK(errno == ENOMEM);
}

// Waits until every SRQ and PD is free. A PD goes only after its regions and windows.
static void await_all_free(void) {
  struct ibv_context *context = open_card(1);
  struct ibv_device_attr limits;
  struct ibv_pd *pd = NULL;
  CHECK(!ibv_query_device(context, &limits));
  for (int pds = 0, waits = 0; pds < limits.max_pd;) {
    if ((pd = ibv_alloc_pd(context))) pds++;
    else CHECK(errno == ENOMEM && waits++ < PATIENCE_MS / 100 && !usleep(100000));
  }
  for (int n = 0; n < limits.max_srq; n++)
    CHECK(ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {1, 1, 0}}));
}

// SRQs and bound windows are freed when their device is closed, and when their process is killed.
static void leftovers(void) {
  struct end a, b;
  int ready[2];
  CHECK(!pipe(ready));
  pid_t child = fork();
  if (!child) {
    hoard(&a, &b);
    CHECK(!ibv_close_device(b.context));
    hoard(&a, &b);
    CHECK(write(ready[1], "", 1) == 1);
    pause();
  }
  CHECK(!close(ready[1]) && read(ready[0], &(char){0}, 1) == 1);
  // With another user, the card is not reset when the child dies.
  CHECK(open_card(1) && !kill(child, SIGKILL) && wait(NULL) == child);
  await_all_free();
}

static struct ibv_mr *_Atomic newest;

static void *register_until_refused(void *pd) {
  static char byte;
  for (struct ibv_mr *mr; (mr = ibv_reg_mr(pd, &byte, 1, ALL_RIGHTS));) newest = mr;
  CHECK(errno == EBADF);
  return NULL;
}

// A region that is being registered while another thread closes its device does not outlive that.
static void late_registration(void) {
  for (int round = 0; round < 5; round++) {
    struct ibv_context *context = open_card(0);
    pthread_t thread;
    newest = NULL;
    CHECK(!pthread_create(&thread, NULL, register_until_refused, ibv_alloc_pd(context)));
    while (!newest) usleep(100);
    CHECK(!ibv_close_device(context) && !pthread_join(thread, NULL) && ibv_dereg_mr(newest) == EBADF);
  }
}
