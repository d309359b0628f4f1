/* Prints which of the program's own state MPI_Init and a long message have changed: the number of each signal whose
 * handling differs, "stack" for the signal stack, and a line for each change in how malloc behaves. */
#include <malloc.h>
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { KIB = 1024, MIB = 1024 * KIB };

static void on_signal(int number) { (void)number; }

/* glibc maps a block of this size for itself, and unmaps it when it is freed. */
static int maps_large_blocks(void) {
    size_t before = mallinfo2().hblkhd;
    void *volatile block = malloc(64 * MIB);
    size_t during = mallinfo2().hblkhd;
    free(block);
    return during >= before + 64 * MIB && mallinfo2().hblkhd < during;
}

/* glibc returns the top of its heap to the kernel once 64 MiB are free there, and often sooner. */
static int trims_the_heap(void) {
    enum { BLOCKS = 2048 };
    static void *volatile blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) blocks[i] = malloc(64 * KIB);
    size_t full = mallinfo2().arena;
    for (int i = 0; i < BLOCKS; i++) free(blocks[i]);
    return mallinfo2().arena + 32 * MIB < full;
}

int main(int argc, char **argv) {
    /* What weft itself installs is tested by crashes.c. */
    setenv("WEFT_BACKTRACE", "off", 1);
    signal(SIGHUP, on_signal);
    signal(SIGFPE, on_signal);
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};
    stack_t stack_before, stack_after;
    static char message[64 * KIB];

    for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &before[number]);
    sigaltstack(NULL, &stack_before);
    if (!maps_large_blocks() || !trims_the_heap()) printf("this malloc is not glibc's\n");
    MPI_Init(&argc, &argv);
    MPI_Bcast(message, sizeof message, MPI_BYTE, 0, MPI_COMM_WORLD);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &after[number]);
    sigaltstack(NULL, &stack_after);

    for (int number = 1; number < NSIG; number++) {
        if (before[number].sa_handler != after[number].sa_handler) printf("%d\n", number);
    }
    if (stack_before.ss_sp != stack_after.ss_sp) printf("stack\n");
    if (!maps_large_blocks()) printf("malloc no longer maps large blocks\n");
    if (!trims_the_heap()) printf("malloc no longer trims its heap\n");
    MPI_Finalize();
    return 0;
}
