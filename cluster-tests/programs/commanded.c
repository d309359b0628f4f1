/* Rank 0 reads commands from its input, and is outside MPI meanwhile. The other ranks wait for them in MPI_Bcast.
 * `allreduce` runs one, and `deadlock` has each rank wait for the next. Every command ends with MPI_Reduce, so all ranks have
 * obeyed it when rank 0 prints the sum of their numbers.
 *
 * With the argument `survive`, a rank whose wait fails because of a death stays alive outside MPI. With `threaded`, each
 * rank has a second thread, so the monitor never searches for a deadlock, and sends nothing on a timer. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

static void *sleep_for_good(void *unused) {
    for (;;) pause();
    return unused;
}

int main(int argc, char **argv) {
    int level;
    pthread_t thread;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    find_place();
    const char *mode = argc > 1 ? argv[1] : "";
    if (strcmp(mode, "survive") == 0) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (strcmp(mode, "threaded") == 0) CHECK_EQ(pthread_create(&thread, NULL, sleep_for_good, NULL), 0);
    for (;;) {
        char command[16] = "";
        if (rank == 0 && scanf("%15s", command) != 1) command[0] = 0;
        int code = MPI_Bcast(command, sizeof command, MPI_CHAR, 0, WORLD), sum = -1;
        if (code != MPI_SUCCESS) {
            CHECK_EQ(class_of(code), MPI_ERR_PROC_ABORTED);
            sleep_for_good(NULL);
        }
        if (!command[0]) return MPI_Finalize();
        if (strcmp(command, "deadlock") == 0) MPI_Recv(&sum, 1, MPI_INT, next, 0, WORLD, MPI_STATUS_IGNORE);
        if (strcmp(command, "allreduce") == 0) {
            MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
            CHECK_EQ(sum, size * (size - 1) / 2);
        }
        MPI_Reduce(&rank, &sum, 1, MPI_INT, MPI_SUM, 0, WORLD);
        if (rank == 0) printf("sum %d\n", sum);
        fflush(stdout);
    }
}
