/* Operations end while the program is outside MPI. A rank sees that by looking at its buffers, or by a signal, so a
 * missing piece of progress shows as a job that never ends. All ranks must be on one host. */
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

enum { DOUBLES = 512 * 1024, ROUNDS = 5 };

static void nap(void) { usleep(1000); }
static void spin(void) { __asm__ volatile("" ::: "memory"); }

/* Stays outside MPI until `buffer` holds the same as `wanted`. */
static void await_bytes(const void *buffer, const void *wanted, size_t bytes, void (*pass_time)(void)) {
    do pass_time();
    while (memcmp(buffer, wanted, bytes));
}

/* An even rank sends a long message to the next rank, and stays away until it is back. The later rounds are handed
 * over, since the first have shown that the rank stays away. */
static void echo(void (*pass_time)(void)) {
    for (int round = 0; round < ROUNDS && (rank ^ 1) < size; round++) {
        char *sent = filled(LONG_BYTES, round), *received = blank(LONG_BYTES);
        if (rank % 2 == 0) {
            MPI_Request requests[2];
            MPI_Irecv(received, LONG_BYTES, MPI_BYTE, rank + 1, 0, WORLD, &requests[0]);
            MPI_Isend(sent, LONG_BYTES, MPI_BYTE, rank + 1, 0, WORLD, &requests[1]);
            await_bytes(received, sent, LONG_BYTES, pass_time);
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        } else {
            MPI_Recv(received, LONG_BYTES, MPI_BYTE, rank - 1, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Send(received, LONG_BYTES, MPI_BYTE, rank - 1, 0, WORLD);
        }
        free(sent), free(received);
    }
}

static void long_messages_move_while_a_rank_sleeps(void) { echo(nap); }
static void long_messages_move_while_a_rank_computes(void) { echo(spin); }

static void posted_receive_is_filled_while_its_rank_computes(void) {
    for (int round = 0; round < ROUNDS && rank < 2; round++) {
        char *sent = filled(LONG_BYTES, round), *received = blank(LONG_BYTES);
        if (rank == 0) {
            MPI_Request request;
            MPI_Status status;
            MPI_Irecv(received, LONG_BYTES + 1, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &request);
            await_bytes(received, sent, LONG_BYTES, spin);
            MPI_Wait(&request, &status);
            CHECK_STATUS(status, 1, round, LONG_BYTES);
            CHECK_EQ(received[LONG_BYTES], 0);
        } else {
            MPI_Send(sent, LONG_BYTES, MPI_BYTE, 0, round, WORLD);
        }
        free(sent), free(received);
    }
}

static volatile sig_atomic_t is_signalled;

static void note_signal(int number) { is_signalled = number; }

/* Rank 0 sends to rank 1, which is late, and then stays away until rank 1 signals that it has all. */
static void burst(int messages, int bytes, int (*send)(const void *, int, MPI_Datatype, int, int, MPI_Comm)) {
    int sender = getpid();
    char *message = filled(bytes, messages);
    is_signalled = 0;
    signal(SIGUSR1, note_signal);
    MPI_Bcast(&sender, 1, MPI_INT, 0, WORLD);
    if (rank == 0) {
        for (int i = 0; i < messages; i++) send(message, bytes, MPI_BYTE, 1, i, WORLD);
        while (!is_signalled) nap();
    } else if (rank == 1) {
        usleep(10 * 1000);
        for (int i = 0; i < messages; i++) MPI_Recv(message, bytes, MPI_BYTE, 0, i, WORLD, MPI_STATUS_IGNORE);
        CHECK(holds(message, bytes, messages));
        kill(sender, SIGUSR1);
    }
    free(message);
}

static void completed_sends_are_not_held_back(void) {
    burst(100, 8, MPI_Send);
    burst(1000, 8, MPI_Send);
    burst(1000, 8000, MPI_Send);
    int room = 2 * LONG_BYTES;
    char *attached = blank(room);
    MPI_Buffer_attach(attached, room);
    burst(1, LONG_BYTES, MPI_Bsend);
    burst(2000, 400, MPI_Bsend);
    MPI_Buffer_detach(&attached, &room);
    free(attached);
}

static double *doubles(double first, double step) {
    double *values = (double *)blank(DOUBLES * sizeof *values);
    for (int i = 0; i < DOUBLES; i++) values[i] = first + step * i;
    return values;
}

static void collectives_end_while_all_ranks_sleep(void) {
    double *mine = doubles(rank, 1), *sums = doubles(size * (size - 1) / 2, size), *result = doubles(0, 0);
    MPI_Request request;
    MPI_Iallreduce(mine, result, DOUBLES, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    await_bytes(result, sums, DOUBLES * sizeof *result, nap);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    /* The shortest has no long message to wake the thread. */
    for (int count = 1; count <= DOUBLES; count += DOUBLES - 1) {
        MPI_Allreduce_init(mine, result, count, MPI_DOUBLE, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
        for (int round = 0; round < 2; round++) {
            memset(result, 0, count * sizeof *result);
            MPI_Start(&request);
            await_bytes(result, sums, count * sizeof *result, nap);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        MPI_Request_free(&request);
    }
    free(mine), free(sums), free(result);
}

static void partitions_arrive_while_both_ranks_sleep(void) {
    char *sent = filled(LONG_BYTES, rank), *wanted = filled(LONG_BYTES, prev), *received = blank(LONG_BYTES);
    MPI_Request requests[2];
    MPI_Precv_init(received, 1, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Psend_init(sent, 1, LONG_BYTES, MPI_BYTE, next, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    MPI_Startall(2, requests);
    MPI_Pready(0, requests[1]);
    await_bytes(received, wanted, LONG_BYTES, nap);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    free(sent), free(wanted), free(received);
}

/* After the first rounds the thread posts the receives, perhaps only after the program has begun to ask. */
static void partition_is_said_to_have_arrived_only_when_it_has(void) {
    char *sent = blank(LONG_BYTES), *received = blank(LONG_BYTES);
    MPI_Request requests[2];
    MPI_Precv_init(received, 1, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, MPI_INFO_NULL, &requests[0]);
    MPI_Psend_init(sent, 1, LONG_BYTES, MPI_BYTE, next, 0, WORLD, MPI_INFO_NULL, &requests[1]);
    for (int round = 1; round <= 4 * ROUNDS; round++) {
        memset(sent, round, LONG_BYTES);
        MPI_Start(&requests[1]), MPI_Pready(0, requests[1]), MPI_Start(&requests[0]);
        usleep(round % 2 ? 2000 : 0);
        for (int has_arrived = 0; !has_arrived;) MPI_Parrived(requests[0], 0, &has_arrived);
        CHECK(received[0] == round && received[LONG_BYTES - 1] == round);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
    free(sent), free(received);
}

/* As fesetround, which would need libm. */
static void round_upward(unsigned long is_on) {
#ifdef __aarch64__
    __asm__ volatile("msr fpcr, %0" : : "r"(is_on << 22));
#else
    __builtin_ia32_ldmxcsr(0x1f80 | is_on << 14);
#endif
}

/* The thread has started in the default mode, in which the sum would be exactly 1. */
static void reduction_rounds_as_the_program_does(void) {
    double *mine = doubles(rank == 0 ? 1 : 0x1p-80, 0), *wanted = doubles(0, 0), *result = doubles(0, 0);
    MPI_Request request;
    round_upward(1);
    MPI_Allreduce(mine, wanted, DOUBLES, MPI_DOUBLE, MPI_SUM, WORLD);
    CHECK(wanted[0] > 1);
    MPI_Iallreduce(mine, result, DOUBLES, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    await_bytes(result, wanted, DOUBLES * sizeof *result, nap);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    round_upward(0);
    free(mine), free(wanted), free(result);
}

static pthread_t program;

static void add_on_the_programs_thread(void *left, void *right, int *count, MPI_Datatype *type) {
    CHECK(*type == MPI_DOUBLE && pthread_equal(pthread_self(), program));
    for (int i = 0; i < *count; i++) ((double *)right)[i] += ((double *)left)[i];
}

/* The broadcast, which starts later and is longer, shows that the thread has had its chance. */
static void programs_operation_runs_only_in_its_calls(void) {
    double mine = 1, sum = 0;
    char *wanted = filled(LONG_BYTES, 0), *received = rank == 0 ? filled(LONG_BYTES, 0) : blank(LONG_BYTES);
    MPI_Request requests[2];
    MPI_Op add;
    program = pthread_self();
    MPI_Op_create(add_on_the_programs_thread, 1, &add);
    MPI_Iallreduce(&mine, &sum, 1, MPI_DOUBLE, add, WORLD, &requests[0]);
    MPI_Ibcast(received, LONG_BYTES, MPI_BYTE, 0, WORLD, &requests[1]);
    await_bytes(received, wanted, LONG_BYTES, nap);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(sum, size);
    MPI_Op_free(&add);
    free(wanted), free(received);
}

/* How often the progress thread has gone to sleep, or -1 if there is none. */
static long sleeps_of_the_thread(void) {
    long sleeps = -1;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        char place[300], line[256] = "";
        snprintf(place, sizeof place, "/proc/self/task/%s/status", task->d_name);
        FILE *status = fopen(place, "r");
        if (status && fgets(line, sizeof line, status) && strstr(line, "weft-progress"))
            while (fgets(line, sizeof line, status)) sscanf(line, "voluntary_ctxt_switches: %ld", &sleeps);
        if (status) fclose(status);
    }
    closedir(tasks);
    return sleeps;
}

static int is_over_shared_memory(void) { return !strcmp(getenv("WEFT_TRANSPORT"), "shm"); }

static void blocking_calls_on_one_host_start_no_thread(void) {
    char *sent = filled(LONG_BYTES, 0), *received = blank(LONG_BYTES);
    MPI_Sendrecv(sent, LONG_BYTES, MPI_BYTE, next, 0, received, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Allreduce(sent, received, LONG_BYTES, MPI_BYTE, MPI_BOR, WORLD);
    CHECK(!is_over_shared_memory() || sleeps_of_the_thread() < 0);
    free(sent), free(received);
}

static double cpu_seconds_of_the_process(void) { return (double)clock() / CLOCKS_PER_SEC; }

/* A thread that had any timer set would wake within 100 ms. One that spins never sleeps, but takes CPU time. */
static void thread_stops_waking_once_nothing_is_in_flight(void) {
    if (!is_over_shared_memory()) return;
    for (int is_quiet = 0; !is_quiet;) {
        long sleeps = sleeps_of_the_thread();
        double seconds = cpu_seconds_of_the_process();
        CHECK(sleeps >= 0);
        usleep(150 * 1000);
        is_quiet = sleeps_of_the_thread() == sleeps && cpu_seconds_of_the_process() - seconds < 0.005;
    }
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {
        CASE(blocking_calls_on_one_host_start_no_thread),
        CASE(completed_sends_are_not_held_back),
        CASE(posted_receive_is_filled_while_its_rank_computes),
        CASE(long_messages_move_while_a_rank_computes),
        CASE(long_messages_move_while_a_rank_sleeps),
        CASE(collectives_end_while_all_ranks_sleep),
        CASE(partitions_arrive_while_both_ranks_sleep),
        CASE(partition_is_said_to_have_arrived_only_when_it_has),
        CASE(reduction_rounds_as_the_program_does),
        CASE(programs_operation_runs_only_in_its_calls),
        CASE(thread_stops_waking_once_nothing_is_in_flight),
    };
    run_cases(argc, argv, cases, LENGTH(cases));
    /* A thread is listed for a moment after it has ended. */
    while (sleeps_of_the_thread() >= 0) nap();
    return 0;
}
