/* Files. What weft writes is read back with plain POSIX calls, and the other way round. */
#include <signal.h>
#include <sys/resource.h>

#include "files.h"

/* The forms that take an offset, and then those that use the rank's own pointer. */
enum { FORMS = 10, FIRST_WITH_POINTER = 5 };

#define IN_FORM(verb, form, file, offset, data, count, status)                                         \
    do {                                                                                               \
        MPI_Request request = MPI_REQUEST_NULL;                                                        \
        if (form >= FIRST_WITH_POINTER) OK(MPI_File_seek(file, offset, MPI_SEEK_SET));                 \
        if (form == 0) OK(MPI_File_##verb##_at(file, offset, data, count, MPI_INT, status));           \
        if (form == 1) OK(MPI_File_##verb##_at_all_c(file, offset, data, count, MPI_INT, status));     \
        if (form == 2) OK(MPI_File_i##verb##_at(file, offset, data, count, MPI_INT, &request));        \
        if (form == 3) OK(MPI_File_i##verb##_at_all(file, offset, data, count, MPI_INT, &request));    \
        if (form == 4) OK(MPI_File_##verb##_at_all_begin_c(file, offset, data, count, MPI_INT));       \
        if (form == 4) OK(MPI_File_##verb##_at_all_end(file, data, status));                           \
        if (form == 5) OK(MPI_File_##verb(file, data, count, MPI_INT, status));                        \
        if (form == 6) OK(MPI_File_##verb##_all(file, data, count, MPI_INT, status));                  \
        if (form == 7) OK(MPI_File_i##verb(file, data, count, MPI_INT, &request));                     \
        if (form == 8) OK(MPI_File_i##verb##_all(file, data, count, MPI_INT, &request));               \
        if (form == 9) OK(MPI_File_##verb##_all_begin(file, data, count, MPI_INT));                    \
        if (form == 9) OK(MPI_File_##verb##_all_end(file, data, status));                              \
        if (request != MPI_REQUEST_NULL) OK(MPI_Wait(&request, status));                               \
        if (form >= FIRST_WITH_POINTER) CHECK_EQ(position(file), offset + count);                      \
    } while (0)

/* Each rank has a column of a table, whose last column is nobody's. */
static void every_form_moves_its_column_and_leaves_the_gaps(void) {
    enum { EACH = 700, ROWS = FORMS * EACH };
    int columns = size + 1, mine[EACH];
    size_t bytes = sizeof(int) * ROWS * columns;
    int *table = memset(blank(bytes), UNTOUCHED, bytes);
    prepare(table, bytes);
    MPI_File file = open_as(MPI_MODE_RDWR);
    MPI_Info hints;
    MPI_Info_create(&hints), MPI_Info_set(hints, "cb_buffer_size", "4098"), MPI_Info_set(hints, "cb_nodes", "2");
    MPI_Datatype column = spaced(MPI_INT, columns * sizeof(int));
    OK(MPI_File_set_view(file, rank * sizeof(int), MPI_INT, column, "native", hints));
    MPI_Type_free(&column), MPI_Info_free(&hints);
    MPI_Status status;
    for (int form = 0; form < FORMS; form++) {
        for (int i = 0; i < EACH; i++) mine[i] = (form * EACH + i) * columns + rank;
        IN_FORM(write, form, file, form * EACH, mine, EACH, &status);
        CHECK_EQ(status_bytes(&status), sizeof mine);
    }
    settle(file);
    for (int form = 0; form < FORMS; form++) {
        IN_FORM(read, form, file, form * 13, mine, EACH, &status);
        CHECK_EQ(status_bytes(&status), sizeof mine);
        for (int i = 0; i < EACH; i++) CHECK_EQ(mine[i], (form * 13 + i) * columns + rank);
    }
    for (int i = 0; i < ROWS * columns; i++)
        if (i % columns != size) table[i] = i;
    conclude(&file, table, bytes), free(table);
}

static void view_is_given_back_and_places_the_pointers(void) {
    prepare((int[11]){0}, 11 * sizeof(int));
    MPI_File file = open_as(MPI_MODE_RDONLY);
    /* From byte 8, two ints of each four: those at 8, 12, 24, 28 and 40 are in the file. */
    MPI_Datatype two, half, etype, filetype;
    MPI_Type_contiguous(2, MPI_INT, &two), half = spaced(two, 16);
    set_view(file, 8, MPI_INT, half, "native"), MPI_Type_free(&two), MPI_Type_free(&half);
    MPI_Offset offset;
    MPI_Aint lower, extent;
    char datarep[MPI_MAX_DATAREP_STRING];
    OK(MPI_File_get_view(file, &offset, &etype, &filetype, datarep));
    MPI_Type_get_extent(filetype, &lower, &extent), MPI_Type_free(&filetype);
    CHECK(offset == 8 && etype == MPI_INT && extent == 16 && !strcmp(datarep, "native"));
    OK(MPI_File_get_byte_offset(file, 3, &offset));
    CHECK_EQ(offset, 28);
    OK(MPI_File_seek(file, -1, MPI_SEEK_END));
    CHECK_EQ(position(file), 4);
    OK(MPI_File_seek(file, -3, MPI_SEEK_CUR));
    CHECK_EQ(position(file), 1);
    OK(MPI_File_seek_shared(file, -2, MPI_SEEK_END));
    OK(MPI_File_seek_shared(file, 4, MPI_SEEK_CUR));
    CHECK_EQ(shared_position(file), 7);
    REFUSED(MPI_ERR_ARG, "-2", MPI_File_seek(file, -2, MPI_SEEK_CUR));
    CHECK_EQ(position(file), 1);
    set_view(file, 0, MPI_BYTE, MPI_BYTE, "native");
    CHECK(position(file) == 0 && shared_position(file) == 0);
    conclude(&file, NULL, 0);
}

static void read_past_the_end_gives_what_there_is(void) {
    int numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10}, found[20];
    prepare(numbers, sizeof numbers);
    MPI_File file = open_as(MPI_MODE_RDONLY);
    MPI_Status status;
    OK(MPI_File_read_at(file, 8, found, 20, MPI_INT, &status));
    CHECK(status_bytes(&status) == 36 && found[8] == 10);
    OK(MPI_File_read_at_all(file, 1000, found, 20, MPI_INT, &status));
    CHECK_EQ(status_bytes(&status), 0);
#ifndef OTHER_MPI /* Through a view with gaps, MPICH counts what was asked for. */
    MPI_Datatype column = spaced(MPI_INT, size * sizeof(int));
    set_view(file, rank * sizeof(int), MPI_INT, column, "native"), MPI_Type_free(&column);
    for (int form = 0; form < FORMS; form++) {
        int count = (LENGTH(numbers) - rank + size - 1) / size;
        memset(found, UNTOUCHED, sizeof found);
        IN_FORM(read, form, file, 0, found, 20, &status);
        CHECK_EQ(status_bytes(&status), count * sizeof(int));
        for (int i = 0; i < 20; i++) CHECK_EQ(found[i], i < count ? i * size + rank : UNTOUCHED);
    }
#endif
    conclude(&file, numbers, sizeof numbers);
}

static void shared_pointer_gives_each_record_a_place_of_its_own(void) {
    enum { EACH = 40 };
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    set_view(file, 0, MPI_INT, MPI_INT, "native");
    MPI_Request request;
    for (int record = rank * EACH; record < (rank + 1) * EACH; record += 2) {
        int second[] = {record + 1, record + 1};
        OK(MPI_File_write_shared(file, ((int[]){record, record}), 2, MPI_INT, IGNORE));
        OK(MPI_File_iwrite_shared(file, second, 2, MPI_INT, &request));
        OK(MPI_Wait(&request, IGNORE));
    }
    settle(file);
    CHECK_EQ(shared_position(file), 2 * EACH * size);
    OK(MPI_File_seek_shared(file, 0, MPI_SEEK_SET));
    int *seen = (int *)blank(EACH * size * sizeof(int)), pair[2];
    for (int i = 0; i < EACH; i++) {
        request = MPI_REQUEST_NULL;
        OK(i % 2 ? MPI_File_read_shared(file, pair, 2, MPI_INT, IGNORE)
                 : MPI_File_iread_shared(file, pair, 2, MPI_INT, &request));
        OK(MPI_Wait(&request, IGNORE));
        CHECK(pair[0] == pair[1] && pair[0] < EACH * size);
        seen[pair[0]]++;
    }
    MPI_Allreduce(MPI_IN_PLACE, seen, EACH * size, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < EACH * size; i++) CHECK_EQ(seen[i], 1);
    conclude(&file, NULL, 0), free(seen);
}

/* Rank r has r letters, so the first has none. */
static void ordered_access_goes_by_rank_from_where_the_pointer_is(void) {
    int all = size * (size - 1) / 2, length = 0;
    char *text = blank(2 * all + 3), *mine = memset(blank(rank), 'a' + rank, rank), *found = blank(rank);
    for (int pass = 0; pass < 2; pass++) {
        text[length++] = "<|"[pass];
        for (int r = 0; r < size; r++) memset(text + length, 'a' + r, r), length += r;
    }
    prepare("<", 1);
    MPI_File file = open_as(MPI_MODE_RDWR | MPI_MODE_APPEND);
    CHECK(position(file) == 1 && shared_position(file) == 1);
    OK(MPI_File_write_ordered(file, mine, rank, MPI_CHAR, IGNORE));
    MPI_Barrier(WORLD);
    if (rank == size - 1) OK(MPI_File_write_shared(file, "|", 1, MPI_CHAR, IGNORE));
    MPI_Barrier(WORLD);
    OK(MPI_File_write_ordered_begin(file, mine, rank, MPI_CHAR));
    OK(MPI_File_write_ordered_end(file, mine, IGNORE));
    settle(file);
    CHECK_EQ(shared_position(file), length);
    OK(MPI_File_seek_shared(file, 1, MPI_SEEK_SET));
    OK(MPI_File_read_ordered(file, found, rank, MPI_CHAR, IGNORE));
    CHECK_TEXT(found, mine);
    OK(MPI_File_seek_shared(file, -all, MPI_SEEK_END));
    OK(MPI_File_read_ordered_begin(file, memset(found, 0, rank), rank, MPI_CHAR));
    OK(MPI_File_read_ordered_end(file, found, IGNORE));
    CHECK_TEXT(found, mine);
    conclude(&file, text, length), free(text), free(mine), free(found);
}

static void sequential_file_takes_a_view_where_it_has_got_to(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(MPI_MODE_WRONLY | MPI_MODE_CREATE | MPI_MODE_SEQUENTIAL);
    OK(MPI_File_write_ordered(file, "abc", rank == 0 ? 3 : 0, MPI_CHAR, IGNORE));
    set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_SHORT, MPI_SHORT, "native");
    OK(MPI_File_write_ordered(file, "de", rank == size - 1, MPI_SHORT, IGNORE));
    REFUSED(MPI_ERR_UNSUPPORTED_OPERATION, path, MPI_File_write_at(file, 0, "xy", 1, MPI_SHORT, IGNORE));
    conclude(&file, "abcde", 5);
}

/* Each rank starts its call only after the previous rank's call has returned. */
static void nonblocking_collectives_wait_for_nobody(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    MPI_Datatype column = spaced(MPI_INT, size * sizeof(int));
    set_view(file, rank * sizeof(int), MPI_INT, column, "native"), MPI_Type_free(&column);
    int mine[4], *table = (int *)blank(4 * size * sizeof(int));
    for (int i = 0; i < 4; i++) mine[i] = i * size + rank;
    for (int i = 0; i < 4 * size; i++) table[i] = i;
    MPI_Request requests[2];
    if (rank > 0) MPI_Recv(NULL, 0, MPI_BYTE, prev, 0, WORLD, IGNORE);
    OK(MPI_File_iwrite_all(file, mine, 2, MPI_INT, &requests[0]));
    OK(MPI_File_iwrite_all(file, mine + 2, 2, MPI_INT, &requests[1]));
    if (next > 0) MPI_Send(NULL, 0, MPI_BYTE, next, 0, WORLD);
    OK(MPI_Wait(&requests[1], IGNORE));
    OK(MPI_Wait(&requests[0], IGNORE));
    conclude(&file, table, 4 * size * sizeof(int)), free(table);
}

static void atomic_accesses_to_the_same_pieces_never_mix(void) {
    enum { PIECES = 500 };
    int values[2 * PIECES] = {0};
    prepare(values, sizeof values);
    MPI_File file = open_as(MPI_MODE_RDWR);
    MPI_Datatype every_other = spaced(MPI_INT, 2 * sizeof(int));
    set_view(file, 0, MPI_INT, every_other, "native"), MPI_Type_free(&every_other);
    int is_atomic = 1;
    MPI_File_get_atomicity(file, &is_atomic);
    CHECK(!is_atomic);
    OK(MPI_File_set_atomicity(file, 1));
    MPI_File_get_atomicity(file, &is_atomic);
    CHECK(is_atomic);
    for (int turn = 0; turn < 30; turn++) {
        for (int i = 0; i < PIECES; i++) values[i] = turn * size + rank;
        OK((turn % 8 ? MPI_File_write_at : MPI_File_write_at_all)(file, 0, values, PIECES, MPI_INT, IGNORE));
        OK(MPI_File_read_at(file, 0, values, PIECES, MPI_INT, IGNORE));
        for (int i = 0; i < PIECES; i++) CHECK_EQ(values[i], values[0]);
    }
    conclude(&file, NULL, 0);
}

static void size_is_set_and_reserved(void) {
    prepare("abcdef", 6);
    MPI_File file = open_as(MPI_MODE_RDWR);
    OK(MPI_File_set_size(file, 3));
    OK(MPI_File_preallocate(file, 2));
    CHECK_EQ(size_of(file), 3);
    OK(MPI_File_preallocate(file, 1 << 20));
    CHECK_EQ(size_of(file), 1 << 20);
    struct stat facts;
    CHECK(stat(path, &facts) == 0 && facts.st_blocks * 512 >= 1 << 20);
    MPI_Barrier(WORLD);
    OK(MPI_File_set_size(file, 5));
    REFUSED(MPI_ERR_ARG, "-1", MPI_File_set_size(file, -1));
    conclude(&file, "abc\0\0", 5);
}

static void file_tells_how_it_was_opened_and_goes_when_told_to(void) {
    prepare(NULL, 0);
    int amode = NEW | MPI_MODE_EXCL | MPI_MODE_UNIQUE_OPEN | MPI_MODE_DELETE_ON_CLOSE, found;
    MPI_File file = open_as(amode);
    MPI_Group ours, its;
    MPI_File_get_amode(file, &found);
    CHECK_EQ(found, amode);
    MPI_Comm_group(WORLD, &ours), MPI_File_get_group(file, &its), MPI_Group_compare(ours, its, &found);
    CHECK_EQ(found, MPI_IDENT);
    MPI_Info info;
    MPI_Info_create(&info), MPI_Info_set(info, "cb_buffer_size", "65536"), MPI_Info_set(info, "unheard_of", "1");
    OK(MPI_File_set_info(file, info));
    MPI_Info_free(&info), MPI_File_get_info(file, &info);
    CHECK_TEXT(value_of(info, "cb_buffer_size"), "65536");
    CHECK(MPI_File_f2c(MPI_File_c2f(file)) == file);
    MPI_Info_free(&info), MPI_Group_free(&ours), MPI_Group_free(&its);
    OK(MPI_File_close(&file));
    MPI_Barrier(WORLD);
    if (rank == 0) CHECK_EQ(rmdir(directory), 0);
}

static void file_system_prefix_is_no_part_of_the_path(void) {
    char prefixed[320];
    MPI_File file;
    prepare(NULL, 0);
    strcat(path, ":1"), snprintf(prefixed, sizeof prefixed, "ufs:%s", path);
    OK(MPI_File_open(WORLD, prefixed, NEW, MPI_INFO_NULL, &file));
    OK(MPI_File_close(&file));
    if (rank != 0) return;
    CHECK_EQ(access(path, F_OK), 0);
    snprintf(prefixed, sizeof prefixed, "NFS:%s", path);
    OK(MPI_File_delete(prefixed, MPI_INFO_NULL));
    CHECK_EQ(rmdir(directory), 0);
}

static void external32_has_the_bytes_of_the_standard(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32");
    int whole = -2;
    double real = -1.5;
    if (rank == 0) {
        OK(MPI_File_write(file, (short[]){0x0102}, 1, MPI_SHORT, IGNORE));
        OK(MPI_File_write(file, &whole, 1, MPI_INT, IGNORE));
        OK(MPI_File_write(file, &real, 1, MPI_DOUBLE, IGNORE));
    }
    settle(file);
    whole = real = 0;
    OK(MPI_File_read_at_all(file, 2, &whole, 1, MPI_INT, IGNORE));
    OK(MPI_File_read_at(file, 6, &real, 1, MPI_DOUBLE, IGNORE));
    CHECK(whole == -2 && real == -1.5);
    conclude(&file, "\1\2" "\xff\xff\xff\xfe" "\xbf\xf8\0\0\0\0\0\0", 14);
}

static int handled_code;
static MPI_File handled_file;

static void note(MPI_File *file, int *code, ...) { handled_file = *file, handled_code = *code; }

static void errors_go_to_the_file_or_else_to_the_null_file(void) {
    prepare("", 0);
    MPI_Errhandler ours, found;
    MPI_File before = open_as(MPI_MODE_RDONLY), after;
    MPI_File_create_errhandler(note, &ours), MPI_File_set_errhandler(MPI_FILE_NULL, ours);
    MPI_File_get_errhandler(before, &found);
    CHECK(found == MPI_ERRORS_RETURN);
    handled_file = before;
    MPI_File_open(WORLD, "/no/such/file", MPI_MODE_RDONLY, MPI_INFO_NULL, &after);
    CHECK(handled_file == MPI_FILE_NULL && class_of(handled_code) == MPI_ERR_NO_SUCH_FILE);
    after = open_as(MPI_MODE_RDONLY);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
    MPI_File_write(after, "x", 1, MPI_CHAR, IGNORE);
    CHECK(handled_file == after && class_of(handled_code) == MPI_ERR_READ_ONLY);
    OK(MPI_File_call_errhandler(after, MPI_ERR_OTHER));
    CHECK_EQ(handled_code, MPI_ERR_OTHER);
    OK(MPI_File_close(&after));
    MPI_Errhandler_free(&ours);
    conclude(&before, "", 0);
}

static void mistakes_have_their_classes_and_change_nothing(void) {
    prepare("abcd", 4);
    MPI_File file;
    char missing[320], byte;
    snprintf(missing, sizeof missing, "%s/missing", directory);
    REFUSED(MPI_ERR_NO_SUCH_FILE, missing, MPI_File_open(WORLD, missing, MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    REFUSED(MPI_ERR_NO_SUCH_FILE, missing, MPI_File_delete(missing, MPI_INFO_NULL));
    REFUSED(MPI_ERR_FILE_EXISTS, path, MPI_File_open(MPI_COMM_SELF, path, NEW | MPI_MODE_EXCL, MPI_INFO_NULL, &file));
    REFUSED(MPI_ERR_BAD_FILE, directory, MPI_File_open(WORLD, directory, MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    int amodes[] = {0, MPI_MODE_RDONLY | MPI_MODE_RDWR, MPI_MODE_RDONLY | MPI_MODE_CREATE, NEW | MPI_MODE_SEQUENTIAL};
    for (int i = 0; i < LENGTH(amodes); i++)
        REFUSED(MPI_ERR_AMODE, "amode", MPI_File_open(WORLD, missing, amodes[i], MPI_INFO_NULL, &file));
    REFUSED(MPI_ERR_FILE, "MPI_FILE_NULL", MPI_File_sync(MPI_FILE_NULL));
    file = open_as(MPI_MODE_WRONLY);
    REFUSED(MPI_ERR_ACCESS, path, MPI_File_read(file, &byte, 1, MPI_CHAR, IGNORE));
    REFUSED(MPI_ERR_ARG, "-1", MPI_File_write_at(file, -1, "x", 1, MPI_CHAR, IGNORE));
    REFUSED(MPI_ERR_ARG, "whence", MPI_File_seek(file, 0, 12345));
    REFUSED(MPI_ERR_UNSUPPORTED_DATAREP, "nature",
            MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "nature", MPI_INFO_NULL));
    REFUSED(MPI_ERR_IO, "MPI_File_write_all_begin", MPI_File_write_all_end(file, &byte, IGNORE));
    OK(MPI_File_write_all_begin(file, "", 0, MPI_CHAR));
    REFUSED(MPI_ERR_IO, "MPI_File_write_all_end", MPI_File_write_all_begin(file, "x", 1, MPI_CHAR));
    OK(MPI_File_write_all_end(file, "", IGNORE));
    conclude(&file, "abcd", 4);
}

#ifndef OTHER_MPI
static void bad_views_and_accesses_are_refused_on_every_rank(void) {
    prepare("abcdefgh", 8);
    MPI_File file = open_as(MPI_MODE_RDWR), other;
    int is_last = rank == size - 1, two[2] = {0};
    MPI_Datatype backwards, stuck = spaced(MPI_INT, 0);
    MPI_Type_indexed(2, (int[]){1, 1}, (int[]){1, 0}, MPI_INT, &backwards), MPI_Type_commit(&backwards);
    REFUSED(MPI_ERR_TYPE, "ascending",
            MPI_File_set_view(file, 0, MPI_INT, is_last ? backwards : MPI_INT, "native", MPI_INFO_NULL));
    REFUSED(MPI_ERR_TYPE, "whole etypes", MPI_File_set_view(file, 0, MPI_INT, MPI_SHORT, "native", MPI_INFO_NULL));
    REFUSED(MPI_ERR_ARG, "-7", MPI_File_set_view(file, is_last ? -7 : 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    REFUSED(MPI_ERR_ARG, "-1", MPI_File_write_at_all(file, is_last ? -1 : 0, two, 1, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_COUNT, "-3", MPI_File_write_ordered(file, two, is_last ? -3 : 1, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_ARG, "9223372036854775807", MPI_File_write_at(file, INT64_MAX, two, 1, MPI_INT, IGNORE));
    set_view(file, 0, MPI_INT, stuck, "native");
    REFUSED(MPI_ERR_TYPE, "overlaps", MPI_File_write(file, two, 2, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_TYPE, "3 bytes", MPI_File_write(file, two, 3, MPI_BYTE, IGNORE));
    CHECK_EQ(position(file), 0);
    if (size > 1) {
        REFUSED(MPI_ERR_NOT_SAME, "size", MPI_File_set_size(file, rank));
        REFUSED(MPI_ERR_NOT_SAME, "seek", MPI_File_seek_shared(file, rank, MPI_SEEK_SET));
        REFUSED(MPI_ERR_NOT_SAME, "mode",
                MPI_File_open(WORLD, path, is_last ? MPI_MODE_RDONLY : NEW, MPI_INFO_NULL, &other));
    }
    REFUSED(MPI_ERR_FILE_EXISTS, path, MPI_File_open(WORLD, path, NEW | MPI_MODE_EXCL, MPI_INFO_NULL, &other));
    REFUSED(MPI_ERR_NO_SUCH_FILE, "/no/such",
            MPI_File_open(WORLD, is_last ? "/no/such" : path, MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
    /* A view that is only read may do both. */
    MPI_File closed = other = open_as(MPI_MODE_RDONLY);
    set_view(other, 0, MPI_INT, backwards, "native");
    OK(MPI_File_read_all(other, two, 2, MPI_INT, IGNORE));
    CHECK(!memcmp(two, "efghabcd", 8));
    OK(MPI_File_close(&other));
    REFUSED(MPI_ERR_FILE, "names no MPI_File", MPI_File_sync(closed));
    MPI_Type_free(&backwards), MPI_Type_free(&stuck);
    conclude(&file, "abcdefgh", 8);
}

static void full_disk_is_reported_on_every_rank(void) {
    MPI_File file;
    MPI_Status status;
    MPI_Request request;
    OK(MPI_File_open(WORLD, "/dev/full", MPI_MODE_WRONLY, MPI_INFO_NULL, &file));
    REFUSED(MPI_ERR_NO_SPACE, "/dev/full", MPI_File_write(file, "x", 1, MPI_CHAR, &status));
    CHECK_EQ(status_bytes(&status), 0);
    REFUSED(MPI_ERR_NO_SPACE, "/dev/full", MPI_File_write_all(file, "x", rank == size - 1, MPI_CHAR, IGNORE));
    MPI_Datatype column = spaced(MPI_CHAR, size);
    set_view(file, rank, MPI_CHAR, column, "native"), MPI_Type_free(&column);
    OK(MPI_File_iwrite_all(file, "xyz", 3, MPI_CHAR, &request));
    REFUSED(MPI_ERR_NO_SPACE, "/dev/full", MPI_Wait(&request, IGNORE));
    OK(MPI_File_close(&file));
}

static void write_that_is_cut_short_fails(void) {
    enum { LIMIT = 1 << 30 };
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    struct rlimit old;
    getrlimit(RLIMIT_FSIZE, &old), signal(SIGXFSZ, SIG_IGN);
    CHECK_EQ(setrlimit(RLIMIT_FSIZE, &(struct rlimit){LIMIT, old.rlim_max}), 0);
    REFUSED(MPI_ERR_IO, path, MPI_File_write_at(file, LIMIT - 2, "abcd", 4, MPI_CHAR, IGNORE));
    setrlimit(RLIMIT_FSIZE, &old);
    CHECK_EQ(size_of(file), LIMIT);
    conclude(&file, NULL, 0);
}

/* A long has 4 bytes there, a wchar_t 2 and a long double 16. */
static void external32_has_its_own_sizes_and_scales_the_view(void) {
    prepare("................", 16);
    MPI_File file = open_as(MPI_MODE_RDWR);
    MPI_Datatype alternate;
    MPI_Type_vector(2, 1, 2, MPI_LONG, &alternate), MPI_Type_commit(&alternate);
    set_view(file, 1, MPI_LONG, alternate, "external32"), MPI_Type_free(&alternate);
    MPI_Status status;
    long longs[3] = {-2, 0x01020304, 1L << 40};
    REFUSED(MPI_ERR_CONVERSION, "1099511627776", MPI_File_write_at_all(file, 1, longs, 3, MPI_LONG, IGNORE));
    OK(MPI_File_write_all(file, longs, rank == 0 ? 2 : 0, MPI_LONG, &status));
    CHECK_EQ(status_bytes(&status), rank == 0 ? 2 * sizeof(long) : 0);
    settle(file);
    /* The file ends inside the third. */
    OK(MPI_File_read_at_all(file, 0, memset(longs, 0, sizeof longs), 3, MPI_LONG, &status));
    CHECK(status_bytes(&status) == 2 * sizeof(long) && longs[0] == -2 && longs[1] == 0x01020304 && longs[2] == 0);
    set_view(file, 16, MPI_BYTE, MPI_BYTE, "internal");
    OK(MPI_File_write_ordered(file, L"\u20ac", rank == 0, MPI_WCHAR, IGNORE));
    OK(MPI_File_write_ordered(file, (long double[]){1.5L}, rank == 0, MPI_LONG_DOUBLE, IGNORE));
    conclude(&file, ".\xff\xff\xff\xfe....\1\2\3\4..." "\x20\xac" "\x3f\xff\x80\0\0\0\0\0\0\0\0\0\0\0\0\0", 34);
}

/* Checks a type's extent in the file, and where its second value lies. */
static void check_stored(MPI_File file, MPI_Datatype type, MPI_Aint extent, MPI_Offset second) {
    MPI_Aint found;
    MPI_Offset offset;
    MPI_Type_commit(&type), set_view(file, 0, MPI_LONG, type, "external32");
    MPI_File_get_type_extent(file, type, &found), MPI_File_get_byte_offset(file, 1, &offset), MPI_Type_free(&type);
    CHECK_EQ(found, extent);
    CHECK_EQ(offset, second);
}

static void every_constructor_is_scaled_unless_it_counts_bytes(void) {
    prepare("", 0);
    MPI_File file = open_as(MPI_MODE_RDONLY);
    MPI_Datatype type, longs[] = {MPI_LONG, MPI_LONG};
    int lengths[] = {1, 2}, cyclic[] = {MPI_DISTRIBUTE_NONE, MPI_DISTRIBUTE_CYCLIC};
    int blocks[] = {MPI_DISTRIBUTE_DFLT_DARG, 1}, grid[] = {1, 3};
    MPI_Type_dup(MPI_LONG, &type), check_stored(file, type, 4, 4);
    MPI_Type_contiguous(3, MPI_LONG, &type), check_stored(file, type, 12, 4);
    MPI_Type_create_resized(MPI_LONG, 0, 24, &type), check_stored(file, type, 24, 24);
    MPI_Type_vector_c(2, 1, 5, MPI_LONG, &type), check_stored(file, type, 24, 20);
    MPI_Type_create_hvector(2, 1, 9, MPI_LONG, &type), check_stored(file, type, 13, 9);
    MPI_Type_indexed(2, lengths, (int[]){0, 3}, MPI_LONG, &type), check_stored(file, type, 20, 12);
    MPI_Type_create_hindexed(2, lengths, (MPI_Aint[]){0, 16}, MPI_LONG, &type), check_stored(file, type, 24, 16);
    MPI_Type_create_indexed_block(2, 1, (int[]){1, 7}, MPI_LONG, &type), check_stored(file, type, 28, 28);
    MPI_Type_create_hindexed_block(2, 1, (MPI_Aint[]){8, 40}, MPI_LONG, &type), check_stored(file, type, 36, 40);
    MPI_Type_create_struct(2, lengths, (MPI_Aint[]){0, 10}, longs, &type), check_stored(file, type, 18, 10);
    MPI_Type_create_subarray(2, (int[]){3, 5}, (int[]){2, 1}, (int[]){1, 2}, MPI_ORDER_C, MPI_LONG, &type);
    check_stored(file, type, 60, 48);
    MPI_Type_create_subarray_c(2, (MPI_Count[]){3, 5}, (MPI_Count[]){2, 1}, (MPI_Count[]){1, 2}, MPI_ORDER_FORTRAN,
                               MPI_LONG, &type);
    check_stored(file, type, 60, 32);
    MPI_Type_create_darray(3, 1, 2, (int[]){2, 7}, cyclic, blocks, grid, MPI_ORDER_C, MPI_LONG, &type);
    check_stored(file, type, 56, 16);
    MPI_Type_create_darray_c(3, 1, 2, (MPI_Count[]){2, 7}, cyclic, blocks, grid, MPI_ORDER_FORTRAN, MPI_LONG, &type);
    check_stored(file, type, 56, 12);
    MPI_Aint extent;
    MPI_File_get_type_extent(file, MPI_SHORT_INT, &extent);
    CHECK_EQ(extent, 6);
    conclude(&file, "", 0);
}

/* A representation in which an int is three decimal digits. */
static int digits_extent(MPI_Datatype type, MPI_Aint *extent, void *state) {
    *extent = type == MPI_INT ? *(int *)state : MPI_UNDEFINED;
    return MPI_SUCCESS;
}

static int to_digits(void *own, MPI_Datatype type, int count, void *stored, MPI_Offset first, void *state) {
    for (int i = 0; i < count; i++) {
        char digits[16];
        if (snprintf(digits, sizeof digits, "%03d", ((int *)own)[first + i]) != *(int *)state) return MPI_ERR_OTHER;
        memcpy((char *)stored + 3 * i, digits, 3);
    }
    return type == MPI_INT ? MPI_SUCCESS : MPI_ERR_TYPE;
}

static int from_digits(void *own, MPI_Datatype type, MPI_Count count, void *stored, MPI_Offset first, void *state) {
    (void)type, (void)state;
    for (int i = 0; i < count; i++) {
        char digits[4] = "";
        ((int *)own)[first + i] = atoi(memcpy(digits, (char *)stored + 3 * i, 3));
    }
    return MPI_SUCCESS;
}

static void registered_representation_converts_and_scales(void) {
    static int width = 3;
    OK(MPI_Register_datarep("to digits", MPI_CONVERSION_FN_NULL, to_digits, digits_extent, &width));
    OK(MPI_Register_datarep_c("from digits", from_digits, MPI_CONVERSION_FN_NULL_C, digits_extent, &width));
    REFUSED(MPI_ERR_DUP_DATAREP, "to digits", MPI_Register_datarep("to digits", NULL, NULL, digits_extent, NULL));
    REFUSED(MPI_ERR_DUP_DATAREP, "native", MPI_Register_datarep("native", NULL, NULL, digits_extent, NULL));
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    MPI_Datatype column;
    MPI_Type_create_subarray(1, &size, (int[]){1}, &rank, MPI_ORDER_C, MPI_INT, &column), MPI_Type_commit(&column);
    set_view(file, 0, MPI_INT, column, "to digits");
    OK(MPI_File_write_all(file, ((int[]){rank, size + rank}), 2, MPI_INT, IGNORE));
    REFUSED(MPI_ERR_CONVERSION, "conversion", MPI_File_write(file, (int[]){1000}, 1, MPI_INT, IGNORE));
    if (!getenv("WEFT_CHECK"))
        REFUSED(MPI_ERR_CONVERSION, "MPI_FLOAT", MPI_File_write(file, (float[]){1}, 1, MPI_FLOAT, IGNORE));
    settle(file);
    set_view(file, 0, MPI_INT, column, "from digits"), MPI_Type_free(&column);
    int found[3] = {-1, -1, -1};
    MPI_Request request;
    MPI_Status status;
    OK(MPI_File_iread_all(file, found, 3, MPI_INT, &request));
    OK(MPI_Wait(&request, &status));
    CHECK(status_bytes(&status) == 2 * sizeof(int) && found[0] == rank && found[1] == size + rank && found[2] == -1);
    char *text = blank(6 * size + 16);
    for (int i = 0; i < 2 * size; i++) sprintf(text + 3 * i, "%03d", i);
    conclude(&file, text, 6 * size), free(text);
}

#define BEYOND_THE_STANDARD                                                                                    \
    CASE(bad_views_and_accesses_are_refused_on_every_rank), CASE(full_disk_is_reported_on_every_rank),         \
        CASE(write_that_is_cut_short_fails), CASE(external32_has_its_own_sizes_and_scales_the_view),           \
        CASE(every_constructor_is_scaled_unless_it_counts_bytes), CASE(registered_representation_converts_and_scales)
#else
#define BEYOND_THE_STANDARD
#endif

/* The ranks' pieces interleave over more than one mapping's worth of the file, and each rank writes its own alone. */
static void close_pieces_are_written_and_read_alone_without_touching_others(void) {
    enum { PIECES = 9000, PERIOD = 2000, START = 77 };
    size_t length = START + (size_t)PERIOD * (PIECES - 1) + 3 * size;
    char *whole = blank(length), *own = filled(3 * PIECES, rank), *found = blank(3 * PIECES + 3);
    for (int owner = 0; owner < size; owner++) {
        char *theirs = filled(3 * PIECES, owner);
        for (int i = 0; i < PIECES; i++) memcpy(whole + START + (size_t)PERIOD * i + 3 * owner, theirs + 3 * i, 3);
        free(theirs);
    }
    MPI_Datatype piece, tile;
    MPI_Type_contiguous(3, MPI_BYTE, &piece);
    MPI_Type_create_resized(piece, 0, PERIOD, &tile);
    MPI_Type_commit(&tile);
    prepare(NULL, 0);
    MPI_File file = open_as(MPI_MODE_WRONLY | MPI_MODE_CREATE);
    OK(MPI_File_set_view(file, START + 3 * rank, MPI_BYTE, tile, "native", MPI_INFO_NULL));
    OK(MPI_File_write(file, own, 3 * PIECES, MPI_BYTE, IGNORE));
    OK(MPI_File_close(&file));

    MPI_Status status;
    int count;
    file = open_as(MPI_MODE_RDONLY);
    OK(MPI_File_set_view(file, START + 3 * rank, MPI_BYTE, tile, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, 1, found + 1, 3 * PIECES + 2, MPI_BYTE, &status));
    MPI_Get_count(&status, MPI_BYTE, &count);
    CHECK(count >= 3 * PIECES - 1 && !memcmp(found + 1, own + 1, 3 * PIECES - 1) && found[3 * PIECES] == 0);
    conclude(&file, whole, length);
    MPI_Type_free(&piece), MPI_Type_free(&tile);
    free(whole), free(own), free(found);
}

MAIN(CASE(close_pieces_are_written_and_read_alone_without_touching_others),
     CASE(every_form_moves_its_column_and_leaves_the_gaps), CASE(view_is_given_back_and_places_the_pointers),
     CASE(read_past_the_end_gives_what_there_is), CASE(shared_pointer_gives_each_record_a_place_of_its_own),
     CASE(ordered_access_goes_by_rank_from_where_the_pointer_is),
     CASE(sequential_file_takes_a_view_where_it_has_got_to), CASE(nonblocking_collectives_wait_for_nobody),
     CASE(atomic_accesses_to_the_same_pieces_never_mix), CASE(size_is_set_and_reserved),
     CASE(file_tells_how_it_was_opened_and_goes_when_told_to), CASE(external32_has_the_bytes_of_the_standard),
     CASE(errors_go_to_the_file_or_else_to_the_null_file), CASE(mistakes_have_their_classes_and_change_nothing),
     CASE(file_system_prefix_is_no_part_of_the_path), BEYOND_THE_STANDARD)
