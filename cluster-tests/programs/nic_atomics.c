/* Atomic accesses to windows that suit a NIC's atomics. */
#include "check.h"

enum { ROUNDS = 30 };

/* A zeroed window with an epoch open at all ranks. */
static MPI_Win open_window(MPI_Aint bytes, MPI_Info hints) {
    MPI_Win win;
    void *part;
    MPI_Win_allocate(bytes, sizeof(long), hints, WORLD, &part, &win);
    if (bytes) memset(part, 0, bytes);
    MPI_Barrier(WORLD);
    MPI_Win_lock_all(0, win);
    return win;
}

static void close_window(MPI_Win win) {
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
}

static long fetch(MPI_Win win, MPI_Aint cell, MPI_Op op, long operand) {
    long old;
    MPI_Fetch_and_op(&operand, &old, MPI_LONG, 0, cell, op, win);
    MPI_Win_flush(0, win);
    return old;
}

/* This case makes only additions. */
static void counter_with_no_hint_gives_each_number_once(void) {
    MPI_Win win = open_window(rank ? 0 : sizeof(long), MPI_INFO_NULL);
    int count = size * ROUNDS, *drawn = calloc(count, sizeof(int));
    for (int round = 0; round < ROUNDS; round++) {
        long number = fetch(win, 0, MPI_SUM, 1);
        CHECK(number >= 0 && number < count);
        drawn[number]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, drawn, count, MPI_INT, MPI_SUM, WORLD);
    for (int number = 0; number < count; number++) CHECK_EQ(drawn[number], 1);
    CHECK_EQ(fetch(win, 0, MPI_NO_OP, 0), count);
    free(drawn);
    close_window(win);
}

/* No addition here is of a single long. */
static void hinted_window_takes_every_operation_type_and_count(void) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "mpi_accumulate_granularity", "8");
    MPI_Win win = open_window(5 * sizeof(long), hints);
    MPI_Info_free(&hints);
    const long ones[2] = {1, 1};
    const double half = 0.5;
    const int one = 1;
    for (long round = 0; round < ROUNDS / 3; round++) {
        MPI_Accumulate(ones, 2, MPI_LONG, 0, 0, 2, MPI_LONG, MPI_SUM, win);
        MPI_Accumulate(&half, 1, MPI_DOUBLE, 0, 2, 1, MPI_DOUBLE, MPI_SUM, win);
        MPI_Accumulate(&one, 1, MPI_INT, 0, 3, 1, MPI_INT, MPI_SUM, win);
        fetch(win, 4, MPI_MAX, round * size + rank);
        for (long expected = -1, seen = 0; expected != seen;) {
            expected = seen;
            long more = expected + 1;
            MPI_Compare_and_swap(&more, &expected, &seen, MPI_LONG, 0, 0, win);
            MPI_Win_flush(0, win);
        }
    }
    MPI_Barrier(WORLD);
    double halves;
    int units, count = ROUNDS / 3 * size;
    MPI_Fetch_and_op(&half, &halves, MPI_DOUBLE, 0, 2, MPI_NO_OP, win);
    MPI_Fetch_and_op(&one, &units, MPI_INT, 0, 3, MPI_NO_OP, win);
    CHECK_EQ(fetch(win, 0, MPI_NO_OP, 0), 2 * count);
    CHECK_EQ(fetch(win, 1, MPI_NO_OP, 0), count);
    CHECK_EQ(fetch(win, 4, MPI_NO_OP, 0), count - 1);
    CHECK(halves == count * half && units == count);
    close_window(win);
}

MAIN(CASE(counter_with_no_hint_gives_each_number_once),
     CASE(hinted_window_takes_every_operation_type_and_count))
