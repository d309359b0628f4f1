/* Communicators in great numbers. */
#include "heap.h"

static void hundred_thousand_are_alive_at_once_and_apart(void) {
    enum { N = 100000 };
    MPI_Comm *comms = (MPI_Comm *)blank(N * sizeof *comms);
    for (int i = 0; i < N; i++)
        if (i % 10) MPI_Comm_dup(comms[i / 2], &comms[i]);
        else MPI_Comm_split(WORLD, 0, 0, &comms[i]);
    for (int i = 0; i < N; i++) MPI_Send(&i, 1, MPI_INT, next, 0, comms[i]);
    for (int i = N - 1, got; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, prev, 0, comms[i], MPI_STATUS_IGNORE);
        CHECK_EQ(got, i);
        MPI_Comm_free(&comms[i]);
    }
    free(comms);
}

static void cycle(int times) {
    for (int i = 0; i < times; i++) {
        MPI_Comm comm;
        if (i % 10) MPI_Comm_dup(WORLD, &comm);
        else MPI_Comm_split(WORLD, 0, -rank, &comm);
        if (i % 10 < 2) MPI_Barrier(comm);
        MPI_Comm_free(&comm);
    }
}

/* Leaking even one allocation in each cycle would add up to megabytes. */
static void million_cycles_leak_nothing(void) {
    cycle(10000);
    long long before = heap_bytes();
    cycle(1000000);
    if (heap_bytes() - before > 256 * 1024) FAIL("the heap grew by %lld bytes", heap_bytes() - before);
}

MAIN(CASE(million_cycles_leak_nothing), CASE(hundred_thousand_are_alive_at_once_and_apart))
