/* Making grids and graphs, and asking about them. */
#include "check.h"

enum { MOST = 64 };

static int kind_of(MPI_Comm comm) {
    int kind = -1;
    MPI_Topo_test(comm, &kind);
    return kind;
}

static void dims_are_balanced_around_those_given(void) {
    int lengths[4] = {0, 5, 0, 0};
    MPI_Dims_create(120, 4, lengths);
    CHECK(lengths[0] == 4 && lengths[1] == 5 && lengths[2] == 3 && lengths[3] == 2);
}

static void grid_is_in_row_major_order_and_leaves_out_the_rest(void) {
    const int columns = size < 2 ? 1 : 2, rows = size / columns;
    int got[6], number, from, to;
    MPI_Comm made, grid, column;
    MPI_Cart_map(WORLD, 2, (int[]){rows, columns}, (int[]){1, 0}, &number);
    MPI_Cart_create(WORLD, 2, (int[]){rows, columns}, (int[]){1, 0}, 0, &made);
    CHECK(kind_of(WORLD) == MPI_UNDEFINED && (made == MPI_COMM_NULL) == (rank >= rows * columns));
    CHECK((made == MPI_COMM_NULL) == (number == MPI_UNDEFINED));
    if (made == MPI_COMM_NULL) return;
    MPI_Comm_dup(made, &grid), MPI_Comm_free(&made);

    MPI_Cartdim_get(grid, &number), MPI_Cart_get(grid, 2, got, got + 2, got + 4);
    CHECK(kind_of(grid) == MPI_CART && number == 2);
    CHECK(memcmp(got, (int[]){rows, columns, 1, 0, rank / columns, rank % columns}, sizeof got) == 0);
    MPI_Cart_rank(grid, (int[]){-1, 0}, &number), MPI_Cart_coords(grid, number, 2, got);
    CHECK(got[0] == rows - 1 && got[1] == 0);
    MPI_Cart_shift(grid, 0, -1 - 5 * rows, &from, &to);
    CHECK(from == (rank + columns) % (rows * columns) && to == (rank + (rows - 1) * columns) % (rows * columns));
    MPI_Cart_shift(grid, 1, 1, &from, &to);
    CHECK_EQ(from, rank % columns == 0 ? MPI_PROC_NULL : rank - 1);
    CHECK_EQ(to, rank % columns == columns - 1 ? MPI_PROC_NULL : rank + 1);

    int ranks[MOST];
    MPI_Cart_sub(grid, (int[]){1, 0}, &column);
    MPI_Cart_get(column, 1, got, got + 1, got + 2);
    CHECK(got[0] == rows && got[1] == 1 && got[2] == rank / columns);
    MPI_Allgather(&rank, 1, MPI_INT, ranks, 1, MPI_INT, column);
    for (int row = 0; row < rows; row++) CHECK_EQ(ranks[row], row * columns + rank % columns);
    MPI_Comm_free(&column), MPI_Comm_free(&grid);
}

static void slice_with_no_dimension_is_a_grid_of_one_on_every_rank(void) {
    MPI_Comm line, point;
    int length, dimensions;
    MPI_Cart_create(WORLD, 1, &size, (int[]){0}, 0, &line);
    MPI_Cart_sub(line, (int[]){0}, &point);
    MPI_Comm_free(&line);
#ifdef OTHER_MPI /* MPICH gives one only to rank 0. */
    if (point == MPI_COMM_NULL) return;
#endif
    MPI_Comm_size(point, &length), MPI_Cartdim_get(point, &dimensions);
    CHECK(kind_of(point) == MPI_CART && length == 1 && dimensions == 0);
    MPI_Comm_free(&point);
}

/* Node r is joined to each node before it. */
static void graph_gives_back_what_it_was_given(void) {
    int ends[MOST], edges[MOST * MOST], got[2][MOST * MOST], count = 0, numbers[2];
    MPI_Comm graph;
    for (int r = 0; r < size; ends[r++] = count)
        for (int other = 0; other < r; other++) edges[count++] = other;
    MPI_Graph_map(WORLD, size, ends, edges, numbers);
    CHECK(numbers[0] >= 0 && numbers[0] < size);
    MPI_Graph_create(WORLD, size, ends, edges, 0, &graph);
    MPI_Graphdims_get(graph, &numbers[0], &numbers[1]), MPI_Graph_get(graph, size, count, got[0], got[1]);
    CHECK(kind_of(graph) == MPI_GRAPH && numbers[0] == size && numbers[1] == count);
    CHECK(memcmp(got[0], ends, size * sizeof(int)) == 0 && memcmp(got[1], edges, count * sizeof(int)) == 0);
    MPI_Graph_neighbors_count(graph, prev, &count), MPI_Graph_neighbors(graph, prev, MOST, got[0]);
    CHECK_EQ(count, prev);
    for (int i = 0; i < count; i++) CHECK_EQ(got[0][i], i);
    MPI_Comm_free(&graph);
}

/* Checks a ring, in which the edge from r weighs r + 1 if it has weights. */
static void check_ring(MPI_Comm ring, int has_weights) {
    int in, out, is_weighted, source, destination, weights[2] = {-1, -1};
    MPI_Dist_graph_neighbors_count(ring, &in, &out, &is_weighted);
    CHECK(kind_of(ring) == MPI_DIST_GRAPH && in == 1 && out == 1 && is_weighted == has_weights);
    MPI_Dist_graph_neighbors(ring, 1, &source, &weights[0], 1, &destination, &weights[1]);
    CHECK(source == prev && destination == next);
    CHECK(!has_weights || (weights[0] == prev + 1 && weights[1] == rank + 1));
    MPI_Comm_free(&ring);
}

static void distributed_graph_is_given_by_its_ends_or_by_anyone(void) {
    int sources[MOST], degrees[MOST], destinations[MOST], weights[MOST];
    /* GCC would take these addresses for arrays that are too short. */
    int *volatile unweighted = MPI_UNWEIGHTED, *volatile empty = MPI_WEIGHTS_EMPTY;
    MPI_Comm ring;
    for (int r = 0; r < size; r++) sources[r] = r, degrees[r] = 1, destinations[r] = (r + 1) % size, weights[r] = r + 1;
    MPI_Dist_graph_create_adjacent(WORLD, 1, &prev, &weights[prev], 1, &next, &weights[rank], MPI_INFO_NULL, 0, &ring);
    check_ring(ring, 1);
    MPI_Dist_graph_create_adjacent(WORLD, 1, &prev, unweighted, 1, &next, unweighted, MPI_INFO_NULL, 0, &ring);
    check_ring(ring, 0);
    MPI_Dist_graph_create(WORLD, rank == size - 1 ? size : 0, sources, degrees, destinations,
                          rank == size - 1 ? weights : empty, MPI_INFO_NULL, 0, &ring);
    check_ring(ring, 1);
    MPI_Dist_graph_create(WORLD, 1, &next, degrees, &destinations[next], unweighted, MPI_INFO_NULL, 0, &ring);
    check_ring(ring, 0);
}

/* How many ranks of `comm` are on another `host` than their neighbour `to`. This frees `comm`. */
static int crossing(MPI_Comm comm, int host, int to) {
    int hosts[MOST];
    MPI_Allgather(&host, 1, MPI_INT, hosts, 1, MPI_INT, comm);
    int count = host != hosts[to];
    MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_free(&comm);
    return count;
}

/* A ring need leave each host only once. */
static void reordered_ring_crosses_between_hosts_as_seldom_as_it_can(void) {
    int ends[MOST], edges[MOST], place, mapped, from, to, hosts, counts[3], host = rank, one = 1;
    int *volatile unweighted = MPI_UNWEIGHTED;
    MPI_Comm ring;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &ring);
    MPI_Bcast(&host, 1, MPI_INT, 0, ring), MPI_Comm_free(&ring);
    MPI_Allreduce(&(int){host == rank}, &hosts, 1, MPI_INT, MPI_SUM, WORLD);

    MPI_Cart_map(WORLD, 1, &size, &one, &mapped), MPI_Cart_create(WORLD, 1, &size, &one, 1, &ring);
    MPI_Comm_rank(ring, &place), MPI_Cart_shift(ring, 0, 1, &from, &to);
    CHECK(place == mapped && to == (place + 1) % size);
    counts[0] = crossing(ring, host, to);

    for (int r = 0; r < size; r++) ends[r] = r + 1, edges[r] = (r + 1) % size;
    MPI_Graph_map(WORLD, size, ends, edges, &mapped), MPI_Graph_create(WORLD, size, ends, edges, 1, &ring);
    MPI_Comm_rank(ring, &place);
    CHECK_EQ(place, mapped);
    counts[1] = crossing(ring, host, edges[place]);

    MPI_Dist_graph_create(WORLD, 1, &rank, &one, &next, unweighted, MPI_INFO_NULL, 1, &ring);
    MPI_Comm_rank(ring, &place), MPI_Dist_graph_neighbors(ring, 1, &from, unweighted, 1, &to, unweighted);
    CHECK(edges[from] == place && to == edges[place]);
    counts[2] = crossing(ring, host, to);
#ifndef OTHER_MPI
    for (int i = 0; i < LENGTH(counts); i++) CHECK_EQ(counts[i], hosts > 1 ? hosts : 0);
#endif
}

MAIN(CASE(dims_are_balanced_around_those_given),
     CASE(grid_is_in_row_major_order_and_leaves_out_the_rest),
     CASE(slice_with_no_dimension_is_a_grid_of_one_on_every_rank),
     CASE(graph_gives_back_what_it_was_given),
     CASE(distributed_graph_is_given_by_its_ends_or_by_anyone),
     CASE(reordered_ring_crosses_between_hosts_as_seldom_as_it_can))
