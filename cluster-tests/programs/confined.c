/* A rank in a container, under a limit, or without its standard streams. Each argument is a step. */
#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "check.h"

/* The pid that this process has last passed to PR_SET_PTRACER: -1 is anyone, and 0 nobody. Yama has no call that
 * reads it back. */
static long tracer;

int prctl(int option, ...) {
    long words[4];
    va_list list;
    va_start(list, option);
    for (int i = 0; i < LENGTH(words); i++) words[i] = va_arg(list, long);
    va_end(list);
    if (option == PR_SET_PTRACER) tracer = words[0];
    return (int)syscall(SYS_prctl, option, words[0], words[1], words[2], words[3]);
}

static void init(void) {
    CHECK_EQ(MPI_Init(NULL, NULL), MPI_SUCCESS);
    find_place();
}

static void undumpable(void) { CHECK_EQ(prctl(PR_SET_DUMPABLE, 0L, 0L, 0L, 0L), 0); }

/* Sends enough long messages for every rendezvous protocol to be tried. */
static void messages(void) {
    /* Without address randomization these buffers have the same address in all ranks, so a copy from the wrong
     * process would not fault. */
    static char out[LONG_BYTES], in[LONG_BYTES];
    const int lengths[] = {8, 5000, LONG_BYTES};
    for (int round = 0; round < 24; round++) {
        int bytes = lengths[round % LENGTH(lengths)];
        fill(out, bytes, rank + round * size);
        MPI_Sendrecv(out, bytes, MPI_BYTE, next, 0, in, bytes, MPI_BYTE, prev, 0, WORLD,
                     MPI_STATUS_IGNORE);
        CHECK(holds(in, bytes, prev + round * size));
    }
}

static void shared_window(void) {
    char *own, *theirs;
    MPI_Win window;
    MPI_Aint bytes;
    int unit;
    MPI_Win_allocate_shared(LONG_BYTES, 1, MPI_INFO_NULL, WORLD, &own, &window);
    fill(own, LONG_BYTES, rank);
    MPI_Win_fence(0, window);
    MPI_Win_shared_query(window, next, &bytes, &unit, &theirs);
    CHECK(bytes == LONG_BYTES && holds(theirs, LONG_BYTES, next));
    MPI_Win_free(&window);
}

static void put_to_next(MPI_Win window, const char *own) {
    char *out = filled(LONG_BYTES, rank);
    MPI_Win_fence(0, window);
    MPI_Put(out, LONG_BYTES, MPI_BYTE, next, 0, LONG_BYTES, MPI_BYTE, window);
    MPI_Win_fence(0, window);
    CHECK(holds(own, LONG_BYTES, prev));
    MPI_Win_free(&window);
    free(out);
}

static void created_window(void) {
    static char own[LONG_BYTES];
    MPI_Win window;
    MPI_Win_create(own, LONG_BYTES, 1, MPI_INFO_NULL, WORLD, &window);
    put_to_next(window, own);
}

enum { LARGE_WINDOW_BYTES = 30 << 20 };

static void large_window(void) {
    char *own;
    MPI_Win window;
    MPI_Win_allocate(LARGE_WINDOW_BYTES, 1, MPI_INFO_NULL, WORLD, &own, &window);
    put_to_next(window, own);
}

static void print_refusal_of_shared_window(MPI_Aint bytes) {
    char *own, words[MPI_MAX_ERROR_STRING];
    MPI_Win window;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &own, &window), length;
    CHECK_EQ(class_of(code), MPI_ERR_NO_MEM);
    MPI_Error_string(code, words, &length);
    puts(words);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void refused_large_window(void) { print_refusal_of_shared_window(LARGE_WINDOW_BYTES); }

static void refused_huge_window(void) { print_refusal_of_shared_window(1 << 30); }

static void all_kinds(void) {
    messages();
    shared_window();
    created_window();
}

/* Alternates two functions, since a trace merges consecutive calls of one function. */
static void many_calls(void) {
    for (int i = 0; i < 20000; i++) {
        MPI_Send(&i, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
        MPI_Recv(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, WORLD, MPI_STATUS_IGNORE);
    }
}

static void create_file(const char *name) { CHECK_EQ(close(creat(name, 0600)), 0); }

static void await_file(const char *name) {
    while (access(name, F_OK) != 0) usleep(1000);
}

/* Rank 1 makes no MPI call until the first send to it has returned. */
static void send_to_computing(void) {
    int word = rank;
    if (rank == 0) {
        await_file("computing");
        MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD);
        create_file("sent");
    } else {
        create_file("computing");
        await_file("sent");
        MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(word, 0);
    }
}

static char state_of(int pid) {
    char path[64], state = '?';
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "r");
    CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1);
    fclose(file);
    return state;
}

/* Rank 1 is stopped until the first send to it has been started. */
static void send_to_suspended(void) {
    int word = getpid();
    if (rank == 0) {
        await_file("pid");
        FILE *file = fopen("pid", "r");
        CHECK(file && fscanf(file, "%d", &word) == 1);
        fclose(file);
        while (state_of(word) != 'T') usleep(1000);
        MPI_Request request;
        MPI_Isend(&word, 1, MPI_INT, 1, 0, WORLD, &request);
        CHECK_EQ(kill(word, SIGCONT), 0);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        FILE *file = fopen("draft", "w");
        CHECK(file && fprintf(file, "%d", word) > 0 && fclose(file) == 0);
        CHECK_EQ(rename("draft", "pid"), 0);
        raise(SIGSTOP);
        MPI_Recv(&word, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(word, getpid());
    }
}

enum { STREAMED_BYTES = 20000, STREAMED_MESSAGES = 500 };
static char *streamed;

static void stop_and_then_allow_the_read(int signal) {
    (void)signal;
    raise(SIGSTOP);
    mprotect(streamed, STREAMED_BYTES, PROT_READ);
}

/* Ranks 1 and 2 stream to rank 0. Rank 1's buffer is unreadable, so it stops while weft copies its first message. */
static void stream_beside_suspended(void) {
    streamed = mmap(NULL, STREAMED_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(streamed != MAP_FAILED);
    memset(streamed, rank, STREAMED_BYTES);
    int pid = getpid();
    MPI_Bcast(&pid, 1, MPI_INT, 1, WORLD);
    if (rank == 1) {
        signal(SIGSEGV, stop_and_then_allow_the_read);
        CHECK_EQ(mprotect(streamed, STREAMED_BYTES, PROT_NONE), 0);
    }
    while (rank == 2 && state_of(pid) != 'T') usleep(1000);
    for (int i = 0; i < STREAMED_MESSAGES && (rank == 1 || rank == 2); i++)
        MPI_Send(streamed, STREAMED_BYTES, MPI_BYTE, 0, 0, WORLD);
    for (int from = 2; from >= 1 && rank == 0; from--) {
        if (from == 1) CHECK_EQ(kill(pid, SIGCONT), 0);
        for (int i = 0; i < STREAMED_MESSAGES; i++) {
            MPI_Recv(streamed, STREAMED_BYTES, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
            CHECK(streamed[0] == from && streamed[STREAMED_BYTES - 1] == from);
        }
    }
}

static int count_entries(const char *path) {
    DIR *directory = opendir(path);
    CHECK(directory);
    int count = 0;
    for (struct dirent *entry; (entry = readdir(directory));) count += entry->d_name[0] != '.';
    closedir(directory);
    return count;
}

/* The thread that answers a peer may hold one extra descriptor for a moment. */
static void descriptors_do_not_grow(void) {
    int before = count_entries("/proc/self/fd"), word;
    for (int step = 1; step < size; step++) {
        int to = (rank + step) % size, from = (rank + size - step) % size;
        MPI_Sendrecv(&rank, 1, MPI_INT, to, 0, &word, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(word, from);
    }
    CHECK(count_entries("/proc/self/fd") <= before + 1);
}

static void close_streams(void) {
    for (int number = 0; number <= 2; number++) close(number);
}

static void close_outputs(void) {
    close(1);
    close(2);
}

/* Prints enough to overwrite a segment's control block, or to fill a pipe. */
static void print_much(void) {
    for (int line = 0; line < 20000; line++) printf("%-10d\n", line);
    fflush(stdout);
    fputs("and a word on standard error\n", stderr);
}

static void streams_are_no_files_of_weft(void) {
    struct stat null, stream;
    CHECK_EQ(stat("/dev/null", &null), 0);
    for (int number = 1; number <= 2; number++)
        CHECK(fstat(number, &stream) != 0 || stream.st_rdev == null.st_rdev);
}

static void print_tracer(void) { printf("admits %ld\n", tracer); }

static void wait_for_release(void) {
    MPI_Barrier(WORLD);
    if (rank == 0) create_file("waiting");
    await_file("released");
}

static void finalize(void) { finish(); }

static void session(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm all;
    int one = 1, sum = 0;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, all);
    CHECK_EQ(sum, size);
    MPI_Group_free(&group);
    MPI_Comm_free(&all);
    MPI_Session_finalize(&session);
}

static void has_no_thread_for_shared_memory(void) {
    char command[128];
    snprintf(command, sizeof command, "! grep -qsx weft-shm /proc/%d/task/*/comm", getpid());
    CHECK_EQ(system(command), 0);
}

int main(int argc, char **argv) {
    const struct test_case steps[] = {
        CASE(init),
        CASE(undumpable),
        CASE(messages),
        CASE(all_kinds),
        CASE(large_window),
        CASE(refused_large_window),
        CASE(refused_huge_window),
        CASE(many_calls),
        CASE(send_to_computing),
        CASE(send_to_suspended),
        CASE(stream_beside_suspended),
        CASE(descriptors_do_not_grow),
        CASE(close_streams),
        CASE(close_outputs),
        CASE(print_much),
        CASE(streams_are_no_files_of_weft),
        CASE(print_tracer),
        CASE(wait_for_release),
        CASE(finalize),
        CASE(session),
        CASE(has_no_thread_for_shared_memory),
    };
    for (int i = 1; i < argc; i++) {
        current_case = argv[i];
        way_called(argv[i], steps, LENGTH(steps))();
    }
    return 0;
}
