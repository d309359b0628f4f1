/* Rounds of the collectives that move data, for either kind of communicator. */
#ifndef MOVING_H
#define MOVING_H

#include <time.h>

#include "blocks.h"

/* Which function of a family the round calls. */
static enum shape shape;

/* Stands for the receiver of a block that is the same for all. */
enum { ALL = 0 };

static int seed_of(int side, int from, int to) { return (from * MOST_BLOCKS + to) * 2 + side; }

/* Blocks of varying size include empty ones. They have the same size in both directions, as MPI_IN_PLACE requires. */
static int ints_between(int amount, int a, int b) {
    return shape == EQUAL ? amount : amount * ((a + b) % 3);
}

/* A block for each rank of the far side, each as long as what passes between it and `other`. */
static struct blocks far_blocks(int amount, int other, int choice) {
    int ints[MOST_BLOCKS];
    for (int j = 0; j < on.far_size; j++) ints[j] = ints_between(amount, j, other);
    return make_blocks(shape, on.far_size, ints, choice);
}

static struct blocks unused_side(int in_place) {
    struct blocks side = ignored_blocks();
    if (in_place) side.memory = MPI_IN_PLACE;
    return side;
}

static void check_sides(struct blocks *out, struct blocks *in, struct round round) {
    if (out->length) check_and_free(out, round.number);
    if (in->length) check_and_free(in, round.number);
}

/* Unlike MPI_Wtime, this is one clock for all the ranks of a host. */
static int64_t now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static void check_barriers(void) {
    for (int late = 0; late < size || late < LARGE_COUNT; late++) {
        MPI_Request request = MPI_REQUEST_NULL;
        if (rank == late % size) nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL);
        int64_t came[2] = {now_ns(), on.side};
        switch (form = late % LARGE_COUNT) {
        case BLOCKING: MPI_Barrier(on.comm); break;
        case NONBLOCKING: MPI_Ibarrier(on.comm, &request); break;
        default: MPI_Barrier_init(on.comm, MPI_INFO_NULL, &request);
        }
        complete(request);
        int64_t left = now_ns();
        MPI_Bcast(came, 2, MPI_INT64_T, late % size, WORLD);
        CHECK(left >= came[0] || came[1] != on.far_side);
    }
}

static void bcast_round(struct round r) {
    int ints = 8 * (r.is_leaf ? r.far_amount : r.near_amount);
    struct blocks data = make_block(ints, r.number + on.rank);
    if (r.is_root) give(&data, 0, r.root);
    if (r.is_leaf) expect(&data, 0, r.root);
    COLLECTIVE(Bcast, bcast, EQUAL_ARGUMENTS(data), r.root_argument, on.comm);
    check_and_free(&data, r.number);
}

static void gather_round(struct round r) {
    int in_place = r.in_place && r.is_root;
    struct blocks out = unused_side(in_place), in = ignored_blocks();
    if (r.is_leaf && !in_place) {
        out = make_block(ints_between(r.near_amount, on.rank, r.root), r.number + on.rank);
        give(&out, 0, on.rank);
    }
    if (r.is_root) {
        in = far_blocks(r.far_amount, r.root, r.number / 2);
        for (int j = 0; j < on.far_size; j++) expect(&in, j, j);
        if (in_place) give(&in, on.rank, on.rank);
    }
    if (shape == EQUAL)
        COLLECTIVE(Gather, gather, EQUAL_ARGUMENTS(out), EQUAL_ARGUMENTS(in), r.root_argument, on.comm);
    else
        COLLECTIVE(Gatherv, gatherv, EQUAL_ARGUMENTS(out), V_ARGUMENTS(in), r.root_argument, on.comm);
    check_sides(&out, &in, r);
}

static void scatter_round(struct round r) {
    int in_place = r.in_place && r.is_root;
    struct blocks out = ignored_blocks(), in = unused_side(in_place);
    if (r.is_root) {
        out = far_blocks(r.near_amount, r.root, r.number / 2);
        for (int j = 0; j < on.far_size; j++) give(&out, j, j);
    }
    if (r.is_leaf && !in_place) {
        in = make_block(ints_between(r.far_amount, on.rank, r.root), r.number + on.rank);
        expect(&in, 0, on.rank);
    }
    if (shape == EQUAL)
        COLLECTIVE(Scatter, scatter, EQUAL_ARGUMENTS(out), EQUAL_ARGUMENTS(in), r.root_argument, on.comm);
    else
        COLLECTIVE(Scatterv, scatterv, V_ARGUMENTS(out), EQUAL_ARGUMENTS(in), r.root_argument, on.comm);
    check_sides(&out, &in, r);
}

static void allgather_round(struct round r) {
    struct blocks out = unused_side(r.in_place);
    struct blocks in = far_blocks(r.far_amount, r.number, r.number / 2 + on.rank);
    if (!r.in_place) out = make_block(ints_between(r.near_amount, on.rank, r.number), r.number);
    give(r.in_place ? &in : &out, r.in_place ? on.rank : 0, seed_of(on.side, on.rank, ALL));
    for (int j = 0; j < on.far_size; j++) expect(&in, j, seed_of(on.far_side, j, ALL));
    if (shape == EQUAL)
        COLLECTIVE(Allgather, allgather, EQUAL_ARGUMENTS(out), EQUAL_ARGUMENTS(in), on.comm);
    else
        COLLECTIVE(Allgatherv, allgatherv, EQUAL_ARGUMENTS(out), V_ARGUMENTS(in), on.comm);
    check_sides(&out, &in, r);
}

static void alltoall_round(struct round r) {
    struct blocks out = unused_side(r.in_place);
    struct blocks in = far_blocks(r.far_amount, on.rank, r.number / 2 + on.rank);
    if (!r.in_place) out = far_blocks(r.near_amount, on.rank, r.number);
    for (int j = 0; j < on.far_size; j++) {
        give(r.in_place ? &in : &out, j, seed_of(on.side, on.rank, j));
        expect(&in, j, seed_of(on.far_side, j, on.rank));
    }
    if (shape == EQUAL)
        COLLECTIVE(Alltoall, alltoall, EQUAL_ARGUMENTS(out), EQUAL_ARGUMENTS(in), on.comm);
    else if (shape == V)
        COLLECTIVE(Alltoallv, alltoallv, V_ARGUMENTS(out), V_ARGUMENTS(in), on.comm);
    else
        COLLECTIVE(Alltoallw, alltoallw, W_ARGUMENTS(out), W_ARGUMENTS(in), on.comm);
    check_sides(&out, &in, r);
}

/* Runs the rounds for each function of a family, up to the one of shape `last`. */
static void for_each_shape(enum shape last, void (*test)(struct round)) {
    for (shape = EQUAL; shape <= last; shape++) for_each_round(test);
}

#endif
