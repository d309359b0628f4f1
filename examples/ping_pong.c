/* Prints the microseconds that 8 bytes take between two ranks. In a job of more, the others then die, and the two recover
   and measure again. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

enum { ROUND_TRIPS = 1000000 };

static void measure(MPI_Comm comm, int rank) {
    double value = 0;
    MPI_Barrier(comm);
    double start = MPI_Wtime();
    for (int i = 0; i < ROUND_TRIPS && rank < 2; i++) {
        if (rank == 0) MPI_Send(&value, 1, MPI_DOUBLE, 1, 0, comm);
        MPI_Recv(&value, 1, MPI_DOUBLE, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
        value += 1;
        if (rank == 1) MPI_Send(&value, 1, MPI_DOUBLE, 0, 0, comm);
    }
    if (rank == 0) printf("%.4f\n", (MPI_Wtime() - start) * 1e6 / (2 * ROUND_TRIPS));
}

int main(int argc, char **argv) {
    int rank, size;
    MPI_Comm world = MPI_COMM_WORLD, shrunk;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);
    MPI_Comm_size(world, &size);
    measure(world, rank);
    if (size > 2) {
        MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
        MPI_Barrier(world);
        if (rank >= 2) raise(SIGKILL);
        MPI_Barrier(world);
        MPIX_Comm_revoke(world);
        MPIX_Comm_shrink(world, &shrunk);
        measure(shrunk, rank);
    }
    return MPI_Finalize();
}
