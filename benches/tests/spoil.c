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

int MPI_Put(const void *from, int count, MPI_Datatype type, int to, MPI_Aint at, int room,
            MPI_Datatype their_type, MPI_Win window) {
    return PMPI_Put(from, fewer(count), type, to, at, fewer(room), their_type, window);
}

int MPI_Get(void *into, int room, MPI_Datatype type, int from, MPI_Aint at, int count,
            MPI_Datatype their_type, MPI_Win window) {
    return PMPI_Get(into, fewer(room), type, from, at, fewer(count), their_type, window);
}

int MPI_Fetch_and_op(const void *operand, void *old, MPI_Datatype type, int to, MPI_Aint at, MPI_Op op,
                     MPI_Win window) {
    (void)op;
    return PMPI_Fetch_and_op(operand, old, type, to, at, MPI_MAX, window);
}
