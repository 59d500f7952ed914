// Preloaded into a server: reports each fdatasync, and holds it for as long as $SYNC_GATE exists.
#define _GNU_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

int fdatasync(int fd) {
  fputs("[sync]\n", stderr);
  while (access(getenv("SYNC_GATE"), F_OK) == 0) usleep(10000);
  return syscall(SYS_fdatasync, fd);
}
