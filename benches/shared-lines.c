/* Four threads of one rank send to that rank, each on a communicator of its own. Once all have warmed up, each says on
 * standard error when it begins and ends the rounds that scripts/shared-lines looks at. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <unistd.h>

enum { THREADS = 4, WINDOW = 16, WARM_UP_ROUNDS = 40, ROUNDS = 20 };

static MPI_Comm comms[THREADS];
static pthread_barrier_t all;

static void stream(MPI_Comm comm, int rounds) {
    double sent = 1, received[WINDOW];
    MPI_Request requests[2 * WINDOW];
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < WINDOW; i++) MPI_Irecv(&received[i], 1, MPI_DOUBLE, 0, i, comm, &requests[i]);
        for (int i = 0; i < WINDOW; i++) MPI_Isend(&sent, 1, MPI_DOUBLE, 0, i, comm, &requests[WINDOW + i]);
        MPI_Waitall(2 * WINDOW, requests, MPI_STATUSES_IGNORE);
        MPI_Send(&sent, 1, MPI_DOUBLE, 0, 0, comm);
        MPI_Recv(received, 1, MPI_DOUBLE, 0, 0, comm, MPI_STATUS_IGNORE);
    }
}

static void *run(void *id) {
    MPI_Comm comm = comms[(intptr_t)id];
    stream(comm, WARM_UP_ROUNDS);
    pthread_barrier_wait(&all);
    if (write(2, "begin\n", 6) == 6) stream(comm, ROUNDS);
    if (write(2, "end\n", 4) == 4) pthread_barrier_wait(&all);
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &(int){0});
    pthread_barrier_init(&all, NULL, THREADS);
    for (int id = 0; id < THREADS; id++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[id]);
    for (intptr_t id = 0; id < THREADS; id++) pthread_create(&threads[id], NULL, run, (void *)id);
    for (int id = 0; id < THREADS; id++) pthread_join(threads[id], NULL);
    return MPI_Finalize();
}
