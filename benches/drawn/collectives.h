/* Drawn cases of collectives. The size is that of one rank's block, and the roots take turns. */

static int root, counts_out[MOST_RANKS], counts_in[MOST_RANKS], displacements[MOST_RANKS];
static MPI_Comm ring;

static int next_root(void) { return root = (root + 1) % size; }

static void consume_from_each(int index) {
    for (int owner = 0; owner < size; owner++) consume(slot(received, owner), owner, index);
}

static void wait_for_collectives(void) {
    compute_beside(drawn.in_flight * drawn.bytes);
    MPI_Waitall(drawn.in_flight, requests, MPI_STATUSES_IGNORE);
}

static void bcast_once(void) {
    if (rank == next_root()) produce(received, 0);
    MPI_Bcast(received, type_count, type, root, MPI_COMM_WORLD);
    consume(received, root, 0);
}

static void ibcast_once(void) {
    if (rank == next_root()) produce_all(received, drawn.in_flight);
    for (int i = 0; i < drawn.in_flight; i++)
        MPI_Ibcast(slot(received, i), type_count, type, root, MPI_COMM_WORLD, &requests[i]);
    wait_for_collectives();
    consume_all(received, root, drawn.in_flight);
}

static void gather_once(void) {
    produce(sent, 0);
    MPI_Gather(sent, type_count, type, received, type_count, type, next_root(), MPI_COMM_WORLD);
    if (rank == root) consume_from_each(0);
}

static void scatter_once(void) {
    if (rank == next_root()) produce_all(sent, size);
    MPI_Scatter(sent, type_count, type, received, type_count, type, root, MPI_COMM_WORLD);
    consume(received, root, rank);
}

static void allgather_once(void) {
    produce(sent, 0);
    MPI_Allgather(sent, type_count, type, received, type_count, type, MPI_COMM_WORLD);
    consume_from_each(0);
}

static void alltoall_once(void) {
    produce_all(sent, size);
    MPI_Alltoall(sent, type_count, type, received, type_count, type, MPI_COMM_WORLD);
    consume_from_each(rank);
}

static void ialltoall_once(void) {
    for (int i = 0; i < drawn.in_flight; i++) {
        produce_all(slot(sent, i * size), size);
        MPI_Ialltoall(slot(sent, i * size), type_count, type, slot(received, i * size), type_count, type, MPI_COMM_WORLD,
                      &requests[i]);
    }
    wait_for_collectives();
    for (int i = 0; i < drawn.in_flight * size; i++) consume(slot(received, i), i % size, rank);
}

/* A third of the pairs exchange nothing. */
static int sends_to(int from, int to) { return (from + 2 * to) % 3 != 0; }

static void alltoallv_once(void) {
    for (int other = 0; other < size; other++)
        if (counts_out[other]) produce(slot(sent, other), other);
    MPI_Alltoallv(sent, counts_out, displacements, type, received, counts_in, displacements, type, MPI_COMM_WORLD);
    for (int other = 0; other < size; other++)
        if (counts_in[other]) consume(slot(received, other), other, rank);
}

static void neighbor_once(void) {
    produce(sent, 0);
    MPI_Neighbor_allgather(sent, type_count, type, received, type_count, type, ring);
    consume(slot(received, 0), previous_rank, 0);
    consume(slot(received, 1), next_rank, 0);
}

/* The reductions sum doubles. Rank r writes the call's value plus r, and every call checks its sums. */
static double summand;

static void write_summands(int slots) {
    summand = ((int)summand + 1) % 1024;
    write_all((double *)sent, (long)slots * type_count, summand + rank);
}

static void read_sums(int slots, int ranks) {
    read_all((double *)received, (long)slots * type_count, ranks * (summand + (ranks - 1) / 2.0));
}

static void reduce_once(void) {
    write_summands(1);
    MPI_Reduce(sent, received, type_count, MPI_DOUBLE, MPI_SUM, next_root(), MPI_COMM_WORLD);
    if (rank == root) read_sums(1, size);
}

static void allreduce_once(void) {
    write_summands(1);
    MPI_Allreduce(sent, received, type_count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    read_sums(1, size);
}

static void iallreduce_once(void) {
    write_summands(drawn.in_flight);
    for (int i = 0; i < drawn.in_flight; i++)
        MPI_Iallreduce(slot(sent, i), slot(received, i), type_count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &requests[i]);
    wait_for_collectives();
    read_sums(drawn.in_flight, size);
}

static void reduce_scatter_once(void) {
    write_summands(size);
    MPI_Reduce_scatter_block(sent, received, type_count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    read_sums(1, size);
}

static void scan_once(void) {
    write_summands(1);
    MPI_Scan(sent, received, type_count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    read_sums(1, rank + 1);
}

static void open_collectives(void) {
    make_datatype(2);
    make_buffers(drawn.in_flight * size);
    for (int other = 0; other < size; other++) {
        counts_out[other] = sends_to(rank, other) * type_count, counts_in[other] = sends_to(other, rank) * type_count;
        displacements[other] = other * type_count;
    }
    MPI_Cart_create(MPI_COMM_WORLD, 1, &size, &(int){1}, 0, &ring);
}

static void close_collectives(void) { MPI_Comm_free(&ring); }

static const struct operation collectives[] = {
    {"bcast", bcast_once},         {"ibcast", ibcast_once},         {"gather", gather_once},
    {"scatter", scatter_once},     {"allgather", allgather_once},   {"alltoall", alltoall_once},
    {"ialltoall", ialltoall_once}, {"alltoallv", alltoallv_once},   {"neighbor", neighbor_once},
    {"reduce", reduce_once},       {"allreduce", allreduce_once},   {"iallreduce", iallreduce_once},
    {"scan", scan_once},           {"reduce_scatter", reduce_scatter_once}, {NULL, NULL}};
