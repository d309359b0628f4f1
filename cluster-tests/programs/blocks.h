/* Buffers of one block of ints for each peer, in layouts that differ between ranks and rounds. */
#ifndef BLOCKS_H
#define BLOCKS_H

#include "forms.h"

/* How a function describes the blocks: by one count, by its v arguments or by its w arguments. */
enum shape { EQUAL, V, W };

/* Ways to hold an even number of ints: as such, two to an element, or with a gap after each. */
enum layout { PLAIN, PAIRED, SPACED, LAYOUTS };

struct blocks {
    /* What the buffer holds, and what it should hold after the call, gaps and all. */
    int *memory, *expected;
    int length;
    struct numbers counts, displacements;
    MPI_Datatype types[MOST_BLOCKS];
    struct { int start, ints, stride; } places[MOST_BLOCKS];
};

#define EQUAL_ARGUMENTS(b) (b).memory, (b).counts.narrow[0], (b).types[0]
#define V_ARGUMENTS(b) (b).memory, array(&(b).counts), array(&(b).displacements), (b).types[0]
#define W_ARGUMENTS(b) (b).memory, array(&(b).counts), array(&(b).displacements), (b).types

static inline MPI_Datatype type_of(enum layout layout) {
    static MPI_Datatype types[LAYOUTS];
    if (!types[PLAIN]) {
        types[PLAIN] = MPI_INT;
        MPI_Type_contiguous(2, MPI_INT, &types[PAIRED]);
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &types[SPACED]);
        MPI_Type_commit(&types[PAIRED]);
        MPI_Type_commit(&types[SPACED]);
    }
    return types[layout];
}

/* Block j has `ints[j]`. Unless the blocks are equal, they lie in reverse order, with gaps. */
static inline struct blocks make_blocks(enum shape shape, int n, const int *ints, int choice) {
    struct blocks made = {.types = {MPI_INT}};
    for (int i = 0; i < n; i++) {
        int j = shape == EQUAL ? i : n - 1 - i;
        enum layout layout = (choice + (shape == W ? j : 0)) % LAYOUTS;
        int start = made.length + (shape == EQUAL ? 0 : 2), stride = layout == SPACED ? 2 : 1;
        int displacement = shape == W ? start * (int)sizeof(int) : start / (layout == PLAIN ? 1 : 2);
        set_number(&made.counts, j, ints[j] / (layout == PAIRED ? 2 : 1));
        set_number(&made.displacements, j, displacement);
        made.types[j] = type_of(layout);
        made.places[j].start = start, made.places[j].ints = ints[j], made.places[j].stride = stride;
        made.length = start + ints[j] * stride;
    }
    made.length++;
    made.memory = (int *)blank(made.length * sizeof(int));
    made.expected = (int *)blank(made.length * sizeof(int));
    return made;
}

static inline struct blocks make_block(int ints, int choice) {
    return make_blocks(EQUAL, 1, &ints, choice);
}

/* For arguments that do not count on this rank: nothing in them is valid. */
static inline struct blocks ignored_blocks(void) {
    return (struct blocks){.counts = {{-7}, {-7}}, .types = {MPI_DATATYPE_NULL}};
}

static inline void write_block(const struct blocks *blocks, int *to, int j, int seed) {
    for (int i = 0; i < blocks->places[j].ints; i++)
        to[blocks->places[j].start + i * blocks->places[j].stride] = seed * 100003 + i + 1;
}

/* Says what block j is to hold after the call. */
static inline void expect(struct blocks *blocks, int j, int seed) {
    write_block(blocks, blocks->expected, j, seed);
}

/* Fills block j, which is to stay so unless `expect` then says otherwise. */
static inline void give(struct blocks *blocks, int j, int seed) {
    write_block(blocks, blocks->memory, j, seed);
    expect(blocks, j, seed);
}

static inline void check_and_free(struct blocks *blocks, int round) {
    for (int at = 0; at < blocks->length; at++)
        if (blocks->memory[at] != blocks->expected[at])
            FAIL("round %d, form %d: int %d is %d, not %d", round, form, at, blocks->memory[at],
                 blocks->expected[at]);
    free(blocks->memory), free(blocks->expected);
}

#endif
