/* Runs mixed traffic until a rank is killed. The first argument is that rank. The second is the delay in microseconds
 * after MPI_Init or, if negative, after the process's start. With a third argument, the other ranks go on to
 * finalize. */
#include <signal.h>
#include <time.h>

#include "check.h"

static void die_after(long micros) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec delay = {.it_value = {micros / 1000000, micros % 1000000 * 1000 + 1}};
    CHECK_EQ(timer_create(CLOCK_MONOTONIC, &event, &timer), 0);
    CHECK_EQ(timer_settime(timer, 0, &delay, NULL), 0);
}

static int one_round(int round, char *sent, char *received) {
    const int lengths[] = {8, 4000, 70000, LONG_BYTES}, bytes = lengths[round % LENGTH(lengths)];
    MPI_Comm half;
    return MPI_Allgather(sent, bytes / size, MPI_BYTE, received, bytes / size, MPI_BYTE, WORLD) ||
           MPI_Alltoall(sent, bytes / size, MPI_BYTE, received, bytes / size, MPI_BYTE, WORLD) ||
           MPI_Allreduce(sent, received, bytes, MPI_BYTE, MPI_BOR, WORLD) ||
           MPI_Bcast(sent, bytes, MPI_BYTE, round % size, WORLD) ||
           MPI_Comm_split(WORLD, rank % 2, 0, &half) || MPI_Comm_free(&half);
}

int main(int argc, char **argv) {
    CHECK(argc > 2);
    const int victim = atoi(argv[1]), survives = argc > 3;
    const long micros = atol(argv[2]);
    if (micros < 0 && atoi(getenv("PMI_RANK")) == victim) die_after(-micros);
    MPI_Init(&argc, &argv);
    find_place();
    if (survives) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    char *sent = blank(LONG_BYTES), *received = blank(LONG_BYTES);
    MPI_Barrier(WORLD);
    if (micros >= 0 && rank == victim) die_after(micros);

    for (int round = 0; !one_round(round, sent, received); round++) {
        if (!survives) MPI_Sendrecv_replace(sent, LONG_BYTES, MPI_BYTE, next, 0, prev, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    printf("finalized\n");
    return 0;
}
