/* A profiling layer sees each of the program's calls once, and none that weft makes for it. */
#include "check.h"

static int sends, waits, barriers;

int MPI_Isend(const void *data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm, MPI_Request *request) {
    return sends++, PMPI_Isend(data, count, type, to, tag, comm, request);
}

int MPI_Wait(MPI_Request *request, MPI_Status *status) { return waits++, PMPI_Wait(request, status); }

int MPI_Barrier(MPI_Comm comm) { return barriers++, PMPI_Barrier(comm); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    find_place();
    int got = -1;
    MPI_Request request;
    MPI_Isend(&rank, 1, MPI_INT, next, 0, WORLD, &request);
    MPI_Recv(&got, 1, MPI_INT, prev, 0, WORLD, MPI_STATUS_IGNORE), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(got, prev);
    MPI_Sendrecv_replace(&got, 1, MPI_INT, next, 0, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(MPI_IN_PLACE, &got, 1, MPI_INT, MPI_SUM, WORLD);
    finish();
    CHECK(sends == 1 && waits == 1 && barriers == 1);
    return 0;
}
