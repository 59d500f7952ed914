// A program that links neither library, and looks each function up by its version, as NCCL does.
//
// Usage: loaded LIBIBVERBS LIBRDMACM <SYMBOLS
// Each line of SYMBOLS is a function and its version. Then it prints the device that has 192.0.2.2.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <sys/stat.h>

#include "rig.h"

#define LOOK_UP(library, name, version) ((typeof(&name))dlvsym(library, #name, version))

// What `stat` was up to glibc 2.32.
int old_stat(int version, const char *path, struct stat *status);
#ifdef __x86_64__
__asm__(".symver old_stat, __xstat@GLIBC_2.2.5");
#else
__asm__(".symver old_stat, __xstat@GLIBC_2.17");
#endif

int main(int count, char **names) {
  struct stat status;
  CHECK(count == 3 && !dlerror() && !old_stat(0, "/dev/infiniband/rdma_cm", &status));
  void *verbs = dlopen(names[1], RTLD_NOW), *cm = dlopen(names[2], RTLD_NOW | RTLD_DEEPBIND);
  CHECK(verbs && cm);
  char name[64], version[64];
  int symbols = 0;
  for (; scanf("%63s %63s", name, version) == 2; symbols++) {
    void *library = *version == 'I' ? verbs : cm, *found = dlvsym(library, name, version);
    if (!found) fprintf(stderr, "there is no %s@%s\n", name, version);
    CHECK(found && found == dlsym(library, name));
  }
  CHECK(symbols > 140);

  // What one library makes, the other takes.
  struct rdma_cm_id *id;
  struct sockaddr_in address = socket_address("192.0.2.2", 0);
  struct ibv_device **devices = LOOK_UP(verbs, ibv_get_device_list, "IBVERBS_1.1")(&count);
  CHECK(count == 2 && !LOOK_UP(cm, rdma_create_id, "RDMACM_1.0")(NULL, &id, NULL, RDMA_PS_TCP));
  CHECK(!LOOK_UP(cm, rdma_bind_addr, "RDMACM_1.0")(id, (void *)&address) && id->verbs->device == devices[1]);
  CHECK(LOOK_UP(verbs, ibv_alloc_pd, "IBVERBS_1.1")(id->verbs));
  puts(LOOK_UP(verbs, ibv_get_device_name, "IBVERBS_1.1")(devices[1]));
  return dlclose(cm) || dlclose(verbs);
}
