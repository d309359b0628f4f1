/* Mistakes that only WEFT_CHECK finds, each named by the argument. Needs four ranks. */
#include <unistd.h>

#include "check.h"

static int ints[64], sums[64];
static float floats[64];

/* Ranks 0 and 1 against 2 and 3. */
static MPI_Comm halves(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank / 2, 0, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank < 2 ? 2 : 0, 0, &both);
    return both;
}

static void call_on(MPI_Comm comm, int root) {
    if (rank == 2) MPI_Allreduce(ints, sums, 1, MPI_INT, MPI_SUM, comm);
    else MPI_Bcast(ints, 1, MPI_INT, root, comm);
}

static void call(void) { call_on(WORLD, 0); }

static void call_across(void) { call_on(halves(), rank == 0 ? MPI_ROOT : rank == 1 ? MPI_PROC_NULL : 0); }

static void operation_on(MPI_Comm comm) { MPI_Allreduce(ints, sums, 1, MPI_INT, rank == 2 ? MPI_MAX : MPI_SUM, comm); }

static void operation(void) { operation_on(WORLD); }

static void operation_across(void) { operation_on(halves()); }

static void root(void) { MPI_Bcast(ints, 1, MPI_INT, rank == 2, WORLD); }

static void root_across(void) { MPI_Bcast(ints, 1, MPI_INT, rank == 0 ? MPI_ROOT : rank == 1 ? MPI_PROC_NULL : rank - 2, halves()); }

static void type(void) { MPI_Bcast(ints, 4, rank == 2 ? MPI_FLOAT : MPI_INT, 0, WORLD); }

static void type_across(void) { MPI_Allgather(ints, 1, rank == 2 ? MPI_FLOAT : MPI_INT, sums, 1, rank == 2 ? MPI_FLOAT : MPI_INT, halves()); }

static void one_count(void) {
    int counts[] = {1, 1, 1, 1}, due[] = {1, 1, 1, rank == 1 ? 2 : 1}, places[] = {0, 4, 8, 12};
    MPI_Alltoallv(ints, counts, places, MPI_INT, sums, due, places, MPI_INT, WORLD);
}

static void shares(void) {
    int counts[] = {1, rank == 3 ? 2 : 1, rank == 3 ? 0 : 1, 1};
    MPI_Reduce_scatter(ints, sums, counts, MPI_INT, MPI_SUM, WORLD);
}

static void form(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 2) MPI_Ibarrier(WORLD, &request);
    else MPI_Barrier(WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void constructor(void) {
    MPI_Comm made;
    if (rank == 2) MPI_Comm_dup(WORLD, &made);
    else MPI_Comm_split(WORLD, 0, 0, &made);
}

static void one_too_many(void) {
    if (rank == 2) MPI_Barrier(WORLD);
}

static void message_type(void) {
    if (rank == 0) MPI_Send(floats, 4, MPI_FLOAT, 1, 7, WORLD);
    if (rank == 1) MPI_Recv(ints, 4, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
}

static void probed_type(void) {
    MPI_Message message;
    if (rank == 0) MPI_Send(blank(LONG_BYTES), LONG_BYTES / 4, MPI_FLOAT, 1, 7, WORLD);
    if (rank != 1) return;
    MPI_Mprobe(0, 7, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(blank(LONG_BYTES), LONG_BYTES / 4, MPI_INT, &message, MPI_STATUS_IGNORE);
}

static void order_of_members(void) {
    MPI_Datatype pair, members[] = {MPI_INT, MPI_FLOAT, MPI_INT};
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 4}, members + rank % 2, &pair);
    MPI_Type_commit(&pair);
    if (rank == 0) MPI_Send(ints, 3, pair, 1, 7, WORLD);
    if (rank == 1) MPI_Recv(ints, 3, pair, 0, 7, WORLD, MPI_STATUS_IGNORE);
}

static void change_after(MPI_Request *request) {
    ints[2]++;
    MPI_Wait(request, MPI_STATUS_IGNORE);
}

static void changed_buffer(void) {
    MPI_Request request;
    if (rank == 1) MPI_Recv(ints, 4, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
    if (rank != 0) return;
    MPI_Isend(ints, 4, MPI_INT, 1, 7, WORLD, &request);
    change_after(&request);
}

static void changed_tested_buffer(void) {
    MPI_Request request;
    if (rank == 1) MPI_Recv(ints, 4, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
    if (rank != 0) return;
    MPI_Isend(ints, 4, MPI_INT, 1, 7, WORLD, &request);
    ints[2]++;
    for (int is_done = 0; !is_done;) MPI_Testall(1, &request, &is_done, MPI_STATUSES_IGNORE);
}

static void changed_persistent_buffer(void) {
    MPI_Request request;
    if (rank == 1) MPI_Recv(ints, 4, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
    if (rank != 0) return;
    MPI_Send_init(ints, 4, MPI_INT, 1, 7, WORLD, &request);
    MPI_Start(&request);
    change_after(&request);
}

static void overlap(void) {
    MPI_Request request;
    if (rank != 1) return;
    MPI_Irecv(ints, 4, MPI_INT, 0, 7, WORLD, &request);
    MPI_Recv(ints + 3, 4, MPI_INT, 2, 7, WORLD, MPI_STATUS_IGNORE);
}

static void window_type(void) {
    MPI_Win window;
    MPI_Win_create(ints, sizeof ints, sizeof *ints, MPI_INFO_NULL, WORLD, &window), MPI_Win_fence(0, window);
    if (rank == 0) MPI_Put(floats, 4, MPI_FLOAT, 1, 0, 4, MPI_INT, window);
    MPI_Win_fence(0, window), MPI_Win_free(&window);
}

static void file_type(void) {
    char path[64];
    MPI_File file;
    if (rank != 0) return;
    snprintf(path, sizeof path, "/tmp/weft-mistake-%d", getpid());
    MPI_File_open(MPI_COMM_SELF, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file), unlink(path);
    MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
    MPI_File_write(file, floats, 4, MPI_FLOAT, MPI_STATUS_IGNORE), MPI_File_close(&file);
}

static void never_received(void) {
    if (rank == 3) MPI_Send(ints, 4, MPI_INT, 1, 7, WORLD);
}

static void never_completed(void) {
    MPI_Request request;
    if (rank == 0) MPI_Isend(ints, 4, MPI_INT, 1, 7, WORLD, &request);
    if (rank == 1) MPI_Recv(ints, 4, MPI_INT, 0, 7, WORLD, MPI_STATUS_IGNORE);
}

/* A correct program that only looks wrong, and must raise no alarm. */
static void none(void) {
    MPI_Datatype four, evens;
    MPI_Request requests[4];
    MPI_Type_contiguous(4, MPI_INT, &four);
    MPI_Type_vector(8, 1, 2, MPI_INT, &evens);
    MPI_Type_commit(&four);
    MPI_Type_commit(&evens);
    if (rank % 2) MPI_Bcast(ints, 2, four, 0, WORLD);
    else MPI_Bcast_c(ints, 8, MPI_INT, 0, WORLD);
    MPI_Gather(ints, 1, four, sums, rank == 1 ? 4 : 0, rank == 1 ? MPI_INT : MPI_FLOAT, 1, WORLD);

    MPI_Irecv(sums, 1, evens, prev, 0, WORLD, &requests[0]);
    MPI_Irecv(sums + 1, 1, evens, prev, 1, WORLD, &requests[1]);
    MPI_Irecv(sums, 8, MPI_INT, MPI_PROC_NULL, 1, WORLD, &requests[2]);
    MPI_Isend(ints, 1, evens, next, 0, WORLD, &requests[3]);
    ints[1]++;
    MPI_Send(ints, 1, four, next, 1, WORLD);
    MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);

    int packed = 0;
    MPI_Pack(floats, 2, MPI_FLOAT, ints, sizeof ints, &packed, WORLD);
    MPI_Sendrecv(ints, packed, MPI_PACKED, next, 0, floats, 2, MPI_FLOAT, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(floats, 0, MPI_FLOAT, next, 0, ints, 2, MPI_INT, prev, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Mistakes that an unchecked job survives, most of them again and again. */
static void several(void) {
    for (volatile int i = 0; i < 3; i++) message_type(), changed_buffer(), type(), window_type();
    never_received();
}

int main(int argc, char **argv) {
    const struct test_case ways[] = {
        CASE(call), CASE(call_across), CASE(operation), CASE(operation_across), CASE(root),
        CASE(root_across), CASE(type), CASE(type_across), CASE(one_count), CASE(shares), CASE(form),
        CASE(constructor), CASE(one_too_many), CASE(message_type), CASE(probed_type),
        CASE(order_of_members), CASE(changed_buffer), CASE(changed_tested_buffer),
        CASE(changed_persistent_buffer), CASE(overlap),
        CASE(never_received), CASE(never_completed), CASE(none), CASE(window_type), CASE(file_type), CASE(several),
    };
    CHECK_EQ(argc, 2);
    MPI_Init(&argc, &argv);
    find_place();
    way_called(argv[1], ways, LENGTH(ways))();
    MPI_Finalize();
    printf("finalized\n");
    return 0;
}
