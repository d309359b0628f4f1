/* Rounds of the collectives that reduce, for either kind of communicator. */
#ifndef REDUCING_H
#define REDUCING_H

#include "forms.h"

/* A 2x2 matrix. Products wrap round, so they are exact, and they show the order of their factors. */
struct matrix {
    unsigned at[4];
};

static inline struct matrix times(struct matrix a, struct matrix b) {
    return (struct matrix){{a.at[0] * b.at[0] + a.at[1] * b.at[2], a.at[0] * b.at[1] + a.at[1] * b.at[3],
                            a.at[2] * b.at[0] + a.at[3] * b.at[2], a.at[2] * b.at[1] + a.at[3] * b.at[3]}};
}

/* What is reduced, and how. An element has `words` of a matrix, which lie `stride` apart from
 * `first` on; elements lie `extent` apart. */
static struct algebra {
    MPI_Op op;
    MPI_Datatype type;
    int words, first, stride, extent;
} algebra;

enum { SUM, DENSE_PRODUCT, SPARSE_PRODUCT, ALGEBRAS };

static inline unsigned *word_of(void *buffer, MPI_Count element, int word) {
    return (unsigned *)buffer + element * algebra.extent + algebra.first + word * algebra.stride;
}

static inline struct matrix load(void *buffer, MPI_Count element) {
    struct matrix value = {{0}};
    for (int w = 0; w < algebra.words; w++) value.at[w] = *word_of(buffer, element, w);
    return value;
}

static inline void store(void *buffer, MPI_Count element, struct matrix value) {
    for (int w = 0; w < algebra.words; w++) *word_of(buffer, element, w) = value.at[w];
}

static void multiply_c(void *in, void *inout, MPI_Count *count, MPI_Datatype *type) {
    CHECK(*type == algebra.type);
    for (MPI_Count i = 0; i < *count; i++) store(inout, i, times(load(in, i), load(inout, i)));
}

static void multiply(void *in, void *inout, int *count, MPI_Datatype *type) {
    multiply_c(in, inout, &(MPI_Count){*count}, type);
}

static inline struct algebra make_algebra(int which) {
    struct algebra made = {MPI_SUM, MPI_UNSIGNED, 1, 0, 1, 1};
    if (which == DENSE_PRODUCT) {
        made.words = made.extent = 4;
        MPI_Op_create(multiply, 0, &made.op);
        MPI_Type_contiguous(4, MPI_UNSIGNED, &made.type);
    } else if (which == SPARSE_PRODUCT) {
        made.words = 4, made.first = -2, made.stride = 2, made.extent = 7;
        MPI_Op_create_c(multiply_c, 0, &made.op);
        MPI_Type_create_indexed_block(4, 1, (int[]){-2, 0, 2, 4}, MPI_UNSIGNED, &made.type);
    }
    if (which != SUM) MPI_Type_commit(&made.type);
    return made;
}

/* Element i of what rank `of` of `side` gives. Its determinant is 1, so no product decays to 0. */
static inline struct matrix term(int side, int of, int i) {
    unsigned a = 7 * of + i + side + 1, b = of * of + 3 * i + 2;
    return (struct matrix){{a * b + 1, a, b, 1}};
}

/* Element i of the reduction of the first `ranks` of the far side. */
static inline struct matrix folded(int ranks, int i) {
    struct matrix all = term(on.far_side, 0, i);
    for (int of = 1; of < ranks; of++)
        if (algebra.words == 1) all.at[0] += term(on.far_side, of, i).at[0];
        else all = times(all, term(on.far_side, of, i));
    return all;
}

/* The buffers of a round. `in` is what to pass, which is `mine` or MPI_IN_PLACE. */
struct operands {
    int count, in_place;
    unsigned *mine, *result;
    const void *in;
};

enum { MARGIN = 2 };

static inline unsigned *make_elements(int count) {
    return (unsigned *)blank((count * algebra.extent + 2 * MARGIN) * sizeof(unsigned)) + MARGIN;
}

static inline struct operands make_operands(int count, int in_place) {
    struct operands made = {count, in_place, make_elements(count), make_elements(count), NULL};
    made.in = in_place ? MPI_IN_PLACE : made.mine;
    for (int i = 0; i < count; i++) {
        store(made.mine, i, term(on.side, on.rank, i));
        if (in_place) store(made.result, i, term(on.side, on.rank, i));
    }
    return made;
}

/* Checks that the result is `count` elements of `folded` from `first` on, and that nothing else was
 * written. In place, the elements after those may hold anything. */
static inline void check_operands(struct operands it, int ranks, int first, int count) {
    struct operands due = make_operands(it.count, 0);
    for (int i = 0; i < count; i++) store(due.result, i, folded(ranks, first + i));
    for (int i = count; it.in_place && i < it.count; i++) store(due.result, i, load(it.result, i));
    for (int at = -MARGIN; at < it.count * algebra.extent + MARGIN; at++)
        if (it.mine[at] != due.mine[at] || it.result[at] != due.result[at])
            FAIL("form %d, extent %d, %d elements: word %d is wrong", form, algebra.extent, it.count, at);
    free(it.mine - MARGIN), free(it.result - MARGIN);
    free(due.mine - MARGIN), free(due.result - MARGIN);
}

/* Both sides of a reduction give as many elements. */
static inline int elements_in(struct round r) { return on.side ? r.far_amount : r.near_amount; }

static inline void reduce_round(struct round r) {
    struct operands it = make_operands(elements_in(r), r.in_place && r.is_root);
    COLLECTIVE(Reduce, reduce, r.is_leaf ? it.in : NULL, r.is_root ? it.result : NULL, it.count,
               algebra.type, algebra.op, r.root_argument, on.comm);
    check_operands(it, on.far_size, 0, r.is_root ? it.count : 0);
}

static inline void allreduce_round(struct round r) {
    struct operands it = make_operands(elements_in(r), r.in_place);
    COLLECTIVE(Allreduce, allreduce, it.in, it.result, it.count, algebra.type, algebra.op, on.comm);
    check_operands(it, on.far_size, 0, it.count);
}

static inline void reduce_scatter_block_round(struct round r) {
    int each = (elements_in(r) + 3) / 4 * (on.is_inter ? on.far_size : 1);
    struct operands it = make_operands(each * on.size, r.in_place);
    COLLECTIVE(Reduce_scatter_block, reduce_scatter_block, it.in, it.result, each, algebra.type,
               algebra.op, on.comm);
    check_operands(it, on.far_size, each * on.rank, each);
}

/* Later ranks get more, and of few elements some get none. */
static inline int first_of_share(int total, int of) { return total * of * of / (on.size * on.size); }

static inline void reduce_scatter_round(struct round r) {
    struct operands it = make_operands(elements_in(r), r.in_place);
    struct numbers counts;
    for (int j = 0; j < on.size; j++)
        set_number(&counts, j, first_of_share(it.count, j + 1) - first_of_share(it.count, j));
    COLLECTIVE(Reduce_scatter, reduce_scatter, it.in, it.result, array(&counts), algebra.type,
               algebra.op, on.comm);
    check_operands(it, on.far_size, first_of_share(it.count, on.rank), counts.narrow[on.rank]);
}

static inline void for_each_algebra(void (*test)(struct round)) {
    for (int which = 0; which < ALGEBRAS; which++) {
        algebra = make_algebra(which);
        for_each_round(test);
        if (which != SUM) MPI_Op_free(&algebra.op), MPI_Type_free(&algebra.type);
    }
}

#endif
