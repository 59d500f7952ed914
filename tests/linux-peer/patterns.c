// Moves known bytes between two hosts, and checks each one. The pingpong programs cannot: the buffer of
// ibv_srq_pingpong holds only zeros, before a message and after it.
//
// Usage: patterns PORT [SERVER]. Both ends do the same, and keep in step over TCP.

#include <arpa/inet.h>
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                               \
  do {                                                                                 \
    if (!(condition)) {                                                                \
      fprintf(stderr, "line %d: not so: %s (errno %d)\n", __LINE__, #condition, errno); \
      exit(1);                                                                         \
    }                                                                                  \
  } while (0)

enum {
  IPV4_GID = 1,
  FIRST_PSN = 0xfffffd,
  SLOT = 5120,
  GUARD = 0xa5,
  RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE,
};

// Round the path MTU of 1024, and with every amount of padding.
static const uint32_t lengths[] = {0, 1, 62, 1023, 1024, 1025, 3072, 5003};
enum { MESSAGES = sizeof lengths / sizeof *lengths };

static int link_fd, is_client;
static struct ibv_pd *pd;
static struct ibv_cq *send_cq, *receive_cq;
static struct ibv_mr *mr;
static _Alignas(8) struct {
  uint8_t out[SLOT], in[MESSAGES][SLOT];
} memory;

struct remote {
  uint64_t address;
  uint32_t key;
};

static void open_link(const char *port, const char *server) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(atoi(port))};
  CHECK((link_fd = socket(AF_INET, SOCK_STREAM, 0)) >= 0);
  if (server) {
    address.sin_addr.s_addr = inet_addr(server);
    CHECK(!connect(link_fd, (struct sockaddr *)&address, sizeof address));
  } else {
    CHECK(!bind(link_fd, (struct sockaddr *)&address, sizeof address) && !listen(link_fd, 1));
    CHECK((link_fd = accept(link_fd, NULL, NULL)) >= 0);
  }
}

// Replaces a value with the peer's, which also waits for the peer to get this far.
static void swap(void *value, ssize_t size) {
  CHECK(write(link_fd, value, size) == size && recv(link_fd, value, size, MSG_WAITALL) == size);
}

static void meet(void) { swap(&(char){0}, 1); }

static uint8_t pattern(int from_client, int message, uint32_t at) {
  return (at * 2654435761u >> 13) + 17 * message + 101 * from_client;
}

static void check_slot(int message, uint32_t length) {
  for (uint32_t at = 0; at < SLOT; at++)
    CHECK(memory.in[message][at] == (at < length ? pattern(!is_client, message, at) : GUARD));
}

static struct ibv_qp *connected_qp(enum ibv_qp_type type, struct ibv_srq *srq) {
  int is_rc = type == IBV_QPT_RC;
  struct ibv_qp_init_attr_ex shape = {
      .send_cq = send_cq, .recv_cq = receive_cq, .srq = srq, .qp_type = type, .sq_sig_all = 1,
      .cap = {2, srq ? 0 : MESSAGES, 1, srq ? 0 : 2, 8}, .pd = pd,
      .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
      .send_ops_flags = is_rc ? IBV_QP_EX_WITH_ATOMIC_WRITE : IBV_QP_EX_WITH_SEND};
  struct ibv_qp *qp = ibv_create_qp_ex(pd->context, &shape);
  CHECK(qp);
  struct ibv_qp_attr to = {
      .qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = RIGHTS, .path_mtu = IBV_MTU_1024,
      .ah_attr = {.is_global = 1, .port_num = 1, .grh = {.sgid_index = IPV4_GID, .hop_limit = 64}},
      .dest_qp_num = qp->qp_num, .rq_psn = FIRST_PSN, .sq_psn = FIRST_PSN, .max_dest_rd_atomic = 1,
      .max_rd_atomic = 1, .min_rnr_timer = 12, .timeout = 20, .retry_cnt = 7, .rnr_retry = 7};
  CHECK(!ibv_query_gid(pd->context, 1, IPV4_GID, &to.ah_attr.grh.dgid));
  swap(&to.ah_attr.grh.dgid, sizeof to.ah_attr.grh.dgid);
  swap(&to.dest_qp_num, sizeof to.dest_qp_num);

  int path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
  int responder = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  int requester = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC;
  CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
  to.qp_state = IBV_QPS_RTR;
  CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | path | (is_rc ? responder : 0)));
  to.qp_state = IBV_QPS_RTS;
  CHECK(!ibv_modify_qp(qp, &to, IBV_QP_STATE | IBV_QP_SQ_PSN | (is_rc ? requester : 0)));
  return qp;
}

// Posts each slot as a receive in two parts, to the SRQ if the QP has one.
static void post_receives(struct ibv_qp *qp) {
  memset(memory.in, GUARD, sizeof memory.in);
  for (int message = 0; message < MESSAGES; message++) {
    uintptr_t slot = (uintptr_t)memory.in[message];
    struct ibv_sge parts[] = {{slot, 1500, mr->lkey}, {slot + 1500, SLOT - 1500, mr->lkey}};
    struct ibv_recv_wr request = {.wr_id = message, .sg_list = parts, .num_sge = 2}, *failed;
    CHECK(!(qp->srq ? ibv_post_srq_recv(qp->srq, &request, &failed)
                    : ibv_post_recv(qp, &request, &failed)));
  }
  meet();
}

static struct ibv_wc next_success(struct ibv_cq *cq) {
  struct ibv_wc wc;
  int count;
  while (!(count = ibv_poll_cq(cq, 1, &wc))) usleep(1000);
  CHECK(count == 1);
  if (wc.status) fprintf(stderr, "a completion says: %s\n", ibv_wc_status_str(wc.status));
  CHECK(wc.status == IBV_WC_SUCCESS);
  return wc;
}

// Sends a message, and checks the peer's one of the same number.
static void exchange(struct ibv_qp *qp, enum ibv_wr_opcode opcode, int message, struct remote to) {
  uint32_t length = lengths[message];
  for (uint32_t at = 0; at < length; at++) memory.out[at] = pattern(is_client, message, at);
  struct ibv_sge data = {(uintptr_t)memory.out, length, mr->lkey};
  struct ibv_send_wr *failed, request = {
      .opcode = opcode, .sg_list = &data, .num_sge = length != 0, .imm_data = htonl(length),
      .wr.rdma = {to.address + message * SLOT, to.key}};
  CHECK(!ibv_post_send(qp, &request, &failed));
  next_success(send_cq);

  struct ibv_wc wc = next_success(receive_cq);
  CHECK(wc.wr_id == (uint64_t)message && wc.qp_num == qp->qp_num && wc.byte_len == length);
  CHECK(wc.opcode == (opcode == IBV_WR_RDMA_WRITE_WITH_IMM ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV));
  CHECK(opcode == IBV_WR_SEND || (wc.wc_flags & IBV_WC_WITH_IMM && ntohl(wc.imm_data) == length));
  check_slot(message, length);
}

static struct remote peers_slots(uint32_t own_key) {
  struct remote remote = {(uintptr_t)memory.in, own_key};
  swap(&remote, sizeof remote);
  return remote;
}

static void share_receives(void) {
  struct ibv_srq *srq = ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {MESSAGES, 2, 0}});
  CHECK(srq);
  struct ibv_qp *qps[3];
  for (int n = 0; n < 3; n++) qps[n] = connected_qp(IBV_QPT_RC, srq);
  post_receives(qps[0]);
  for (int message = 0; message < MESSAGES; message++) {
    exchange(qps[message % 3], IBV_WR_SEND, message, (struct remote){0});
    // Messages of two QPs could overtake each other.
    meet();
  }
  puts("ok: SRQ");
}

static void use_uc(void) {
  struct ibv_qp *qp = connected_qp(IBV_QPT_UC, NULL);
  struct remote remote = peers_slots(mr->rkey);
  enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE_WITH_IMM};
  for (int n = 0; n < 3; n++) {
    post_receives(qp);
    for (int message = 0; message < MESSAGES; message++) exchange(qp, opcodes[n], message, remote);
  }
  puts("ok: UC");
}

static void write_atomically(void) {
  struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(connected_qp(IBV_QPT_RC, NULL));
  memset(memory.in, GUARD, sizeof memory.in);
  struct remote remote = peers_slots(mr->rkey);
  for (int message = 0; message < MESSAGES; message++) {
    for (uint32_t at = 0; at < 8; at++) memory.out[at] = pattern(is_client, message, at);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    ibv_wr_atomic_write(qp, remote.key, remote.address + message * SLOT, memory.out);
    CHECK(!ibv_wr_complete(qp) && next_success(send_cq).opcode == IBV_WC_ATOMIC_WRITE);
  }
  meet();
  for (int message = 0; message < MESSAGES; message++) check_slot(message, 8);
  puts("ok: atomic WRITE");
}

int main(int count, char **arguments) {
  CHECK(count == 2 || count == 3);
  setlinebuf(stdout);
  struct ibv_device **devices = ibv_get_device_list(NULL);
  struct ibv_context *context;
  CHECK(devices && devices[0] && (context = ibv_open_device(devices[0])));
  CHECK((pd = ibv_alloc_pd(context)) && (mr = ibv_reg_mr(pd, &memory, sizeof memory, RIGHTS)));
  CHECK((send_cq = ibv_create_cq(context, 2, NULL, NULL, 0)));
  CHECK((receive_cq = ibv_create_cq(context, MESSAGES, NULL, NULL, 0)));
  is_client = count == 3;
  open_link(arguments[1], arguments[2]);
  share_receives();
  use_uc();
  write_atomically();
}
