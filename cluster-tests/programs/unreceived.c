/* Messages that are left on communicators which are freed. Rank 0 sends, and rank 1 does not receive. */
#include "heap.h"
#include "refused.h"

/* Together these messages exceed WEFT_UNEXPECTED_LIMIT. */
enum { MESSAGES = 10000, BYTES = 8000 };
/* For the buffers that a transport and the queue keep. */
enum { ALLOWANCE = 16 * MIB };
static char message[BYTES];

static void leave_message(MPI_Comm comm) {
    if (rank == 0) MPI_Send(message, BYTES, MPI_BYTE, 1, 0, comm);
}

/* Returns once rank 1 has all that rank 0 has sent. A sender that has no credit left would wait here. */
static void catch_up(void) {
    char word = 0;
    if (rank == 0) MPI_Send(&word, 1, MPI_CHAR, 1, 2, WORLD), MPI_Send(&word, 1, MPI_CHAR, 1, 1, WORLD);
    for (int tag = 1; tag <= 2 && rank == 1; tag++) MPI_Recv(&word, 1, MPI_CHAR, 0, tag, WORLD, MPI_STATUS_IGNORE);
}

static void drain(void) { catch_up(), MPI_Barrier(WORLD); }

static void those_that_come_before_the_free_are_dropped(void) {
    long long before = heap_bytes();
    for (int i = 0; i < MESSAGES / 500; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        for (int j = 0; j < 500; j++) leave_message(comm);
        drain();
        MPI_Comm_free(&comm);
    }
    CHECK_GROWTH(before, ALLOWANCE);
}

/* Rank 1 has freed them all before the first is sent. */
static void leave_late(int siblings, int are_nested) {
    long long before = heap_bytes();
    MPI_Comm parent, comm, inner;
    MPI_Comm_dup(WORLD, &parent);
    if (rank == 0) MPI_Barrier(WORLD);
    for (int i = 0; i < siblings; i++) {
        MPI_Comm_dup(parent, &comm);
        if (are_nested) MPI_Comm_dup(comm, &inner), MPI_Comm_free(&comm), comm = inner;
        if (i < MESSAGES) leave_message(comm);
        MPI_Comm_free(&comm);
    }
    MPI_Comm_free(&parent);
    if (rank != 0) MPI_Barrier(WORLD);
    drain();
    CHECK_GROWTH(before, ALLOWANCE);
}

static void those_that_come_after_the_free_are_dropped(void) { leave_late(4 * MESSAGES, 0), leave_late(MESSAGES, 1); }

static void those_of_collectives_are_dropped(void) {
    long long before = heap_bytes();
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(WORLD, &comm);
        if (rank == 0) MPI_Bcast(message, BYTES, MPI_BYTE, 0, comm);
        MPI_Comm_free(&comm);
        if (i % 500 == 0) drain();
    }
    drain();
    CHECK_GROWTH(before, ALLOWANCE);
}

static void one_for_a_communicator_not_yet_made_is_kept(void) {
    MPI_Comm first, second;
    int value = rank == 0 ? 42 : 0;
    MPI_Comm_dup(WORLD, &first), MPI_Comm_free(&first);
    if (rank == 1) catch_up();
    MPI_Comm_dup(WORLD, &second);
    if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 0, second);
    if (rank == 1) MPI_Recv(&value, 1, MPI_INT, 0, 0, second, MPI_STATUS_IGNORE);
    MPI_Comm_free(&second);
    if (rank == 0) catch_up();
    CHECK_EQ(value, 42);
}

static void pending_and_persistent_receives_still_match(void) {
    MPI_Comm comms[2];
    MPI_Request requests[2];
    char *sent = filled(LONG_BYTES, 1), *got = blank(LONG_BYTES);
    int value = rank == 0 ? 42 : 0;
    MPI_Comm_dup(WORLD, &comms[0]), MPI_Comm_dup(WORLD, &comms[1]);
    if (rank == 1) {
        MPI_Irecv(got, LONG_BYTES, MPI_BYTE, 0, 1, comms[0], &requests[0]);
        MPI_Recv_init(&value, 1, MPI_INT, 0, 1, comms[1], &requests[1]);
        MPI_Comm_free(&comms[0]), MPI_Comm_free(&comms[1]);
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        leave_message(comms[0]);
        MPI_Send(sent, LONG_BYTES, MPI_BYTE, 1, 1, comms[0]), MPI_Send(&value, 1, MPI_INT, 1, 1, comms[1]);
        MPI_Comm_free(&comms[0]), MPI_Comm_free(&comms[1]);
    }
    drain();
    if (rank == 1) {
        MPI_Start(&requests[1]), MPI_Waitall(2, requests, MPI_STATUSES_IGNORE), MPI_Request_free(&requests[1]);
        CHECK(holds(got, LONG_BYTES, 1) && value == 42);
    }
    free(sent), free(got);
}

static void senders_that_wait_for_a_match_are_released(void) {
    MPI_Comm comm;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Status status;
    char *sent = blank(LONG_BYTES);
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (rank == 0) MPI_Issend(sent, 1, MPI_BYTE, 1, 0, comm, &request);
    drain();
    if (rank == 0) {
        CHECK_EQ(MPI_Send(sent, LONG_BYTES, MPI_BYTE, 1, 0, comm), MPI_SUCCESS);
        REFUSED(MPI_ERR_COMM, "freed", MPI_Ssend(sent, 1, MPI_BYTE, 1, 0, comm));
        MPI_Cancel(&request), MPI_Wait(&request, &status);
        CHECK(cancelled(&status));
    }
    MPI_Comm_free(&comm), free(sent);
}

/* No two of the inner communicators share a parent, so each takes its own entry in the record of freed ones. */
static void what_is_remembered_of_them_is_bounded(void) {
    long long before = heap_bytes();
    for (int i = 0; i < 100000; i++) {
        MPI_Comm outer, inner;
        MPI_Comm_dup(MPI_COMM_SELF, &outer), MPI_Comm_dup(outer, &inner);
        MPI_Comm_free(&outer), MPI_Comm_free(&inner);
    }
    CHECK_GROWTH(before, 3 * MIB / 2);
}

MAIN(CASE(those_that_come_before_the_free_are_dropped), CASE(those_that_come_after_the_free_are_dropped),
     CASE(those_of_collectives_are_dropped), CASE(one_for_a_communicator_not_yet_made_is_kept),
     CASE(pending_and_persistent_receives_still_match), CASE(senders_that_wait_for_a_match_are_released),
     CASE(what_is_remembered_of_them_is_bounded))
