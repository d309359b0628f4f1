/* Two processes of different jobs connect and disconnect repeatedly, from several threads at once. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 20 };

static struct meeting {
    char port[MPI_MAX_PORT_NAME];
    MPI_Comm alone, both;
} meetings[THREADS];
static int is_parent;

static void *meet(void *argument) {
    struct meeting *it = argument;
    int ours = (int)(it - meetings), theirs = -1;
    if (is_parent) MPI_Comm_accept(it->port, MPI_INFO_NULL, 0, it->alone, &it->both);
    else MPI_Comm_connect(it->port, MPI_INFO_NULL, 0, it->alone, &it->both);
    MPI_Sendrecv(&ours, 1, MPI_INT, 0, 0, &theirs, 1, MPI_INT, 0, 0, it->both, MPI_STATUS_IGNORE);
    CHECK_EQ(theirs, ours);
    return NULL;
}

int main(int argc, char **argv) {
    int level;
    MPI_Comm other;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    find_place();
    MPI_Comm_get_parent(&other);
    is_parent = other == MPI_COMM_NULL;
    if (is_parent) MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, 1, MPI_INFO_NULL, 0, WORLD, &other, MPI_ERRCODES_IGNORE);
    for (int i = 0; i < THREADS; i++) {
        if (is_parent) MPI_Open_port(MPI_INFO_NULL, meetings[i].port);
        MPI_Bcast(meetings[i].port, MPI_MAX_PORT_NAME, MPI_CHAR, is_parent ? MPI_ROOT : 0, other);
        MPI_Comm_dup(MPI_COMM_SELF, &meetings[i].alone);
    }
    MPI_Comm_disconnect(&other);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < THREADS; i++) CHECK_EQ(pthread_create(&threads[i], NULL, meet, &meetings[i]), 0);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < THREADS; i++) MPI_Comm_disconnect(&meetings[i].both);
    }
    return is_parent ? finish() : MPI_Finalize();
}
