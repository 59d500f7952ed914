// The ways in which a linked program looks for its devices, and what a child of fork finds.
//
// Usage: found CHECK...

#define _GNU_SOURCE
#include <dirent.h>
#include <glob.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"
#include "rig.h"

// The first line of a file, or "" if there is none. It lasts until the next call.
static const char *line_of(const char *format, ...) {
  static char path[512], line[128];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(path, sizeof path, format, arguments);
  va_end(arguments);
  FILE *file = fopen(path, "r");
  if (!file) return "";
  CHECK(fgets(line, sizeof line, file) && !fclose(file));
  return strtok(line, "\n");
}

static int spells(const char *text, const void *bytes, int count) {
  char wanted[64] = "";
  for (int n = 0; n < count; n++) {
    sprintf(strchr(wanted, 0), n && n % 2 == 0 ? ":%02x" : "%02x", ((uint8_t *)bytes)[n]);
  }
  return !strcmp(text, wanted);
}

static void gids_match(struct ibv_context *context, int count) {
  const char *device = context->device->ibdev_path;
  for (int index = 0; index < count; index++) {
    union ibv_gid gid;
    struct ibv_gid_entry entry;
    char name[IF_NAMESIZE] = "";
    CHECK(!ibv_query_gid(context, 1, index, &gid));
    CHECK(spells(line_of("%s/ports/1/gids/%d", device, index), &gid, 16));
    int is_used = !ibv_query_gid_ex(context, 1, index, &entry, 0);
    CHECK(!strcmp(line_of("%s/ports/1/gid_attrs/types/%d", device, index), is_used ? "RoCE v2" : ""));
    CHECK(!is_used || (if_indextoname(entry.ndev_ifindex, name) && if_nametoindex(name) == entry.ndev_ifindex));
    CHECK(!strcmp(line_of("%s/ports/1/gid_attrs/ndevs/%d", device, index), name));
  }
  CHECK(!*line_of("%s/ports/1/gids/%d", device, count));
}

static void files(void) {
  for (int card = 0; card < 2; card++) {
    struct ibv_context *context = open_card(card);
    struct ibv_device *device = context->device;
    struct ibv_device_attr attributes;
    struct ibv_port_attr port;
    CHECK(!ibv_query_device(context, &attributes) && !ibv_query_port(context, 1, &port));
    CHECK(spells(line_of("/sys/class/infiniband/%s/node_guid", device->name), &attributes.node_guid, 8));
    CHECK(!strcmp(line_of("%s/fw_ver", device->ibdev_path), attributes.fw_ver));
    CHECK(strtoul(line_of("%s/device/vendor", device->ibdev_path), NULL, 0) == attributes.vendor_id);
    CHECK(strtoul(line_of("%s/ports/1/state", device->ibdev_path), NULL, 0) == port.state);
    CHECK(strtoul(line_of("%s/ports/1/cap_mask", device->ibdev_path), NULL, 0) == port.port_cap_flags);
    CHECK(!strcmp(line_of("%s/ibdev", device->dev_path), device->name));
    gids_match(context, port.gid_tbl_len);

    // As UCX decides whether it may use a device.
    char path[128];
    struct stat status;
    sprintf(path, "/dev/infiniband/%s", device->dev_name);
    CHECK(!stat(path, &status) && S_ISCHR(status.st_mode) && !access(path, R_OK | W_OK));
    CHECK(!close(open(path, O_RDWR)) && !ibv_close_device(context));
  }
  struct dirent **entries;
  CHECK(scandir("/sys/class/infiniband", &entries, NULL, alphasort) == 4);
  CHECK(!strcmp(entries[2]->d_name, "ferronic0") && !strcmp(entries[3]->d_name, "ferronic1"));
  for (int n = 0; n < 4; n++) free(entries[n]);
  free(entries);
  glob_t found;
  CHECK(!glob("/dev/infiniband/uverbs*", 0, NULL, &found) && found.gl_pathc == 2);
  globfree(&found);
  CHECK(access("/dev/infiniband/uverbs2", F_OK) && errno == ENOENT);
  CHECK(access("/sys/class/infiniband/ferronic2", F_OK) && errno == ENOENT);

  // Other paths, and the mode that `open` takes as a variadic argument, pass as they are.
  struct stat status;
  umask(0);
  CHECK(!close(open("made", O_CREAT | O_WRONLY, 0642)) && !stat("made", &status));
  CHECK((status.st_mode & 0777) == 0642 && !unlink("made"));
}

// As libfabric finds its devices: each card has exactly one address that binds to it.
static void interfaces(void) {
  for (int round = 0; round < 2; round++) {
    struct ifaddrs *list;
    int seen[2] = {0};
    CHECK(!getifaddrs(&list) && !strcmp(list->ifa_name, "lo"));
    for (struct ifaddrs *each = list; each; each = each->ifa_next) {
      if (!each->ifa_addr || each->ifa_addr->sa_family != AF_INET || each->ifa_flags & IFF_LOOPBACK) continue;
      struct rdma_cm_id *id;
      CHECK(each->ifa_flags & IFF_UP && ((struct sockaddr_in *)each->ifa_netmask)->sin_addr.s_addr == htonl(~255));
      CHECK(!rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) && !rdma_bind_addr(id, each->ifa_addr));
      CHECK(!strcmp(line_of("%s/ports/1/gid_attrs/ndevs/0", id->verbs->device->ibdev_path), each->ifa_name));
      seen[!strcmp(id->verbs->device->name, "ferronic1")]++;
      CHECK(!rdma_destroy_id(id));
    }
    CHECK(seen[0] == 1 && seen[1] == 1);
    freeifaddrs(list);
  }
}

static void write_across(struct end *a, struct end *b) {
  sprintf(a->buffer, "from process %d", getpid());
  memset(b->buffer, 0, 64);
  CHECK(perform(a, rdma(IBV_WR_RDMA_WRITE, (uintptr_t)b->buffer, b->mr->rkey), part(a, 0, 64)) == IBV_WC_SUCCESS);
  CHECK(!strcmp(a->buffer, b->buffer));
}

static void transfer(void) {
  struct end a, b;
  open_pair(&a, &b, IBV_QPT_RC);
  write_across(&a, &b);
  close_end(&a);
  close_end(&b);
}

// The listener lasts, so each process needs a port of its own.
static struct rdma_cm_id *connect_at(uint16_t port) {
  struct rdma_event_channel *calls = rdma_create_event_channel(), *answers = rdma_create_event_channel();
  struct rdma_cm_id *listener = listen_at(answers, port), *client = call(calls, port);
  struct rdma_cm_event *request = expect(answers, RDMA_CM_EVENT_CONNECT_REQUEST);
  struct rdma_cm_id *server = request->id;
  give_qp(server);
  CHECK(!rdma_accept(server, NULL) && !rdma_ack_cm_event(request));
  rdma_ack_cm_event(expect(calls, RDMA_CM_EVENT_ESTABLISHED));
  rdma_ack_cm_event(expect(answers, RDMA_CM_EVENT_ESTABLISHED));
  hang_up(server);
  hang_up(client);
  rdma_destroy_event_channel(calls);
  return listener;
}

static void connection(void) {
  struct rdma_cm_id *listener = connect_at(7200);
  struct rdma_event_channel *channel = listener->channel;
  CHECK(!rdma_destroy_id(listener));
  rdma_destroy_event_channel(channel);
}

static void await_child(void) {
  int status;
  CHECK(wait(&status) > 0 && status == 0);
}

static void forks(void) {
  struct end a, b;
  struct ibv_device **devices = ibv_get_device_list(NULL);
  open_pair(&a, &b, IBV_QPT_RC);
  struct rdma_cm_id *listener = connect_at(7201), *id;
  if (!fork()) {
    // It starts afresh, and so does its own child.
    transfer();
    connect_at(7202);
    if (!fork()) transfer(), exit(0);
    await_child();

    // The parent's devices and contexts serve too, but nothing that was made in them.
    struct ibv_context *context = ibv_open_device(devices[1]);
    struct ibv_pd *pd = ibv_alloc_pd(a.context);
    CHECK(context && pd && ibv_reg_mr(pd, a.buffer, 64, ALL_RIGHTS) && !ibv_close_device(context));
    CHECK(ibv_destroy_qp(a.qp) == EOPNOTSUPP && ibv_dereg_mr(b.mr) == EOPNOTSUPP);
    CHECK(rdma_create_id(listener->channel, &id, NULL, RDMA_PS_TCP) && errno == EOPNOTSUPP);
    CHECK(rdma_get_cm_event(listener->channel, &(struct rdma_cm_event *){0}) && errno == EOPNOTSUPP);
    CHECK(!ibv_close_device(a.context) && !ibv_close_device(b.context));
    exit(0);
  }
  await_child();
  write_across(&a, &b);
  call(listener->channel, 7201);
  rdma_ack_cm_event(expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST));
  ibv_free_device_list(devices);
  close_end(&a);
  close_end(&b);
}

static struct ibv_qp *try_inline(struct end *end, uint32_t bytes) {
  struct ibv_qp_init_attr shape = {
      .send_cq = end->cq, .recv_cq = end->cq, .cap = {1, 1, 1, 1, bytes}, .qp_type = IBV_QPT_RC};
  return ibv_create_qp(end->pd, &shape);
}

// None of these may be logged.
static void probes(void) {
  struct end end;
  open_end(&end, 0, IBV_QPT_RC);
  uint32_t bytes = 4096;
  while (!try_inline(&end, bytes)) CHECK(errno == EINVAL && (bytes /= 2));
  CHECK(bytes < 4096 && !ibv_create_cq(end.context, 1 << 30, NULL, NULL, 0));
  CHECK(ibv_query_port(end.context, 2, &(struct ibv_port_attr){0}) == EINVAL);
  CHECK(ibv_query_pkey(end.context, 1, 1, &(uint16_t){0}) && ibv_get_pkey_index(end.context, 1, 1) < 0);
  CHECK(ibv_query_gid(end.context, 1, 1000, &(union ibv_gid){0}));
  CHECK(ibv_query_ece(end.qp, &(struct ibv_ece){0}) == EOPNOTSUPP);
}

// Each of these is logged, with the names that the program has used.
static void mistakes(void) {
  struct end a, b;
  open_pair(&a, &b, IBV_QPT_RC);
  struct ibv_qp_init_attr raw = {.send_cq = a.cq, .recv_cq = a.cq, .qp_type = IBV_QPT_RAW_PACKET};
  CHECK(!ibv_create_qp(a.pd, &raw));
  CHECK(ibv_modify_qp(try_inline(&a, 0), &(struct ibv_qp_attr){.qp_state = IBV_QPS_INIT}, IBV_QP_STATE));
  CHECK(ibv_modify_qp(try_inline(&a, 0), &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, IBV_QP_STATE));
  CHECK(ibv_post_send(a.qp, &(struct ibv_send_wr){.opcode = IBV_WR_TSO}, &(struct ibv_send_wr *){0}));
  CHECK(!ibv_reg_mr(a.pd, a.buffer, 1, IBV_ACCESS_ON_DEMAND));
  CHECK(perform(&a, rdma(IBV_WR_RDMA_WRITE, 0, b.mr->rkey), part(&a, 0, 8)) == IBV_WC_REM_ACCESS_ERR);
}

// A program that gives up is told why.
static void overreach(void) {
  struct end end;
  open_end(&end, 0, IBV_QPT_RC);
  exit(try_inline(&end, 4096) ? 0 : 3);
}

// Prints the answers that need no device, which must be rdma-core's.
static void utilities(void) {
  for (int n = -1; n < 500; n++) {
    int megabits = ibv_rate_to_mbps(n);
    printf("%s; %s; %s; %s; %s; %d %d %d %d\n", ibv_node_type_str(n), ibv_port_state_str(n),
           ibv_event_type_str(n), ibv_wc_status_str(n), rdma_event_str(n), megabits, mbps_to_ibv_rate(megabits),
           ibv_rate_to_mult(n), mult_to_ibv_rate(n));
  }
  printf("%d\n", ibv_fork_init());
}

int main(int count, char **names) {
  static const struct check checks[] = {
      NAMED(files), NAMED(interfaces), NAMED(transfer), NAMED(connection), NAMED(forks),
      NAMED(probes), NAMED(mistakes), NAMED(overreach), NAMED(utilities), {0}};
  return run_checks(checks, count, names);
}
