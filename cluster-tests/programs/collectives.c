/* Barrier, broadcast and allreduce, blocking and not. */
#include <time.h>

#include "check.h"

static const int COUNTS[] = {0, 1, 7, 1000, 150001};

/* Unlike MPI_Wtime, this is one clock for all the ranks of a host. */
static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void nobody_leaves_a_barrier_before_all_have_come(void) {
    for (int late = 0; late < size; late++) {
        if (rank == late) nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
        int64_t came = now_ns();
        MPI_Barrier(WORLD);
        int64_t left = now_ns();
        MPI_Bcast(&came, 1, MPI_INT64_T, late, WORLD);
        CHECK(left >= came);
    }
}

static void ibarrier_is_not_done_before_all_have_come(void) {
    int done = 0;
    MPI_Request request;
    if (rank == 0) {
        for (int from = 1; from < size; from++)
            MPI_Recv(NULL, 0, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Ibarrier(WORLD, &request);
    } else {
        MPI_Ibarrier(WORLD, &request);
        for (int i = 0; i < 50 && !done; i++) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        CHECK(!done);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, WORLD);
    }
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(request == MPI_REQUEST_NULL);
}

static void broadcast_reaches_all_from_every_root(void) {
    for (int root = 0; root < size; root++)
        for (int i = 0; i < LENGTH(COUNTS); i++) {
            int n = COUNTS[i], bytes = n * sizeof(int);
            char *data = rank == root ? filled(bytes, root) : blank(bytes);
            MPI_Request request = MPI_REQUEST_NULL;
            switch ((root + i) % 4) {
            case 0: MPI_Bcast(data, n, MPI_INT, root, WORLD); break;
            case 1: MPI_Bcast_c(data, n, MPI_INT, root, WORLD); break;
            case 2: MPI_Ibcast(data, n, MPI_INT, root, WORLD, &request); break;
            default: MPI_Ibcast_c(data, n, MPI_INT, root, WORLD, &request);
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            CHECK(holds(data, bytes, root) && (rank == root || data[bytes] == 0));
            free(data);
        }
}

static void allreduce_sums_in_place_and_not(void) {
    for (int way = 0; way < 8; way++)
        for (int i = 0; i < LENGTH(COUNTS); i++) {
            int n = COUNTS[i];
            double *mine = calloc(n + 1, sizeof *mine), *apart = calloc(n + 1, sizeof *apart);
            double *sum = way & 4 ? mine : apart;
            const void *in = way & 4 ? MPI_IN_PLACE : mine;
            MPI_Request request = MPI_REQUEST_NULL;
            for (int j = 0; j < n; j++) mine[j] = j + rank;
            switch (way % 4) {
            case 0: MPI_Allreduce(in, sum, n, MPI_DOUBLE, MPI_SUM, WORLD); break;
            case 1: MPI_Allreduce_c(in, sum, n, MPI_DOUBLE, MPI_SUM, WORLD); break;
            case 2: MPI_Iallreduce(in, sum, n, MPI_DOUBLE, MPI_SUM, WORLD, &request); break;
            default: MPI_Iallreduce_c(in, sum, n, MPI_DOUBLE, MPI_SUM, WORLD, &request);
            }
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            for (int j = 0; j < n; j++) CHECK_EQ(sum[j], j * size + size * (size - 1) / 2);
            for (int j = 0; sum != mine && j < n; j++) CHECK_EQ(mine[j], j + rank);
            CHECK_EQ(sum[n], 0);
            free(mine), free(apart);
        }
}

static void nonblocking_collectives_overlap_and_finish_in_any_order(void) {
    enum { N = 12 };
    int values[N];
    MPI_Request requests[N];
    for (int i = 0; i < N; i++) {
        values[i] = rank + i;
        if (i % 2) MPI_Ibcast(&values[i], 1, MPI_INT, i % size, WORLD, &requests[i]);
        else MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_MAX, WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < N; i++) MPI_Wait(&requests[rank % 2 ? i : N - 1 - i], MPI_STATUS_IGNORE);
    for (int i = 0; i < N; i++) CHECK_EQ(values[i], i + (i % 2 ? i % size : size - 1));
}

static void collectives_on_self_involve_nobody_else(void) {
    int sum = -1;
    if (rank != 0) return;
    MPI_Barrier(MPI_COMM_SELF);
    MPI_Allreduce(&size, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_SELF);
    MPI_Bcast(&sum, 1, MPI_INT, 0, MPI_COMM_SELF);
    CHECK_EQ(sum, size);
}

MAIN(CASE(nobody_leaves_a_barrier_before_all_have_come),
     CASE(ibarrier_is_not_done_before_all_have_come),
     CASE(broadcast_reaches_all_from_every_root),
     CASE(allreduce_sums_in_place_and_not),
     CASE(nonblocking_collectives_overlap_and_finish_in_any_order),
     CASE(collectives_on_self_involve_nobody_else))
