/* Collectives that are called so often that the ranks of a host use shared memory, while some rank is late. */
#define _GNU_SOURCE
#include <unistd.h>

#include "check.h"

/* Longer than a waiting rank polls, so that the others sleep. */
enum { LATE_MICROSECONDS = 30000, MOST_COUNT = 300000 };

static int sent[MOST_COUNT], received[MOST_COUNT];

/* The same sequence on every rank. */
static int random_below(int end) {
    static uint64_t state = 1;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (int)((state >> 33) % (uint64_t)end);
}

static int datum(int owner, int index, int call) { return owner * 7 + index * 3 + call; }

static int total(int index, int call) { return size * datum(0, index, call) + 7 * size * (size - 1) / 2; }

enum operation { BCAST, REDUCE, ALLREDUCE, REDUCE_SCATTER, ALLGATHER, ALLTOALL, BARRIER, OPERATIONS };

static void check_call(enum operation operation, int count, int root) {
    static int call;
    int block = (count + size - 1) / size;
    call++;
    for (int i = 0; i < block * size; i++) sent[i] = datum(rank, i, call);
    switch (operation) {
    case BCAST:
        MPI_Bcast(sent, count, MPI_INT, root, WORLD);
        for (int i = 0; i < count; i++) CHECK_EQ(sent[i], datum(root, i, call));
        break;
    case REDUCE:
        MPI_Reduce(sent, received, count, MPI_INT, MPI_SUM, root, WORLD);
        for (int i = 0; rank == root && i < count; i++) CHECK_EQ(received[i], total(i, call));
        break;
    case ALLREDUCE:
        MPI_Allreduce(MPI_IN_PLACE, sent, count, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < count; i++) CHECK_EQ(sent[i], total(i, call));
        break;
    case REDUCE_SCATTER:
        MPI_Reduce_scatter_block(root % 2 ? sent : MPI_IN_PLACE, root % 2 ? received : sent, block, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < block; i++) CHECK_EQ((root % 2 ? received : sent)[i], total(rank * block + i, call));
        break;
    case ALLGATHER:
        MPI_Allgather(sent, block, MPI_INT, received, block, MPI_INT, WORLD);
        for (int i = 0; i < block * size; i++) CHECK_EQ(received[i], datum(i / block, i % block, call));
        break;
    case ALLTOALL:
        MPI_Alltoall(sent, block, MPI_INT, received, block, MPI_INT, WORLD);
        for (int i = 0; i < block * size; i++) CHECK_EQ(received[i], datum(i / block, rank * block + i % block, call));
        break;
    default:
        MPI_Barrier(WORLD);
    }
}

static int shared_mappings(void) {
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[512]; fgets(line, sizeof line, maps);) found += strstr(line, "weft-shared") != NULL;
    fclose(maps);
    return found;
}

static void memory_comes_with_the_calls_and_goes_with_the_communicator(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Barrier(comm);
    int before = shared_mappings();
    for (int i = 0; i < 100; i++) MPI_Barrier(comm);
#ifndef OTHER_MPI
    CHECK_EQ(shared_mappings(), before + 1);
#endif
    MPI_Comm_free(&comm);
    CHECK(shared_mappings() <= before);
}

static void any_calls_follow_each_other_while_ranks_are_late(void) {
    for (int i = 0; i < 600; i++) {
        int most = (MOST_COUNT - size) >> random_below(19);
        if (random_below(60 * size) == rank) usleep(LATE_MICROSECONDS);
        check_call(random_below(OPERATIONS), 1 + random_below(most), random_below(size));
    }
}

static void ranks_run_ahead_of_a_late_one_only_as_far_as_there_is_room(void) {
    for (int count = 1; count <= 10000; count *= 100)
        for (enum operation operation = BCAST; operation <= REDUCE; operation++) {
            if (rank == (operation == REDUCE ? 0 : 1)) usleep(LATE_MICROSECONDS);
            for (int i = 0; i < (count > 100 ? 40 : 1200); i++) check_call(operation, count, 0);
        }
}

static void rank_that_waits_in_a_collective_still_receives(void) {
    char *block = rank == 0 ? filled(LONG_BYTES, 1) : blank(LONG_BYTES);
    for (enum operation operation = BCAST; operation < OPERATIONS; operation++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == 1) MPI_Irecv(block, LONG_BYTES, MPI_BYTE, 0, 0, WORLD, &request);
        if (rank == 0) MPI_Ssend(block, LONG_BYTES, MPI_BYTE, 1, 0, WORLD);
        check_call(operation, 10, operation == REDUCE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(rank > 1 || holds(block, LONG_BYTES, 1));
    }
    free(block);
}

MAIN(CASE(memory_comes_with_the_calls_and_goes_with_the_communicator),
     CASE(any_calls_follow_each_other_while_ranks_are_late),
     CASE(ranks_run_ahead_of_a_late_one_only_as_far_as_there_is_room),
     CASE(rank_that_waits_in_a_collective_still_receives))
