/* MPI's consistency rules for files, tested in the ways that a host's page cache would break them. The files are in
 * $TMPDIR. */
#include "files.h"

/* Runs a statement on each rank in turn. */
#define IN_TURN(statement)                    \
    for (int turn = 0; turn < size; turn++) { \
        if (turn == rank) statement;          \
        MPI_Barrier(WORLD);                   \
    }

static void check_holds(MPI_File file, const char *text) {
    char found[64];
    MPI_Status status;
    CHECK_EQ(size_of(file), strlen(text));
    OK(MPI_File_read_at(file, 0, memset(found, 0, sizeof found), sizeof found - 1, MPI_CHAR, &status));
    CHECK_EQ(status_bytes(&status), strlen(text));
    CHECK_TEXT(found, text);
    MPI_Barrier(WORLD);
}

/* The file has a letter for each rank. */
static void conclude_with_letters(MPI_File *file) {
    char *letters = blank(size);
    for (int r = 0; r < size; r++) letters[r] = 'a' + r;
    conclude(file, letters, size), free(letters);
}

static void neighbours_in_a_new_file_keep_their_bytes(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    IN_TURN(OK(MPI_File_write_at(file, rank, (char[]){'a' + rank}, 1, MPI_CHAR, IGNORE)));
    conclude_with_letters(&file);
}

static void neighbours_that_open_the_file_alone_keep_their_bytes(void) {
    char *dots = memset(blank(size), '.', size);
    prepare(dots, size);
    MPI_File file;
    OK(MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    OK(MPI_File_read_at(file, rank, dots, 1, MPI_CHAR, IGNORE));
    MPI_Barrier(WORLD);
    OK(MPI_File_write_at(file, rank, (char[]){'a' + rank}, 1, MPI_CHAR, IGNORE));
    MPI_Barrier(WORLD);
    conclude_with_letters(&file), free(dots);
}

/* The aggregators' windows end inside pages. */
static void neighbours_in_a_collective_write_keep_their_bytes(void) {
    enum { ROWS = 300 };
    int mine[ROWS], *table = (int *)blank(sizeof mine * size);
    for (int i = 0; i < ROWS * size; i++) table[i] = i + 1;
    for (int i = 0; i < ROWS; i++) mine[i] = table[i * size + rank];
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    MPI_Info hints;
    MPI_Info_create(&hints), MPI_Info_set(hints, "cb_buffer_size", "500"), MPI_Info_set(hints, "cb_nodes", "2");
    MPI_Datatype column = spaced(MPI_INT, size * sizeof(int));
    OK(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, column, "native", hints));
    MPI_Type_free(&column), MPI_Info_free(&hints);
    OK(MPI_File_write_all(file, mine, ROWS, MPI_INT, IGNORE));
    settle(file);
    OK(MPI_File_read_at_all(file, 0, memset(mine, 0, sizeof mine), ROWS, MPI_INT, IGNORE));
    for (int i = 0; i < ROWS; i++) CHECK_EQ(mine[i], table[i * size + rank]);
    conclude(&file, table, sizeof mine * size), free(table);
}

static void sync_barrier_sync_shows_new_bytes_and_the_new_size(void) {
    const char *texts[] = {"old", "new", "longer", "LONGER"};
    prepare("", 0);
    MPI_File file = open_as(MPI_MODE_RDWR), reader = open_as(MPI_MODE_RDONLY);
    for (int i = 0; i < LENGTH(texts); i++) {
        if (rank == i % size) OK(MPI_File_write_at(file, 0, texts[i], strlen(texts[i]), MPI_CHAR, IGNORE));
        settle(file);
        OK(MPI_File_sync(reader));
        check_holds(reader, texts[i]), check_holds(file, texts[i]);
    }
    OK(MPI_File_close(&reader));
    conclude(&file, "LONGER", 6);
}

static void read_past_the_end_leaves_the_rest_of_the_buffer(void) {
    char found[] = "................";
    prepare("abcde", 5);
    MPI_File file = open_as(MPI_MODE_RDWR);
    OK(MPI_File_read_at(file, 0, found, 16, MPI_CHAR, IGNORE));
    CHECK_TEXT(found, "abcde...........");
    conclude(&file, "abcde", 5);
}

static void size_that_is_set_or_reserved_keeps_the_bytes_before_it(void) {
    enum { BYTES = 9000 };
    char *expected = blank(BYTES);
    prepare("abcdef", 6);
    MPI_File file = open_as(MPI_MODE_RDWR);
    check_holds(file, "abcdef");
    OK(MPI_File_set_size(file, 3));
    check_holds(file, "abc");
    memset(expected + 5000, 'x', 3999);
    if (rank == size - 1) OK(MPI_File_write_at(file, 5000, expected + 5000, 3999, MPI_CHAR, IGNORE));
    settle(file);
    OK(MPI_File_preallocate(file, BYTES));
    CHECK_EQ(size_of(file), BYTES);
    struct stat facts;
    if (rank == 0) CHECK(stat(path, &facts) == 0 && facts.st_blocks * 512 >= BYTES);
    conclude(&file, memcpy(expected, "abc", 3), BYTES), free(expected);
}

static void file_that_another_rank_has_made_or_replaced_is_the_one_opened(void) {
    char old[320];
    MPI_File file;
    prepare(NULL, 0);
    snprintf(old, sizeof old, "%s/old", directory);
    CHECK(access(path, F_OK) != 0);
    MPI_Barrier(WORLD);
    for (int pass = 0; pass < 2; pass++) {
        file = open_as(NEW);
        OK(MPI_File_write_ordered(file, pass ? "new" : "old", rank == size - 1 ? 3 : 0, MPI_CHAR, IGNORE));
        OK(MPI_File_close(&file));
        file = open_as(MPI_MODE_RDONLY);
        check_holds(file, pass ? "new" : "old");
        OK(MPI_File_close(&file));
        if (rank == 0) CHECK_EQ(pass ? unlink(old) : rename(path, old), 0);
    }
    file = open_as(MPI_MODE_RDONLY);
    conclude(&file, "new", 3);
}

static void appends_follow_what_any_rank_has_written(void) {
    prepare("", 0);
    MPI_File file;
    IN_TURN({
        OK(MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_WRONLY | MPI_MODE_APPEND, MPI_INFO_NULL, &file));
        OK(MPI_File_write(file, (char[]){'a' + rank}, 1, MPI_CHAR, IGNORE));
        OK(MPI_File_close(&file));
    });
    file = open_as(MPI_MODE_RDWR | MPI_MODE_APPEND);
    CHECK(position(file) == size && shared_position(file) == size);
    conclude_with_letters(&file);
}

static void shared_pointer_loses_no_record(void) {
    enum { EACH = 20 };
    int *all = (int *)blank(EACH * size * sizeof(int)), *counts = (int *)blank((size + 1) * sizeof(int));
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    for (int i = 0; i < EACH; i++) OK(MPI_File_write_shared(file, (int[]){rank + 1}, 1, MPI_INT, IGNORE));
    settle(file);
    CHECK_EQ(size_of(file), EACH * size * sizeof(int));
    OK(MPI_File_read_at_all(file, 0, all, EACH * size, MPI_INT, IGNORE));
    for (int i = 0; i < EACH * size; i++) counts[all[i]]++;
    for (int r = 0; r < size; r++) CHECK_EQ(counts[r + 1], EACH);
    conclude(&file, NULL, 0), free(all), free(counts);
}

static void atomic_accesses_are_seen_at_once_and_never_mix(void) {
    enum { PIECES = 8 };
    int values[2 * PIECES] = {0};
    prepare(values, sizeof values);
    MPI_File file = open_as(MPI_MODE_RDWR);
    MPI_Datatype every_other = spaced(MPI_INT, 2 * sizeof(int));
    set_view(file, 0, MPI_INT, every_other, "native"), MPI_Type_free(&every_other);
    OK(MPI_File_set_atomicity(file, 1));
    IN_TURN({
        OK(MPI_File_read_at(file, 0, values, 1, MPI_INT, IGNORE));
        CHECK_EQ(values[0]++, rank);
        OK(MPI_File_write_at(file, 0, values, 1, MPI_INT, IGNORE));
    });
    for (int turn = 0; turn < 6; turn++) {
        for (int i = 0; i < PIECES; i++) values[i] = turn * size + rank;
        OK((turn % 2 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, values, PIECES, MPI_INT, IGNORE));
        OK(MPI_File_read_at(file, 0, values, PIECES, MPI_INT, IGNORE));
        for (int i = 0; i < PIECES; i++) CHECK_EQ(values[i], values[0]);
    }
    conclude(&file, NULL, 0);
}

MAIN(CASE(neighbours_in_a_new_file_keep_their_bytes), CASE(neighbours_that_open_the_file_alone_keep_their_bytes),
     CASE(neighbours_in_a_collective_write_keep_their_bytes), CASE(sync_barrier_sync_shows_new_bytes_and_the_new_size),
     CASE(read_past_the_end_leaves_the_rest_of_the_buffer), CASE(size_that_is_set_or_reserved_keeps_the_bytes_before_it),
     CASE(file_that_another_rank_has_made_or_replaced_is_the_one_opened), CASE(appends_follow_what_any_rank_has_written),
     CASE(shared_pointer_loses_no_record), CASE(atomic_accesses_are_seen_at_once_and_never_mix))
