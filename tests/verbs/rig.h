// What the C checks share. One process holds two cards, at 192.0.2.1 and 192.0.2.2.

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                                  \
  do {                                                                                    \
    if (!(condition)) {                                                                   \
      fprintf(stderr, "%s:%d: not so: %s (errno %d)\n", __FILE__, __LINE__, #condition, errno); \
      exit(1);                                                                            \
    }                                                                                     \
  } while (0)

enum {
  ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
               IBV_ACCESS_REMOTE_ATOMIC,
  QKEY = 0x11223344,
  PATIENCE_MS = 120000,
};

// A QP with all that it needs. Its buffer is registered, wherever the caller has put it.
struct end {
  struct ibv_context *context;
  struct ibv_pd *pd;
  struct ibv_comp_channel *channel;
  struct ibv_cq *cq;
  struct ibv_qp *qp;
  struct ibv_mr *mr;
  _Alignas(8) char buffer[6000];
};

static int is_readable(int fd, int timeout_ms) {
  return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) == 1;
}

static struct ibv_context *open_card(int index) {
  int count;
  struct ibv_device **devices = ibv_get_device_list(&count);
  CHECK(devices && index < count && !devices[count]);
  struct ibv_context *context = ibv_open_device(devices[index]);
  CHECK(context);
  ibv_free_device_list(devices);
  return context;
}

static void enter_init(struct ibv_qp *qp) {
  struct ibv_qp_attr init = {
      .qp_state = IBV_QPS_INIT, .port_num = 1, .qkey = QKEY, .qp_access_flags = ALL_RIGHTS};
  int admission = qp->qp_type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS;
  CHECK(!ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | admission));
}

static void open_end(struct end *end, int card, enum ibv_qp_type type) {
  memset(end, 0, sizeof *end);
  end->context = open_card(card);
  CHECK((end->pd = ibv_alloc_pd(end->context)));
  CHECK((end->channel = ibv_create_comp_channel(end->context)));
  CHECK((end->cq = ibv_create_cq(end->context, 16, end, end->channel, 0)));
  CHECK((end->mr = ibv_reg_mr(end->pd, end->buffer, sizeof end->buffer, ALL_RIGHTS)));
  struct ibv_qp_init_attr shape = {
      .send_cq = end->cq, .recv_cq = end->cq, .cap = {4, 4, 2, 2, 16}, .qp_type = type};
  CHECK((end->qp = ibv_create_qp(end->pd, &shape)) && end->qp->state == IBV_QPS_RESET);
  enter_init(end->qp);
}

static void close_end(struct end *end) {
  CHECK(!ibv_destroy_qp(end->qp) && !ibv_destroy_cq(end->cq) && !ibv_dereg_mr(end->mr));
  CHECK(!ibv_destroy_comp_channel(end->channel) && !ibv_dealloc_pd(end->pd));
  CHECK(!ibv_close_device(end->context));
}

static struct ibv_ah_attr address_of(struct end *end) {
  // The pingpong programs give this hop limit too.
  struct ibv_ah_attr address = {.is_global = 1, .port_num = 1, .grh.hop_limit = 1};
  CHECK(!ibv_query_gid(end->context, 1, 0, &address.grh.dgid));
  return address;
}

static void aim(struct end *end, struct end *peer) {
  struct ibv_qp_attr to = {
      .qp_state = IBV_QPS_RTR, .ah_attr = address_of(peer), .path_mtu = IBV_MTU_1024,
      .dest_qp_num = peer->qp->qp_num, .rq_psn = 0xfffffe, .sq_psn = 0xfffffe,
      .max_dest_rd_atomic = 2, .max_rd_atomic = 2, .min_rnr_timer = 1,
      .timeout = 20, .retry_cnt = 7, .rnr_retry = 7};
  int is_rc = end->qp->qp_type == IBV_QPT_RC;
  int path = end->qp->qp_type == IBV_QPT_UD
      ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  int requester = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  CHECK(!ibv_modify_qp(end->qp, &to, IBV_QP_STATE | path | (is_rc ? responder : 0)));
  to.qp_state = IBV_QPS_RTS;
  CHECK(!ibv_modify_qp(end->qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | (is_rc ? requester : 0)));
}

static void open_pair(struct end *a, struct end *b, enum ibv_qp_type type) {
  open_end(a, 0, type);
  open_end(b, 1, type);
  aim(a, b);
  aim(b, a);
}

static struct ibv_sge part(struct end *end, size_t offset, uint32_t length) {
  return (struct ibv_sge){(uintptr_t)end->buffer + offset, length, end->mr->lkey};
}

static void post_receive(struct end *end, uint64_t id, struct ibv_sge room) {
  struct ibv_recv_wr request = {.wr_id = id, .sg_list = &room, .num_sge = 1}, *failed;
  CHECK(!ibv_post_recv(end->qp, &request, &failed));
}

static struct ibv_wc next_completion(struct end *end) {
  struct ibv_wc wc;
  int count;
  while (!(count = ibv_poll_cq(end->cq, 1, &wc))) continue;
  CHECK(count == 1 && wc.qp_num == end->qp->qp_num);
  return wc;
}

// Posts a request with one entry, and returns how it ended.
static enum ibv_wc_status perform(struct end *end, struct ibv_send_wr request,
                                  struct ibv_sge data) {
  struct ibv_send_wr *failed;
  request.sg_list = &data;
  request.num_sge = 1;
  request.send_flags |= IBV_SEND_SIGNALED;
  CHECK(!ibv_post_send(end->qp, &request, &failed));
  return next_completion(end).status;
}

static struct ibv_send_wr rdma(enum ibv_wr_opcode opcode, uint64_t address, uint32_t key) {
  return (struct ibv_send_wr){.opcode = opcode, .wr.rdma = {address, key}};
}

static struct sockaddr_in socket_address(const char *ip, uint16_t port) {
  return (struct sockaddr_in){AF_INET, htons(port), {inet_addr(ip)}, {0}};
}

// The next event, which must be of this type, and which `poll` must announce.
static struct rdma_cm_event *expect(struct rdma_event_channel *channel,
                                    enum rdma_cm_event_type type) {
  struct rdma_cm_event *event;
  CHECK(is_readable(channel->fd, PATIENCE_MS) && !rdma_get_cm_event(channel, &event));
  if (event->event != type) fprintf(stderr, "got %s\n", rdma_event_str(event->event));
  CHECK(event->event == type);
  return event;
}

static void give_qp(struct rdma_cm_id *id) {
  struct ibv_qp_init_attr shape = {.cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  CHECK(!rdma_create_qp(id, NULL, &shape));
}

// Starts to connect from the first card to the second.
static struct rdma_cm_id *call_from(struct rdma_cm_id *id, uint16_t port) {
  struct rdma_event_channel *channel = id->channel;
  struct sockaddr_in peer = socket_address("192.0.2.2", port);
  CHECK(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&peer, 2000));
  rdma_ack_cm_event(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED));
  CHECK(!rdma_resolve_route(id, 2000));
  rdma_ack_cm_event(expect(channel, RDMA_CM_EVENT_ROUTE_RESOLVED));
  give_qp(id);
  struct rdma_conn_param terms = {.private_data = "hello", .private_data_len = 6,
                                  .initiator_depth = 3, .responder_resources = 5};
  CHECK(!rdma_connect(id, &terms));
  return id;
}

static struct rdma_cm_id *call(struct rdma_event_channel *channel, uint16_t port) {
  struct rdma_cm_id *id;
  CHECK(!rdma_create_id(channel, &id, NULL, RDMA_PS_TCP));
  return call_from(id, port);
}

static void hang_up(struct rdma_cm_id *id) {
  rdma_destroy_qp(id);
  CHECK(!rdma_destroy_id(id));
}

static struct rdma_cm_id *listen_at(struct rdma_event_channel *channel, uint16_t port) {
  struct rdma_cm_id *id;
  struct sockaddr_in local = socket_address("192.0.2.2", port);
  CHECK(!rdma_create_id(channel, &id, channel, RDMA_PS_TCP));
  CHECK(!rdma_bind_addr(id, (struct sockaddr *)&local) && !rdma_listen(id, 0));
  return id;
}
