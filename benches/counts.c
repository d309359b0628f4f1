/* Calls whose instructions `make counts` counts. One rank talks to itself, through the same shared memory
 * as to any other, so that no call ever has to wait. */
#include <mpi.h>

enum { ROUNDS = 100000 };

int main(int argc, char **argv) {
    double sent = 1, received, *base;
    MPI_Request requests[2];
    MPI_Win window;
    MPI_Init(&argc, &argv);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Send(&sent, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
        MPI_Recv(&received, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(&received, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(&sent, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Win_allocate(sizeof *base, sizeof *base, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &window);
    MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    for (int i = 0; i < ROUNDS; i++) {
        MPI_Put(&sent, 1, MPI_DOUBLE, 0, 0, 1, MPI_DOUBLE, window);
        MPI_Fetch_and_op(&sent, &received, MPI_DOUBLE, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
    }
    MPI_Win_unlock(0, window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
