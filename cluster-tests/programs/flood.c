/* A sender that is faster than its receiver. Needs two ranks. */
#include <sys/resource.h>

#include "check.h"

enum { ROUNDS = 500000, INTS = 256, GROWTH_LIMIT_KIB = 128 * 1024 };

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void look_for_something_else(void) {
    int found;
    MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
}

static void flood_arrives_in_order_and_memory_levels_off(void) {
    int data[INTS] = {0};
    CHECK_EQ(size, 2);
    MPI_Barrier(WORLD);
    long before_kib = peak_kib();
    for (double start = MPI_Wtime(); rank == 1 && MPI_Wtime() < start + 0.5;)
        look_for_something_else();
    for (int round = 0; round < ROUNDS; round++) {
        if (rank == 0) {
            data[0] = data[INTS - 1] = round;
            MPI_Send(data, INTS, MPI_INT, 1, 0, WORLD);
        } else {
            look_for_something_else();
            MPI_Recv(data, INTS, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(data[0] == round && data[INTS - 1] == round);
        }
    }
    long growth_kib = peak_kib() - before_kib;
    if (growth_kib > GROWTH_LIMIT_KIB) FAIL("memory grew by %ld KiB", growth_kib);
}

MAIN(CASE(flood_arrives_in_order_and_memory_levels_off))
