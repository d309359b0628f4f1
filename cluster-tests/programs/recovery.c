/* Jobs that go on after ranks are killed. Each survivor prints "recovered" at its end. */
#include <signal.h>
#include <unistd.h>

#include "refused.h"

/* Each other MPI's header lacks some of these. */
int MPIX_Comm_revoke(MPI_Comm), MPIX_Comm_is_revoked(MPI_Comm, int *);
int MPIX_Comm_get_failed(MPI_Comm, MPI_Group *), MPIX_Comm_ack_failed(MPI_Comm, int, int *);
int MPIX_Comm_agree(MPI_Comm, int *), MPIX_Comm_iagree(MPI_Comm, int *, MPI_Request *);
int MPIX_Comm_shrink(MPI_Comm, MPI_Comm *), MPIX_Comm_ishrink(MPI_Comm, MPI_Comm *, MPI_Request *);
#ifndef MPIX_ERR_REVOKED
enum { MPIX_ERR_PROC_FAILED = 75, MPIX_ERR_PROC_FAILED_PENDING, MPIX_ERR_REVOKED };
#endif

static char *program;

static int size_of(MPI_Comm comm) {
    int count = -1;
    return MPI_Comm_size(comm, &count), count;
}

static void check_that_it_works(MPI_Comm comm, int members) {
    int sum = 1;
    CHECK_EQ(MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
    CHECK_EQ(sum, members);
}

/* The usual loop. Ranks 0 and 2 are killed by timers, and so at any point of it, or of the recovery. */
static void shrinks_after_each_death(void) {
    char *out = filled(LONG_BYTES, 0), *in = blank(LONG_BYTES);
    MPI_Comm comm, shrunk;
    MPI_Comm_dup(WORLD, &comm), MPI_Barrier(comm);
    if (rank == 0 || rank == 2) ualarm(1000 + getpid() % 50 * 200, 0);
    while (size_of(comm) > size - 2) {
        int place, members = size_of(comm), sum = 1;
        MPI_Comm_rank(comm, &place);
        int code = MPI_Sendrecv(out, LONG_BYTES, MPI_BYTE, (place + 1) % members, 0, in, LONG_BYTES, MPI_BYTE,
                                (place + members - 1) % members, 0, comm, MPI_STATUS_IGNORE);
        if (!code) code = MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, comm);
        if (!code) CHECK(sum == members && holds(in, LONG_BYTES, 0));
        else MPIX_Comm_revoke(comm);
        if (code && class_of(code) != MPIX_ERR_PROC_FAILED && class_of(code) != MPIX_ERR_REVOKED) {
            char text[MPI_MAX_ERROR_STRING];
            MPI_Error_string(code, text, &sum);
            FAIL("%s", text);
        }
        int has_worked = !code;
        if (MPIX_Comm_agree(comm, &has_worked) == MPI_SUCCESS && has_worked) continue;
        CHECK_EQ(MPIX_Comm_shrink(comm, &shrunk), MPI_SUCCESS);
        MPI_Comm_free(&comm), comm = shrunk;
    }
    check_that_it_works(comm, size - 2);
    MPI_Comm_free(&comm), free(out), free(in);
}

static void receive_from_any_source_waits_for_the_acknowledgement(void) {
    int value = 0, flag = 1, count = -1, failed_rank;
    MPI_Request request;
    MPI_Status status;
    MPI_Group failed, all;
    if (rank == 0) MPI_Irecv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
    if (rank == 1) raise(SIGKILL);
    if (rank == 2) MPI_Recv(&value, 1, MPI_INT, 0, 0, WORLD, &status), MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
    if (rank != 0) return;
    REFUSED(MPIX_ERR_PROC_FAILED, "rank 1", MPI_Recv(&value, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &status));
    REFUSED(MPIX_ERR_PROC_FAILED, "rank 1", MPI_Iprobe(MPI_ANY_SOURCE, 1, WORLD, &flag, &status));
    REFUSED(MPIX_ERR_PROC_FAILED_PENDING, "acknowledge", MPI_Wait(&request, &status));
    REFUSED(MPIX_ERR_PROC_FAILED_PENDING, "acknowledge", MPI_Test(&request, &flag, &status));
    CHECK(!flag);
    CHECK_EQ(class_of(MPI_Waitall(1, &request, &status)), MPI_ERR_IN_STATUS);
    CHECK_EQ(class_of(status.MPI_ERROR), MPIX_ERR_PROC_FAILED_PENDING);
    CHECK_EQ(class_of(MPI_Testall(1, &request, &flag, &status)), MPI_ERR_IN_STATUS);
    CHECK(!flag && request != MPI_REQUEST_NULL);

    MPIX_Comm_get_failed(WORLD, &failed), MPI_Comm_group(WORLD, &all);
    MPI_Group_translate_ranks(failed, 1, (int[]){0}, all, &failed_rank);
    CHECK_EQ(failed_rank, 1);
    CHECK(!MPIX_Comm_ack_failed(WORLD, 0, &count) && count == 0);
    CHECK(!MPIX_Comm_ack_failed(WORLD, size, &count) && count == 1);
    MPI_Send(&value, 1, MPI_INT, 2, 0, WORLD);
    CHECK(!MPI_Wait(&request, &status) && value == 2);
    MPI_Group_free(&failed), MPI_Group_free(&all);
}

/* Rank 0 revokes a communicator that the last rank has yet to make. No rank dies. */
static void revocation_ends_every_wait_and_spares_the_rest(void) {
    MPI_Comm comm, child, shrunk;
    MPI_Request requests[2];
    char *buffer = blank(LONG_BYTES);
    int flag = ~(1 << rank);
    if (rank == size - 1) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 0) MPIX_Comm_revoke(comm), MPI_Send(NULL, 0, MPI_INT, size - 1, 0, WORLD);
    if (rank == 1) REFUSED(MPIX_ERR_REVOKED, "revoked", MPI_Send(buffer, LONG_BYTES, MPI_BYTE, next, 0, comm));
    REFUSED(MPIX_ERR_REVOKED, "rank 0 has revoked", MPI_Recv(buffer, 1, MPI_BYTE, prev, 1, comm, MPI_STATUS_IGNORE));
    REFUSED(MPIX_ERR_REVOKED, "revoked", MPI_Bcast(buffer, 1, MPI_BYTE, 0, comm));
    CHECK_EQ(MPI_Isend(buffer, 1, MPI_BYTE, next, 0, comm, requests), MPI_SUCCESS);
    REFUSED(MPIX_ERR_REVOKED, "revoked", MPI_Wait(requests, MPI_STATUS_IGNORE));
    MPIX_Comm_iagree(comm, &flag, &requests[0]), MPIX_Comm_ishrink(comm, &shrunk, &requests[1]);
    CHECK(!MPI_Waitall(2, requests, MPI_STATUSES_IGNORE) && flag == -(1 << size));
    MPI_Comm_dup(shrunk, &child), check_that_it_works(child, size);
    MPIX_Comm_revoke(shrunk), check_that_it_works(child, size), check_that_it_works(WORLD, size);
    CHECK(!MPIX_Comm_is_revoked(comm, &flag) && flag && !MPIX_Comm_is_revoked(child, &flag) && !flag);
    MPI_Comm_free(&comm), MPI_Comm_free(&shrunk), MPI_Comm_free(&child), free(buffer);
}

/* The survivors spawn a rank in place of rank 1. Then they lose another, from the communicator of both jobs. */
static void spawns_a_replacement(void) {
    MPI_Comm survivors, other_job, whole, fewer;
    int place = 1, members = size;
    MPI_Comm_get_parent(&other_job);
    if (other_job == MPI_COMM_NULL) {
        if (rank == 1) raise(SIGKILL);
        REFUSED(MPIX_ERR_PROC_FAILED, "rank 1", MPI_Barrier(WORLD));
        MPIX_Comm_shrink(WORLD, &survivors), place = rank;
        char *arguments[] = {"spawns_a_replacement", NULL};
        CHECK_EQ(MPI_Comm_spawn(program, arguments, 1, MPI_INFO_NULL, 0, survivors, &other_job, MPI_ERRCODES_IGNORE), 0);
    }
    MPI_Intercomm_merge(other_job, place == 1, &survivors);
    MPI_Comm_split(survivors, 0, place, &whole), MPI_Comm_set_errhandler(whole, MPI_ERRORS_RETURN);
    MPI_Bcast(&members, 1, MPI_INT, 0, whole), check_that_it_works(whole, members);
    int flag = 1;
    MPIX_Comm_agree(whole, &flag);
    if (place == 2) raise(SIGKILL);
    CHECK_EQ(MPIX_Comm_shrink(whole, &fewer), MPI_SUCCESS);
    check_that_it_works(fewer, members - 1);
}

static void all_die(void) { MPI_Barrier(WORLD), raise(SIGKILL); }

static void fails_after_finalizing(void) { MPI_Finalize(), exit(rank == 1 ? 7 : 0); }

int main(int argc, char **argv) {
    const struct test_case ways[] = {CASE(shrinks_after_each_death), CASE(receive_from_any_source_waits_for_the_acknowledgement),
                                     CASE(revocation_ends_every_wait_and_spares_the_rest), CASE(spawns_a_replacement),
                                     CASE(all_die), CASE(fails_after_finalizing)};
    int provided;
    MPI_Init_thread(&argc, &argv, argc > 2 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    find_place(), errors_return();
    program = argv[0], current_case = argv[1];
    way_called(argv[1], ways, LENGTH(ways))();
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    puts("recovered");
    return 0;
}
