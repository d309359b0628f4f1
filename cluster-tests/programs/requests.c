/* Every wait and test, persistent requests, cancelling and freeing. */
#include "check.h"

enum { N = 3 };
static int in[N], indices[N], flag, which, count;
static MPI_Request requests[N];
static MPI_Status status, statuses[N];

/* Posts receives for tags 0 and 2, with a null request between them. */
static void post(void) {
    memset(statuses, 0x55, sizeof statuses);
    in[0] = in[2] = -1;
    MPI_Irecv(&in[0], 1, MPI_INT, prev, 0, WORLD, &requests[0]);
    requests[1] = MPI_REQUEST_NULL;
    MPI_Irecv(&in[2], 1, MPI_INT, prev, 2, WORLD, &requests[2]);
}

/* Sends only when every rank has made the checks that come before. */
static void release(int tag) {
    MPI_Barrier(WORLD);
    MPI_Send(&tag, 1, MPI_INT, next, tag, WORLD);
}

#define CHECK_RECEIVED(status, tag)                   \
    do {                                              \
        CHECK_STATUS(status, prev, tag, sizeof(int)); \
        CHECK(in[tag] == tag && !cancelled(&status)); \
    } while (0)

static void wait_and_test_finish_one(void) {
    post();
    MPI_Test(&requests[0], &flag, &status);
    CHECK(!flag && requests[0] != MPI_REQUEST_NULL);
    release(0);
    do MPI_Test(&requests[0], &flag, &status); while (!flag);
    CHECK_RECEIVED(status, 0);
    release(2);
    status.MPI_ERROR = 12345;
    MPI_Wait(&requests[2], &status);
    CHECK_RECEIVED(status, 2);
    CHECK_EQ(status.MPI_ERROR, 12345);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[2] == MPI_REQUEST_NULL);
}

static void any_forms_finish_the_one_that_is_done(void) {
    post();
    MPI_Testany(N, requests, &which, &flag, &status);
    CHECK(!flag && which == MPI_UNDEFINED);
    release(2);
    MPI_Waitany(N, requests, &which, &status);
    CHECK(which == 2 && requests[2] == MPI_REQUEST_NULL);
    CHECK_RECEIVED(status, 2);
    release(0);
    do MPI_Testany(N, requests, &which, &flag, &status); while (!flag);
    CHECK(which == 0 && requests[0] == MPI_REQUEST_NULL);
    CHECK_RECEIVED(status, 0);
}

static void some_forms_finish_those_that_are_done(void) {
    post();
    MPI_Testsome(N, requests, &count, indices, statuses);
    CHECK_EQ(count, 0);
    release(2);
    MPI_Waitsome(N, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2 && requests[2] == MPI_REQUEST_NULL);
    CHECK_RECEIVED(statuses[0], 2);
    release(0);
    do MPI_Testsome(N, requests, &count, indices, MPI_STATUSES_IGNORE); while (count == 0);
    CHECK(count == 1 && indices[0] == 0 && in[0] == 0 && requests[0] == MPI_REQUEST_NULL);
}

static void testall_finishes_all_or_none(void) {
    post();
    release(0);
    do MPI_Request_get_status(requests[0], &flag, MPI_STATUS_IGNORE); while (!flag);
    MPI_Testall(N, requests, &flag, statuses);
    CHECK(!flag && requests[0] != MPI_REQUEST_NULL);
    release(2);
    do MPI_Testall(N, requests, &flag, statuses); while (!flag);
    CHECK_RECEIVED(statuses[0], 0);
    CHECK_EMPTY(statuses[1]);
    CHECK_RECEIVED(statuses[2], 2);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[2] == MPI_REQUEST_NULL);
}

static void get_status_forms_leave_the_requests(void) {
    post();
    MPI_Request_get_status_any(N, requests, &which, &flag, &status);
    CHECK(!flag && which == MPI_UNDEFINED);
    release(2);
    do MPI_Request_get_status_any(N, requests, &which, &flag, &status); while (!flag);
    CHECK_EQ(which, 2);
    CHECK_RECEIVED(status, 2);
    MPI_Request_get_status_some(N, requests, &count, indices, statuses);
    CHECK(count == 1 && indices[0] == 2);
    CHECK_RECEIVED(statuses[0], 2);
    MPI_Request_get_status_all(N, requests, &flag, statuses);
    CHECK(!flag);
    release(0);
    do MPI_Request_get_status_all(N, requests, &flag, statuses); while (!flag);
    CHECK_RECEIVED(statuses[0], 0);
    MPI_Request_get_status(requests[2], &flag, &status);
    CHECK_RECEIVED(status, 2);
    memset(statuses, 0x55, sizeof statuses);
    MPI_Waitall(N, requests, statuses);
    CHECK_RECEIVED(statuses[0], 0);
    CHECK_EMPTY(statuses[1]);
    CHECK_RECEIVED(statuses[2], 2);
}

static void null_and_inactive_requests_give_empty_statuses(void) {
    requests[0] = requests[2] = MPI_REQUEST_NULL;
    MPI_Recv_init(in, 1, MPI_INT, prev, 0, WORLD, &requests[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Status s[5];
        int flags[3] = {0};
        memset(s, 0x55, sizeof s);
        MPI_Wait(&requests[i], &s[0]);
        MPI_Test(&requests[i], &flags[0], &s[1]);
        MPI_Request_get_status(requests[i], &flags[1], &s[2]);
        MPI_Waitany(N, requests, &which, &s[3]);
        CHECK_EQ(which, MPI_UNDEFINED);
        MPI_Testany(N, requests, &which, &flags[2], &s[4]);
        CHECK(which == MPI_UNDEFINED && flags[0] && flags[1] && flags[2]);
        for (int j = 0; j < LENGTH(s); j++) {
            CHECK_EMPTY(s[j]);
            CHECK(!cancelled(&s[j]));
        }
    }
    MPI_Waitsome(N, requests, &count, indices, statuses);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Testsome(N, requests, &count, indices, statuses);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Waitall(0, NULL, MPI_STATUSES_IGNORE);
    MPI_Testall(0, NULL, &flag, MPI_STATUSES_IGNORE);
    CHECK(flag && requests[1] != MPI_REQUEST_NULL);
    MPI_Request_free(&requests[1]);
}

static void persistent_requests_run_again_with_new_contents(void) {
    for (int bytes = 8; bytes <= LONG_BYTES; bytes += LONG_BYTES - 8) {
        char *out = blank(bytes), *got = blank(bytes);
        MPI_Recv_init(got, bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
        MPI_Send_init(out, bytes, MPI_BYTE, next, 8, WORLD, &requests[1]);
        MPI_Recv_init_c(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 8, WORLD, &requests[2]);
        for (int round = 0; round < 5; round++) {
            fill(out, bytes, round);
            MPI_Startall(N, requests);
            MPI_Waitall(N, requests, statuses);
            CHECK_STATUS(statuses[0], prev, 8, bytes);
#ifndef OTHER_MPI /* MPICH gives an empty status. */
            CHECK_NO_PROC(statuses[2]);
#endif
            CHECK(holds(got, bytes, round));
        }
        for (int i = 0; i < N; i++) MPI_Request_free(&requests[i]);
        CHECK(requests[0] == MPI_REQUEST_NULL);
        free(out), free(got);
    }
}

static void cancelled_receive_leaves_the_message_to_the_next(void) {
    in[0] = -1;
    MPI_Irecv(&in[0], 1, MPI_INT, MPI_ANY_SOURCE, 2, WORLD, &requests[0]);
    MPI_Recv_init(&in[2], 1, MPI_INT, prev, 2, WORLD, &requests[1]);
    MPI_Start(&requests[1]);
    MPI_Cancel(&requests[0]);
    MPI_Cancel(&requests[1]);
    MPI_Waitall(2, requests, statuses);
    CHECK(cancelled(&statuses[0]) && cancelled(&statuses[1]));
    MPI_Start(&requests[1]);
    release(2);
    MPI_Wait(&requests[1], &status);
    CHECK_RECEIVED(status, 2);
    CHECK_EQ(in[0], -1);
    MPI_Request_free(&requests[1]);
}

static void matched_receive_is_past_cancelling(void) {
    release(0);
    MPI_Probe(prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(&in[0], 1, MPI_INT, prev, 0, WORLD, &requests[0]);
    MPI_Cancel(&requests[0]);
    MPI_Wait(&requests[0], &status);
    CHECK_RECEIVED(status, 0);
}

static void unmatched_synchronous_send_is_cancelled(void) {
#ifndef OTHER_MPI /* MPICH never finishes this wait. */
    char *out = filled(LONG_BYTES, 0);
    for (int i = 0; i < 4; i++) {
        MPI_Issend(out, i & 1 ? LONG_BYTES : 4, MPI_BYTE, i & 2 ? next : rank, 0, WORLD, requests);
        MPI_Cancel(requests);
        MPI_Wait(requests, &status);
        CHECK(cancelled(&status));
    }
    /* A send to the process itself is cancelled at once, if it has arrived or goes through shared memory. */
    const char *transport = getenv("WEFT_TRANSPORT");
    for (int probes = transport && strcmp(transport, "shm"); probes <= 1; probes++) {
        int done = 0;
        MPI_Issend(out, 0, MPI_BYTE, rank, 0, WORLD, requests);
        if (probes) MPI_Probe(rank, 0, WORLD, &status);
        MPI_Cancel(requests), MPI_Test(requests, &done, &status);
        CHECK(done && cancelled(&status));
    }
    free(out);
#endif
}

static void freed_send_is_still_delivered(void) {
    char *out = filled(LONG_BYTES, rank), *got = blank(LONG_BYTES);
    MPI_Isend(out, LONG_BYTES, MPI_BYTE, next, 0, WORLD, &requests[0]);
    MPI_Send_init(out, LONG_BYTES, MPI_BYTE, next, 1, WORLD, &requests[1]);
    MPI_Start(&requests[1]);
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    for (int tag = 0; tag < 2; tag++) {
        memset(got, 0, LONG_BYTES);
        MPI_Recv(got, LONG_BYTES, MPI_BYTE, prev, tag, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(got, LONG_BYTES, prev));
    }
    MPI_Barrier(WORLD);
    free(out), free(got);
}

/* The send ends only if its receive advances while its rank waits for something else. */
static void waiting_advances_other_requests(void) {
    char *out = filled(LONG_BYTES, rank), *got = blank(LONG_BYTES);
    MPI_Irecv(got, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, &requests[0]);
    MPI_Ssend(out, LONG_BYTES, MPI_BYTE, next, 0, WORLD);
    MPI_Barrier(WORLD);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    CHECK(holds(got, LONG_BYTES, prev));
    free(out), free(got);
}

MAIN(CASE(wait_and_test_finish_one),
     CASE(any_forms_finish_the_one_that_is_done),
     CASE(some_forms_finish_those_that_are_done),
     CASE(testall_finishes_all_or_none),
     CASE(get_status_forms_leave_the_requests),
     CASE(null_and_inactive_requests_give_empty_statuses),
     CASE(persistent_requests_run_again_with_new_contents),
     CASE(cancelled_receive_leaves_the_message_to_the_next),
     CASE(matched_receive_is_past_cancelling),
     CASE(unmatched_synchronous_send_is_cancelled),
     CASE(freed_send_is_still_delivered),
     CASE(waiting_advances_other_requests))
