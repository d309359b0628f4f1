/* The last rank crashes in the way that the first argument names, and the others wait for it. */
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone)) static

static int *volatile nowhere = (int *)16;
static volatile int depth;
static struct sigaction earlier;

KEPT void writes_nowhere(void) { *nowhere = 1; }

KEPT void reads_past_a_file(void) { depth = *(char *)mmap(NULL, 1, PROT_READ, MAP_SHARED, fileno(tmpfile()), 0); }

/* Not every CPU traps a division by zero or has the same bad instruction. */
KEPT void raises_fpe(void) { depth = raise(SIGFPE); }
KEPT void raises_ill(void) { depth = raise(SIGILL); }

/* glibc aborts from inside `free`. */
KEPT void corrupts_the_heap(void) {
    char *volatile block = malloc(5000);
    ((volatile size_t *)block)[-1] = 1;
    free(block);
}

KEPT void overflows(void) {
    volatile char room[256] = {0};
    if (depth++ >= 0) overflows();
    depth = room[0];
}

KEPT void calls_nowhere(void) {
    void (*function)(void);
    memcpy(&function, (void *)&nowhere, sizeof function);
    function();
    depth++;
}

/* The unwinder faults too, when it looks at the code to which this would return. */
KEPT void corrupts_the_stack(void) {
    ((void *volatile *)__builtin_frame_address(0))[1] = nowhere;
    raises_fpe();
    depth++;
}

KEPT void *crashes_with_the_others(void *barrier) {
    pthread_barrier_wait(barrier);
    writes_nowhere();
    return NULL;
}

KEPT void crashes_in_threads(void) {
    pthread_t threads[4];
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 4);
    for (int index = 0; index < 4; index++) pthread_create(&threads[index], NULL, crashes_with_the_others, &barrier);
    pthread_join(threads[0], NULL);
}

static void leave(int number) { _exit(number); }

static void pass_on(int number, siginfo_t *info, void *context) { earlier.sa_sigaction(number, info, context); }

static void has_a_handler(void) { writes_nowhere(); }

static void sets_a_handler(void) {
    signal(SIGSEGV, leave);
    writes_nowhere();
}

static void passes_it_on(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = pass_on, .sa_flags = SA_SIGINFO}, &earlier);
    writes_nowhere();
}

static void has_a_child_that_crashes(void) {
    int status;
    if (!fork()) writes_nowhere();
    wait(&status);
    _exit(WTERMSIG(status));
}

int main(int argc, char **argv) {
    int rank, size;
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    if (!strcmp(argv[1], "has_a_handler")) signal(SIGSEGV, leave);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    while (rank < size - 1) pause();
#define CASE(name) if (!strcmp(argv[1], #name)) name()
    CASE(writes_nowhere);
    CASE(reads_past_a_file);
    CASE(raises_fpe);
    CASE(raises_ill);
    CASE(corrupts_the_heap);
    CASE(overflows);
    CASE(calls_nowhere);
    CASE(corrupts_the_stack);
    CASE(crashes_in_threads);
    CASE(has_a_handler);
    CASE(sets_a_handler);
    CASE(passes_it_on);
    CASE(has_a_child_that_crashes);
    return 0;
}
