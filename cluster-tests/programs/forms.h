/* Calls a collective in each of its six forms, on an intracommunicator or an intercommunicator. */
#ifndef FORMS_H
#define FORMS_H

#include "check.h"

enum { BLOCKING, NONBLOCKING, PERSISTENT, LARGE_COUNT, FORMS = 2 * LARGE_COUNT };

/* Which form COLLECTIVE calls. */
static int form;

/* Calls MPI_Name, MPI_Iname or MPI_Name_init, or the large-count form of one of them, and waits for it to
 * complete. */
#define COLLECTIVE(Name, name, ...)                                                         \
    do {                                                                                    \
        MPI_Request request_ = MPI_REQUEST_NULL;                                            \
        switch (form) {                                                                     \
        case BLOCKING: MPI_##Name(__VA_ARGS__); break;                                      \
        case NONBLOCKING: MPI_I##name(__VA_ARGS__, &request_); break;                       \
        case PERSISTENT: MPI_##Name##_init(__VA_ARGS__, MPI_INFO_NULL, &request_); break;   \
        case LARGE_COUNT + BLOCKING: MPI_##Name##_c(__VA_ARGS__); break;                    \
        case LARGE_COUNT + NONBLOCKING: MPI_I##name##_c(__VA_ARGS__, &request_); break;     \
        default: MPI_##Name##_init_c(__VA_ARGS__, MPI_INFO_NULL, &request_);                \
        }                                                                                   \
        complete(request_);                                                                 \
    } while (0)

static inline void complete(MPI_Request request) {
    if (form % LARGE_COUNT == PERSISTENT) MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (form % LARGE_COUNT == PERSISTENT) MPI_Request_free(&request);
    CHECK(request == MPI_REQUEST_NULL);
}

enum { MOST_BLOCKS = 64 };

/* An array of counts or displacements, in the width of each form. */
struct numbers {
    int narrow[MOST_BLOCKS];
    MPI_Count wide[MOST_BLOCKS];
};

static inline void set_number(struct numbers *numbers, int at, int value) {
    CHECK(at < MOST_BLOCKS);
    numbers->wide[at] = numbers->narrow[at] = value;
}

static inline const void *array(const struct numbers *numbers) {
    return form < LARGE_COUNT ? (const void *)numbers->narrow : numbers->wide;
}

/* The communicator under test. The groups of an intercommunicator are sides 0 and 1; the one group
 * of an intracommunicator is side 0, and its own far side. */
static struct {
    MPI_Comm comm;
    int is_inter, rank, size, side, far_side, far_size;
} on;

static inline void use_comm(MPI_Comm comm, int side) {
    on.comm = comm;
    MPI_Comm_test_inter(comm, &on.is_inter);
    MPI_Comm_rank(comm, &on.rank);
    MPI_Comm_size(comm, &on.size);
    on.side = side, on.far_side = side ^ on.is_inter, on.far_size = on.size;
    if (on.is_inter) MPI_Comm_remote_size(comm, &on.far_size);
}

/* The elements that each side gives in a round: few and many, and none in one direction. */
static const int AMOUNTS[][2] = {{0, 6}, {2, 0}, {14, 2}, {1002, 20002}, {20002, 1002}};

/* One call of a collective. The rounds cover each form with each amount, in place and not, with a changing root. */
struct round {
    int number;
    int near_amount, far_amount;
    int in_place;
    /* The root's rank in its group, the argument that names it here, and this rank's roles. A leaf
     * is one that the root deals with: all ranks of an intracommunicator are. */
    int root, root_argument, is_root, is_leaf;
};

static inline void for_each_round(void (*test)(struct round)) {
    for (int number = 0; number < 2 * FORMS * LENGTH(AMOUNTS); number++) {
        const int *amounts = AMOUNTS[number / (2 * FORMS)];
        int variant = number / FORMS % 2, has_root = !on.is_inter || on.side == variant;
        struct round round = {
            .number = number,
            .near_amount = amounts[on.side],
            .far_amount = amounts[on.far_side],
            .in_place = variant && !on.is_inter,
            .root = number % (has_root ? on.size : on.far_size),
            .is_leaf = !on.is_inter || !has_root,
        };
        round.is_root = has_root && round.root == on.rank;
        round.root_argument = round.is_leaf ? round.root : round.is_root ? MPI_ROOT : MPI_PROC_NULL;
        form = number % FORMS;
        test(round);
    }
}

#endif
