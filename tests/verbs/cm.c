// librdmacm's events, options and side effects, as Linux has them.
//
// Usage: cm CHECK...
// The server is 192.0.2.2. With two devices the first is the client, and one talks to itself.

#include <ifaddrs.h>
#include <rdma/rdma_verbs.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>

#include "checks.h"
#include "rig.h"

#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

struct pair {
  struct rdma_cm_id *client, *server;
};

static double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + now.tv_nsec / 1e9;
}

// The ID's next event. Its private data lasts until the next call.
static struct rdma_cm_event next(struct rdma_cm_id *id, enum rdma_cm_event_type type, int status) {
  static char data[256];
  struct rdma_cm_event *event = expect(id->channel, type), copy = *event;
  CHECK(copy.status == status);
  if (copy.param.conn.private_data) {
    copy.param.conn.private_data =
        memcpy(data, copy.param.conn.private_data, copy.param.conn.private_data_len);
  }
  CHECK(!rdma_ack_cm_event(event));
  return copy;
}

static int is_silent(struct rdma_cm_id *id) { return !is_readable(id->channel->fd, 300); }

static struct rdma_cm_id *new_id(enum rdma_port_space space) {
  struct rdma_cm_id *id;
  CHECK(!rdma_create_id(rdma_create_event_channel(), &id, NULL, space));
  return id;
}

static int bind_to(struct rdma_cm_id *id, const char *ip, uint16_t port) {
  struct sockaddr_in four = socket_address(ip, port);
  struct sockaddr_in6 six = {.sin6_family = AF_INET6, .sin6_port = htons(port)};
  int is_six = inet_pton(AF_INET6, ip, &six.sin6_addr);
  return rdma_bind_addr(id, is_six ? (void *)&six : (void *)&four);
}

static int set_flag(struct rdma_cm_id *id, int name, int value) {
  return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

static int set_byte(struct rdma_cm_id *id, int name, uint8_t value) {
  return rdma_set_option(id, RDMA_OPTION_ID, name, &value, sizeof value);
}

static struct rdma_cm_id *listener_in(enum rdma_port_space space, uint16_t port, int backlog) {
  struct rdma_cm_id *id = new_id(space);
  CHECK(!bind_to(id, "192.0.2.2", port) && !rdma_listen(id, backlog));
  return id;
}

static struct rdma_cm_id *resolve(struct rdma_cm_id *id, uint16_t port) {
  struct sockaddr_in peer = socket_address("192.0.2.2", port);
  CHECK(!rdma_resolve_addr(id, NULL, (void *)&peer, 20000));
  next(id, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
  CHECK(rdma_get_src_port(id) && !rdma_resolve_route(id, 2000));
  next(id, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
  return id;
}

static struct rdma_cm_id *dial(uint16_t port, struct rdma_conn_param *terms) {
  struct rdma_cm_id *id = resolve(new_id(RDMA_PS_TCP), port);
  give_qp(id);
  CHECK(!rdma_connect(id, terms));
  return id;
}

static struct pair connected(uint16_t port, struct rdma_conn_param *terms) {
  struct rdma_cm_id *listener = listener_in(RDMA_PS_TCP, port, 0);
  struct pair pair = {.client = dial(port, terms)};
  give_qp(pair.server = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0).id);
  CHECK(!rdma_accept(pair.server, terms));
  next(pair.client, RDMA_CM_EVENT_ESTABLISHED, 0);
  next(pair.server, RDMA_CM_EVENT_ESTABLISHED, 0);
  return pair;
}

static struct ibv_qp_attr query(struct ibv_qp *qp) {
  struct ibv_qp_attr now;
  CHECK(!ibv_query_qp(qp, &now, (IBV_QP_DEST_QPN << 1) - 1, &(struct ibv_qp_init_attr){0}));
  return now;
}

static struct ibv_wc completion(struct ibv_cq *cq) {
  struct ibv_wc wc;
  int count;
  while (!(count = ibv_poll_cq(cq, 1, &wc))) usleep(200);
  CHECK(count == 1);
  return wc;
}

static void send_nothing(struct ibv_qp *qp) {
  struct ibv_send_wr request = {.opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED}, *failed;
  CHECK(!ibv_post_send(qp, &request, &failed));
}

static void receive_nothing(struct ibv_qp *qp) {
  struct ibv_recv_wr request = {0}, *failed;
  CHECK(!ibv_post_recv(qp, &request, &failed));
}

static void fields(void) {
  struct rdma_cm_id *listener = listener_in(RDMA_PS_TCP, 7100, 0), *client = new_id(RDMA_PS_TCP);
  CHECK(!bind_to(client, "0.0.0.0", 7101) && !set_byte(client, RDMA_OPTION_ID_TOS, 104));
  CHECK(!set_byte(client, RDMA_OPTION_ID_ACK_TIMEOUT, 19));
  give_qp(resolve(client, 7100));
  struct ibv_sa_path_rec *path = client->route.path_rec;
  CHECK(path->traffic_class == 104 && path->hop_limit == 64 && path->packet_life_time == 18);
  struct rdma_conn_param asked = {.initiator_depth = 3, .responder_resources = 5,
                                  .flow_control = 1, .retry_count = 4, .rnr_retry_count = 6};
  CHECK(client->qp->state == IBV_QPS_INIT && !rdma_connect(client, &asked));

  struct rdma_cm_event event = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
  struct rdma_conn_param got = event.param.conn;
  struct rdma_cm_id *server = event.id;
  CHECK(got.qp_num == client->qp->qp_num && got.private_data_len == 56 && !got.srq);
  CHECK(got.initiator_depth == 5 && got.responder_resources == 3 && got.flow_control == 1);
  CHECK(got.retry_count == 4 && got.rnr_retry_count == 6);
  CHECK(rdma_get_dst_port(server) == htons(7101) && server->route.path_rec->traffic_class == 104);
  give_qp(server);
  CHECK(!set_byte(server, RDMA_OPTION_ID_ACK_TIMEOUT, 20));
  struct rdma_conn_param offered = {.initiator_depth = 2, .responder_resources = 1,
                                    .flow_control = 1, .retry_count = 7, .rnr_retry_count = 5};
  CHECK(!rdma_accept(server, &offered) && server->qp->state == IBV_QPS_RTS);

  got = next(client, RDMA_CM_EVENT_ESTABLISHED, 0).param.conn;
  CHECK(got.qp_num == server->qp->qp_num && got.private_data_len == 196 && got.flow_control == 1);
  CHECK(got.initiator_depth == 1 && got.responder_resources == 2);
  CHECK(got.retry_count == 0 && got.rnr_retry_count == 5 && client->qp->state == IBV_QPS_RTS);
  got = next(server, RDMA_CM_EVENT_ESTABLISHED, 0).param.conn;
  CHECK(!got.private_data && !got.qp_num && !got.initiator_depth && !got.responder_resources);
  FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);

  struct ibv_qp_attr active = query(client->qp), passive = query(server->qp);
  CHECK(active.min_rnr_timer == 0 && active.rnr_retry == 5 && active.retry_cnt == 4);
  CHECK(passive.min_rnr_timer == 0 && passive.rnr_retry == 6 && passive.retry_cnt == 4);
  CHECK(active.timeout == 19 && passive.timeout == 20 && active.ah_attr.grh.traffic_class == 104);

  client = dial(7102, NULL);
  CHECK(next(client, RDMA_CM_EVENT_REJECTED, 8).param.conn.private_data_len == 148);
  CHECK(client->qp->state == IBV_QPS_ERR && !rdma_disconnect(client) && is_silent(client));
}

// Six retries, 655 ms apart, outlast it.
static void late_receive(void) {
  struct pair pair = connected(7110, &(struct rdma_conn_param){.retry_count = 7, .rnr_retry_count = 6});
  send_nothing(pair.client->qp);
  sleep(1);
  receive_nothing(pair.server->qp);
  CHECK(completion(pair.client->send_cq).status == IBV_WC_SUCCESS);
}

static void disconnect(void) {
  struct pair pair = connected(7120, NULL);
  struct ibv_wc wc;
  receive_nothing(pair.server->qp);
  CHECK(!rdma_disconnect(pair.client) && pair.client->qp->state == IBV_QPS_ERR);
  next(pair.server, RDMA_CM_EVENT_DISCONNECTED, 0);
  // Nothing more happens on either side until the server disconnects too.
  CHECK(is_silent(pair.client) && query(pair.server->qp).qp_state == IBV_QPS_RTS);
  CHECK(ibv_poll_cq(pair.server->recv_cq, 1, &wc) == 0);
  double began = seconds();
  CHECK(!rdma_disconnect(pair.server) && pair.server->qp->state == IBV_QPS_ERR);
  CHECK(completion(pair.server->recv_cq).status == IBV_WC_WR_FLUSH_ERR);
  next(pair.client, RDMA_CM_EVENT_DISCONNECTED, 0);
  next(pair.client, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
  CHECK(seconds() - began > 0.5);
  next(pair.server, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
  CHECK(!rdma_disconnect(pair.client) && is_silent(pair.client));

  // Destroying the ID answers as well.
  pair = connected(7121, NULL);
  CHECK(!rdma_disconnect(pair.server));
  next(pair.client, RDMA_CM_EVENT_DISCONNECTED, 0);
  hang_up(pair.client);
  next(pair.server, RDMA_CM_EVENT_DISCONNECTED, 0);
}

// It takes over a minute, so `run` leaves it out.
static void unanswered_disconnect(void) {
  struct pair pair = connected(7130, NULL);
  CHECK(!rdma_disconnect(pair.client));
  next(pair.client, RDMA_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
  next(pair.client, RDMA_CM_EVENT_TIMEWAIT_EXIT, 0);
}

static void withdrawal(void) {
  struct rdma_cm_id *listener = listener_in(RDMA_PS_TCP, 7140, 1), *client = dial(7140, NULL);
  struct rdma_cm_id *server = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0).id;
  hang_up(client);
  // This follows the withdrawal on the wire. The backlog counts only events that are not taken.
  dial(7140, NULL);
  next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
  CHECK(is_silent(server));
  struct rdma_conn_param terms = {.qp_num = 77};
  FAILS(rdma_accept(server, &terms), EINVAL);
  FAILS(rdma_reject(server, NULL, 0), EINVAL);
  CHECK(!rdma_destroy_id(server));
}

static void ports(void) {
  struct rdma_cm_id *first = new_id(RDMA_PS_TCP), *second = new_id(RDMA_PS_TCP);
  CHECK(!bind_to(first, "192.0.2.2", 7150) && !bind_to(new_id(RDMA_PS_UDP), "192.0.2.2", 7150));
  FAILS(bind_to(second, "192.0.2.2", 7150), EADDRINUSE);
  FAILS(bind_to(new_id(RDMA_PS_TCP), "0.0.0.0", 7150), EADDRNOTAVAIL);
  FAILS(set_flag(first, RDMA_OPTION_ID_REUSEADDR, 0), EINVAL);
  CHECK(!set_flag(first, RDMA_OPTION_ID_REUSEADDR, 1) && !set_flag(second, RDMA_OPTION_ID_REUSEADDR, 1));
  CHECK(!bind_to(second, "192.0.2.2", 7150));
  FAILS(rdma_listen(first, 0), EADDRINUSE);
  CHECK(!rdma_destroy_id(second));

  // As an iSER target starts.
  struct rdma_cm_id *four = new_id(RDMA_PS_TCP), *six = new_id(RDMA_PS_TCP);
  CHECK(!bind_to(four, "0.0.0.0", 7151) && !rdma_listen(four, 0));
  FAILS(bind_to(new_id(RDMA_PS_TCP), "::", 7151), EADDRNOTAVAIL);
  CHECK(!set_flag(six, RDMA_OPTION_ID_AFONLY, 1) && !bind_to(six, "::", 7151) && !rdma_listen(six, 0));
  CHECK(rdma_get_local_addr(six)->sa_family == AF_INET6 && rdma_get_src_port(six) == htons(7151));
  FAILS(set_flag(six, RDMA_OPTION_ID_AFONLY, 0), EINVAL);
  dial(7151, NULL);
  next(four, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
  CHECK(!rdma_destroy_id(four));
  struct rdma_cm_event *refusal = expect(dial(7151, NULL)->channel, RDMA_CM_EVENT_REJECTED);
  CHECK(!rdma_ack_cm_event(refusal) && is_silent(six));

  FAILS(set_byte(first, RDMA_OPTION_ID_AFONLY, 1), EINVAL);
  FAILS(set_byte(new_id(RDMA_PS_UDP), RDMA_OPTION_ID_ACK_TIMEOUT, 14), EINVAL);
}

// The ID's QP takes its receives from the ID's SRQ, and the peer is told so.
static void own_srq(void) {
  struct rdma_cm_id *listener = listener_in(RDMA_PS_TCP, 7155, 0), *client = dial(7155, NULL);
  struct rdma_cm_id *server = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0).id;
  struct ibv_srq_init_attr_ex untyped = {.attr = {4, 1, 0}};
  FAILS(rdma_create_srq_ex(server, &untyped), EINVAL);
  CHECK(!rdma_create_srq(server, NULL, &(struct ibv_srq_init_attr){.attr = {4, 1, 0}}));
  give_qp(server);
  CHECK(server->srq->pd == server->pd && server->qp->srq == server->srq);
  CHECK(!ibv_post_srq_recv(server->srq, &(struct ibv_recv_wr){.wr_id = 9}, &(struct ibv_recv_wr *){0}));
  CHECK(!rdma_accept(server, NULL) && next(client, RDMA_CM_EVENT_ESTABLISHED, 0).param.conn.srq);
  send_nothing(client->qp);
  struct ibv_wc wc = completion(server->recv_cq);
  CHECK(wc.status == IBV_WC_SUCCESS && wc.wr_id == 9);
  rdma_destroy_qp(server);
  rdma_destroy_srq(server);
  CHECK(!server->srq);
}

// None of these may log anything.
static void probes(void) {
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
  CHECK(!bind_to(id, "127.0.0.1", 0) && !id->verbs && rdma_get_src_port(id));
  // As libfabric finds its devices.
  struct ifaddrs *each;
  CHECK(!getifaddrs(&each));
  for (; each; each = each->ifa_next) {
    if (each->ifa_addr && each->ifa_addr->sa_family == AF_INET) {
      CHECK(!rdma_bind_addr(new_id(RDMA_PS_TCP), each->ifa_addr) || errno == ENODEV);
    }
  }
  FAILS(set_flag(id, 99, 1), ENOSYS);
  FAILS(rdma_set_option(id, 99, 0, &(int){1}, sizeof(int)), ENOSYS);
}

static void resolve_timeout(void) {
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
  struct sockaddr_in nobody = socket_address("192.0.2.99", 7160);
  CHECK(!bind_to(id, "192.0.2.2", 0));
  double began = seconds();
  CHECK(!rdma_resolve_addr(id, NULL, (void *)&nobody, 3600));
  next(id, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
  // One search by ARP ends after 3 s.
  CHECK(seconds() - began > 3.5);
}

static struct ibv_qp *own_qp(struct rdma_cm_id *id) {
  struct ibv_cq *cq = ibv_create_cq(id->verbs, 4, NULL, NULL, 0);
  struct ibv_qp_init_attr shape = {
      .send_cq = cq, .recv_cq = cq, .cap = {2, 2, 1, 1, 0}, .qp_type = id->qp_type};
  struct ibv_qp *qp = ibv_create_qp(id->pd, &shape);
  CHECK(qp);
  return qp;
}

static void make_ready(struct rdma_cm_id *id, struct ibv_qp *qp) {
  for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
    struct ibv_qp_attr to = {.qp_state = state};
    int mask;
    CHECK(!rdma_init_qp_attr(id, &to, &mask) && !ibv_modify_qp(qp, &to, mask));
  }
}

// The client has had the server's acceptance, and has not answered it.
static struct pair responded(struct rdma_cm_id *listener, struct ibv_qp *qps[2]) {
  struct pair pair = {.client = resolve(new_id(RDMA_PS_TCP), 7170)};
  FAILS(rdma_connect(pair.client, NULL), EINVAL);
  qps[0] = own_qp(pair.client);
  struct rdma_conn_param terms = {.qp_num = qps[0]->qp_num, .srq = 1, .retry_count = 7};
  CHECK(!rdma_connect(pair.client, &terms));
  struct rdma_cm_event event = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
  CHECK(event.param.conn.qp_num == qps[0]->qp_num && event.param.conn.srq);
  FAILS(rdma_init_qp_attr(pair.client, &(struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, &(int){0}), EINVAL);
  make_ready(pair.server = event.id, qps[1] = own_qp(event.id));
  terms.qp_num = qps[1]->qp_num;
  CHECK(!rdma_accept(pair.server, &terms));
  terms = next(pair.client, RDMA_CM_EVENT_CONNECT_RESPONSE, 0).param.conn;
  CHECK(terms.qp_num == qps[1]->qp_num && terms.srq && terms.private_data_len == 196);
  return pair;
}

static void own_qps(void) {
  struct rdma_cm_id *listener = listener_in(RDMA_PS_TCP, 7170, 0);
  struct ibv_qp *qps[2];
  struct pair pair = responded(listener, qps);
  CHECK(!rdma_reject(pair.client, "no", 3));
  CHECK(!strcmp(next(pair.server, RDMA_CM_EVENT_REJECTED, 28).param.conn.private_data, "no"));

  pair = responded(listener, qps);
  make_ready(pair.client, qps[0]);
  CHECK(is_silent(pair.server) && !rdma_establish(pair.client));
  next(pair.server, RDMA_CM_EVENT_ESTABLISHED, 0);
  CHECK(is_silent(pair.client) && !rdma_disconnect(pair.client));
  next(pair.server, RDMA_CM_EVENT_DISCONNECTED, 0);
  // The CM never touches such QPs, so they outlast their connection.
  receive_nothing(qps[1]);
  send_nothing(qps[0]);
  CHECK(!completion(qps[0]->send_cq).status && !completion(qps[1]->recv_cq).status);
}

static struct rdma_cm_id *asked(uint16_t port) {
  struct rdma_cm_id *id = resolve(new_id(RDMA_PS_UDP), port);
  CHECK(!rdma_connect(id, &(struct rdma_conn_param){.private_data = "who?", .private_data_len = 5}));
  return id;
}

static void datagrams(void) {
  struct rdma_cm_id *listener = listener_in(RDMA_PS_UDP, 7180, 0);
  listener_in(RDMA_PS_TCP, 7181, 0);
  next(asked(7181), RDMA_CM_EVENT_UNREACHABLE, 1);

  struct rdma_cm_id *client = asked(7180);
  struct rdma_cm_event event = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
  CHECK(event.param.ud.private_data_len == 180 && !strcmp(event.param.ud.private_data, "who?"));
  CHECK(event.id->qp_type == IBV_QPT_UD && rdma_get_dst_port(event.id) == rdma_get_src_port(client));
  CHECK(!rdma_reject(event.id, "no", 3));
  CHECK(!strcmp(next(client, RDMA_CM_EVENT_UNREACHABLE, 2).param.ud.private_data, "no"));

  client = asked(7180);
  struct rdma_cm_id *server = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0).id;
  struct ibv_qp_init_attr shape = {.cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_UD};
  CHECK(!rdma_create_qp(server, NULL, &shape) && server->qp->state == IBV_QPS_RTS);
  CHECK(!rdma_accept(server, &(struct rdma_conn_param){.private_data = "me", .private_data_len = 3}));
  struct rdma_ud_param found = next(client, RDMA_CM_EVENT_ESTABLISHED, 0).param.ud;
  CHECK(found.qp_num == server->qp->qp_num && is_silent(server));
  CHECK(found.qkey == RDMA_UDP_QKEY && query(server->qp).qkey == RDMA_UDP_QKEY);
  CHECK(found.private_data_len == 136 && !strcmp(found.private_data, "me"));
  CHECK(!memcmp(&found.ah_attr.grh.dgid, &server->route.addr.addr.ibaddr.sgid, 16));
  CHECK(ibv_create_ah(client->pd, &found.ah_attr));

  struct rdma_addrinfo *info, hints = {.ai_port_space = RDMA_PS_UDP};
  CHECK(!rdma_getaddrinfo("192.0.2.2", "7180", &hints, &info) && info->ai_qp_type == IBV_QPT_UD);
  rdma_freeaddrinfo(info);
}

// As rsocket does, it puts one CQ in both of the ID's fields. Then it gives up before connecting.
static void preset_cq(void) {
  struct rdma_cm_id *id = resolve(new_id(RDMA_PS_TCP), 7200);
  struct ibv_cq *cq = id->send_cq = id->recv_cq = ibv_create_cq(id->verbs, 4, NULL, NULL, 0);
  struct ibv_qp_init_attr shape = {.cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_RC};
  CHECK(!rdma_create_qp(id, NULL, &shape) && shape.send_cq == cq && id->recv_cq == cq);
  receive_nothing(id->qp);
  FAILS(rdma_disconnect(id), EINVAL);
  CHECK(completion(cq).status == IBV_WC_WR_FLUSH_ERR);
  rdma_destroy_qp(id);
  CHECK(!id->send_cq && !id->recv_cq && !rdma_destroy_id(id));

  struct rdma_addrinfo *list = calloc(1, sizeof *list);
  list->ai_next = calloc(1, sizeof *list);
  list->ai_next->ai_src_addr = calloc(1, sizeof(struct sockaddr_storage));
  rdma_freeaddrinfo(list);
}

// The client takes the server's depth, and its timeout of 0 is not the server's.
static void generous_server(void) {
  struct rdma_cm_id *listener = listener_in(RDMA_PS_TCP, 7201, 0), *client = new_id(RDMA_PS_TCP);
  CHECK(!set_byte(client, RDMA_OPTION_ID_ACK_TIMEOUT, 0));
  give_qp(resolve(client, 7201));
  CHECK(!rdma_connect(client, &(struct rdma_conn_param){.initiator_depth = 1}));
  struct rdma_cm_event *request = expect(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
  struct rdma_cm_id *server = request->id;
  server->event = request;
  give_qp(server);
  CHECK(!rdma_accept(server, &(struct rdma_conn_param){.responder_resources = 4}));
  CHECK(server->event == request && !rdma_ack_cm_event(request));
  server->event = NULL;
  CHECK(next(client, RDMA_CM_EVENT_ESTABLISHED, 0).param.conn.initiator_depth == 4);
  CHECK(query(client->qp).max_rd_atomic == 4);
  CHECK(query(client->qp).timeout == 0 && query(server->qp).timeout != 0);
}

static void *await_request(void *listener) {
  struct rdma_cm_id *id;
  rdma_get_request(listener, &id);
  return NULL;
}

static void cancellation(void) {
  struct rdma_cm_id *listener;
  CHECK(!rdma_create_id(NULL, &listener, NULL, RDMA_PS_TCP));
  CHECK(!bind_to(listener, "192.0.2.2", 7202) && !rdma_listen(listener, 0));
  pthread_t thread;
  void *outcome;
  CHECK(!pthread_create(&thread, NULL, await_request, listener) && !usleep(100000));
  CHECK(!pthread_cancel(thread) && !pthread_join(thread, &outcome) && outcome == PTHREAD_CANCELED);
  CHECK(!rdma_destroy_id(listener));
}

static struct pair last_pair;

static void send_last_message(void) {
  send_nothing(last_pair.client->qp);
  if (completion(last_pair.client->send_cq).status || rdma_disconnect(last_pair.client)) _exit(1);
  if (!is_readable(last_pair.server->channel->fd, 20000)) _exit(1);
}

// The handler is registered before the first use of a card, so this must be a process's first check.
static void exit_handler(void) {
  CHECK(!atexit(send_last_message));
  last_pair = connected(7203, NULL);
  receive_nothing(last_pair.server->qp);
}

// One of two processes. It holds port 7190, and shares 7191.
static void survivor(void) {
  struct rdma_cm_id *listener = new_id(RDMA_PS_TCP), *sharer = new_id(RDMA_PS_TCP);
  CHECK(!bind_to(new_id(RDMA_PS_TCP), "192.0.2.2", 7190) && !bind_to(sharer, "192.0.2.2", 7191));
  CHECK(!set_flag(sharer, RDMA_OPTION_ID_REUSEADDR, 1));
  CHECK(!bind_to(listener, "192.0.2.2", 7192) && !rdma_listen(listener, 0));
  puts("ready");
  struct rdma_cm_id *server = next(listener, RDMA_CM_EVENT_CONNECT_REQUEST, 0).id;
  give_qp(server);
  CHECK(!rdma_accept(server, NULL));
  next(server, RDMA_CM_EVENT_ESTABLISHED, 0);
  next(server, RDMA_CM_EVENT_DISCONNECTED, 0);
  // Linux may free the dead one's port a moment later.
  for (int tries = 0; rdma_listen(sharer, 0); tries++) CHECK(tries < 100 && !usleep(20000));
}

// The other, on the same card. It dies with a QP of its own connected, and runs no exit handler.
static void victim(void) {
  struct rdma_cm_id *id = new_id(RDMA_PS_TCP);
  FAILS(bind_to(id, "192.0.2.2", 7190), EADDRINUSE);
  CHECK(!set_flag(id, RDMA_OPTION_ID_REUSEADDR, 1) && !bind_to(id, "192.0.2.2", 7191));
  FAILS(rdma_listen(id, 0), EADDRINUSE);
  struct ibv_qp *qp = own_qp(id = resolve(new_id(RDMA_PS_TCP), 7192));
  CHECK(!rdma_connect(id, &(struct rdma_conn_param){.qp_num = qp->qp_num}));
  next(id, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
  make_ready(id, qp);
  CHECK(!rdma_establish(id));
  _exit(9);
}

int main(int count, char **names) {
  static const struct check checks[] = {
      NAMED(fields), NAMED(late_receive), NAMED(disconnect), NAMED(unanswered_disconnect),
      NAMED(ports), NAMED(withdrawal), NAMED(probes), NAMED(resolve_timeout), NAMED(own_qps),
      NAMED(own_srq), NAMED(datagrams), NAMED(survivor), NAMED(preset_cq), NAMED(generous_server),
      NAMED(cancellation), NAMED(exit_handler), NAMED(victim), {0}};
  return run_checks(checks, count, names);
}
