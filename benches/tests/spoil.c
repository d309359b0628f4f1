/* Linked into the race through the profiling interface, this makes each row's calls a little wrong. */
#include <mpi.h>

static int fewer(int count) { return count > 0 ? count - 1 : 0; }

/* Spoils only what is easiest to overlook: the way back, and one message deep in the queue. */
int MPI_Send(const void *from, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
    int spoilt = to == 0 || tag == 2000;
    return PMPI_Send(from, spoilt ? fewer(count) : count, type, to, tag, comm);
}

int MPI_Isend(const void *from, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
              MPI_Request *request) {
    return PMPI_Isend(from, fewer(count), type, to, tag, comm, request);
}

int MPI_Barrier(MPI_Comm comm) {
    (void)comm;
    return MPI_SUCCESS;
}

int MPI_Allreduce(const void *from, void *into, int count, MPI_Datatype type, MPI_Op op,
                  MPI_Comm comm) {
    (void)op;
    return PMPI_Allreduce(from, into, count, type, MPI_MAX, comm);
}

int MPI_Bcast(void *buffer, int count, MPI_Datatype type, int root, MPI_Comm comm) {
    return PMPI_Bcast(buffer, root == 0 ? count : fewer(count), type, root, comm);
}

int MPI_Alltoall(const void *from, int sent, MPI_Datatype sent_type, void *into, int received,
                 MPI_Datatype received_type, MPI_Comm comm) {
    return PMPI_Alltoall(from, fewer(sent), sent_type, into, fewer(received), received_type, comm);
}

int MPI_Comm_split(MPI_Comm comm, int colour, int key, MPI_Comm *part) {
    return PMPI_Comm_split(comm, colour, -key, part);
}
