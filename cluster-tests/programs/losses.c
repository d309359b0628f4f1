/* Losses that a job survives. The argument names the case, and errors are returned. A survivor prints "survived" once
 * it has had the errors that it expects, and "finalized" at its end. */
#define _GNU_SOURCE
#include <ctype.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

enum { TARGET = 0, VICTIM = 1, PAGE = 4096 };

static int word;
static sigset_t passed;
/* The second argument. */
static const char *argument;

static void say(const char *words) {
    printf("%s\n", words);
    fflush(stdout);
}

static void expect_loss(int code) { CHECK_EQ(class_of(code), MPI_ERR_PROC_ABORTED); }

static void await_the_victims_end(void) { expect_loss(MPI_Recv(&word, 1, MPI_INT, VICTIM, 9, WORLD, MPI_STATUS_IGNORE)); }

static void hear_from_all(void) {
    for (int other = 1; other < size; other++) MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Windows. With the second argument "create", the window is private memory, so the target serves each access. */

static MPI_Win new_window(void) {
    static long memory[2];
    void *base;
    MPI_Win window;
    if (strcmp(argument, "create") == 0) MPI_Win_create(memory, sizeof memory, 1, MPI_INFO_NULL, WORLD, &window);
    else MPI_Win_allocate(sizeof memory, 1, MPI_INFO_NULL, WORLD, &base, &window);
    MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    return window;
}

/* The victim takes the lock, tells the other ranks, and dies once they have all heard. */
static MPI_Win window_locked_by_the_victim(int target) {
    MPI_Win window = new_window();
    if (rank == VICTIM) CHECK_EQ(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, window), MPI_SUCCESS);
    for (int other = 0; rank == VICTIM && other < size; other++)
        if (other != VICTIM) MPI_Ssend(&word, 1, MPI_INT, other, 0, WORLD);
    if (rank == VICTIM) usleep(200000), raise(SIGKILL);
    MPI_Recv(&word, 1, MPI_INT, VICTIM, 0, WORLD, MPI_STATUS_IGNORE);
    return window;
}

/* The last rank asks only after the death, and the others are waiting by then. */
static void dies_holding_a_lock(void) {
    MPI_Win window = window_locked_by_the_victim(TARGET);
    if (rank == size - 1) await_the_victims_end();
    expect_loss(MPI_Win_lock(rank % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, TARGET, 0, window));
    /* The lock of a target that is not mapped is taken by the first access. */
    int code = MPI_Win_lock_all(0, window);
    if (!code) code = MPI_Get(&word, 1, MPI_INT, TARGET, 0, 1, MPI_INT, window);
    expect_loss(code ? code : MPI_Win_flush(TARGET, window));
}

/* Contention for a lock among the survivors must not be an error. */
static void dies_holding_no_lock(void) {
    MPI_Win window = new_window();
    if (rank == VICTIM) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window);
        MPI_Win_unlock(TARGET, window);
        hear_from_all();
        raise(SIGKILL);
    }
    MPI_Send(&word, 1, MPI_INT, VICTIM, 0, WORLD);
    await_the_victims_end();
    for (int round = 0; round < 3; round++) {
        CHECK_EQ(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, TARGET, 0, window), MPI_SUCCESS);
        usleep(30000);
        CHECK_EQ(MPI_Win_unlock(TARGET, window), MPI_SUCCESS);
    }
}

static void die(int unused) {
    (void)unused;
    raise(SIGKILL);
}

static int flushed(int code, MPI_Win window) { return code ? code : MPI_Win_flush(TARGET, window); }

/* The victim's operand cannot be read, so it dies in the middle of its access. */
static void dies_inside_an_atomic_access(void) {
    long one = 1, found;
    MPI_Win window = new_window();
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    if (rank == VICTIM) {
        hear_from_all();
        signal(SIGSEGV, die);
        void *unreadable = mmap(NULL, PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        MPI_Accumulate(unreadable, 1, MPI_LONG, TARGET, 0, 1, MPI_LONG, MPI_SUM, window);
        FAIL("the access has read nothing");
    }
    MPI_Send(&word, 1, MPI_INT, VICTIM, 0, WORLD);
    int code = MPI_SUCCESS;
    while (!code) code = flushed(MPI_Fetch_and_op(&one, &found, MPI_LONG, TARGET, 0, MPI_SUM, window), window);
    expect_loss(code);
    expect_loss(flushed(MPI_Compare_and_swap(&one, &one, &found, MPI_LONG, TARGET, 0, window), window));
    CHECK_EQ(MPI_Fetch_and_op(&one, &found, MPI_LONG, rank ? rank : 2, 0, MPI_SUM, window), MPI_SUCCESS);
    CHECK_EQ(MPI_Win_flush(rank ? rank : 2, window), MPI_SUCCESS);
}

/* The target is answering gets when their origin dies. */
static void dies_during_its_gets(void) {
    enum { BYTES = 16 << 20 };
    char *memory = blank(BYTES), *copy = blank(BYTES);
    MPI_Win window;
    MPI_Win_create(memory, BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    if (rank == VICTIM) {
        hear_from_all();
        MPI_Get(copy, 8, MPI_BYTE, TARGET, 0, 8, MPI_BYTE, window);
        MPI_Win_flush(TARGET, window);
        MPI_Get(copy, BYTES, MPI_BYTE, TARGET, 0, BYTES, MPI_BYTE, window);
        raise(SIGKILL);
    }
    MPI_Send(&word, 1, MPI_INT, VICTIM, 0, WORLD);
    await_the_victims_end();
}

/* By then the calls use shared memory. The second argument names the call. */
static void dies_among_many_collectives(void) {
    int code = MPI_SUCCESS;
    for (int call = 0; !code; call++) {
        if (rank == VICTIM && call == 100) raise(SIGKILL);
        if (strcmp(argument, "bcast") == 0) code = MPI_Bcast(&word, 1, MPI_INT, 0, WORLD);
        else code = MPI_Allreduce(&rank, &word, 1, MPI_INT, MPI_SUM, WORLD);
    }
    expect_loss(code);
}

/* The second argument has a letter for each turn: in `a` or `b` rank 0 or the victim polls, and in `A` or `B` it
 * starts a send to the other. Then the victim dies. A message would connect them, so signals pass the turn,
 * and files in the working directory hold the process ids. */
static void dies_while_two_connect(void) {
    char own[16], other[16] = "";
    int turn;
    MPI_Request request;
    sprintf(own, "%d", getpid());
    CHECK_EQ(symlink(own, rank ? "1" : "0"), 0);
    while (readlink(rank ? "0" : "1", other, sizeof other - 1) < 0) usleep(1000);
    for (const char *letter = argument; *letter; letter++) {
        if (tolower(*letter) != 'a' + rank) {
            sigwait(&passed, &turn);
            continue;
        }
        if (isupper(*letter)) MPI_Isend(&word, 1, MPI_INT, 1 - rank, 0, WORLD, &request), MPI_Request_free(&request);
        for (int i = 0; islower(*letter) && i < 5; i++) MPI_Iprobe(1 - rank, 7, WORLD, &turn, MPI_STATUS_IGNORE);
        kill(atoi(other), SIGRTMIN);
    }
    if (rank == VICTIM) raise(SIGKILL);
    while (kill(atoi(other), 0) == 0) usleep(1000);
    await_the_victims_end();
}

/* No rank dies: the victim can open nothing more, so some of its connections cannot be made. */

static void run_out_of_descriptors(void) {
    int lowest_free = dup(0);
    close(lowest_free);
    CHECK_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){lowest_free, lowest_free}), 0);
}

static void fail_in_collectives(MPI_Comm comm) {
    int words[2][64] = {0}, code = MPI_SUCCESS;
    while (!code) code = MPI_Alltoall(words[0], 1, MPI_INT, words[1], 1, MPI_INT, comm);
    CHECK(MPI_Barrier(comm) != MPI_SUCCESS);
}

static void cannot_connect(void) {
    MPI_Comm without_the_victim;
    MPI_Group all, others;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_excl(all, 1, (int[]){VICTIM}, &others);
    if (rank == VICTIM) run_out_of_descriptors();
    /* One of these sends is the victim's first message to its destination, and so needs a new connection. */
    for (int other = 0; rank == VICTIM && other < size; other++)
        if (other != VICTIM && MPI_Send(&word, 1, MPI_INT, other, 5, WORLD)) break;
    /* UCX's TCP may abort a rank that is just connecting to the victim as that closes its listener. */
    if (rank != VICTIM && strcmp(argument, "awaited") == 0)
        CHECK(MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 9, WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    fail_in_collectives(WORLD);
    if (rank == VICTIM) return;
    CHECK_EQ(MPI_Comm_create_group(WORLD, others, 0, &without_the_victim), MPI_SUCCESS);
    CHECK_EQ(MPI_Allreduce(&(int){1}, &word, 1, MPI_INT, MPI_SUM, without_the_victim), MPI_SUCCESS);
    CHECK_EQ(word, size - 1);
}

/* Two jobs, which connect through a port. The second argument names the file that holds the port's name. */

static MPI_Comm accept_a_job(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm client;
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        CHECK_EQ(symlink(port, argument), 0);
    }
    CHECK_EQ(MPI_Comm_accept(port, MPI_INFO_NULL, 0, WORLD, &client), MPI_SUCCESS);
    return client;
}

static MPI_Comm connect_to_a_job(void) {
    char port[MPI_MAX_PORT_NAME] = "";
    MPI_Comm server;
    while (readlink(argument, port, sizeof port - 1) < 0) usleep(10000);
    CHECK_EQ(MPI_Comm_connect(port, MPI_INFO_NULL, 0, WORLD, &server), MPI_SUCCESS);
    return server;
}

/* The server never sends to the client, so none of its transports would notice the client's death. */
static void only_receives(void) {
    MPI_Comm client = accept_a_job();
    int clients;
    MPI_Comm_remote_size(client, &clients);
    CHECK_EQ(MPI_Recv(&word, 1, MPI_INT, 0, 0, client, MPI_STATUS_IGNORE), MPI_SUCCESS);
    for (int from = clients - 1; from >= 0; from--) expect_loss(MPI_Recv(&word, 1, MPI_INT, from, 0, client, MPI_STATUS_IGNORE));
    expect_loss(MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, client, MPI_STATUS_IGNORE));
    expect_loss(MPI_Barrier(client));
}

static void send_to_each(MPI_Comm server) {
    int servers;
    MPI_Comm_remote_size(server, &servers);
    for (int to = 0; rank == 0 && to < servers; to++) MPI_Send(&word, 1, MPI_INT, to, 0, server);
    for (double start = MPI_Wtime(); MPI_Wtime() < start + 0.5; usleep(1000)) MPI_Iprobe(0, 0, server, &word, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
}

static void sends_and_dies(void) {
    send_to_each(connect_to_a_job());
    raise(SIGKILL);
}

static void sends_and_cuts_its_cable(void) {
    MPI_Comm server = connect_to_a_job();
    send_to_each(server);
    if (rank == 0) CHECK_EQ(system("ip link set eth0 down"), 0);
    expect_loss(MPI_Recv(&word, 1, MPI_INT, 0, 0, server, MPI_STATUS_IGNORE));
}

static void serves_collectives(void) { fail_in_collectives(accept_a_job()); }

static void cannot_connect_to_its_server(void) {
    MPI_Comm server = connect_to_a_job();
    if (rank == VICTIM) run_out_of_descriptors();
    fail_in_collectives(server);
}

int main(int argc, char **argv) {
    const struct test_case ways[] = {
        CASE(dies_holding_a_lock), CASE(dies_holding_no_lock), CASE(dies_inside_an_atomic_access),
        CASE(dies_during_its_gets), CASE(dies_while_two_connect), CASE(cannot_connect),
        CASE(only_receives), CASE(sends_and_dies), CASE(sends_and_cuts_its_cable),
        CASE(serves_collectives), CASE(cannot_connect_to_its_server), CASE(dies_among_many_collectives),
    };
    CHECK(argc > 1);
    argument = argc > 2 ? argv[2] : "";
    /* The libraries' threads inherit this. */
    sigemptyset(&passed), sigaddset(&passed, SIGRTMIN);
    sigprocmask(SIG_BLOCK, &passed, NULL);
    MPI_Init(&argc, &argv);
    find_place();
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    current_case = argv[1];
    way_called(argv[1], ways, LENGTH(ways))();
    say("survived");
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    say("finalized");
    return 0;
}
