/* Prints each signal whose handling MPI_Init changed, and "stack" if it changed the signal stack. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>

static void on_signal(int number) { (void)number; }

int main(int argc, char **argv) {
    signal(SIGHUP, on_signal);
    signal(SIGFPE, on_signal);
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};
    stack_t stack_before, stack_after;

    for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &before[number]);
    sigaltstack(NULL, &stack_before);
    MPI_Init(&argc, &argv);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &after[number]);
    sigaltstack(NULL, &stack_after);

    for (int number = 1; number < NSIG; number++) {
        if (before[number].sa_handler != after[number].sa_handler) printf("%d\n", number);
    }
    if (stack_before.ss_sp != stack_after.ss_sp) printf("stack\n");
    MPI_Finalize();
    return 0;
}
