/* One rank passes a bad argument to a collective file call. All get an error, and the file still works. */
#include "files.h"

static int culprit;

/* Gives `bad` on the rank `culprit`, and `good` on all others. */
#define ONE(bad, good) (rank == culprit ? (bad) : (good))
#define FOR_EACH_CULPRIT for (culprit = 0; culprit < size; culprit++, MPI_Barrier(WORLD))

static MPI_Info freed_info(void) {
    MPI_Info info, copy;
    MPI_Info_create(&info), copy = info, MPI_Info_free(&info);
    return copy;
}

/* Checks that no call has written anything, and that the ranks are still in step. */
static void write_and_conclude(MPI_File *file) {
    OK(MPI_File_write_ordered(*file, "ab", rank == size - 1 ? 2 : 0, MPI_CHAR, IGNORE));
    conclude(file, "ab", 2);
}

static void open_fails_on_all(void) {
    errors_return(), prepare(NULL, 0);
    MPI_File file;
    MPI_Info freed = freed_info();
    FOR_EACH_CULPRIT {
        REFUSED(MPI_ERR_ARG, "filename", MPI_File_open(WORLD, ONE(NULL, path), NEW, MPI_INFO_NULL, &file));
        REFUSED(MPI_ERR_INFO, "info", MPI_File_open(WORLD, path, NEW, ONE(freed, MPI_INFO_NULL), &file));
        REFUSED(MPI_ERR_ARG, "fh", MPI_File_open(WORLD, path, NEW, MPI_INFO_NULL, ONE(NULL, &file)));
    }
    file = open_as(NEW | MPI_MODE_EXCL);
    write_and_conclude(&file);
}

static void view_and_seek_fail_on_all(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    MPI_Info freed = freed_info(), none = MPI_INFO_NULL;
    FOR_EACH_CULPRIT {
        MPI_Datatype type = ONE(MPI_DATATYPE_NULL, MPI_INT);
        REFUSED(MPI_ERR_TYPE, "etype", MPI_File_set_view(file, 4, type, MPI_INT, "native", none));
        REFUSED(MPI_ERR_TYPE, "filetype", MPI_File_set_view(file, 4, MPI_INT, type, "native", none));
        REFUSED(MPI_ERR_ARG, "datarep", MPI_File_set_view(file, 4, MPI_INT, MPI_INT, ONE(NULL, "native"), none));
        REFUSED(MPI_ERR_INFO, "info", MPI_File_set_view(file, 4, MPI_INT, MPI_INT, "native", ONE(freed, none)));
        REFUSED(MPI_ERR_ARG, "whence", MPI_File_seek_shared(file, 4, ONE(12345, MPI_SEEK_SET)));
    }
    write_and_conclude(&file);
}

/* In the standard ABI, a null status is one to ignore. */
static void blocking_access_fails_on_all(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    char byte = 'x';
    FOR_EACH_CULPRIT {
        MPI_Status *status = ONE(NULL, IGNORE);
        REFUSED(MPI_ERR_TYPE, "datatype", MPI_File_write_all(file, &byte, 1, ONE(MPI_DATATYPE_NULL, MPI_CHAR), IGNORE));
        if ((uintptr_t)IGNORE == 0) continue;
        REFUSED(MPI_ERR_ARG, "status", MPI_File_read_all(file, &byte, 1, MPI_CHAR, status));
        REFUSED(MPI_ERR_ARG, "status", MPI_File_read_at_all(file, 9, &byte, 1, MPI_CHAR, status));
        REFUSED(MPI_ERR_ARG, "status", MPI_File_read_ordered(file, &byte, 1, MPI_CHAR, status));
        REFUSED(MPI_ERR_ARG, "status", MPI_File_write_all(file, &byte, 1, MPI_CHAR, status));
        REFUSED(MPI_ERR_ARG, "status", MPI_File_write_at_all_c(file, 9, &byte, 1, MPI_CHAR, status));
        REFUSED(MPI_ERR_ARG, "status", MPI_File_write_ordered(file, &byte, 1, MPI_CHAR, status));
    }
    write_and_conclude(&file);
}

static void nonblocking_access_fails_on_the_others_as_it_completes(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    MPI_Request request;
    char byte = 'x';
    FOR_EACH_CULPRIT for (int form = 0; form < 4; form++) {
        MPI_Request *out = ONE(NULL, &request);
        int code = form == 0   ? MPI_File_iwrite_all(file, &byte, 1, MPI_CHAR, out)
                   : form == 1 ? MPI_File_iread_all(file, &byte, 1, MPI_CHAR, out)
                   : form == 2 ? MPI_File_iwrite_at_all(file, 9, &byte, 1, MPI_CHAR, out)
                               : MPI_File_iread_at_all_c(file, 9, &byte, 1, MPI_CHAR, out);
        CHECK_EQ(class_of(code), ONE(MPI_ERR_ARG, MPI_SUCCESS));
        if (out) REFUSED(MPI_ERR_ARG, "request", MPI_Wait(&request, IGNORE));
        MPI_Barrier(WORLD);
    }
    write_and_conclude(&file);
}

static void split_access_that_one_rank_has_not_ended_fails_the_next_and_the_close(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    const char *remedy = "call MPI_File_write_all_end first";
    FOR_EACH_CULPRIT {
        OK(MPI_File_write_all_begin(file, "", 0, MPI_CHAR));
        if (rank == culprit) {
            REFUSED(MPI_ERR_IO, remedy, MPI_File_write_ordered_begin(file, "xyz", 3, MPI_CHAR));
        } else {
            OK(MPI_File_write_all_end(file, "", IGNORE));
            OK(MPI_File_write_ordered_begin(file, "xyz", 3, MPI_CHAR));
            REFUSED(MPI_ERR_IO, remedy, MPI_File_write_ordered_end(file, "xyz", IGNORE));
        }
        MPI_Barrier(WORLD);
        REFUSED(MPI_ERR_IO, remedy, MPI_File_close(&file));
        if (rank == culprit) OK(MPI_File_write_all_end(file, "", IGNORE));
    }
    write_and_conclude(&file);
}

static void file_closes_after_a_second_begin_that_only_one_rank_made(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    OK(MPI_File_write_all_begin(file, "ab", rank == 0 ? 2 : 0, MPI_CHAR));
    if (rank == size - 1) REFUSED(MPI_ERR_IO, "under way", MPI_File_write_all_begin(file, "xyz", 3, MPI_CHAR));
    OK(MPI_File_write_all_end(file, "ab", IGNORE));
    MPI_Barrier(WORLD);
    conclude(&file, "ab", 2);
}

static void ranks_in_different_calls_all_fail(void) {
    prepare(NULL, 0);
    MPI_File file = open_as(NEW);
    if (size > 1) FOR_EACH_CULPRIT {
        int code = ONE(MPI_File_close(&file), MPI_File_write_at_all(file, 9, "x", 1, MPI_CHAR, IGNORE));
        CHECK_EQ(class_of(code), MPI_ERR_NOT_SAME);
        CHECK_EQ(class_of(ONE(MPI_File_sync(file), MPI_File_set_size(file, 9))), MPI_ERR_NOT_SAME);
    }
    write_and_conclude(&file);
}

MAIN(CASE(open_fails_on_all), CASE(view_and_seek_fail_on_all), CASE(blocking_access_fails_on_all),
     CASE(nonblocking_access_fails_on_the_others_as_it_completes),
     CASE(split_access_that_one_rank_has_not_ended_fails_the_next_and_the_close),
     CASE(file_closes_after_a_second_begin_that_only_one_rank_made), CASE(ranks_in_different_calls_all_fail))
