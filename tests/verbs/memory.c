// Checks that a key reaches the pages that were registered, and no later mapping at their address.
//
// Usage: memory CHECK..., under `ferronic exec` with two cards.

#define _GNU_SOURCE
#include <gnu/libc-version.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"
#include "rig.h"

enum { PAGE = 4096, SIZE = 4 * PAGE, BYTES = 64, RW = PROT_READ | PROT_WRITE };
// What the program keeps in the registered pages and in later ones, and what the peer writes.
enum { OLD = 'o', NEW = 'n', PEERS = 'p' };

static struct end peer, owner;
static const char constant[BYTES] = "a constant";
static char variable[BYTES] = "a variable";

static char *map(void *place, size_t size, int flags, int fd) {
  flags |= (place ? MAP_FIXED : 0) | (fd < 0 ? MAP_ANONYMOUS : 0);
  char *pages = mmap(place, size, RW, flags, fd, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

static char *anonymous(void *place, size_t size) { return map(place, size, MAP_PRIVATE, -1); }

static char *map_file(int sharing) {
  char name[] = "memory.XXXXXX";
  int fd = mkstemp(name);
  CHECK(fd >= 0 && !unlink(name) && !ftruncate(fd, SIZE));
  char *pages = map(NULL, SIZE, sharing, fd);
  close(fd);
  return pages;
}

static char *attach(void *place) {
  int id = shmget(IPC_PRIVATE, SIZE, 0600);
  char *pages = shmat(id, place, place ? SHM_REMAP : 0);
  CHECK(pages != MAP_FAILED && !shmctl(id, IPC_RMID, NULL));
  return pages;
}

static struct ibv_mr *lend(char *start, size_t size) {
  struct ibv_mr *mr = ibv_reg_mr(owner.pd, memset(start, OLD, size), size, ALL_RIGHTS);
  CHECK(mr);
  return mr;
}

static int holds(const char *bytes, char value) {
  return bytes[0] == value && !memcmp(bytes, bytes + 1, BYTES - 1);
}

// The peer READs or WRITEs at `offset`. Its buffer holds PEERS beforehand.
static int fails(enum ibv_wr_opcode opcode, struct ibv_mr *mr, size_t offset) {
  memset(peer.buffer, PEERS, BYTES);
  struct ibv_send_wr request = rdma(opcode, (uintptr_t)mr->addr + offset, mr->rkey);
  if (!perform(&peer, request, part(&peer, 0, BYTES))) return 0;
  struct end *ends[] = {&peer, &owner};
  for (int n = 0; n < 2; n++) {
    CHECK(!ibv_modify_qp(ends[n]->qp, &(struct ibv_qp_attr){0}, IBV_QP_STATE));
    enter_init(ends[n]->qp);
    aim(ends[n], ends[!n]);
  }
  return 1;
}

// The key reaches `bytes` at `offset`, which hold OLD.
static void reaches(struct ibv_mr *mr, size_t offset, char *bytes) {
  CHECK(!fails(IBV_WR_RDMA_READ, mr, offset) && holds(peer.buffer, OLD));
  CHECK(!fails(IBV_WR_RDMA_WRITE, mr, offset));
  CHECK(!fails(IBV_WR_RDMA_READ, mr, offset) && holds(peer.buffer, PEERS));
  CHECK(!bytes || holds(bytes, PEERS));
}

// Other memory is now at the address of `offset`, and the key must not reach it.
static void misses(struct ibv_mr *mr, size_t offset) {
  char *bytes = memset((char *)mr->addr + offset, NEW, BYTES);
  fails(IBV_WR_RDMA_WRITE, mr, offset);
  // This READ also shows that the WRITE has been placed.
  fails(IBV_WR_RDMA_READ, mr, offset);
  CHECK(holds(bytes, NEW) && !memchr(peer.buffer, NEW, BYTES));
  CHECK(!ibv_dereg_mr(mr));
}

static void unmapped_of(char *pages) {
  struct ibv_mr *mr = lend(pages, SIZE);
  CHECK(!munmap(pages + PAGE, PAGE));
  // A new region at the same address has the new pages.
  struct ibv_mr *again = lend(anonymous(pages + PAGE, PAGE), PAGE);
  reaches(again, 0, pages + PAGE);
  reaches(mr, 0, pages);
  reaches(mr, 2 * PAGE, pages + 2 * PAGE);
  misses(mr, PAGE);
  CHECK(!ibv_dereg_mr(again));
}

static void unmapped(void) {
  unmapped_of(anonymous(NULL, SIZE));
  unmapped_of(map(NULL, SIZE, MAP_SHARED, -1));
  unmapped_of(map_file(MAP_SHARED));
}

static void private_file(void) {
  char *pages = map_file(MAP_PRIVATE);
  struct ibv_mr *mr = ibv_reg_mr(owner.pd, memset(pages, OLD, SIZE), SIZE, ALL_RIGHTS);
  if (!mr) {
    int major, minor;
    FILE *release = fopen("/proc/sys/kernel/osrelease", "r");
    CHECK(fscanf(release, "%d.%d", &major, &minor) == 2 && major * 100 + minor < 607);
    return;
  }
  reaches(mr, 0, pages);
  anonymous(pages, SIZE);
  misses(mr, 0);
}

// Both cards have the pages, and the first to let go must not end the other's watch.
static void replaced(void) {
  char *pages = anonymous(NULL, SIZE);
  struct ibv_mr *other = ibv_reg_mr(peer.pd, pages, SIZE, ALL_RIGHTS), *mr = lend(pages, SIZE);
  CHECK(other && !ibv_dereg_mr(other));
  reaches(mr, 0, pages);
  anonymous(pages, SIZE);
  misses(mr, 0);
}

static void moved(void) {
  char *pages = anonymous(NULL, SIZE), *place = anonymous(NULL, 2 * SIZE);
  struct ibv_mr *mr = lend(pages + PAGE, 2 * PAGE), *buried = lend(place, SIZE);
  CHECK(mremap(pages, SIZE, 2 * SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, place) == place);
  memset(anonymous(pages, SIZE), NEW, SIZE);
  misses(mr, 0);
  misses(buried, 0);
}

// The mapping stays, but its pages do not.
static void moved_out(void) {
  char *pages = anonymous(NULL, SIZE);
  struct ibv_mr *mr = lend(pages, SIZE);
  CHECK(mremap(pages, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL) != MAP_FAILED);
  misses(mr, 0);
}

static void shrunk(void) {
  char *pages = anonymous(NULL, SIZE);
  struct ibv_mr *mr = lend(pages, SIZE);
  CHECK(mremap(pages, SIZE, PAGE, 0) == pages);
  anonymous(pages + PAGE, PAGE);
  reaches(mr, 0, pages);
  misses(mr, PAGE);
}

static void heap_trimmed(void) {
  // `malloc` must not move the break meanwhile.
  CHECK(mallopt(M_TRIM_THRESHOLD, 1 << 30));
  void *volatile room = malloc(100000);
  free(room);
  char *pages = sbrk(SIZE);
  struct ibv_mr *mr = lend(pages, SIZE);
  CHECK(sbrk(-SIZE) == pages + SIZE && sbrk(SIZE) == pages);
  misses(mr, 2 * PAGE);
}

static void freed(void) {
  CHECK(mallopt(M_MMAP_THRESHOLD, 1 << 20));
  char *block = malloc(2 << 20);
  struct ibv_mr *mr = lend(block, 2 << 20);
  free(block);
  anonymous((void *)((uintptr_t)mr->addr & -PAGE), SIZE);
  misses(mr, 0);
}

static void detached(void) {
  char *pages = attach(NULL);
  struct ibv_mr *mr = lend(pages, SIZE);
  reaches(mr, 0, pages);
  CHECK(!shmdt(pages));
  anonymous(pages, SIZE);
  reaches(mr, PAGE, NULL);
  misses(mr, 0);
}

static void attached_over(void) {
  struct ibv_mr *mr = lend(anonymous(NULL, SIZE), SIZE);
  attach(mr->addr);
  misses(mr, 0);
}

// Linux reports neither `SHM_REMAP` nor `shmdt`. What follows them is watched for a new region.
static void attached_then_registered(void) {
  char *pages = anonymous(NULL, 2 * SIZE);
  struct ibv_mr *mr = lend(pages, 2 * SIZE);
  CHECK(!shmdt(attach(pages)));
  struct ibv_mr *again = lend(anonymous(pages, SIZE), PAGE);
  reaches(again, 0, pages);
  reaches(mr, SIZE, pages + SIZE);
  misses(mr, PAGE);
  CHECK(!ibv_dereg_mr(again));
}

// After `SHM_REMAP` and `shmdt`, a mapping that is watched already moves in.
static void attached_then_moved_over(void) {
  char *pages = anonymous(NULL, SIZE), *other = anonymous(NULL, SIZE);
  struct ibv_mr *mr = lend(pages, SIZE), *mover = lend(other, SIZE);
  CHECK(!shmdt(attach(pages)));
  CHECK(mremap(other, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, pages) == pages);
  misses(mr, 0);
  CHECK(!ibv_dereg_mr(mover));
}

static void discarded(void) {
  char *pages = anonymous(NULL, SIZE), *shared = map(NULL, SIZE, MAP_SHARED, -1);
  struct ibv_mr *mr = lend(pages, SIZE), *kept = lend(shared, SIZE);
  CHECK(!madvise(pages, PAGE, MADV_DONTNEED) && !madvise(shared, PAGE, MADV_DONTNEED));
  reaches(mr, PAGE, pages + PAGE);
  misses(mr, 0);
  reaches(kept, 0, shared);
  CHECK(!ibv_dereg_mr(kept));
}

// One region has a private half and a shared one, which it keeps through a fork and `mprotect`.
static void kept(void) {
  char *pages = anonymous(NULL, SIZE);
  map(pages + SIZE / 2, SIZE / 2, MAP_SHARED, -1);
  struct ibv_mr *mr = lend(pages, SIZE);
  if (!fork()) _exit(munmap(pages, SIZE));
  CHECK(wait(NULL) > 0 && !mprotect(pages, SIZE, PROT_READ));
  reaches(mr, SIZE / 2 - BYTES / 2, pages + SIZE / 2 - BYTES / 2);
  CHECK(!ibv_dereg_mr(mr));
}

static void statics(void) {
  struct ibv_mr *text = ibv_reg_mr(owner.pd, (void *)constant, BYTES, IBV_ACCESS_REMOTE_READ);
  CHECK(text && !fails(IBV_WR_RDMA_READ, text, 0) && !strcmp(peer.buffer, constant));
  struct ibv_mr *mr = lend(variable, BYTES);
  reaches(mr, 0, variable);
  CHECK(!ibv_dereg_mr(mr) && !ibv_dereg_mr(text));
}

// The region is read-only, since registering it for writes would allocate every page.
static void large(void) {
  char *pages = anonymous(NULL, 1 << 30);
  memset(pages + (1 << 30) - BYTES, OLD, BYTES);
  struct ibv_mr *mr = ibv_reg_mr(owner.pd, pages, 1 << 30, IBV_ACCESS_REMOTE_READ);
  CHECK(mr && !fails(IBV_WR_RDMA_READ, mr, (1 << 30) - BYTES) && holds(peer.buffer, OLD));
  anonymous(pages, 1 << 30);
  misses(mr, 1 << 29);
  CHECK(!munmap(pages, 1 << 30));
}

// They hold more than the usual `ulimit -l`.
static void many(void) {
  enum { COUNT = 1000, STRIDE = 2 * SIZE };
  static struct ibv_mr *regions[COUNT];
  char *pages = anonymous(NULL, COUNT * STRIDE);
  for (int n = 0; n < COUNT; n++) regions[n] = lend(pages + n * STRIDE, SIZE);
  anonymous(pages, PAGE);
  misses(regions[0], 0);
  reaches(regions[COUNT - 1], 0, regions[COUNT - 1]->addr);
  for (int n = 1; n < COUNT; n++) CHECK(!ibv_dereg_mr(regions[n]));
}

enum { STREAM = 64 * PAGE };

// Starts a WRITE of STREAM bytes, and returns once the first has arrived.
static void start_stream(struct ibv_mr *source, struct ibv_mr *target) {
  struct ibv_sge data = {(uintptr_t)source->addr, STREAM, source->lkey};
  struct ibv_send_wr request = rdma(IBV_WR_RDMA_WRITE, (uintptr_t)target->addr, target->rkey), *bad;
  request.sg_list = &data;
  request.num_sge = 1;
  request.send_flags = IBV_SEND_SIGNALED;
  CHECK(!ibv_post_send(peer.qp, &request, &bad));
  while (*(volatile char *)target->addr == OLD) continue;
}

static struct ibv_mr *stream_source(void) {
  char *pages = memset(anonymous(NULL, STREAM), PEERS, STREAM);
  for (int n = 0; n < STREAM; n += 251) pages[n + 1] = n;
  struct ibv_mr *mr = ibv_reg_mr(peer.pd, pages, STREAM, 0);
  CHECK(mr);
  return mr;
}

// A WRITE goes on around a page that is gone, and one that is write-protected.
static void gapped(void) {
  char *pages = anonymous(NULL, STREAM);
  struct ibv_mr *source = stream_source(), *mr = lend(pages, STREAM);
  anonymous(pages + PAGE, PAGE);
  CHECK(!mprotect(pages + 3 * PAGE, PAGE, PROT_READ));
  start_stream(source, mr);
  CHECK(next_completion(&peer).status == IBV_WC_SUCCESS && !fails(IBV_WR_RDMA_READ, mr, 0));
  CHECK(!memcmp(pages, source->addr, PAGE) && !memchr(pages + PAGE, PEERS, PAGE));
  CHECK(!memcmp(pages + 2 * PAGE, source->addr + 2 * PAGE, STREAM - 2 * PAGE));
  CHECK(!ibv_dereg_mr(mr) && !ibv_dereg_mr(source));
}

// The pages are replaced while a WRITE is landing in them.
static void racing(void) {
  struct ibv_mr *source = stream_source();
  char *pages = anonymous(NULL, STREAM);
  for (int n = 0; n < 30; n++) {
    struct ibv_mr *mr = lend(pages, STREAM);
    start_stream(source, mr);
    for (volatile int spins = n * 600; spins; spins--) continue;
    anonymous(pages, STREAM);
    CHECK(next_completion(&peer).status == IBV_WC_SUCCESS && !ibv_dereg_mr(mr));
    CHECK(!memchr(pages, PEERS, STREAM));
  }
  CHECK(!ibv_dereg_mr(source));
}

// A program that is stopped in the middle of a WRITE, as in a debugger, still gets all of it.
static void stopped(void) {
  struct ibv_mr *source = stream_source(), *mr = lend(anonymous(NULL, STREAM), STREAM);
  char command[64];
  sprintf(command, "read _; sleep 1; kill -CONT %d", getpid());
  FILE *waker = popen(command, "w");
  start_stream(source, mr);
  CHECK(waker && fputs("\n", waker) >= 0 && !fflush(waker) && !raise(SIGSTOP) && !pclose(waker));
  CHECK(next_completion(&peer).status == IBV_WC_SUCCESS && !fails(IBV_WR_RDMA_READ, mr, 0));
  CHECK(!memcmp(mr->addr, source->addr, STREAM));
  reaches(mr, 0, memset(mr->addr, OLD, BYTES));
  CHECK(!ibv_dereg_mr(mr) && !ibv_dereg_mr(source));
}

static atomic_int is_done;

static void *discard_repeatedly(void *page) {
  while (!is_done) CHECK(!madvise(page, PAGE, MADV_DONTNEED) && !usleep(20));
  return NULL;
}

static void *discard_incessantly(void *page) {
  while (!is_done) CHECK(!madvise(page, PAGE, MADV_DONTNEED));
  return NULL;
}

// Data flows while other threads keep changing the same mapping, and keys keep to their pages.
static void amid_changes(void *(*change)(void *), int count, int rounds) {
  char *pages = anonymous(NULL, SIZE);
  struct ibv_mr *mr = lend(pages, PAGE);
  pthread_t threads[count];
  is_done = 0;
  for (int n = 0; n < count; n++) CHECK(!pthread_create(threads + n, NULL, change, pages + PAGE));
  for (int n = 0; n < rounds; n++) {
    reaches(mr, n * BYTES, pages + n * BYTES);
    struct ibv_mr *old = lend(pages + 2 * PAGE, PAGE);
    struct ibv_mr *again = lend(anonymous(pages + 2 * PAGE, PAGE), PAGE);
    reaches(again, 0, again->addr);
    misses(old, 0);
    CHECK(!ibv_dereg_mr(again));
  }
  is_done = 1;
  for (int n = 0; n < count; n++) CHECK(!pthread_join(threads[n], NULL));
  CHECK(!ibv_dereg_mr(mr));
}

static void busy(void) { amid_changes(discard_repeatedly, 2, 8); }

// At every moment, one of these threads is in the middle of a change.
static void crowded(void) { amid_changes(discard_incessantly, 12, 1); }

// A part of a huge page, if the machine has one to spare.
// It needs two free huge pages, so tests/verbs/run leaves it out.
static void huge(void) {
  int kinds[] = {MAP_PRIVATE, MAP_SHARED};
  for (int n = 0; n < 2; n++) {
    char *pages = mmap(NULL, 2 << 20, RW, kinds[n] | MAP_ANONYMOUS | MAP_HUGETLB, -1, 0);
    CHECK(pages != MAP_FAILED);
    struct ibv_mr *mr = lend(pages + PAGE, PAGE);
    reaches(mr, 0, pages + PAGE);
    anonymous(pages, 2 << 20);
    misses(mr, 0);
  }
}

static int has_userfaultfd(void) {
  for (int fd = 0; fd < 128; fd++) {
    char path[32], target[32] = "";
    sprintf(path, "/proc/self/fd/%d", fd);
    if (readlink(path, target, sizeof target - 1) > 0 && strstr(target, "userfaultfd")) return 1;
  }
  return 0;
}

static void *fork_repeatedly(void *unused) {
  for (int n = 0, status; n < 300; n++) {
    if (!fork()) _exit(has_userfaultfd());
    CHECK(wait(&status) > 0 && status == 0);
  }
  is_done = 1;
  return unused;
}

// No child gets a copy of the userfaultfd that another thread is handing over.
static void forking(void) {
  char *pages = anonymous(NULL, SIZE);
  pthread_t thread;
  is_done = 0;
  CHECK(!pthread_create(&thread, NULL, fork_repeatedly, NULL));
  while (!is_done) CHECK(!ibv_dereg_mr(lend(pages, SIZE)));
  CHECK(!pthread_join(thread, NULL));
}

// It leaves the later checks without `/proc`.
static void jailed(void) {
  CHECK(!chroot("."));
  char *pages = anonymous(NULL, SIZE);
  struct ibv_mr *mr = lend(pages, SIZE);
  reaches(mr, 0, pages);
  CHECK(!ibv_dereg_mr(mr));
}

// It needs root, so `make root-test` runs it.
static void unprivileged(void) {
  enum { NOBODY = 65534 };
  CHECK(!setgid(NOBODY) && !setuid(NOBODY));
  unmapped_of(anonymous(NULL, SIZE));
  unmapped_of(map(NULL, SIZE, MAP_SHARED, -1));
  racing();
}

// As a container's policy may. It cannot be undone.
static void deny(int call) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
  CHECK(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
  CHECK(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}));
}

// Private memory that the program could give up is refused, until the user accepts the risk.
static void refuses_private_memory(void) {
  char *pages = anonymous(NULL, SIZE);
  map(pages, PAGE, MAP_SHARED, -1);
  CHECK(!ibv_reg_mr(owner.pd, pages, SIZE, ALL_RIGHTS) && errno == EPERM);
  statics();
  detached();
  CHECK(!setenv("FERRONIC_ALLOW_UNWATCHED_MEMORY", "1", 1));
  reaches(lend(pages, SIZE), PAGE, pages + PAGE);
}

static void no_userfaultfd(void) {
  deny(SYS_userfaultfd);
  // `dlclose` could unmap a library's data.
  CHECK(!ibv_reg_mr(owner.pd, (void *)gnu_get_libc_version(), 1, 0) && errno == EPERM);
  refuses_private_memory();
}

// `main` has denied it, since the first registration makes the ring. Memory is still watched.
static void no_io_uring(void) {
  CHECK(ibv_reg_mr(owner.pd, anonymous(NULL, SIZE), SIZE, IBV_ACCESS_REMOTE_READ));
  refuses_private_memory();
  replaced();
}

int main(int count, char **names) {
  static const struct check checks[] = {
      NAMED(unmapped), NAMED(private_file), NAMED(replaced), NAMED(moved), NAMED(moved_out),
      NAMED(shrunk), NAMED(heap_trimmed), NAMED(freed), NAMED(detached), NAMED(attached_over),
      NAMED(attached_then_registered), NAMED(attached_then_moved_over), NAMED(discarded),
      NAMED(kept), NAMED(statics), NAMED(large), NAMED(many), NAMED(gapped), NAMED(racing),
      NAMED(stopped), NAMED(busy), NAMED(crowded), NAMED(huge), NAMED(forking), NAMED(jailed),
      NAMED(unprivileged), NAMED(no_userfaultfd), NAMED(no_io_uring), {0}};
  if (count > 1 && !strcmp(names[1], "no_io_uring")) deny(SYS_io_uring_setup);
  open_pair(&peer, &owner, IBV_QPT_RC);
  return run_checks(checks, count, names);
}
