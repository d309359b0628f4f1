/* Every collective on an intercommunicator, in every form. A job of one rank skips them. */
#include "moving.h"
#include "reducing.h"

/* Side 0 is every `period`th rank, and side 1 the rest. */
static void connect_sides(int period) {
    MPI_Comm local, inter;
    int side = rank % period != 0;
    MPI_Comm_split(WORLD, side, rank, &local);
    MPI_Intercomm_create(local, 0, WORLD, !side, 5, &inter);
    MPI_Comm_free(&local);
    use_comm(inter, side);
}

#define BETWEEN_SIDES(name, test)  \
    static void name(void) {       \
        if (size == 1) return;     \
        connect_sides(3);          \
        test;                      \
        MPI_Comm_free(&on.comm);   \
    }

BETWEEN_SIDES(barrier, check_barriers())
BETWEEN_SIDES(bcast, for_each_round(bcast_round))
BETWEEN_SIDES(gather, for_each_shape(V, gather_round))
BETWEEN_SIDES(scatter, for_each_shape(V, scatter_round))
BETWEEN_SIDES(allgather, for_each_shape(V, allgather_round))
BETWEEN_SIDES(alltoall, for_each_shape(W, alltoall_round))
BETWEEN_SIDES(reduce, for_each_algebra(reduce_round))
BETWEEN_SIDES(allreduce, for_each_algebra(allreduce_round))
BETWEEN_SIDES(reduce_scatter_block, for_each_algebra(reduce_scatter_block_round))
BETWEEN_SIDES(reduce_scatter, for_each_algebra(reduce_scatter_round))

static void alltoall_with_count_0_in_one_direction(void) {
    if (size == 1) return;
    int blocks[MOST_BLOCKS];
    connect_sides(2);
    for (int j = 0; j < on.far_size; j++) blocks[j] = on.side ? -1 : 100 * on.rank + j;
    if (on.side == 0) MPI_Alltoall(blocks, 1, MPI_INT, NULL, 0, MPI_INT, on.comm);
    else MPI_Alltoall(NULL, 0, MPI_INT, blocks, 1, MPI_INT, on.comm);
    for (int j = 0; on.side == 1 && j < on.far_size; j++) CHECK_EQ(blocks[j], 100 * j + on.rank);
    MPI_Comm_free(&on.comm);
}

static void collectives_overlap_and_outlive_their_communicator(void) {
    if (size == 1) return;
    enum { N = 8 };
    int mine[N], theirs[N];
    MPI_Request requests[N];
    connect_sides(2);
    for (int i = 0; i < N; i++) {
        int root = on.side != i / 2 % 2 ? 0 : on.rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
        mine[i] = on.rank + i, theirs[i] = root == 0 ? -1 : i;
        if (i % 2) MPI_Ibcast(&theirs[i], 1, MPI_INT, root, on.comm, &requests[i]);
        else MPI_Iallreduce(&mine[i], &theirs[i], 1, MPI_INT, MPI_MAX, on.comm, &requests[i]);
    }
    MPI_Comm_free(&on.comm);
    for (int i = 0; i < N; i++) MPI_Wait(&requests[rank % 3 ? i : N - 1 - i], MPI_STATUS_IGNORE);
    for (int i = 0; i < N; i++) CHECK_EQ(theirs[i], i % 2 ? i : i + on.far_size - 1);
}

MAIN(CASE(barrier),
     CASE(bcast),
     CASE(gather),
     CASE(scatter),
     CASE(allgather),
     CASE(alltoall),
     CASE(reduce),
     CASE(allreduce),
     CASE(reduce_scatter_block),
     CASE(reduce_scatter),
     CASE(alltoall_with_count_0_in_one_direction),
     CASE(collectives_overlap_and_outlive_their_communicator))
