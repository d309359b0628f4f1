/* A collective call fails on one rank. Every rank must return, and the next call must get its own data. */
#include "refused.h"

enum { SHORT = 3, LONG = 300 * 1000 };

static MPI_Comm comm;
static MPI_Request request;
static int *in, *out;

/* Puts this rank's value for a round at the start of each block of `out`. */
static void prepare(int round) {
    for (int block = 0; block < size; block++) out[block * SHORT] = out[block * LONG] = round * 1000 + rank;
    in[0] = -1;
}

static void begin(void) {
    in = calloc(LONG * size, sizeof *in), out = calloc(LONG * size, sizeof *out);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
}

static void end(void) {
    MPI_Comm_free(&comm);
    free(in), free(out);
}

static void is_in_step(void) {
    static int round;
    round++;
    int value = rank == size - 1 ? round : -1, sum = -1;
    CHECK_EQ(MPI_Barrier(comm), MPI_SUCCESS);
    CHECK_EQ(MPI_Bcast(&value, 1, MPI_INT, size - 1, comm), MPI_SUCCESS);
    CHECK_EQ(MPI_Allreduce(&value, &sum, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
    CHECK_EQ(sum, round * size);
}

static int completed(int code) {
    return code == MPI_SUCCESS ? MPI_Wait(&request, MPI_STATUS_IGNORE) : code;
}

/* Each function below runs one collective and returns its error code. It sets `due` to the first element that this
 * rank must receive, or to -1. */
static int bcast(int count, int *due) {
    *due = rank == 0 ? -1 : out[0] - rank;
    return MPI_Bcast(rank == 0 ? out : in, count, MPI_INT, 0, comm);
}

static int scatter(int count, int *due) {
    *due = out[0] - rank;
    return MPI_Scatter(out, count, MPI_INT, in, count, MPI_INT, 0, comm);
}

static int gather(int count, int *due) {
    *due = rank == 0 ? out[0] : -1;
    return MPI_Gather(out, count, MPI_INT, in, count, MPI_INT, 0, comm);
}

static int allgather(int count, int *due) {
    *due = out[0] - rank;
    return MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, comm);
}

static int alltoall(int count, int *due) {
    *due = out[0] - rank;
    return completed(MPI_Ialltoall(out, count, MPI_INT, in, count, MPI_INT, comm, &request));
}

static int reduce(int count, int *due) {
    *due = rank == 0 ? out[0] + size - 1 : -1;
    return completed(MPI_Ireduce(out, in, count, MPI_INT, MPI_MAX, 0, comm, &request));
}

static int allreduce(int count, int *due) {
    *due = out[0] - rank + size - 1;
    return MPI_Allreduce(out, in, count, MPI_INT, MPI_MAX, comm);
}

static int scan(int count, int *due) {
    *due = out[0];
    int code = MPI_Scan_init(out, in, count, MPI_INT, MPI_MAX, comm, MPI_INFO_NULL, &request);
    if (code != MPI_SUCCESS) return code;
    code = completed(MPI_Start(&request));
    MPI_Request_free(&request);
    return code;
}

static void refused_operation_strands_nobody_and_leaves_no_data_for_the_next(void) {
    int (*const operations[])(int, int *) = {bcast, scatter, gather, allgather, alltoall, reduce, allreduce, scan};
    const int culprits[] = {0, size / 2, size - 1};
    begin();
    for (int at = 0; at < LENGTH(operations) * LENGTH(culprits); at++) {
        int (*operation)(int, int *) = operations[at / LENGTH(culprits)];
        int culprit = culprits[at % LENGTH(culprits)], due;
        for (int count = SHORT; count <= LONG; count += LONG - SHORT) {
            prepare(1);
            int code = operation(rank == culprit ? -77 : count, &due);
            if (rank == culprit || code != MPI_SUCCESS) refused(__LINE__, MPI_ERR_COUNT, "-77", "MPI_", code);
            else CHECK_EQ(in[0], due);
            prepare(2);
            CHECK_EQ(operation(count, &due), MPI_SUCCESS);
            CHECK_EQ(in[0], due);
        }
    }
    is_in_step();
    end();
}

static void others_are_told_the_rank_and_its_cause(void) {
    char words[64];
    begin();
    snprintf(words, sizeof words, "failed on rank %d: count is -77", size - 1);
    if (rank == size - 1) REFUSED(MPI_ERR_COUNT, "-77", MPI_Allreduce(out, in, -77, MPI_INT, MPI_SUM, comm));
    else REFUSED(MPI_ERR_COUNT, words, MPI_Allreduce(out, in, 1, MPI_INT, MPI_SUM, comm));
    end();
}

static void broadcast_that_is_truncated_on_one_rank_ends_on_all(void) {
    begin();
    for (int culprit = 1; culprit < size && !getenv("WEFT_CHECK"); culprit++) {
        for (int count = SHORT; count <= LONG; count += LONG - SHORT) {
            int due;
            prepare(1);
            int code = bcast(count - (rank == culprit), &due);
            if (rank == culprit || code != MPI_SUCCESS) CHECK_EQ(class_of(code), MPI_ERR_TRUNCATE);
            else CHECK_EQ(in[0], due);
            is_in_step();
        }
    }
    end();
}

static void constructor_that_talks_fails_on_all(void) {
    MPI_Comm made = MPI_COMM_NULL;
    MPI_Win window = MPI_WIN_NULL;
    void *base;
    begin();
    for (int culprit = 0; culprit < size; culprit++) {
        int bad = rank == culprit ? -77 : 0;
        REFUSED(MPI_ERR_ARG, "-77", MPI_Comm_split(comm, bad, 0, &made));
        REFUSED(MPI_ERR_ARG, "-77", MPI_Dist_graph_create(comm, bad, in, in, in, in, MPI_INFO_NULL, 0, &made));
        REFUSED(MPI_ERR_SIZE, "-77", MPI_Win_create(in, bad, 1, MPI_INFO_NULL, comm, &window));
        REFUSED(MPI_ERR_ARG, "win", MPI_Win_allocate(8, 1, MPI_INFO_NULL, comm, &base, bad ? NULL : &window));
        CHECK(made == MPI_COMM_NULL && window == MPI_WIN_NULL);
        is_in_step();
    }
    MPI_Comm_split(comm, 0, 0, &made);
    CHECK_EQ(MPI_Barrier(made), MPI_SUCCESS);
    MPI_Comm_free(&made);
    end();
}

/* The other ranks create the communicator with no message, so they learn of the failure only when they use it. */
static void communicator_that_one_rank_lacks_fails_on_the_others(void) {
    MPI_Comm made;
    begin();
    if (rank == 0) {
        REFUSED(MPI_ERR_ARG, "newcomm", MPI_Comm_dup(comm, NULL));
        REFUSED(MPI_ERR_DIMS, "-77", MPI_Cart_create(comm, -77, &size, in, 0, &made));
    } else {
        CHECK_EQ(MPI_Comm_dup(comm, &made), MPI_SUCCESS);
        REFUSED(MPI_ERR_ARG, "newcomm", MPI_Barrier(made));
        MPI_Comm_free(&made);
        CHECK_EQ(MPI_Cart_create(comm, 1, &size, in, 0, &made), MPI_SUCCESS);
        REFUSED(MPI_ERR_DIMS, "-77", MPI_Recv(in, 1, MPI_INT, 0, 0, made, MPI_STATUS_IGNORE));
        MPI_Comm_free(&made);
    }
    is_in_step();
    end();
}

static void what_is_made_from_a_communicator_that_one_rank_lacks_fails_too(void) {
    MPI_Comm lacked, made;
    MPI_Win window;
    MPI_File file;
    begin();
    if (rank == 0) {
        REFUSED(MPI_ERR_ARG, "newcomm", MPI_Comm_dup(comm, NULL));
    } else {
        CHECK_EQ(MPI_Comm_dup(comm, &lacked), MPI_SUCCESS);
        CHECK_EQ(MPI_Comm_dup(lacked, &made), MPI_SUCCESS);
        REFUSED(MPI_ERR_ARG, "newcomm", MPI_Allreduce(out, in, LONG, MPI_INT, MPI_SUM, made));
        REFUSED(MPI_ERR_ARG, "newcomm", MPI_Win_create(in, 8, 1, MPI_INFO_NULL, lacked, &window));
        REFUSED(MPI_ERR_ARG, "newcomm", MPI_File_open(lacked, "/dev/null", MPI_MODE_RDONLY, MPI_INFO_NULL, &file));
        MPI_Comm_free(&made), MPI_Comm_free(&lacked);
    }
    is_in_step();
    end();
}

static void bad_local_leader_on_a_follower_reaches_the_other_group(void) {
    MPI_Comm half, both = MPI_COMM_NULL;
    if (size < 3) return;
    begin();
    MPI_Comm_split(comm, rank % 2, 0, &half);
    int code = MPI_Intercomm_create(half, rank == 2 ? 977 : 0, comm, 1 - rank % 2, 0, &both);
    if (code == MPI_SUCCESS && rank % 2) code = MPI_Recv(in, 1, MPI_INT, 1, 0, both, MPI_STATUS_IGNORE);
    if (code != MPI_SUCCESS || rank == 2) refused(__LINE__, MPI_ERR_RANK, "977", "MPI_", code);
    is_in_step();
    if (both != MPI_COMM_NULL) MPI_Comm_free(&both);
    MPI_Comm_free(&half);
    end();
}

/* `code` is the result of a call in which rank `culprit` passed NULL for the new communicator. */
static void fails_now_or_at_first_use(int culprit, int code, MPI_Comm *made) {
    CHECK(rank != culprit || code != MPI_SUCCESS);
    if (code == MPI_SUCCESS) code = MPI_Barrier(*made), MPI_Comm_free(made);
    CHECK_EQ(class_of(code), MPI_ERR_ARG);
}

static void communicator_of_groups_that_one_rank_lacks_fails_on_the_others(void) {
    MPI_Comm half, made;
    MPI_Group all;
    begin();
    MPI_Comm_group(comm, &all);
    MPI_Comm_split(comm, rank % 2, 0, &half);
    for (int culprit = 0; culprit < size; culprit++) {
        MPI_Comm *place = rank == culprit ? NULL : &made;
        fails_now_or_at_first_use(culprit, MPI_Comm_create_group(comm, all, 0, place), &made);
        if (size > 1) fails_now_or_at_first_use(culprit, MPI_Intercomm_create(half, 0, comm, 1 - rank % 2, 0, place), &made);
    }
    MPI_Comm_free(&half), MPI_Group_free(&all);
    end();
}

static void refused_fence_or_free_fails_on_all(void) {
    MPI_Win window;
    begin();
    MPI_Win_create(in, sizeof *in, 1, MPI_INFO_NULL, comm, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_ASSERT, "-77", MPI_Win_fence(rank == 0 ? -77 : 0, window));
    if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, window);
    REFUSED(MPI_ERR_RMA_SYNC, "still open", MPI_Win_free(&window));
    if (rank == 0) MPI_Win_unlock(0, window);
    CHECK_EQ(MPI_Win_free(&window), MPI_SUCCESS);
    end();
}

static void failure_in_one_group_reaches_the_other(void) {
    MPI_Comm half, both, merged;
    if (size == 1) return;
    begin();
    MPI_Comm_split(comm, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, comm, 1 - rank % 2, 0, &both);
    int code = MPI_Alltoall(out, rank == 0 ? -77 : LONG, MPI_INT, in, LONG, MPI_INT, both);
    if (rank == 0 || rank % 2 || code != MPI_SUCCESS) CHECK_EQ(class_of(code), MPI_ERR_COUNT);
    CHECK_EQ(class_of(MPI_Intercomm_merge(both, 0, rank == 0 ? NULL : &merged)), MPI_ERR_ARG);
    CHECK_EQ(MPI_Intercomm_merge(both, 0, &merged), MPI_SUCCESS);
    CHECK_EQ(MPI_Barrier(merged), MPI_SUCCESS);
    MPI_Comm_free(&merged), MPI_Comm_free(&both), MPI_Comm_free(&half);
    end();
}

static void world_gets_the_errors_of_no_object_until_self_has_a_handler(void) {
    MPI_Datatype type = MPI_INT;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_TYPE, "MPI_INT", MPI_Type_free(&type));
    REFUSED(MPI_ERR_COMM, "MPI_COMM_NULL", MPI_Barrier(MPI_COMM_NULL));
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_TYPE, "MPI_INT", MPI_Type_free(&type));
}

static void forgive(MPI_Comm *subject, int *code, ...) {
    CHECK(*subject == comm);
    *code = MPI_SUCCESS;
}

static void handler_may_change_the_code_that_the_call_returns(void) {
    MPI_Errhandler handler;
    begin();
    MPI_Comm_create_errhandler(forgive, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    CHECK_EQ(MPI_Bcast(in, -77, MPI_INT, 0, comm), MPI_SUCCESS);
    MPI_Errhandler_free(&handler);
    end();
}

MAIN(CASE(refused_operation_strands_nobody_and_leaves_no_data_for_the_next),
     CASE(others_are_told_the_rank_and_its_cause),
     CASE(broadcast_that_is_truncated_on_one_rank_ends_on_all),
     CASE(constructor_that_talks_fails_on_all),
     CASE(communicator_that_one_rank_lacks_fails_on_the_others),
     CASE(what_is_made_from_a_communicator_that_one_rank_lacks_fails_too),
     CASE(bad_local_leader_on_a_follower_reaches_the_other_group),
     CASE(communicator_of_groups_that_one_rank_lacks_fails_on_the_others),
     CASE(refused_fence_or_free_fails_on_all),
     CASE(failure_in_one_group_reaches_the_other),
     CASE(handler_may_change_the_code_that_the_call_returns),
     CASE(world_gets_the_errors_of_no_object_until_self_has_a_handler))
