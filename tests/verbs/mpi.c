// An MPI program that checks every byte. Each rank prints how many it has sent to the other card.
//
// Ranks 0 and 1 are on one card, and 2 and 3 on the other.

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { RANKS = 4, LONGEST = 70000 };

static int rank;

static void check(int condition, const char *what) {
  if (condition) return;
  fprintf(stderr, "rank %d: wrong %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static unsigned char byte_of(int from, int to, int length, int place) {
  return (from * 67 + to * 29 + length + place + place / 251) % 256;
}

// Every rank sends to every other at once. Returns the bytes that were for the other card.
static int exchange(int length) {
  static unsigned char out[RANKS][LONGEST], in[RANKS][LONGEST];
  MPI_Request requests[2 * RANKS];
  int count = 0, across = 0;
  for (int peer = 0; peer < RANKS; peer++) {
    if (peer == rank) continue;
    for (int place = 0; place < length; place++) out[peer][place] = byte_of(rank, peer, length, place);
    MPI_Irecv(in[peer], length, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
    MPI_Isend(out[peer], length, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests[count++]);
    across += peer / 2 == rank / 2 ? 0 : length;
  }
  MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
  for (int peer = 0; peer < RANKS; peer++) {
    for (int place = 0; peer != rank && place < length; place++) {
      check(in[peer][place] == byte_of(peer, rank, length, place), "byte");
    }
  }
  return across;
}

int main(int count, char **words) {
  int size, sum, across = 0;
  MPI_Init(&count, &words);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  check(size == RANKS, "number of ranks");
  // These go inline, by a copy, and by rendezvous.
  const int lengths[] = {8, 3000, LONGEST};
  for (int n = 0; n < 3; n++) across += exchange(lengths[n]);
  MPI_Allreduce(&(int){1 << rank}, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  check(sum == 15, "sum");
  printf("rank %d is right, and sent %d bytes across\n", rank, across);
  return MPI_Finalize();
}
