/* A sender that is faster than its receiver. Needs two ranks. */
#include <sys/resource.h>

#include "check.h"

enum { ROUNDS = 500000, INTS = 256, GROWTH_LIMIT_KIB = 128 * 1024 };
enum tag { FLOOD, GO };
static const double HELD_UP_SECONDS = 0.3;

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* The receiver takes nothing until it is told that the sender is held up, or has sent it all. */
static void send_flood(void) {
    int data[INTS] = {0}, told = 0;
    for (int round = 0; round < ROUNDS; round++) {
        int done = 0;
        MPI_Request request;
        data[0] = data[INTS - 1] = round;
        MPI_Isend(data, INTS, MPI_INT, 1, FLOOD, WORLD, &request);
        for (double start = MPI_Wtime(); !told && !done && MPI_Wtime() < start + HELD_UP_SECONDS;)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        if (!told && (!done || round == ROUNDS - 1)) {
            MPI_Send(NULL, 0, MPI_INT, 1, GO, WORLD);
            told = 1;
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void receive_flood(void) {
    int data[INTS];
    MPI_Recv(NULL, 0, MPI_INT, 0, GO, WORLD, MPI_STATUS_IGNORE);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Recv(data, INTS, MPI_INT, 0, FLOOD, WORLD, MPI_STATUS_IGNORE);
        CHECK(data[0] == round && data[INTS - 1] == round);
    }
}

static void flood_arrives_in_order_and_memory_levels_off(void) {
    CHECK_EQ(size, 2);
    MPI_Barrier(WORLD);
    long before_kib = peak_kib();
    if (rank == 0) send_flood();
    else receive_flood();
    long growth_kib = peak_kib() - before_kib;
    if (growth_kib > GROWTH_LIMIT_KIB) FAIL("memory grew by %ld KiB", growth_kib);
}

MAIN(CASE(flood_arrives_in_order_and_memory_levels_off))
