/* Every way to pass a buffer, with memory that the driver has allocated. */
#include <unistd.h>

#include "device.h"

enum { HUGE_BYTES = 9 * LONG_BYTES };

static void pass_round(enum kind from, enum kind to, int bytes, int seed) {
    char *out = with_pattern(from, bytes, seed + rank), *in = with_pattern(to, bytes + 8, -1);
    MPI_Status status;
    MPI_Sendrecv(out, bytes, MPI_BYTE, next, 0, in, bytes + 8, MPI_BYTE, prev, 0, WORLD, &status);
    CHECK_STATUS(status, prev, 0, bytes);
    unsigned char *got = fetched(in, bytes + 8);
    if (!holds(got, bytes, seed + prev) || got[bytes] != pattern(bytes, -1))
        FAIL("%d bytes from kind %d to kind %d are wrong", bytes, from, to);
    free(got), release(from, out), release(to, in);
}

static void messages_pass_between_all_kinds_of_memory(void) {
    const int lengths[] = {0, 1, 5000, 70001, LONG_BYTES};
    for (enum kind from = HOST; from < KINDS; from++)
        for (enum kind to = HOST; to < KINDS; to++)
            for (int i = 0; i < LENGTH(lengths); i++) pass_round(from, to, lengths[i], i);
    pass_round(DEVICE, DEVICE, HUGE_BYTES, 1), pass_round(DEVICE, HOST, HUGE_BYTES, 2);
    pass_round(HOST, DEVICE, HUGE_BYTES, 3), pass_round(POOLED, DEVICE, HUGE_BYTES, 4);
}

/* There are more than a rank has blocks to share, and they are parts of one allocation. */
static void many_long_messages_are_under_way_at_once(void) {
    enum { MESSAGES = 40, BYTES = 300000 };
    for (enum kind kind = DEVICE; kind <= MANAGED; kind++) {
        char *out = with_pattern(kind, MESSAGES * BYTES, rank), *in = with_pattern(DEVICE, MESSAGES * BYTES, -1);
        MPI_Request requests[2 * MESSAGES];
        for (int i = 0; i < MESSAGES; i++) MPI_Isend(out + i * BYTES, BYTES, MPI_BYTE, next, i, WORLD, &requests[i]);
        for (int i = MESSAGES - 1; i >= 0; i--)
            MPI_Irecv(in + i * BYTES, BYTES, MPI_BYTE, prev, i, WORLD, &requests[MESSAGES + i]);
        MPI_Waitall(2 * MESSAGES, requests, MPI_STATUSES_IGNORE);
        CHECK(has_pattern(in, MESSAGES * BYTES, prev));
        release(kind, out), release(DEVICE, in);
    }
}

static void new_allocation_at_an_old_address_is_sent_afresh(void) {
    char *in = with_pattern(DEVICE, LONG_BYTES, -1);
    for (int round = 0; round < 6; round++) {
        int bytes = LONG_BYTES >> round / 2 % 2;
        char *out = with_pattern(DEVICE, bytes, 10 * round + rank);
        MPI_Sendrecv(out, bytes, MPI_BYTE, next, 0, in, bytes, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
        release(DEVICE, out);
        CHECK(has_pattern(in, bytes, 10 * round + prev));
    }
    release(DEVICE, in);
}

static void gaps_are_left_alone_and_types_may_span_allocations(void) {
    enum { ROWS = 40000 };
    long *grid = (long *)blank(3 * ROWS * sizeof(long)), on_host[2] = {rank, 0};
    for (int i = 0; i < 3 * ROWS; i++) grid[i] = 10 * i + rank;
    long *on_device = placed(DEVICE, grid, 3 * ROWS * sizeof(long));
    MPI_Datatype column, both[2];
    MPI_Type_vector(ROWS, 1, 3, MPI_LONG, &column), MPI_Type_commit(&column);
    MPI_Sendrecv(on_device, 1, column, next, 0, on_device + 2, 1, column, prev, 0, WORLD, MPI_STATUS_IGNORE);
    copy(grid, on_device, 3 * ROWS * sizeof(long));
    for (int i = 0; i < 3 * ROWS; i++) CHECK_EQ(grid[i], i % 3 == 2 ? 10 * (i - 2) + prev : 10 * i + rank);

    long *other = placed(DEVICE, (long[]){7 + rank, 0}, 2 * sizeof(long));
    /* Static memory lies below the device's, and the stack above it. */
    static long lowest[2];
    lowest[0] = 3 + rank;
    for (int i = 0; i < 2; i++) {
        MPI_Aint places[] = {(MPI_Aint)(on_host + i), (MPI_Aint)(other + i), (MPI_Aint)(on_device + i), (MPI_Aint)(lowest + i)};
        MPI_Type_create_hindexed_block(4, 1, places, MPI_LONG, &both[i]), MPI_Type_commit(&both[i]);
    }
    MPI_Sendrecv(MPI_BOTTOM, 1, both[0], next, 0, MPI_BOTTOM, 1, both[1], prev, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(on_host[1] == prev && lowest[1] == 3 + prev && long_at(other + 1) == 7 + prev && long_at(on_device + 1) == prev);
    MPI_Type_free(&column), MPI_Type_free(&both[0]), MPI_Type_free(&both[1]);
    free(grid), release(DEVICE, on_device), release(DEVICE, other);
}

static void collectives_take_another_kind_on_each_rank(void) {
    enum { EACH = 50000 };
    size_t bytes = size * EACH * sizeof(long);
    long *values = (long *)blank(bytes);
    for (int round = 0; round < KINDS; round++) {
        enum kind kind = (round + rank) % KINDS;
        for (int i = 0; i < size * EACH; i++) values[i] = i + 1000 * rank;
        long *mine = placed(kind, values, bytes), *all = placed(DEVICE, values, bytes);
        MPI_Request request;
        MPI_Iallreduce(mine, all, size * EACH, MPI_LONG, MPI_SUM, WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        copy(values, all, bytes);
        for (int i = 0; i < size * EACH; i++) CHECK_EQ(values[i], size * (i + 500L * (size - 1)));
        MPI_Alltoall(mine, EACH, MPI_LONG, all, EACH, MPI_LONG, WORLD);
        copy(values, all, bytes);
        for (int i = 0; i < size * EACH; i++) CHECK_EQ(values[i], rank * EACH + i % EACH + 1000 * (i / EACH));
        MPI_Bcast(mine, EACH, MPI_LONG, size - 1, WORLD);
        MPI_Reduce_local(mine, all, 2, MPI_LONG, MPI_SUM);
        CHECK_EQ(long_at(all + 1), rank * EACH + 2 + 1000 * (size - 1));
        release(kind, mine), release(DEVICE, all);
    }
    free(values);
}

static void packed_data_may_be_on_the_device_too(void) {
    int *values = placed(DEVICE, (int[]){1, 2, 3, 4}, 16), *back = placed(DEVICE, (int[4]){0}, 16), position = 0;
    unsigned char *packed = placed(DEVICE, (char[16]){0}, 16), bytes[16];
    MPI_Aint at = 0;
    MPI_Pack_external("external32", values, 2, MPI_INT, packed, 16, &at);
    MPI_Pack(values + 2, 2, MPI_INT, packed + 8, 8, &position, WORLD);
    copy(bytes, packed, 16);
    CHECK(!memcmp(bytes, (char[]){0, 0, 0, 1, 0, 0, 0, 2}, 8));
    at = position = 0;
    MPI_Unpack_external("external32", packed, 16, &at, back, 2, MPI_INT);
    MPI_Unpack(packed + 8, 8, &position, back + 2, 2, MPI_INT, WORLD);
    copy(bytes, back, 16);
    CHECK(!memcmp(bytes, (int[]){1, 2, 3, 4}, 16));
    release(DEVICE, values), release(DEVICE, back), release(DEVICE, packed);
}

/* The last rank's part is in host memory. */
static void windows_are_made_of_device_memory_or_have_it_attached(void) {
    enum { BYTES = 200000, TURNS = 20 };
    enum kind kind = rank == size - 1 && size > 2 ? HOST : DEVICE;
    for (int is_dynamic = 0; is_dynamic < 2; is_dynamic++) {
        char *zeros = blank(BYTES + 8), *part = placed(kind, zeros, BYTES + 8);
        char *out = with_pattern(DEVICE, BYTES, rank), *in = placed(DEVICE, zeros, BYTES);
        long *words = placed(DEVICE, (long[]){1, 0}, 16);
        MPI_Aint start = is_dynamic ? (MPI_Aint)part : 0, *starts = (MPI_Aint *)blank(size * sizeof start);
        MPI_Win win;
        if (is_dynamic) MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win), MPI_Win_attach(win, part, BYTES + 8);
        else MPI_Win_create(part, BYTES + 8, 1, MPI_INFO_NULL, WORLD, &win);
        MPI_Allgather(&start, 1, MPI_AINT, starts, 1, MPI_AINT, WORLD);
        MPI_Win_lock_all(0, win);
        MPI_Put(out, BYTES, MPI_BYTE, next, starts[next], BYTES, MPI_BYTE, win);
        MPI_Win_flush(next, win);
        MPI_Get(in, BYTES, MPI_BYTE, next, starts[next], BYTES, MPI_BYTE, win);
        for (long turn = 0, last = -1; turn < TURNS; turn++, last = long_at(words + 1)) {
            MPI_Fetch_and_op(words, words + 1, MPI_LONG, 0, starts[0] + BYTES, MPI_SUM, win);
            MPI_Win_flush_local(0, win);
            CHECK(long_at(words + 1) > last);
        }
        MPI_Win_unlock_all(win);
        MPI_Barrier(WORLD);
        CHECK(has_pattern(in, BYTES, rank) && has_pattern(part, BYTES, prev));
        CHECK_EQ(long_at((long *)(part + BYTES)), rank == 0 ? size * TURNS : 0);
        MPI_Win_free(&win);
        free(zeros), free(starts), release(kind, part), release(DEVICE, out), release(DEVICE, in), release(DEVICE, words);
    }
}

static void files_are_written_and_read_to_their_end(void) {
    char name[64] = "", *out = with_pattern(DEVICE, LONG_BYTES, rank), *in = with_pattern(DEVICE, LONG_BYTES + 1, -1);
    snprintf(name, sizeof name, "/tmp/weft-gpu-%d", (int)getpid());
    MPI_Bcast(name, sizeof name, MPI_CHAR, 0, WORLD);
    MPI_File file;
    MPI_Status status;
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    CHECK_EQ(MPI_File_open(WORLD, name, mode, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_write_at_all(file, (MPI_Offset)rank * LONG_BYTES, out, LONG_BYTES, MPI_BYTE, &status);
    MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file);
    MPI_File_read_at(file, (MPI_Offset)(size - 1) * LONG_BYTES, in, LONG_BYTES + 1, MPI_BYTE, &status);
    unsigned char *got = fetched(in, LONG_BYTES + 1);
    CHECK(status_bytes(&status) == LONG_BYTES && holds(got, LONG_BYTES, size - 1));
    CHECK_EQ(got[LONG_BYTES], pattern(LONG_BYTES, -1));
    MPI_File_close(&file);
    free(got), release(DEVICE, out), release(DEVICE, in);
}

static void transfers_go_on_while_the_program_is_outside_mpi(void) {
    char *out = with_pattern(POOLED, HUGE_BYTES, rank), *in = with_pattern(DEVICE, HUGE_BYTES, -1);
    MPI_Request requests[2];
    MPI_Irecv(in, HUGE_BYTES, MPI_BYTE, prev, 0, WORLD, &requests[0]);
    MPI_Isend(out, HUGE_BYTES, MPI_BYTE, next, 0, WORLD, &requests[1]);
    while (!has_pattern(in, HUGE_BYTES, prev)) usleep(20000);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    release(POOLED, out), release(DEVICE, in);
}

static void mistakes_are_named_and_lose_no_message(void) {
    errors_return();
    char *kept = with_pattern(DEVICE, 1024, rank), *freed = with_pattern(DEVICE, 4 << 20, 0);
    release(DEVICE, freed);
    MPI_Request request;
    MPI_Win win;
    MPI_Isend(kept, 1024, MPI_BYTE, next, 0, WORLD, &request);
    REFUSED(MPI_ERR_BUFFER, "has not been freed", MPI_Send(freed, 8, MPI_BYTE, next, 0, WORLD));
    REFUSED(MPI_ERR_BUFFER, "has not been freed", MPI_Recv(freed, 1024, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE));
    REFUSED(MPI_ERR_BUFFER, "runs 16 bytes past", MPI_Send(kept + 16, 1024, MPI_BYTE, next, 0, WORLD));
    REFUSED(MPI_ERR_BUFFER, "runs 1 bytes past", MPI_Bcast(kept, 1025, MPI_BYTE, 0, WORLD));
    REFUSED(MPI_ERR_BUFFER, "runs 1024 bytes past", MPI_Win_create(kept, 2048, 1, MPI_INFO_NULL, WORLD, &win));
    CHECK_EQ(MPI_Send(freed, 8, MPI_BYTE, MPI_PROC_NULL, 0, WORLD), MPI_SUCCESS);
    CHECK_EQ(MPI_Recv(kept + 1000, 100, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE), MPI_SUCCESS);
    char got[1024];
    MPI_Recv(got, 1024, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(got, 1024, prev));
    release(DEVICE, kept);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void program_may_reset_its_gpu_and_go_on(void) {
    CUcontext old;
    CU(cuCtxPopCurrent(&old));
    CU(cuDevicePrimaryCtxReset(gpu));
    MPI_Barrier(WORLD);
    choose_gpu(gpu);
    pass_round(DEVICE, DEVICE, LONG_BYTES, 1), pass_round(POOLED, DEVICE, LONG_BYTES, 2), pass_round(DEVICE, HOST, 8, 3);
}

GPU_MAIN(CASE(messages_pass_between_all_kinds_of_memory), CASE(many_long_messages_are_under_way_at_once),
         CASE(new_allocation_at_an_old_address_is_sent_afresh), CASE(gaps_are_left_alone_and_types_may_span_allocations),
         CASE(collectives_take_another_kind_on_each_rank), CASE(packed_data_may_be_on_the_device_too),
         CASE(windows_are_made_of_device_memory_or_have_it_attached), CASE(files_are_written_and_read_to_their_end),
         CASE(transfers_go_on_while_the_program_is_outside_mpi), CASE(mistakes_are_named_and_lose_no_message),
         CASE(program_may_reset_its_gpu_and_go_on))
