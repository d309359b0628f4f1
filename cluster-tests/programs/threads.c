/* Real threads, doing all that the level in the argument allows. */
#include <pthread.h>
#include <stdatomic.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 300, MAIL = 400 };

static int level;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

static void in_threads(void *(*work)(void *), void (*meanwhile)(void)) {
    pthread_t threads[THREADS];
    for (intptr_t id = 0; id < THREADS; id++)
        CHECK_EQ(pthread_create(&threads[id], NULL, work, (void *)id), 0);
    if (meanwhile) meanwhile();
    for (int id = 0; id < THREADS; id++) pthread_join(threads[id], NULL);
}

#define IN_TURN(call)                                                    \
    do {                                                                 \
        if (level == MPI_THREAD_SERIALIZED) pthread_mutex_lock(&turn);   \
        call;                                                            \
        if (level == MPI_THREAD_SERIALIZED) pthread_mutex_unlock(&turn); \
    } while (0)

static void exchange(int tag) {
    for (int round = 0; round < ROUNDS; round++) {
        int bytes = round % 50 == 49 ? 200001 : round, done = 0;
        char *out = filled(bytes, tag + round), *in = blank(bytes);
        MPI_Request requests[2];
        IN_TURN(MPI_Irecv(in, bytes, MPI_BYTE, prev, tag, WORLD, &requests[0]));
        IN_TURN(MPI_Isend(out, bytes, MPI_BYTE, next, tag, WORLD, &requests[1]));
        /* A thread that blocked in MPI while it had the turn could keep out the thread that its peer needs. */
        while (level == MPI_THREAD_SERIALIZED && !done) {
            IN_TURN(MPI_Testall(2, requests, &done, MPI_STATUSES_IGNORE));
            if (!done) sched_yield();
        }
        if (!done) MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        CHECK(holds(in, bytes, tag + round));
        free(out), free(in);
    }
}

static void exchange_in_main(void) { exchange(THREADS); }

static void *exchange_in_thread(void *id) {
    int is_main = -1;
    IN_TURN(MPI_Is_thread_main(&is_main));
    CHECK_EQ(is_main, 0);
    exchange((int)(intptr_t)id);
    return NULL;
}

static void *compute(void *id) {
    for (int i = 0; i < 20; i++) free(filled(LONG_BYTES, (int)(intptr_t)id));
    return NULL;
}

static void reduce_in_main(void) {
    for (int round = 0; round < ROUNDS; round++) {
        int sum;
        MPI_Allreduce(&round, &sum, 1, MPI_INT, MPI_SUM, WORLD);
        CHECK_EQ(sum, round * size);
    }
}

/* Only another thread of the same rank can end each of these blocking calls. */
static void *talk_within_rank(void *argument) {
    int id = (int)(intptr_t)argument;
    for (int round = 0; round < ROUNDS; round++) {
        int got = -1;
        if ((id + round) % 2) {
            MPI_Ssend(&round, 1, MPI_INT, 0, id / 2, MPI_COMM_SELF);
        } else {
            MPI_Recv(&got, 1, MPI_INT, 0, id / 2, MPI_COMM_SELF, MPI_STATUS_IGNORE);
            CHECK_EQ(got, round);
        }
    }
    return NULL;
}

static atomic_int times_taken[THREADS * MAIL];

static void *take_mail(void *unused) {
    for (int i = 0; i < MAIL; i++) {
        int got;
        MPI_Message message;
        MPI_Status status;
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, &status);
        MPI_Mrecv(&got, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
        CHECK_EQ(got, status.MPI_TAG);
        times_taken[got]++;
    }
    return unused;
}

static void send_mail(void) {
    for (int i = 0; i < THREADS * MAIL; i++) MPI_Send(&i, 1, MPI_INT, next, i, WORLD);
}

enum { PARTS = THREADS * 8, PART_BYTES = 30011 };
static MPI_Request parted[2], generalized[THREADS];

static void *contribute(void *argument) {
    int id = (int)(intptr_t)argument;
    for (int part = id; part < PARTS; part += THREADS) MPI_Pready(part, parted[0]);
    for (int arrived = 0; !arrived;) MPI_Parrived(parted[1], id, &arrived);
    MPI_Grequest_complete(generalized[id]);
    return NULL;
}

static void await_contributions(void) {
    MPI_Request copies[THREADS];
    MPI_Waitall(THREADS, memcpy(copies, generalized, sizeof copies), MPI_STATUSES_IGNORE);
}

static int no_status(void *state, MPI_Status *status) { return (void)state, (void)status, MPI_SUCCESS; }
static int no_free(void *state) { return (void)state, MPI_SUCCESS; }
static int no_cancel(void *state, int is_complete) { return (void)state, (void)is_complete, MPI_SUCCESS; }

static void threads_fill_partitions_and_complete_requests(void) {
    char *out = blank(PARTS * PART_BYTES), *in = blank(PARTS * PART_BYTES);
    MPI_Psend_init(out, PARTS, PART_BYTES, MPI_BYTE, next, 0, WORLD, MPI_INFO_NULL, &parted[0]);
    MPI_Precv_init(in, THREADS, PARTS / THREADS * PART_BYTES, MPI_BYTE, prev, 0, WORLD, MPI_INFO_NULL, &parted[1]);
    for (int round = 0; round < 20; round++) {
        fill(out, PARTS * PART_BYTES, round);
        for (int id = 0; id < THREADS; id++) MPI_Grequest_start(no_status, no_free, no_cancel, NULL, &generalized[id]);
        MPI_Startall(2, parted);
        in_threads(contribute, await_contributions);
        CHECK(holds(in, PARTS * PART_BYTES, round));
        MPI_Waitall(2, parted, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&parted[0]), MPI_Request_free(&parted[1]), free(out), free(in);
}

static MPI_Comm own[THREADS];

static void *exchange_on_own_communicator(void *argument) {
    int id = (int)(intptr_t)argument, number = -1;
    MPI_Comm comm = MPI_Comm_f2c(MPI_Comm_c2f(own[id]));
    MPI_Request persistent;
    MPI_Recv_init(&number, 1, MPI_INT, prev, 1, comm, &persistent);
    for (int round = 0; round < ROUNDS; round++) {
        int bytes = round % 50 == 49 ? 200001 : round;
        char *out = filled(bytes, id + round), *in = blank(bytes);
        MPI_Request sending;
        MPI_Message message;
        MPI_Start(&persistent);
        MPI_Isend(out, bytes, MPI_BYTE, next, 0, comm, &sending);
        MPI_Mprobe(MPI_ANY_SOURCE, 0, comm, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in, bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        MPI_Send(&round, 1, MPI_INT, next, 1, comm);
        MPI_Waitall(2, (MPI_Request[]){sending, persistent}, MPI_STATUSES_IGNORE);
        CHECK(holds(in, bytes, id + round) && number == round);
        free(out), free(in);
    }
    MPI_Request_free(&persistent);
    return NULL;
}

static MPI_Request crossing[2 * THREADS + 1];
static char *crossing_out[THREADS], *crossing_in[THREADS];

static void *post_receive(void *argument) {
    int id = (int)(intptr_t)argument;
    crossing_in[id] = blank(LONG_BYTES);
    MPI_Irecv(crossing_in[id], LONG_BYTES, MPI_BYTE, prev, 2, own[id], &crossing[id]);
    return NULL;
}

/* The receives are those of threads that have ended, and the next rank's sends end only if this one advances them. */
static void any_call_advances_and_completes_requests_of_all_communicators(void) {
    in_threads(post_receive, NULL);
    for (int id = 0; id < THREADS; id++) {
        MPI_Ssend(crossing_out[id] = filled(LONG_BYTES, id), LONG_BYTES, MPI_BYTE, next, 2, own[id]);
        MPI_Irecv(NULL, 0, MPI_BYTE, prev, 3, own[id], &crossing[THREADS + id]);
    }
    MPI_Ibarrier(WORLD, &crossing[2 * THREADS]);
    for (int ended = 0, index; ended <= THREADS; ended++) {
        MPI_Waitany(LENGTH(crossing), crossing, &index, MPI_STATUS_IGNORE);
        CHECK(index == 2 * THREADS || (index < THREADS && holds(crossing_in[index], LONG_BYTES, index)));
    }
    int has_ended = 1;
    MPI_Testall(LENGTH(crossing), crossing, &has_ended, MPI_STATUSES_IGNORE);
    CHECK(!has_ended);
    MPI_Cancel(&crossing[THREADS]);
    MPI_Barrier(WORLD);
    for (int id = 0; id < THREADS; id++) {
        if (id > 0) MPI_Send(NULL, 0, MPI_BYTE, next, 3, own[id]);
        MPI_Comm_free(&own[id]), free(crossing_out[id]), free(crossing_in[id]);
    }
    MPI_Status statuses[LENGTH(crossing)];
    MPI_Waitall(LENGTH(crossing), crossing, statuses);
    MPI_Test_cancelled(&statuses[THREADS], &has_ended);
    CHECK(has_ended);
    CHECK_STATUS(statuses[THREADS + 1], prev, 3, 0);
}

static MPI_Request left_alone;
static int left_out = 7, left_in;

static void *leave_exchange_on_freed_communicator(void *argument) {
    if (argument) return NULL;
    MPI_Isendrecv(&left_out, 1, MPI_INT, next, 0, &left_in, 1, MPI_INT, prev, 0, own[0], &left_alone);
    MPI_Comm_free(&own[0]);
    return NULL;
}

static void another_thread_ends_the_last_use_of_a_communicator(void) {
    MPI_Comm_dup(WORLD, &own[0]);
    for (int turn = 0; turn < size; turn++) {
        if (turn == rank) in_threads(leave_exchange_on_freed_communicator, NULL);
        MPI_Barrier(WORLD);
    }
    for (double start = MPI_Wtime(); MPI_Wtime() < start + 0.05;)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &(int){0}, MPI_STATUS_IGNORE);
    MPI_Wait(&left_alone, MPI_STATUS_IGNORE);
    CHECK_EQ(left_in, 7);
}

static void buffered_send_reuses_the_room_of_one_on_another_communicator(void) {
    int bytes = LONG_BYTES + MPI_BSEND_OVERHEAD;
    char *room = blank(bytes), *message = blank(LONG_BYTES);
    MPI_Comm_dup(WORLD, &own[0]);
    MPI_Buffer_attach(room, bytes);
    for (int round = 0; round < 10 && rank < 2; round++) {
        MPI_Comm comm = round % 2 ? WORLD : own[0];
        if (rank == 0) {
            MPI_Bsend(message, LONG_BYTES, MPI_BYTE, 1, 0, comm);
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(message, LONG_BYTES, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE);
            MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
        }
    }
    MPI_Buffer_detach(&room, &bytes);
    MPI_Comm_free(&own[0]), free(room), free(message);
}

int main(int argc, char **argv) {
    const char *names[] = {"single", "funneled", "serialized", "multiple"};
    const int levels[] = {MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED, MPI_THREAD_SERIALIZED,
                          MPI_THREAD_MULTIPLE};
    int which = 0, provided = -1, queried = -1, is_main = 0;
    CHECK_EQ(argc, 2);
    while (strcmp(argv[1], names[which]) != 0) CHECK(++which < LENGTH(names));
    level = levels[which];
    MPI_Init_thread(&argc, &argv, level, &provided);
    find_place();
    MPI_Query_thread(&queried);
    MPI_Is_thread_main(&is_main);
    CHECK(provided == level && queried == level && is_main);

    exchange_in_main();
    if (level >= MPI_THREAD_FUNNELED) in_threads(compute, exchange_in_main);
    if (level >= MPI_THREAD_SERIALIZED) in_threads(exchange_in_thread, exchange_in_main);
    if (level == MPI_THREAD_MULTIPLE) {
        in_threads(exchange_in_thread, reduce_in_main);
        in_threads(talk_within_rank, NULL);
        threads_fill_partitions_and_complete_requests();
        MPI_Barrier(WORLD);
        in_threads(take_mail, send_mail);
        for (int i = 0; i < THREADS * MAIL; i++) CHECK_EQ(times_taken[i], 1);
        for (int id = 0; id < THREADS; id++) MPI_Comm_dup(WORLD, &own[id]);
        in_threads(exchange_on_own_communicator, reduce_in_main);
        any_call_advances_and_completes_requests_of_all_communicators();
        another_thread_ends_the_last_use_of_a_communicator();
        if (size > 1) buffered_send_reuses_the_room_of_one_on_another_communicator();
    }
    return finish();
}
