/* Every way to send, at sizes on both sides of each protocol's limits. */
#include <sys/mman.h>

#include "check.h"

static const int SIZES[] = {0, 1, 8, 31, 57, 200, 1000, 4096, 8193, 32768, 32769, 65536, 65537, LONG_BYTES};

enum form { BLOCKING, NONBLOCKING, PERSISTENT, FORMS };
enum mode { STANDARD, SYNCHRONOUS, BUFFERED, READY, MODES };

/* Defines a function that starts a send of any form and mode, with or without large counts. */
#define DEFINE_START_SEND(name, COUNT, c)                                                        \
    static void name(int form, int mode, const char *out, COUNT bytes, int to, MPI_Request *r) { \
        int (*blocking[])(const void *, COUNT, MPI_Datatype, int, int, MPI_Comm) = {             \
            MPI_Send##c, MPI_Ssend##c, MPI_Bsend##c, MPI_Rsend##c};                              \
        int (*other[][MODES])(const void *, COUNT, MPI_Datatype, int, int, MPI_Comm,             \
                              MPI_Request *) = {                                                 \
            {MPI_Isend##c, MPI_Issend##c, MPI_Ibsend##c, MPI_Irsend##c},                         \
            {MPI_Send_init##c, MPI_Ssend_init##c, MPI_Bsend_init##c, MPI_Rsend_init##c}};        \
        *r = MPI_REQUEST_NULL;                                                                   \
        if (form == BLOCKING) blocking[mode](out, bytes, MPI_BYTE, to, mode, WORLD);             \
        else other[form == PERSISTENT][mode](out, bytes, MPI_BYTE, to, mode, WORLD, r);          \
        if (form == PERSISTENT) MPI_Start(r);                                                    \
    }
DEFINE_START_SEND(start_send, int, )
DEFINE_START_SEND(start_large_send, MPI_Count, _c)

static void attach(int bytes) { MPI_Buffer_attach(blank(bytes), bytes); }

static void detach(void) {
    void *buffer;
    int bytes;
    MPI_Buffer_detach(&buffer, &bytes);
    free(buffer);
}

static void pass_round_ring(int form, int mode, int bytes, int large) {
    char *out = filled(bytes, rank + bytes), *in = blank(bytes + 1);
    MPI_Request requests[2];
    MPI_Status statuses[2];
    attach(bytes + MPI_BSEND_OVERHEAD);
    if (large) MPI_Irecv_c(in, bytes + 1, MPI_BYTE, prev, mode, WORLD, &requests[0]);
    else MPI_Irecv(in, bytes + 1, MPI_BYTE, prev, mode, WORLD, &requests[0]);
    MPI_Barrier(WORLD);
    if (large) start_large_send(form, mode, out, bytes, next, &requests[1]);
    else start_send(form, mode, out, bytes, next, &requests[1]);
    MPI_Waitall(2, requests, statuses);
    CHECK_STATUS(statuses[0], prev, mode, bytes);
    CHECK(holds(in, bytes, prev + bytes) && in[bytes] == 0);
    if (form == PERSISTENT) MPI_Request_free(&requests[1]);
    CHECK(requests[0] == MPI_REQUEST_NULL && requests[1] == MPI_REQUEST_NULL);
    detach();
    free(out), free(in);
}

static void every_form_and_mode_delivers(void) {
    for (int form = 0; form < FORMS; form++)
        for (int mode = 0; mode < MODES; mode++)
            for (int i = 0; i < LENGTH(SIZES); i++) pass_round_ring(form, mode, SIZES[i], i % 2);
}

static void message_sent_before_its_receive_is_kept(void) {
    for (int i = 0; i < LENGTH(SIZES); i++) {
        int bytes = SIZES[i], to = i % 2 ? rank : next, from = i % 2 ? rank : prev;
        char *out = filled(bytes, rank), *in = blank(bytes + 1);
        MPI_Request request;
        MPI_Status status;
        MPI_Isend(out, bytes, MPI_BYTE, to, i, WORLD, &request);
        MPI_Probe(from, i, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv_c(in + 1, bytes, MPI_BYTE, from, i, WORLD, &status);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_STATUS(status, from, i, bytes);
        CHECK(holds(in + 1, bytes, from));
        free(out), free(in);
    }
}

static void empty_message_needs_no_buffer(void) {
    MPI_Status status;
    MPI_Sendrecv(NULL, 0, MPI_INT, next, 3, NULL, 0, MPI_INT, prev, 3, WORLD, &status);
    CHECK_STATUS(status, prev, 3, 0);
}

static void synchronous_send_waits_for_its_receive(void) {
    for (int form = NONBLOCKING; form < FORMS; form++)
        for (int bytes = 0; bytes <= 1; bytes++) {
            char out = 1, in;
            int done;
            MPI_Request request;
            start_send(form, SYNCHRONOUS, &out, bytes, next, &request);
            MPI_Probe(prev, SYNCHRONOUS, WORLD, MPI_STATUS_IGNORE);
            MPI_Barrier(WORLD);
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done);
            MPI_Barrier(WORLD);
            MPI_Recv(&in, 1, MPI_BYTE, prev, SYNCHRONOUS, WORLD, MPI_STATUS_IGNORE);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (form == PERSISTENT) MPI_Request_free(&request);
        }
}

static void buffered_send_needs_no_receive_and_keeps_a_copy(void) {
    MPI_Count room = FORMS * (LONG_BYTES + MPI_BSEND_OVERHEAD), detached_room;
    char *pool = blank(room), *data = blank(LONG_BYTES), *detached;
    MPI_Buffer_attach_c(pool, room);
    for (int round = 0; round < 3; round++) {
        for (int form = 0; form < FORMS; form++) {
            MPI_Request request;
            fill(data, LONG_BYTES, round + form);
            start_send(form, BUFFERED, data, LONG_BYTES, next, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (form == PERSISTENT) MPI_Request_free(&request);
        }
        MPI_Barrier(WORLD);
        for (int form = 0; form < FORMS; form++) {
            MPI_Recv(data, LONG_BYTES, MPI_BYTE, prev, BUFFERED, WORLD, MPI_STATUS_IGNORE);
            CHECK(holds(data, LONG_BYTES, round + form));
        }
        /* The room is free again once the receiver is known to have the messages. */
        MPI_Sendrecv(NULL, 0, MPI_BYTE, prev, 9, NULL, 0, MPI_BYTE, next, 9, WORLD,
                     MPI_STATUS_IGNORE);
    }
    MPI_Buffer_detach_c(&detached, &detached_room);
    CHECK(detached == pool && detached_room == room);
    free(pool), free(data);
}

static void detach_waits_until_the_buffer_is_free(void) {
    int room = LONG_BYTES + MPI_BSEND_OVERHEAD;
    char *out = filled(LONG_BYTES, rank), *in = blank(LONG_BYTES), *pool = blank(room);
    MPI_Request request;
    MPI_Irecv(in, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, &request);
    MPI_Buffer_attach(pool, room);
    MPI_Bsend(out, LONG_BYTES, MPI_BYTE, next, 0, WORLD);
    MPI_Buffer_detach(&pool, &room);
    memset(pool, 0, room);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(in, LONG_BYTES, prev));
    free(out), free(in), free(pool);
}

#ifndef MPI_BUFFER_AUTOMATIC
#define AUTOMATIC_CASES
#else
#define AUTOMATIC_CASES \
    CASE(automatic_buffer_has_room_for_anything), CASE(flush_waits_only_for_the_earlier_messages_of_its_own_buffer),

static void automatic_buffer_has_room_for_anything(void) {
    char *data = filled(LONG_BYTES, rank);
    void *detached;
    int room;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int i = 0; i < 4; i++) MPI_Bsend(data, LONG_BYTES, MPI_BYTE, next, 0, WORLD);
    for (int i = 0; i < 4; i++) {
        MPI_Recv(data, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(data, LONG_BYTES, prev));
    }
    MPI_Buffer_detach(&detached, &room);
    CHECK(detached == MPI_BUFFER_AUTOMATIC);
    free(data);
}

static void flush_waits_only_for_the_earlier_messages_of_its_own_buffer(void) {
    char *data = filled(LONG_BYTES, 1), *detached;
    int done = 1, bytes;
    MPI_Comm own;
    MPI_Request flush;
    MPI_Comm_dup(WORLD, &own), MPI_Comm_attach_buffer(own, MPI_BUFFER_AUTOMATIC, 0), attach(MPI_BSEND_OVERHEAD);
    MPI_Bsend(data, LONG_BYTES, MPI_BYTE, next, 1, own);
    MPI_Comm_iflush_buffer(own, &flush);
    MPI_Bsend(data, LONG_BYTES, MPI_BYTE, next, 2, own);
    MPI_Buffer_flush(), MPI_Test(&flush, &done, MPI_STATUS_IGNORE);
#ifndef OTHER_MPI
    CHECK(!done);
#endif
    MPI_Barrier(WORLD);
    MPI_Recv(data, LONG_BYTES, MPI_BYTE, prev, 1, own, MPI_STATUS_IGNORE);
    MPI_Wait(&flush, MPI_STATUS_IGNORE), MPI_Barrier(WORLD);
    MPI_Recv(data, LONG_BYTES, MPI_BYTE, prev, 2, own, MPI_STATUS_IGNORE);
    MPI_Comm_flush_buffer(own), MPI_Comm_detach_buffer(own, &detached, &bytes);
    CHECK(detached == MPI_BUFFER_AUTOMATIC && holds(data, LONG_BYTES, 1));
    MPI_Buffer_iflush(&flush), MPI_Wait(&flush, MPI_STATUS_IGNORE);
    detach(), MPI_Comm_free(&own), free(data);
}
#endif

static void sendrecv_shifts_round_a_ring(void) {
    for (int i = 0; i < LENGTH(SIZES); i++) {
        int n = SIZES[i];
        char *out = filled(n, rank), *in = blank(n);
        MPI_Status status;
        MPI_Sendrecv(out, n, MPI_BYTE, next, rank, in, n, MPI_BYTE, prev, prev, WORLD, &status);
        CHECK_STATUS(status, prev, prev, n);
        CHECK(holds(in, n, prev));
        MPI_Sendrecv_replace(out, n, MPI_BYTE, prev, 1, next, MPI_ANY_TAG, WORLD, &status);
        CHECK_STATUS(status, next, 1, n);
        CHECK(holds(out, n, next));
        free(out), free(in);
    }
}

static void isendrecv_shifts_round_a_ring(void) {
    for (int i = 0; i < LENGTH(SIZES); i++) {
        int n = SIZES[i];
        char *out = filled(n, rank), *in = blank(n), *both = filled(n, rank);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Isendrecv(out, n, MPI_BYTE, next, 1, in, n, MPI_BYTE, prev, 1, WORLD, &requests[0]);
        MPI_Isendrecv_replace_c(both, n, MPI_BYTE, prev, 2, next, 2, WORLD, &requests[1]);
        MPI_Waitall(2, requests, statuses);
        CHECK(holds(in, n, prev) && holds(both, n, next));
#ifndef OTHER_MPI /* MPICH leaves these statuses unset. */
        CHECK_STATUS(statuses[0], prev, 1, n);
        CHECK_STATUS(statuses[1], next, 2, n);
#endif
        free(out), free(in), free(both);
    }
}

static void proc_null_completes_at_once_and_touches_nothing(void) {
    char data[8];
    int flag = 0;
    MPI_Request request;
    MPI_Message message;
    MPI_Status s[6];
    fill(data, 8, 1);
    for (int form = 0; form < FORMS; form++)
        for (int mode = 0; mode < MODES; mode++) {
            start_send(form, mode, data, 8, MPI_PROC_NULL, &request);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
            if (form == PERSISTENT) MPI_Request_free(&request);
        }
    memset(s, 0x55, sizeof s);
    MPI_Irecv(data, 8, MPI_BYTE, MPI_PROC_NULL, 5, WORLD, &request);
    MPI_Waitall(1, &request, &s[0]);
    MPI_Recv(data, 8, MPI_BYTE, MPI_PROC_NULL, 5, WORLD, &s[1]);
    MPI_Sendrecv_replace(data, 8, MPI_BYTE, MPI_PROC_NULL, 5, MPI_PROC_NULL, 5, WORLD, &s[2]);
    MPI_Iprobe(MPI_PROC_NULL, 5, WORLD, &flag, &s[3]);
    MPI_Mprobe(MPI_PROC_NULL, 5, WORLD, &message, &s[4]);
    CHECK(flag && message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(data, 8, MPI_BYTE, &message, &s[5]);
    CHECK(message == MPI_MESSAGE_NULL && holds(data, 8, 1));
    for (int i = 0; i < LENGTH(s); i++) CHECK_NO_PROC(s[i]);
}

static void remapped_and_read_only_memory_sends_what_it_holds_now(void) {
    enum { BYTES = 4 << 20 };
    char *in = blank(BYTES), *out = NULL;
    for (int round = 0; round < 6; round++) {
        /* The old address is a hint, which the kernel takes since the range was just freed. */
        out = mmap(out, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(out != MAP_FAILED);
        fill(out, BYTES, round);
        if (round >= 4) CHECK_EQ(mprotect(out, BYTES, PROT_READ), 0);
        MPI_Sendrecv(out, BYTES, MPI_BYTE, next, 0, in, BYTES, MPI_BYTE, prev, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(in, BYTES, round));
        CHECK_EQ(munmap(out, BYTES), 0);
    }
    free(in);
}

/* A blocking send of this length sends its data as an eager prefix, without waiting for the receiver's answer. */
static void middling_message_lands_in_gaps_or_in_a_sum_whenever_it_is_received(void) {
    enum { COUNT = 10000, ROUNDS = 40 };
    static int out[COUNT], in[2 * COUNT];
    MPI_Datatype every_other;
    MPI_Type_vector(COUNT, 1, 2, MPI_INT, &every_other), MPI_Type_commit(&every_other);
    for (int round = 0; round < ROUNDS; round++) {
        int from = round % size, to = (from + 1) % size;
        for (int i = 0; i < COUNT; i++) out[i] = i + round + rank, in[2 * i] = in[2 * i + 1] = -1;
        if (rank == from && size > 1) MPI_Send(out, COUNT, MPI_INT, to, 0, WORLD);
        if (rank == to && size > 1) {
            if (round % 3 == 0) MPI_Probe(from, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Recv(in, 1, every_other, from, 0, WORLD, MPI_STATUS_IGNORE);
            for (int i = 0; i < 2 * COUNT; i++) CHECK_EQ(in[i], i % 2 ? -1 : i / 2 + round + from);
        }
        MPI_Reduce(out, in, COUNT, MPI_INT, MPI_SUM, from, WORLD);
        for (int i = 0; i < COUNT && rank == from; i++) CHECK_EQ(in[i], size * (i + round) + size * (size - 1) / 2);
    }
    MPI_Type_free(&every_other);
}

static void no_data_needs_no_type(void) {
    MPI_Status status;
    MPI_Request request;
    CHECK_EQ(MPI_Irecv(NULL, 0, MPI_DATATYPE_NULL, prev, 4, WORLD, &request), MPI_SUCCESS);
    CHECK_EQ(MPI_Send(NULL, 0, MPI_DATATYPE_NULL, next, 4, WORLD), MPI_SUCCESS);
    MPI_Wait(&request, &status);
    CHECK_STATUS(status, prev, 4, 0);
    CHECK_EQ(MPI_Allgather(NULL, 0, MPI_DATATYPE_NULL, NULL, 0, MPI_DATATYPE_NULL, WORLD), MPI_SUCCESS);
}

MAIN(CASE(no_data_needs_no_type),
     CASE(every_form_and_mode_delivers),
     CASE(middling_message_lands_in_gaps_or_in_a_sum_whenever_it_is_received),
     CASE(message_sent_before_its_receive_is_kept),
     CASE(empty_message_needs_no_buffer),
     CASE(synchronous_send_waits_for_its_receive),
     CASE(buffered_send_needs_no_receive_and_keeps_a_copy),
     CASE(detach_waits_until_the_buffer_is_free),
     AUTOMATIC_CASES
     CASE(sendrecv_shifts_round_a_ring),
     CASE(isendrecv_shifts_round_a_ring),
     CASE(proc_null_completes_at_once_and_touches_nothing),
     CASE(remapped_and_read_only_memory_sends_what_it_holds_now))
