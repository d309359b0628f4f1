/* Uses MPI in the way that the first argument names, and then ends the process in the way that the second names. */
#include <dirent.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static MPI_Session begin(void) {
    MPI_Session session;
    CHECK_EQ(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session), MPI_SUCCESS);
    return session;
}

static MPI_Comm everyone(MPI_Session session) {
    MPI_Group group;
    MPI_Comm comm;
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "everyone", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Group_free(&group), MPI_Comm_rank(comm, &rank), MPI_Comm_size(comm, &size);
    return comm;
}

static void add_up(MPI_Comm comm) {
    int sum = -1;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, comm);
    CHECK_EQ(sum, size * (size - 1) / 2);
}

static int count_threads(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

/* The window is never freed, so its progress thread is still running at MPI_Finalize. */
static void world(void) {
    static int exposed;
    MPI_Win window;
    MPI_Init(NULL, NULL), find_place();
    MPI_Win_create(&exposed, sizeof exposed, 1, MPI_INFO_NULL, WORLD, &window);
    add_up(WORLD);
    MPI_Finalize();
    /* A thread that has been joined may be listed for a moment more. */
    for (int tries = 0; tries < 500 && count_threads() > 1; tries++) usleep(10000);
    CHECK_EQ(count_threads(), 1);
    CHECK_EQ(waitpid(-1, NULL, WNOHANG), -1);
}

static void session(void) {
    MPI_Session session = begin();
    MPI_Comm comm = everyone(session);
    add_up(comm);
    MPI_Comm_free(&comm), MPI_Session_finalize(&session);
}

/* Ranks first reach most of their peers in the last session. */
static void sessions_after_the_world(void) {
    world();
    for (int round = 0; round < 4; round++) {
        MPI_Session idle = begin();
        MPI_Session_finalize(&idle);
    }
    MPI_Session last = begin();
    MPI_Comm comm = everyone(last);
    for (int step = 0; step < size; step++) {
        int from = (rank + size - step) % size, got = -1;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + step) % size, 0, &got, 1, MPI_INT, from, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(got, from);
    }
    MPI_Comm_free(&comm), MPI_Session_finalize(&last);
}

/* Rank 0 finishes before the other ranks have received what it has sent. The others then go on without it. */
static void first_rank_is_early(void) {
    MPI_Session session = begin();
    MPI_Comm comm = everyone(session), rest;
    MPI_Comm_split(comm, rank > 0, 0, &rest);
    if (rank > 0) usleep(500000);
    for (int round = 0; round < 50; round++) {
        int value = rank == 0 ? round : -1;
        MPI_Bcast(&value, 1, MPI_INT, 0, comm);
        CHECK_EQ(value, round);
    }
    if (rank > 0) usleep(300000), MPI_Barrier(rest);
    MPI_Comm_free(&rest), MPI_Comm_free(&comm), MPI_Session_finalize(&session);
}

/* Rank 0 finalizes its only session while the others wait outside MPI, and then talks to them in a second session. */
static void sessions_differ(void) {
    MPI_Session session = begin();
    MPI_Comm comm = everyone(session);
    char sign[4096];
    snprintf(sign, sizeof sign, "%s/closed-%d", getenv("FOLDER"), rank);
    MPI_Comm_disconnect(&comm);
    if (rank == 0) {
        MPI_Session_finalize(&session);
        for (int other = 1; other < size; other++) {
            snprintf(sign, sizeof sign, "%s/closed-%d", getenv("FOLDER"), other);
            fclose(fopen(sign, "w"));
        }
        usleep(100000), session = begin();
    }
    for (int tries = 0; rank > 0 && unlink(sign); tries++, usleep(10000)) CHECK(tries < 800);
    add_up(comm = everyone(session));
    MPI_Comm_free(&comm), MPI_Session_finalize(&session);
}

static MPI_Session open_session;

static void close_all(void) {
    int finalized;
    MPI_Finalized(&finalized);
    if (!finalized) MPI_Session_finalize(&open_session), MPI_Finalize();
}

static void fork_and_exit(void) {
    int status;
    pid_t child = fork();
    if (child == 0) exit(0);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The child inherits an exit handler that finalizes. */
static void children_exit(void) {
    MPI_Init(NULL, NULL), find_place();
    open_session = begin(), atexit(close_all);
    add_up(WORLD);
    if (rank == 0) fork_and_exit();
    add_up(WORLD);
    close_all();
    if (rank == 0) fork_and_exit();
    session();
}

/* Once a rank has begun another session, its exit counts as a failure again. */
static void last_rank_vanishes_in_a_second_session(void) {
    session();
    MPI_Comm comm = everyone(begin());
    if (rank == size - 1) _exit(0);
    MPI_Barrier(comm);
    FAIL("the barrier has ended");
}

/* The ranks in $STAYERS, which has a digit for each, begin a session that the others never do. */
static void some_start_again(void) {
    world();
    if (!strchr(getenv("STAYERS"), '0' + rank)) return;
    for (int tries = 0; tries < 2; tries++) {
        MPI_Session refused;
        CHECK(MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &refused) != MPI_SUCCESS);
    }
}

/* The child has copies of the first run's sockets until the second has ended. */
static void child_outlives_the_world(void) {
    int ends[2], status;
    char nothing;
    MPI_Init(NULL, NULL);
    CHECK_EQ(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) close(ends[1]), _exit(read(ends[0], &nothing, 1));
    MPI_Finalize();
    session();
    close(ends[1]);
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

enum { REUSED = 256 };
static int far_end;

/* An exit handler, which runs after the library's own. */
static void check_reused_descriptors(void) {
    char byte;
    int is_intact = recv(far_end, &byte, 1, MSG_DONTWAIT) == -1;
    for (int fd = 3; fd < REUSED; fd++) is_intact &= fcntl(fd, F_GETFD) != -1;
    if (!is_intact) fprintf(stderr, "a descriptor was written to or closed\n"), _exit(1);
}

/* Reuses every descriptor number that the library had for a socket of the program's, which has a reply waiting. */
static void descriptors_are_reused(void) {
    static const char reply[] = "cmd=finalize_ack\n";
    int ends[2];
    atexit(check_reused_descriptors);
    world();
    for (int fd = 3; fd < REUSED; fd++) close(fd);
    CHECK_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    far_end = fcntl(ends[1], F_DUPFD, REUSED);
    CHECK(write(far_end, reply, strlen(reply)) > 0);
    for (int fd = 3; fd < REUSED; fd++) CHECK_EQ(dup2(ends[0], fd), fd);
}

static void report(void) {
    printf("ended\n"), fflush(stdout);
}

static pthread_t main_thread;
static pthread_barrier_t used;

/* The process must not end while this thread, which is the program's, still runs. */
static void *outlive_main(void *way) {
    ((const struct test_case *)way)->run();
    pthread_barrier_wait(&used), pthread_join(main_thread, NULL);
    usleep(300000), report();
    return NULL;
}

int main(int argc, char **argv) {
    static const struct test_case ways[] = {
        CASE(world),
        CASE(session),
        CASE(sessions_after_the_world),
        CASE(first_rank_is_early),
        CASE(sessions_differ),
        CASE(children_exit),
        CASE(some_start_again),
        CASE(child_outlives_the_world),
        CASE(descriptors_are_reused),
        CASE(last_rank_vanishes_in_a_second_session),
    };
    CHECK(argc == 3);
    static struct test_case way;
    way.run = way_called(current_case = argv[1], ways, LENGTH(ways));
    if (!strcmp(argv[2], "last_thread")) {
        pthread_t worker;
        main_thread = pthread_self(), pthread_barrier_init(&used, NULL, 2);
        pthread_create(&worker, NULL, outlive_main, &way);
        pthread_barrier_wait(&used), pthread_exit(NULL);
    }
    way.run();
    if (!strcmp(argv[2], "exec")) execlp("echo", "echo", "ended", (char *)NULL);
    report();
    if (!strcmp(argv[2], "pthread_exit")) pthread_exit(NULL);
    if (!strcmp(argv[2], "_exit") || (!strcmp(argv[2], "mixed") && rank % 2 == 0)) _exit(0);
    CHECK(!strcmp(argv[2], "return") || !strcmp(argv[2], "mixed"));
    return 0;
}
