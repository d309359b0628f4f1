/* Times MPI_Pack and MPI_Unpack of derived datatypes beside the loops that a program would write for them. */
#include <mpi.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TRIALS = 15, BYTES_PER_TRIAL = 32 << 20, SIDE = 32, MOST_ITEMS = 1 << 19 };

struct particle {
    double position[3], force[3];
    int id, cell;
    double charge;
};

static int items, indices[MOST_ITEMS];

/* Each loop is written once, and compiled for each direction. */
#define MOVE(at, bytes) (packs ? memcpy(packed, at, bytes) : memcpy(at, packed, bytes), packed += (bytes))
#define LOOP(name, type, body)                                                \
    static inline void name(type *restrict data, char *restrict packed, int packs) { \
        for (int i = 0, count = items; i < count; i++) body;                  \
    }                                                                         \
    static void pack_##name(void *data, char *packed) { name(data, packed, 1); } \
    static void unpack_##name(void *data, char *packed) { name(data, packed, 0); }

LOOP(column, double, MOVE(&data[4 * i], 8))
LOOP(face, double, MOVE(&data[2 * SIDE * i], 8 * SIDE))
LOOP(particles, struct particle, (MOVE(data[i].position, 24), MOVE(&data[i].id, 4), MOVE(&data[i].charge, 8)))
LOOP(mesh, double, MOVE(&data[indices[i]], 8))
LOOP(atoms, double, MOVE(&data[3 * indices[i]], 24))

static MPI_Datatype datatype_of(const char *name) {
    MPI_Datatype made, one;
    if (strcmp(name, "column") == 0) MPI_Type_vector(items, 1, 4, MPI_DOUBLE, &made);
    else if (strcmp(name, "face") == 0) MPI_Type_vector(items, SIDE, 2 * SIDE, MPI_DOUBLE, &made);
    else if (strcmp(name, "mesh") == 0) MPI_Type_create_indexed_block(items, 1, indices, MPI_DOUBLE, &made);
    else if (strcmp(name, "atoms") == 0) {
        MPI_Type_contiguous(3, MPI_DOUBLE, &one);
        MPI_Type_create_indexed_block(items, 1, indices, one, &made);
        MPI_Type_free(&one);
    } else {
        MPI_Aint offsets[] = {0, offsetof(struct particle, id), offsetof(struct particle, charge)};
        MPI_Type_create_struct(3, (int[]){3, 1, 1}, offsets, (MPI_Datatype[]){MPI_DOUBLE, MPI_INT, MPI_DOUBLE}, &one);
        MPI_Type_contiguous(items, one, &made);
        MPI_Type_free(&one);
    }
    MPI_Type_commit(&made);
    return made;
}

static const struct kind {
    const char *name;
    int item_bytes;
    void (*volatile pack)(void *, char *), (*volatile unpack)(void *, char *);
} kinds[] = {{"column", 8, pack_column, unpack_column},
             {"face", 8 * SIDE, pack_face, unpack_face},
             {"particles", 36, pack_particles, unpack_particles},
             {"mesh", 8, pack_mesh, unpack_mesh},
             {"atoms", 24, pack_atoms, unpack_atoms}};

/* MPI's best time for a pack and an unpack of about `wanted` bytes, over the loops' best. */
static double ratio(const struct kind *kind, int wanted) {
    items = wanted / kind->item_bytes;
    int bytes = items * kind->item_bytes;
    MPI_Datatype type = datatype_of(kind->name);
    char *data = malloc(4L * bytes), *packed = malloc(bytes), *right = malloc(bytes);
    if (!data || !packed || !right) MPI_Abort(MPI_COMM_WORLD, 1);
    for (long i = 0; i < 4L * bytes; i++) data[i] = i % 251;
    kind->pack(data, right);
    double best[2] = {1e9, 1e9};
    for (int trial = 0; trial < 2 * TRIALS; trial++) {
        double start = MPI_Wtime();
        for (int left = BYTES_PER_TRIAL; left > 0; left -= bytes)
            if (trial % 2) {
                MPI_Pack(data, 1, type, packed, bytes, &(int){0}, MPI_COMM_SELF);
                MPI_Unpack(packed, bytes, &(int){0}, data, 1, type, MPI_COMM_SELF);
            } else {
                kind->pack(data, packed);
                kind->unpack(data, packed);
            }
        double seconds = MPI_Wtime() - start;
        if (seconds < best[trial % 2]) best[trial % 2] = seconds;
        if (memcmp(packed, right, bytes)) fputs("wrong result\n", stderr), MPI_Abort(MPI_COMM_WORLD, 1);
    }
    MPI_Type_free(&type), free(data), free(packed), free(right);
    return best[1] / best[0];
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int i = 1; i < MOST_ITEMS; i++) indices[i] = indices[i - 1] + 1 + rand() % 3;
    puts("| Datatype | 8 KiB | 128 KiB | 4 MiB |\n| --- | --- | --- | --- |");
    for (const struct kind *kind = kinds; kind < kinds + sizeof kinds / sizeof *kinds; kind++) {
        double small = ratio(kind, 8 << 10), middling = ratio(kind, 128 << 10);
        printf("| %s | %.2f | %.2f | %.2f |\n", kind->name, small, middling, ratio(kind, 4 << 20));
    }
    MPI_Finalize();
    return 0;
}
