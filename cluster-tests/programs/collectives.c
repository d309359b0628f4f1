/* Every collective on an intracommunicator, in every form. */
#include "moving.h"
#include "reducing.h"

static void nobody_leaves_a_barrier_before_all_have_come(void) {
    use_comm(WORLD, 0);
    check_barriers();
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

static void bcast(void) { use_comm(WORLD, 0), for_each_round(bcast_round); }
static void gather(void) { use_comm(WORLD, 0), for_each_shape(V, gather_round); }
static void scatter(void) { use_comm(WORLD, 0), for_each_shape(V, scatter_round); }
static void allgather(void) { use_comm(WORLD, 0), for_each_shape(V, allgather_round); }
static void alltoall(void) { use_comm(WORLD, 0), for_each_shape(W, alltoall_round); }
static void reduce(void) { use_comm(WORLD, 0), for_each_algebra(reduce_round); }
static void allreduce(void) { use_comm(WORLD, 0), for_each_algebra(allreduce_round); }

static void reduce_scatter(void) {
    use_comm(WORLD, 0);
    for_each_algebra(reduce_scatter_block_round);
    for_each_algebra(reduce_scatter_round);
}

static void scan_round(struct round r) {
    struct operands it = make_operands(elements_in(r), r.in_place);
    COLLECTIVE(Scan, scan, it.in, it.result, it.count, algebra.type, algebra.op, WORLD);
    check_operands(it, rank + 1, 0, it.count);
}

/* Rank 0 has no result. */
static void exscan_round(struct round r) {
    struct operands it = make_operands(elements_in(r), r.in_place);
    COLLECTIVE(Exscan, exscan, it.in, it.result, it.count, algebra.type, algebra.op, WORLD);
    it.in_place |= rank == 0;
    check_operands(it, rank, 0, rank == 0 ? 0 : it.count);
}

static void scan(void) { use_comm(WORLD, 0), for_each_algebra(scan_round); }
static void exscan(void) { use_comm(WORLD, 0), for_each_algebra(exscan_round); }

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

/* Only signatures must match, so the algorithm may depend on neither a rank's count nor its type. */
static void bcast_of_ints_and_of_tens_of_ints(void) {
    MPI_Datatype ten;
    MPI_Type_contiguous(10, MPI_INT, &ten);
    MPI_Type_commit(&ten);
    for (int n = 10, root = 0; n <= 10 * 1000 * 1000; n *= 100, root = (root + 1) % size) {
        char *data = rank == root ? filled(n * sizeof(int), n) : blank(n * sizeof(int));
        MPI_Bcast(data, rank % 2 ? n : n / 10, rank % 2 ? MPI_INT : ten, root, WORLD);
        CHECK(holds(data, n * sizeof(int), n));
        free(data);
    }
    MPI_Type_free(&ten);
}

static void in_place_alltoallv_with_nothing_from_rank_0_to_itself(void) {
    int counts[MOST_BLOCKS], starts[MOST_BLOCKS], data[MOST_BLOCKS][2 * MOST_BLOCKS];
    for (int j = 0; j < size; j++) {
        counts[j] = rank + j, starts[j] = j * LENGTH(data[0]);
        for (int i = 0; i < counts[j]; i++) data[j][i] = 10000 * rank + 100 * j + i;
    }
    MPI_Alltoallv(MPI_IN_PLACE, NULL, NULL, MPI_DATATYPE_NULL, data, counts, starts, MPI_INT, WORLD);
    for (int j = 0; j < size; j++)
        for (int i = 0; i < counts[j]; i++) CHECK_EQ(data[j][i], 10000 * j + 100 * rank + i);
}

static void nonblocking_matrix_product_is_in_rank_order_at_every_root(void) {
    algebra = make_algebra(DENSE_PRODUCT);
    use_comm(WORLD, 0);
    form = NONBLOCKING;
    for (int root = 0; root < size; root++) {
        for (int in_place = 0; in_place < 2; in_place++) {
            struct operands it = make_operands(14, in_place && rank == root);
            COLLECTIVE(Reduce, reduce, it.in, it.result, it.count, algebra.type, algebra.op, root, WORLD);
            check_operands(it, size, 0, rank == root ? it.count : 0);
        }
    }
    MPI_Op_free(&algebra.op), MPI_Type_free(&algebra.type);
}

static void scatter_ignores_the_send_count_of_all_but_the_root(void) {
    enum { EACH = 1000 };
    double *all = calloc(size * EACH, sizeof *all), mine[EACH];
    for (int at = 0; at < size * EACH; at++) all[at] = at;
    MPI_Scatter(rank == 0 ? all : NULL, rank == 0 ? EACH : 0, MPI_DOUBLE, mine, EACH, MPI_DOUBLE, 0, WORLD);
    for (int at = 0; at < EACH; at++) CHECK(mine[at] == rank * EACH + at);
    free(all);
}

/* The standard forbids a receive count larger than what is sent, but other libraries allow it. */
static void scatterv_into_more_room_than_is_sent(void) {
    int counts[MOST_BLOCKS], starts[MOST_BLOCKS], all[MOST_BLOCKS], mine[3] = {-1, -1, -1};
    if (getenv("WEFT_CHECK")) return;
    for (int j = 0; j < size; j++) counts[j] = 1, starts[j] = all[j] = j;
    MPI_Scatterv(all, counts, starts, MPI_INT, mine, 3, MPI_INT, 0, WORLD);
    CHECK(mine[0] == rank && mine[1] == -1);
}

static void add_by_size(void *in, void *inout, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    CHECK_EQ(bytes, 3 * sizeof(int));
    for (int i = 0; i < 3 * *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void reduction_keeps_its_type_and_operation_when_they_are_freed(void) {
    int sums[3] = {1, 2, 3};
    MPI_Datatype three, later;
    MPI_Op op;
    MPI_Request request;
    MPI_Type_contiguous(3, MPI_INT, &three), MPI_Type_commit(&three);
    MPI_Op_create(add_by_size, 1, &op);
    MPI_Allreduce_init(MPI_IN_PLACE, sums, 1, three, op, WORLD, MPI_INFO_NULL, &request);
    MPI_Type_free(&three), MPI_Op_free(&op), MPI_Type_contiguous(100, MPI_INT, &later);
    MPI_Start(&request), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK_EQ(sums[2], 3 * size);
    MPI_Request_free(&request), MPI_Type_free(&later);
}

static void persistent_collective_reads_its_buffer_at_each_start(void) {
    int mine = 0, sum, word = 0;
    MPI_Request requests[2];
    MPI_Allreduce_init(&mine, &sum, 1, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Bcast_init(&word, 1, MPI_INT, size - 1, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int i = 0; i < 20; i++) {
        mine = i, word = rank + i;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(sum == i * size && word == size - 1 + i);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void reduce_local_puts_its_first_buffer_on_the_left(void) {
    int commutes = -1;
    algebra = make_algebra(DENSE_PRODUCT);
    struct matrix left = term(0, 1, 2), right = term(0, 3, 4), product = times(left, right);
    MPI_Reduce_local(&left, &right, 1, algebra.type, algebra.op);
    CHECK(memcmp(&right, &product, sizeof product) == 0);
    MPI_Op_commutative(algebra.op, &commutes);
    CHECK_EQ(commutes, 0);
    MPI_Op_commutative(MPI_SUM, &commutes);
    CHECK_EQ(commutes, 1);
    MPI_Op_free(&algebra.op), MPI_Type_free(&algebra.type);
    CHECK(algebra.op == MPI_OP_NULL && algebra.type == MPI_DATATYPE_NULL);
}

MAIN(CASE(nobody_leaves_a_barrier_before_all_have_come),
     CASE(ibarrier_is_not_done_before_all_have_come),
     CASE(bcast),
     CASE(gather),
     CASE(scatter),
     CASE(allgather),
     CASE(alltoall),
     CASE(reduce),
     CASE(allreduce),
     CASE(reduce_scatter),
     CASE(scan),
     CASE(exscan),
     CASE(bcast_of_ints_and_of_tens_of_ints),
     CASE(in_place_alltoallv_with_nothing_from_rank_0_to_itself),
     CASE(nonblocking_matrix_product_is_in_rank_order_at_every_root),
     CASE(scatter_ignores_the_send_count_of_all_but_the_root),
     CASE(scatterv_into_more_room_than_is_sent),
     CASE(reduction_keeps_its_type_and_operation_when_they_are_freed),
     CASE(persistent_collective_reads_its_buffer_at_each_start),
     CASE(reduce_local_puts_its_first_buffer_on_the_left),
     CASE(nonblocking_collectives_overlap_and_finish_in_any_order),
     CASE(collectives_on_self_involve_nobody_else))
