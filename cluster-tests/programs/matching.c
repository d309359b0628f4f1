/* Which receive gets which message: order, wildcards and probes. */
#include "check.h"

static void short_message_does_not_overtake_a_long_one(void) {
    const int sizes[] = {LONG_BYTES, 8, 70001, 0, 1000, LONG_BYTES, 1};
    char *out[LENGTH(sizes)], *in = blank(LONG_BYTES);
    MPI_Request requests[LENGTH(sizes)];
    for (int i = 0; i < LENGTH(sizes); i++) {
        out[i] = filled(sizes[i], i);
        MPI_Isend(out[i], sizes[i], MPI_BYTE, next, 4, WORLD, &requests[i]);
    }
    for (int i = 0; i < LENGTH(sizes); i++) {
        MPI_Status status;
        int source = i & 1 ? MPI_ANY_SOURCE : prev, tag = i & 2 ? MPI_ANY_TAG : 4;
        MPI_Recv(in, LONG_BYTES, MPI_BYTE, source, tag, WORLD, &status);
        CHECK_STATUS(status, prev, 4, sizes[i]);
        CHECK(holds(in, sizes[i], i));
    }
    MPI_Waitall(LENGTH(sizes), requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < LENGTH(sizes); i++) free(out[i]);
    free(in);
}

static void earliest_receive_wins_whatever_its_wildcards(void) {
    enum { N = 16 };
    int in[N];
    MPI_Request requests[N];
    for (int i = 0; i < N; i++) {
        int shape = (i + i / 4) % 4;
        MPI_Irecv(&in[i], 1, MPI_INT, shape & 1 ? MPI_ANY_SOURCE : prev,
                  shape & 2 ? MPI_ANY_TAG : 7, WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; i < N; i++) MPI_Send(&i, 1, MPI_INT, next, 7, WORLD);
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < N; i++) CHECK_EQ(in[i], i);
}

static void tags_pick_from_deep_queues(void) {
    enum { N = 4096 };
    static int out[N], in[N];
    static MPI_Request requests[2 * N];
    for (int receives_first = 0; receives_first <= 1; receives_first++) {
        for (int step = 0; step <= 1; step++) {
            for (int i = 0; i < N; i++) {
                int tag = N - 1 - i;
                if (step != receives_first) {
                    MPI_Irecv(&in[i], 1, MPI_INT, prev, i, WORLD, &requests[i]);
                } else {
                    out[i] = tag + receives_first;
                    MPI_Isend(&out[i], 1, MPI_INT, next, tag, WORLD, &requests[N + i]);
                }
            }
            MPI_Barrier(WORLD);
        }
        MPI_Waitall(2 * N, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < N; i++) CHECK_EQ(in[i], i + receives_first);
    }
}

static void any_source_keeps_each_senders_order(void) {
    enum { N = 200 };
    int out[N], *seen = calloc(size, sizeof *seen);
    MPI_Request requests[N];
    for (int i = 0; i < N; i++) {
        out[i] = i;
        MPI_Isend(&out[i], 1, MPI_INT, 0, 1000 + rank, WORLD, &requests[i]);
    }
    for (int i = 0; rank == 0 && i < N * size; i++) {
        int in;
        MPI_Status status;
        MPI_Recv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK_EQ(status.MPI_TAG, 1000 + status.MPI_SOURCE);
        CHECK_EQ(in, seen[status.MPI_SOURCE]++);
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    free(seen);
}

static void communicators_and_collectives_do_not_mix(void) {
    int world = -1, self = -1, sum = 0, one = 1, done;
    MPI_Request request;
    MPI_Status status;
    MPI_Irecv(&world, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
    MPI_Sendrecv(&rank, 1, MPI_INT, 0, 0, &self, 1, MPI_INT, MPI_ANY_SOURCE, 0, MPI_COMM_SELF,
                 &status);
    CHECK_STATUS(status, 0, 0, sizeof self);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    CHECK(!done && self == rank && sum == size);
    MPI_Barrier(WORLD);
    MPI_Send(&rank, 1, MPI_INT, next, 32767, WORLD);
    MPI_Wait(&request, &status);
    CHECK_STATUS(status, prev, 32767, sizeof world);
    CHECK_EQ(world, prev);
}

static void probe_reports_a_message_and_leaves_it(void) {
    for (int bytes = 6; bytes <= LONG_BYTES; bytes += LONG_BYTES - 6) {
        char *data = filled(bytes, rank), *in = blank(bytes);
        int found = 0, ints;
        MPI_Request request;
        MPI_Status status;
        MPI_Isend(data, bytes, MPI_BYTE, next, 2, WORLD, &request);
        while (!found) MPI_Iprobe(prev, MPI_ANY_TAG, WORLD, &found, &status);
        CHECK_STATUS(status, prev, 2, bytes);
        MPI_Iprobe(prev, 3, WORLD, &found, &status);
        CHECK(!found);
        MPI_Probe(MPI_ANY_SOURCE, 2, WORLD, &status);
        CHECK_STATUS(status, prev, 2, bytes);
        MPI_Get_count(&status, MPI_INT, &ints);
        CHECK_EQ(ints, MPI_UNDEFINED);
        MPI_Recv(in, bytes, MPI_BYTE, prev, 2, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, bytes, prev));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        free(data), free(in);
    }
}

static void matched_probe_takes_its_message_out_of_the_queue(void) {
    const int sizes[] = {LONG_BYTES, 8, LONG_BYTES, 0};
    char *out[4], *in = blank(LONG_BYTES);
    int found;
    MPI_Request sends[4], receive;
    MPI_Message messages[4], none;
    MPI_Status status;
    for (int i = 0; i < 4; i++) {
        out[i] = filled(sizes[i], i);
        MPI_Isend(out[i], sizes[i], MPI_BYTE, next, 6, WORLD, &sends[i]);
    }
    for (int i = 0; i < 4; i++) {
        found = i < 2;
        if (found) MPI_Mprobe(MPI_ANY_SOURCE, 6, WORLD, &messages[i], &status);
        while (!found) MPI_Improbe(prev, MPI_ANY_TAG, WORLD, &found, &messages[i], &status);
        CHECK_STATUS(status, prev, 6, sizes[i]);
    }
    MPI_Improbe(prev, 6, WORLD, &found, &none, &status);
    CHECK(!found);
    for (int i = 3; i >= 0; i--) {
        if (i == 0 || i == 3) {
            MPI_Mrecv(in, LONG_BYTES, MPI_BYTE, &messages[i], &status);
        } else {
            MPI_Imrecv(in, LONG_BYTES, MPI_BYTE, &messages[i], &receive);
            MPI_Wait(&receive, &status);
        }
        CHECK_STATUS(status, prev, 6, sizes[i]);
        CHECK(messages[i] == MPI_MESSAGE_NULL && holds(in, sizes[i], i));
    }
    MPI_Waitall(4, sends, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 4; i++) free(out[i]);
    free(in);
}

/* All ranks send to rank 0 while it has no receive posted, and it must find their messages by probing. */
static void unexpected_messages_are_found_by_probing(void) {
    enum { N = 300 };
    char *out[N];
    int *seen = calloc(size, sizeof *seen);
    MPI_Request requests[N];
    for (int i = 0; i < N; i++) {
        int bytes = i % 100 == 50 ? LONG_BYTES : i * 37;
        out[i] = filled(bytes, rank + i);
        MPI_Isend(out[i], bytes, MPI_BYTE, 0, i, WORLD, &requests[i]);
    }
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 0 && i < N * size; i++) {
        MPI_Status s;
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &s);
        int bytes = (int)status_bytes(&s);
        char *in = blank(bytes);
        CHECK_EQ(s.MPI_TAG, seen[s.MPI_SOURCE]++);
        CHECK_EQ(bytes, s.MPI_TAG % 100 == 50 ? LONG_BYTES : s.MPI_TAG * 37);
        MPI_Recv(in, bytes, MPI_BYTE, s.MPI_SOURCE, s.MPI_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(in, bytes, s.MPI_SOURCE + s.MPI_TAG));
        free(in);
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < N; i++) free(out[i]);
    free(seen);
}

MAIN(CASE(short_message_does_not_overtake_a_long_one),
     CASE(earliest_receive_wins_whatever_its_wildcards),
     CASE(tags_pick_from_deep_queues),
     CASE(any_source_keeps_each_senders_order),
     CASE(communicators_and_collectives_do_not_mix),
     CASE(probe_reports_a_message_and_leaves_it),
     CASE(matched_probe_takes_its_message_out_of_the_queue),
     CASE(unexpected_messages_are_found_by_probing))
