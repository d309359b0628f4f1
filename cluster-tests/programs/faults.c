/* Jobs that die, stall, or only seem to, each in the way that the argument names. Needs four ranks. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

/* Several times as long as the proof of a deadlock takes. */
enum { LONG_SECONDS = 4, VICTIM = 2 };

static int word;

static void say(const char *words) {
    printf("%s\n", words);
    fflush(stdout);
}

static void take(int from, int tag) { MPI_Recv(&word, 1, MPI_INT, from, tag, WORLD, MPI_STATUS_IGNORE); }

static void give(int to, int tag) { MPI_Send(&word, 1, MPI_INT, to, tag, WORLD); }

/* Deaths. Rank 0 computes, and the others wait for the victim. */

static void await_the_victim(void) {
    if (rank == 0) pause();
    take(VICTIM, 0);
}

static void killed(void) { rank == VICTIM ? (void)raise(SIGKILL) : await_the_victim(); }

static void crashes(void) { rank == VICTIM ? (void)raise(SIGSEGV) : await_the_victim(); }

static void leaves(void) { rank == VICTIM ? exit(0) : await_the_victim(); }

static void aborts(void) { rank == VICTIM ? (void)MPI_Abort(WORLD, 42) : await_the_victim(); }

static void first_is_killed(void) { rank == 0 ? (void)raise(SIGKILL) : take(0, 0); }

static void survives(void) {
    char *block = blank(LONG_BYTES);
    MPI_Request from_any;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Irecv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &from_any);
    if (rank == VICTIM) {
        for (int other = 1; other < size; other++) take(MPI_ANY_SOURCE, 2);
        raise(SIGKILL);
    }
    give(VICTIM, 2);
    int lost = class_of(MPI_Wait(&from_any, MPI_STATUS_IGNORE));
    CHECK_EQ(lost, MPI_ERR_PROC_ABORTED);
    CHECK_EQ(class_of(MPI_Recv(&word, 1, MPI_INT, VICTIM, 0, WORLD, MPI_STATUS_IGNORE)), lost);
    CHECK_EQ(class_of(MPI_Send(block, LONG_BYTES, MPI_BYTE, VICTIM, 0, WORLD)), lost);
    CHECK_EQ(class_of(MPI_Barrier(WORLD)), lost);
    CHECK_EQ(class_of(MPI_Bcast(&word, 1, MPI_INT, 0, WORLD)), lost);

    int to = next == VICTIM ? (next + 1) % size : next, from = prev == VICTIM ? prev - 1 : prev;
    CHECK_EQ(MPI_Sendrecv(&rank, 1, MPI_INT, to, 3, &word, 1, MPI_INT, from, 3, WORLD, MPI_STATUS_IGNORE), 0);
    CHECK_EQ(word, from);
    say("survived");
    free(block);
}

static void survives_and_stays(void) {
    survives();
    pause();
}

/* Deadlocks. */

static void cycle(void) {
    if (rank == 1) give(0, 8);
    if (rank < 2) take(1 - rank, 7);
    MPI_Barrier(WORLD);
}

static void long_sends(void) {
    char *block = blank(LONG_BYTES);
    MPI_Comm ring;
    MPI_Comm_dup(WORLD, &ring);
    MPI_Comm_set_name(ring, "ring");
    MPI_Send(block, LONG_BYTES, MPI_BYTE, next, 5, ring);
}

/* Finishes only if sends are buffered. */
static void short_sends(void) {
    give(next, 5);
    take(prev, 5);
}

static void the_others_finalize(void) {
    if (rank == 3) MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
}

static void nonblocking_collective(void) {
    MPI_Request request;
    if (rank == 0) take(1, 0);
    MPI_Ibarrier(WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* By then the barriers use shared memory. */
static void skips_a_barrier(void) {
    for (int i = 0; i < 100; i++) MPI_Barrier(WORLD);
    rank == 0 ? take(1, 0) : (void)MPI_Barrier(WORLD);
}

static void locks(void) {
    MPI_Win window;
    void *base;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next, 0, window);
}

static void *take_from_next(void *unused) {
    take(next, 2);
    return unused;
}

static void threads_all_wait(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, take_from_next, NULL);
    take(prev, 1);
}

static void *idle(void *unused) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static pthread_cond_t work = PTHREAD_COND_INITIALIZER;
    pthread_mutex_lock(&lock), pthread_cond_wait(&work, &lock);
    return unused;
}

/* One thread is idle as a pool's are, and the main thread joins the one that receives. Python too loads libraries late. */
static void idle_threads(void) {
    pthread_t thread;
    CHECK(dlopen("libresolv.so.2", RTLD_NOW));
    pthread_create(&thread, NULL, idle, NULL);
    pthread_create(&thread, NULL, take_from_next, NULL);
    pthread_join(thread, NULL);
}

static void never_posts(void) {
    MPI_Win window;
    MPI_Group all;
    void *base;
    MPI_Win_allocate(8, 1, MPI_INFO_NULL, WORLD, &base, &window), MPI_Comm_group(WORLD, &all);
    MPI_Win_post(all, 0, window), MPI_Win_wait(window);
}

/* A deadlock that can only be suspected. */
static void polls(void) {
    MPI_Request request;
    int found = 0;
    if (rank > 1) take(0, 1);
    if (rank == 0) MPI_Irecv(&word, 1, MPI_INT, 1, 7, WORLD, &request);
    while (!found)
        rank == 0 ? MPI_Test(&request, &found, MPI_STATUS_IGNORE) : MPI_Iprobe(0, 7, WORLD, &found, MPI_STATUS_IGNORE);
}

/* Jobs that are slow, and must not be reported as deadlocked. */

static void *give_late(void *unused) {
    sleep(LONG_SECONDS);
    give(0, 0);
    return unused;
}

static void slow(void) {
    if (rank == 3) give_late(NULL);
    if (rank == 0) take(3, 0);
}

static void threads_help(void) {
    pthread_t thread;
    if (rank != 0) return;
    pthread_create(&thread, NULL, give_late, NULL);
    take(0, 0);
    pthread_join(thread, NULL);
}

static sem_t is_time;

static void post(int unused) { (void)unused, sem_post(&is_time); }

static void *give_when_posted(void *unused) {
    while (sem_wait(&is_time)) continue;
    give(0, 0);
    return unused;
}

/* Rank 0's only other thread is blocked with no timeout, until a signal from a child process. */
static void threads_await_a_signal(void) {
    pthread_t thread;
    if (rank != 0) return;
    sem_init(&is_time, 0, 0), signal(SIGUSR1, post);
    if (!fork()) sleep(LONG_SECONDS), kill(getppid(), SIGUSR1), _exit(0);
    pthread_create(&thread, NULL, give_when_posted, NULL);
    take(0, 0), pthread_join(thread, NULL), wait(NULL);
}

static void end_with_5(int unused) { (void)unused, _exit(5); }

static void *end_late(void *unused) { return sleep(LONG_SECONDS), end_with_5(0), unused; }

static void awaits_its_alarm(void) { signal(SIGALRM, end_with_5), alarm(LONG_SECONDS), take(next, 0); }

static void *end_after_select(void *unused) {
    return select(0, NULL, NULL, NULL, &(struct timeval){LONG_SECONDS, 0}), end_with_5(0), unused;
}

static void awaits_its_select(void) { pthread_create(&(pthread_t){0}, NULL, end_after_select, NULL), take(next, 0); }

static void awaits_its_watchdog(void) { pthread_create(&(pthread_t){0}, NULL, end_late, NULL), take(next, 0); }

/* On one host these collectives send no packet. */
static void probes_between_collectives(void) {
    for (double start = MPI_Wtime(), passed = 0; passed < LONG_SECONDS;) {
        for (int i = 0; i < 100; i++) MPI_Iprobe(MPI_ANY_SOURCE, 0, WORLD, &word, MPI_STATUS_IGNORE);
        passed = MPI_Wtime() - start;
        MPI_Allreduce(MPI_IN_PLACE, &passed, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    }
}

static pid_t sleeper;

static void wake_the_sleeper(int unused) {
    (void)unused;
    kill(sleeper, SIGCONT);
}

/* Rank 1 is stopped in a receive, and its message then comes. */
static void suspended(void) {
    sleeper = getpid();
    MPI_Bcast(&sleeper, sizeof sleeper, MPI_BYTE, 1, WORLD);
    if (rank == 0) {
        sleep(1);
        kill(sleeper, SIGSTOP);
        signal(SIGALRM, wake_the_sleeper);
        alarm(LONG_SECONDS);
        give(1, 0);
        take(1, 0);
    } else if (rank == 1) {
        take(0, 0);
        give(0, 0);
    }
}

/* No deadlock may be reported while a debugger is attached, but one must be after the debugger has detached. */
static void debugged(void) {
    int attached[2];
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    CHECK_EQ(pipe(attached), 0);
    if (rank == 1 && fork() == 0) {
        CHECK_EQ(ptrace(PTRACE_SEIZE, getppid(), NULL, NULL), 0);
        CHECK_EQ(write(attached[1], "", 1), 1);
        sleep(LONG_SECONDS);
        fputs("the debugger leaves\n", stderr);
        _exit(0);
    }
    if (rank == 1) CHECK_EQ(read(attached[0], &word, 1), 1);
    take(next, 0);
}

/* The next three jobs never end, but something could still end their waits, so they are not deadlocks. */

static void generalized(void) {
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 0) MPI_Grequest_start(NULL, NULL, NULL, NULL, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void accepts(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm client;
    if (rank == 0) MPI_Open_port(MPI_INFO_NULL, port);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &client);
}

static void stalls(void) {
    if (rank != 3) take(3, 7);
    say("stalled");
    for (;;) pause();
}

/* Two jobs, of one rank each. The second dies while the first waits for it. */

static void serves(void) {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm client;
    MPI_Open_port(MPI_INFO_NULL, port);
    say(port);
    MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &client);
    MPI_Recv(&word, 1, MPI_INT, 0, 0, client, MPI_STATUS_IGNORE);
}

static void calls_and_dies(void) {
    MPI_Comm server;
    MPI_Comm_connect(getenv("PORT"), MPI_INFO_NULL, 0, WORLD, &server);
    sleep(LONG_SECONDS);
    raise(SIGKILL);
}

/* Three generations of jobs. Each waits for its child, and the last for its parent, or at first for nothing. */
static void in_three_jobs(char *way, int is_deadlocked) {
    MPI_Comm parent, child;
    MPI_Comm_get_parent(&parent);
    char program[4096] = "", *arguments[] = {way, NULL};
    CHECK(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    if (size > 1) {
        MPI_Comm_spawn(program, arguments, size / 2, MPI_INFO_NULL, 0, WORLD, &child, MPI_ERRCODES_IGNORE);
        MPI_Recv(&word, 1, MPI_INT, 0, 7, child, MPI_STATUS_IGNORE);
    } else if (is_deadlocked) {
        MPI_Recv(&word, 1, MPI_INT, 0, 8, parent, MPI_STATUS_IGNORE);
    } else {
        sleep(2 * LONG_SECONDS);
    }
    if (parent == MPI_COMM_NULL || rank != 0) return;
    for (int to = 0; to < 2 * size; to++) MPI_Send(&word, 1, MPI_INT, to, 7, parent);
}

static void jobs_wait_for_each_other(void) { in_three_jobs("jobs_wait_for_each_other", 1); }

static void jobs_wait_for_a_slow_one(void) { in_three_jobs("jobs_wait_for_a_slow_one", 0); }

int main(int argc, char **argv) {
    const struct test_case ways[] = {
        CASE(killed), CASE(crashes), CASE(leaves), CASE(aborts), CASE(first_is_killed),
        CASE(survives), CASE(survives_and_stays), CASE(cycle), CASE(long_sends), CASE(short_sends),
        CASE(the_others_finalize), CASE(nonblocking_collective), CASE(locks), CASE(threads_all_wait),
        CASE(slow), CASE(threads_help), CASE(suspended), CASE(debugged), CASE(generalized),
        CASE(accepts), CASE(stalls), CASE(serves), CASE(calls_and_dies), CASE(skips_a_barrier),
        CASE(idle_threads), CASE(never_posts), CASE(polls), CASE(threads_await_a_signal), CASE(awaits_its_alarm),
        CASE(awaits_its_watchdog), CASE(probes_between_collectives), CASE(jobs_wait_for_each_other),
        CASE(jobs_wait_for_a_slow_one), CASE(awaits_its_select),
    };
    CHECK(argc > 1);
    int level = strstr(argv[1], "threads") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
    MPI_Init_thread(&argc, &argv, level, &level);
    find_place();
    MPI_Barrier(WORLD);
    way_called(argv[1], ways, LENGTH(ways))();
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    say("finalized");
    return 0;
}
