/* Bad input under MPI_ERRORS_RETURN, and error handlers. */
#include <limits.h>

#include "refused.h"

static int data[4], flag, number;
static MPI_Request request;
static MPI_Status status;

static void wrong_rank_tag_or_count(void) {
    char one_past[16];
    snprintf(one_past, sizeof one_past, "%d", size);
    errors_return();
    REFUSED(MPI_ERR_RANK, one_past, MPI_Send(data, 1, MPI_INT, size, 0, WORLD));
    REFUSED(MPI_ERR_RANK, "-77", MPI_Isend(data, 1, MPI_INT, -77, 0, WORLD, &request));
    REFUSED(MPI_ERR_RANK, "MPI_ANY_SOURCE", MPI_Ssend(data, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD));
    REFUSED(MPI_ERR_RANK, "977", MPI_Recv(data, 1, MPI_INT, 977, 0, WORLD, &status));
    REFUSED(MPI_ERR_RANK, "977", MPI_Recv_init(data, 1, MPI_INT, 977, 0, WORLD, &request));
    REFUSED(MPI_ERR_RANK, "977", MPI_Send_init(data, 1, MPI_INT, 977, 0, WORLD, &request));
    REFUSED(MPI_ERR_RANK, "977", MPI_Iprobe(977, 0, WORLD, &flag, &status));
    REFUSED(MPI_ERR_ROOT, "977", MPI_Bcast(data, 1, MPI_INT, 977, WORLD));
    REFUSED(MPI_ERR_ROOT, "-77", MPI_Ibcast(data, 1, MPI_INT, -77, WORLD, &request));
    REFUSED(MPI_ERR_TAG, "-77", MPI_Send(data, 1, MPI_INT, next, -77, WORLD));
    REFUSED(MPI_ERR_TAG, "MPI_ANY_TAG", MPI_Send(data, 1, MPI_INT, next, MPI_ANY_TAG, WORLD));
    REFUSED(MPI_ERR_TAG, "-77", MPI_Irecv(data, 1, MPI_INT, prev, -77, WORLD, &request));
    REFUSED(MPI_ERR_COUNT, "-77", MPI_Send(data, -77, MPI_INT, next, 0, WORLD));
    REFUSED(MPI_ERR_COUNT, "-77", MPI_Recv_c(data, -77, MPI_INT, prev, 0, WORLD, &status));
    REFUSED(MPI_ERR_COUNT, "-77", MPI_Waitall(-77, &request, &status));
#ifndef OTHER_MPI /* MPICH does not check these. */
    REFUSED(MPI_ERR_COUNT, "-77", MPI_Allreduce(data, data + 1, -77, MPI_INT, MPI_SUM, WORLD));
    REFUSED(MPI_ERR_COUNT, "9223372036854775807",
            MPI_Send_c(data, LLONG_MAX, MPI_INT, 0, 0, WORLD));
#endif
}

/* If the send half ran it would leave a stray message. If the receive half ran it would take the later message. */
static void refused_sendrecv_does_neither_half(void) {
    int *in = data + 1;
    errors_return();
    REFUSED(MPI_ERR_RANK, "977",
            MPI_Sendrecv(data, 1, MPI_INT, next, 0, in, 1, MPI_INT, 977, 0, WORLD, &status));
    REFUSED(MPI_ERR_RANK, "977",
            MPI_Sendrecv(data, 1, MPI_INT, 977, 0, in, 1, MPI_INT, prev, 0, WORLD, &status));
    MPI_Sendrecv(data, 1, MPI_INT, next, 0, in, 1, MPI_INT, prev, 0, WORLD, &status);
}

static void null_handle_or_pointer(void) {
    MPI_Message message = MPI_MESSAGE_NULL;
    errors_return();
    request = MPI_REQUEST_NULL;
    REFUSED(MPI_ERR_COMM, "MPI_COMM_NULL", MPI_Send(data, 1, MPI_INT, 0, 0, MPI_COMM_NULL));
    REFUSED(MPI_ERR_COMM, "MPI_COMM_NULL", MPI_Barrier(MPI_COMM_NULL));
    REFUSED(MPI_ERR_TYPE, "MPI_DATATYPE_NULL", MPI_Send(data, 1, MPI_DATATYPE_NULL, 0, 0, WORLD));
    REFUSED(MPI_ERR_OP, "MPI_OP_NULL",
            MPI_Allreduce(data, data + 1, 1, MPI_INT, MPI_OP_NULL, WORLD));
    REFUSED(MPI_ERR_REQUEST, "MPI_REQUEST_NULL", MPI_Start(&request));
    REFUSED(MPI_ERR_REQUEST, "MPI_REQUEST_NULL", MPI_Cancel(&request));
    REFUSED(MPI_ERR_REQUEST, "MPI_REQUEST_NULL", MPI_Request_free(&request));
    REFUSED(MPI_ERR_REQUEST, "MPI_MESSAGE_NULL", MPI_Mrecv(data, 1, MPI_INT, &message, &status));
    REFUSED(MPI_ERR_BUFFER, "buf", MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD));
    REFUSED(MPI_ERR_ARG, "request", MPI_Isend(data, 1, MPI_INT, 0, 0, WORLD, NULL));
    REFUSED(MPI_ERR_ARG, "rank", MPI_Comm_rank(WORLD, NULL));
    REFUSED(MPI_ERR_ARG, "status", MPI_Get_count(NULL, MPI_INT, &number));
}

static void handle_that_names_nothing(void) {
#ifndef OTHER_MPI /* Others follow such a handle. */
    MPI_Request wild = (MPI_Request)0x7777, stale, several[2];
    errors_return();
    REFUSED(MPI_ERR_COMM, "0x7777", MPI_Comm_size((MPI_Comm)0x7777, &number));
    REFUSED(MPI_ERR_COMM, "0x", MPI_Comm_size((MPI_Comm)MPI_INT, &number));
    REFUSED(MPI_ERR_TYPE, "0x7777", MPI_Type_size((MPI_Datatype)0x7777, &number));
    REFUSED(MPI_ERR_TYPE, "0x", MPI_Type_size((MPI_Datatype)0, &number));
    REFUSED(MPI_ERR_OP, "0x7777", MPI_Allreduce(data, data + 1, 1, MPI_INT, (MPI_Op)0x7777, WORLD));
    REFUSED(MPI_ERR_ERRHANDLER, "0x7777", MPI_Comm_set_errhandler(WORLD, (MPI_Errhandler)0x7777));
    REFUSED(MPI_ERR_REQUEST, "0x7777", MPI_Wait(&wild, &status));
    REFUSED(MPI_ERR_BASE, "0x", MPI_Free_mem(data));
    REFUSED(MPI_ERR_ARG, "-77", MPI_Error_class(-77, &number));
#ifdef OPEN_MPI
    for (int code = 0; code <= MPI_ERR_LASTCODE; code++) CHECK_EQ(MPI_Error_class(code, &number), MPI_SUCCESS);
    CHECK_EQ(class_of(MPI_ERR_LASTCODE - 1), MPI_ERR_UNKNOWN);
#endif
    REFUSED(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Send(MPI_IN_PLACE, 1, MPI_INT, 0, 0, WORLD));

    MPI_Irecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    stale = several[0] = request, several[1] = wild;
    REFUSED(MPI_ERR_REQUEST, "0x7777", MPI_Waitall(2, several, MPI_STATUSES_IGNORE));
    CHECK_EQ(MPI_Wait(&request, &status), MPI_SUCCESS);
    REFUSED(MPI_ERR_REQUEST, "0x", MPI_Test(&stale, &flag, &status));

    MPI_Irecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &several[0]);
    several[1] = several[0];
    CHECK(MPI_Waitall(2, several, MPI_STATUSES_IGNORE) != MPI_SUCCESS);
#endif
}

static void call_that_does_not_suit_its_object(void) {
    double real[2] = {0};
    errors_return();
    REFUSED(MPI_ERR_OP, "MPI_BAND", MPI_Allreduce(real, real + 1, 1, MPI_DOUBLE, MPI_BAND, WORLD));
    REFUSED(MPI_ERR_OP, "MPI_REPLACE",
            MPI_Allreduce(data, data + 1, 1, MPI_INT, MPI_REPLACE, WORLD));
    REFUSED(MPI_ERR_BUFFER, "MPI_IN_PLACE", MPI_Allreduce(data, data, 1, MPI_INT, MPI_SUM, WORLD));
    MPI_Irecv(data, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    REFUSED(MPI_ERR_REQUEST, "persistent", MPI_Start(&request));
    MPI_Wait(&request, &status);
    MPI_Recv_init(data, 1, MPI_INT, prev, 0, WORLD, &request);
    MPI_Start(&request);
    REFUSED(MPI_ERR_REQUEST, "active", MPI_Start(&request));
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Request_free(&request);
}

static void buffered_send_without_room(void) {
    char *pool = blank(1000), *out = blank(2000);
    errors_return();
    REFUSED(MPI_ERR_BUFFER, "MPI_Buffer_attach", MPI_Bsend(out, 2000, MPI_BYTE, next, 0, WORLD));
    MPI_Buffer_attach(pool, 1000);
#ifndef OTHER_MPI /* MPICH gives MPI_ERR_OTHER. */
    REFUSED(MPI_ERR_BUFFER, "attached", MPI_Buffer_attach(out, 1000));
#endif
    REFUSED(MPI_ERR_BUFFER, "2000", MPI_Bsend(out, 2000, MPI_BYTE, next, 0, WORLD));
    MPI_Buffer_detach(&pool, &number);
    free(pool), free(out);
}

static void short_receive_writes_nothing_past_its_buffer(void) {
    const int sizes[][2] = {{8, 0}, {8, 7}, {1000, 33}, {70001, 70000}, {LONG_BYTES, 0},
                            {LONG_BYTES, 5}, {LONG_BYTES, 600001}};
    errors_return();
    for (int i = 0; i < 2 * LENGTH(sizes); i++) {
        int sent = sizes[i / 2][0], room = sizes[i / 2][1];
        char *out = filled(sent, 1), *in = blank(sent), length[16];
        MPI_Request send;
        snprintf(length, sizeof length, "%d", sent);
        if (i % 2) MPI_Irecv(in, room, MPI_BYTE, prev, 5, WORLD, &request);
        MPI_Barrier(WORLD);
        MPI_Isend(out, sent, MPI_BYTE, next, 5, WORLD, &send);
        if (i % 2) {
            REFUSED(MPI_ERR_TRUNCATE, length, MPI_Wait(&request, &status));
            CHECK(request == MPI_REQUEST_NULL);
        } else {
            MPI_Probe(prev, 5, WORLD, MPI_STATUS_IGNORE);
            REFUSED(MPI_ERR_TRUNCATE, length,
                    MPI_Recv(in, room, MPI_BYTE, prev, 5, WORLD, &status));
        }
        CHECK(status.MPI_SOURCE == prev && status.MPI_TAG == 5);
        CHECK_EQ(MPI_Wait(&send, MPI_STATUS_IGNORE), MPI_SUCCESS);
        for (int at = room; at < sent; at++) CHECK_EQ(in[at], 0);
        free(out), free(in);
    }
}

static void failure_among_several_is_in_its_status(void) {
    int out[2] = {1, 2};
    MPI_Request requests[3];
    MPI_Status statuses[3];
    errors_return();
    memset(statuses, 0x55, sizeof statuses);
    for (int i = 0; i < 3; i++) MPI_Irecv(&data[i], 1, MPI_INT, prev, i, WORLD, &requests[i]);
    for (int i = 0; i < 3; i++) MPI_Send(out, i == 1 ? 2 : 1, MPI_INT, next, i, WORLD);
    CHECK_EQ(class_of(MPI_Waitall(3, requests, statuses)), MPI_ERR_IN_STATUS);
    CHECK_EQ(statuses[0].MPI_ERROR, MPI_SUCCESS);
    CHECK_EQ(class_of(statuses[1].MPI_ERROR), MPI_ERR_TRUNCATE);
    CHECK(statuses[2].MPI_ERROR == MPI_SUCCESS || statuses[2].MPI_ERROR == MPI_ERR_PENDING);
    MPI_Wait(&requests[2], MPI_STATUS_IGNORE);
}

static void waitall_reports_a_failure_without_waiting_for_the_rest(void) {
#ifndef OTHER_MPI /* The standard lets it wait. */
    MPI_Request requests[2];
    MPI_Status statuses[2];
    errors_return();
    for (int i = 0; i < 2; i++) MPI_Irecv(NULL, 0, MPI_INT, prev, i, WORLD, &requests[i]);
    MPI_Send(data, 1, MPI_INT, next, 0, WORLD);
    CHECK_EQ(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
    refused(__LINE__, MPI_ERR_TRUNCATE, "4 bytes", "MPI_Waitall", statuses[0].MPI_ERROR);
    CHECK_EQ(statuses[1].MPI_ERROR, MPI_ERR_PENDING);
    MPI_Barrier(WORLD);
    MPI_Send(data, 1, MPI_INT, next, 1, WORLD);
    CHECK_EQ(MPI_Waitsome(2, requests, &number, data, statuses), MPI_ERR_IN_STATUS);
    CHECK(number == 1 && data[0] == 1 && class_of(statuses[0].MPI_ERROR) == MPI_ERR_TRUNCATE);
#endif
}

static int calls, seen_class;
static MPI_Comm seen_comm;

static void note_error(MPI_Comm *comm, int *code, ...) {
    calls++;
    seen_comm = *comm;
    seen_class = class_of(*code);
    MPI_Iprobe(MPI_ANY_SOURCE, 99, *comm, &flag, MPI_STATUS_IGNORE); /* No lock may be held. */
}

static void user_handler_gets_its_communicators_errors(void) {
    MPI_Errhandler handler, found;
    errors_return();
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(WORLD, handler);
    MPI_Comm_get_errhandler(WORLD, &found);
    CHECK(found == handler);
    MPI_Errhandler_free(&found);
    MPI_Errhandler_free(&handler);
    CHECK(handler == MPI_ERRHANDLER_NULL);

    number = MPI_Send(data, 1, MPI_INT, 977, 0, WORLD);
#ifndef OTHER_MPI /* MPICH reports success once a handler has returned. */
    CHECK_EQ(class_of(number), MPI_ERR_RANK);
#endif
    CHECK(calls == 1 && seen_comm == WORLD && seen_class == MPI_ERR_RANK);
    CHECK_EQ(MPI_Comm_call_errhandler(WORLD, MPI_ERR_OTHER), MPI_SUCCESS);
    CHECK(calls == 2 && seen_class == MPI_ERR_OTHER);
    MPI_Irecv(data, 0, MPI_INT, prev, 0, WORLD, &request);
    MPI_Send(data + 1, 1, MPI_INT, next, 0, WORLD);
    MPI_Wait(&request, &status);
    CHECK(calls == 3 && seen_comm == WORLD && seen_class == MPI_ERR_TRUNCATE);
    MPI_Send(data, 1, MPI_INT, 977, 0, MPI_COMM_SELF);
    CHECK_EQ(calls, 3);

    /* An error that has no communicator goes to MPI_COMM_SELF. */
    MPI_Comm_get_errhandler(WORLD, &handler);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
    MPI_Errhandler_free(&handler);
    MPI_Type_size(MPI_DATATYPE_NULL, &number);
    CHECK(calls == 4 && seen_comm == MPI_COMM_SELF && seen_class == MPI_ERR_TYPE);
}

static void many_errors_keep_their_class(void) {
    errors_return();
    int first = MPI_Send(data, 1, MPI_INT, 0, -7, WORLD);
    for (int i = 1000; i < 2000; i++) {
        char value[16];
        snprintf(value, sizeof value, "%d", i);
        REFUSED(MPI_ERR_RANK, value, MPI_Send(data, 1, MPI_INT, i, 0, WORLD));
    }
    CHECK(class_of(first) == MPI_ERR_TAG && first <= MPI_ERR_LASTCODE);
    CHECK_EQ(class_of(MPI_ERR_TRUNCATE), MPI_ERR_TRUNCATE);
    CHECK_EQ(class_of(MPI_SUCCESS), MPI_SUCCESS);
}

MAIN(CASE(wrong_rank_tag_or_count),
     CASE(refused_sendrecv_does_neither_half),
     CASE(null_handle_or_pointer),
     CASE(handle_that_names_nothing),
     CASE(call_that_does_not_suit_its_object),
     CASE(buffered_send_without_room),
     CASE(short_receive_writes_nothing_past_its_buffer),
     CASE(failure_among_several_is_in_its_status),
     CASE(waitall_reports_a_failure_without_waiting_for_the_rest),
     CASE(user_handler_gets_its_communicators_errors),
     CASE(many_errors_keep_their_class))
