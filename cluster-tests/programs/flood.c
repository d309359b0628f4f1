/* 2 GB of short sends, from every rank but two to rank 0, which waits for rank 1 meanwhile. */
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

enum { MESSAGES = 2000000, INTS = 256, GROWTH_LIMIT_KIB = 128 * 1024, HELD_UP_SECONDS = 2 };
enum tag { FLOOD, GO };

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

static void send_flood(int rounds) {
    int data[INTS] = {0};
    for (int round = 0; round < rounds; round++) {
        data[0] = data[INTS - 1] = round;
        MPI_Send(data, INTS, MPI_INT, 0, FLOOD, WORLD);
    }
}

static void receive_flood(int messages) {
    int data[INTS], *due = calloc(size, sizeof *due);
    MPI_Status status;
    MPI_Recv(NULL, 0, MPI_INT, 1, GO, WORLD, MPI_STATUS_IGNORE);
    while (messages-- > 0) {
        MPI_Recv(data, INTS, MPI_INT, MPI_ANY_SOURCE, FLOOD, WORLD, &status);
        CHECK(data[0] == due[status.MPI_SOURCE]++ && data[INTS - 1] == data[0]);
    }
    free(due);
}

static void flood_arrives_in_order_and_memory_levels_off(void) {
    CHECK(size > 2);
    const int senders = size - 2, rounds = MESSAGES / senders;
    MPI_Barrier(WORLD);
    long before_kib = peak_kib();
    if (rank == 1) {
        sleep(HELD_UP_SECONDS);
        MPI_Send(NULL, 0, MPI_INT, 0, GO, WORLD);
    }
    if (rank == 0) receive_flood(rounds * senders);
    if (rank > 1) send_flood(rounds);
    long growth_kib = peak_kib() - before_kib;
    if (growth_kib > GROWTH_LIMIT_KIB) FAIL("memory grew by %ld KiB", growth_kib);
}

MAIN(CASE(flood_arrives_in_order_and_memory_levels_off))
