/* The messages that scripts/rdma-counts counts: a ping-pong of MPI_Send and MPI_Recv between two ranks of one
 * machine. Each rank writes its counts to FOLDER/RANK.
 *
 *   ping_pong FOLDER
 *
 * The ranks take turns, by flags in a shared file. A receive begins once its send has returned or waits, so
 * that the calls take the same path in every run. */
#include "tracer.h"

#include <fcntl.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const struct series {
    const char *name;
    int bytes;
    /* Enough of them to include their share of what a library does only now and then. */
    int messages;
    int warm_ups;
    bool has_new_buffers;
} ALL_SERIES[] = {
    {"8_B", 8, 128, 512, false},
    {"4_KiB", 4 << 10, 64, 512, false},
    {"64_KiB", 64 << 10, 16, 64, false},
    {"1_MiB", 1 << 20, 16, 8, false},
    {"1_MiB,_new_buffers", 1 << 20, 4, 0, true},
};

enum { TRACED_WARM_UPS = 2, NAP_MICROSECONDS = 2000, MOST_NAPS = 1000 };

static struct state {
    _Atomic int begun, ended;
    _Atomic bool is_running;
} *mine, *peers;
static int rank;

static void *map(size_t bytes, int file) {
    int flags = file < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, file, 0);
    if (memory == MAP_FAILED) abort();
    return memory;
}

/* The wait has a limit, since a peer that sleeps inside its call seems to be running. */
static void yield_to_peer(void) {
    mine->is_running = false;
    int naps = 0;
    do usleep(NAP_MICROSECONDS);
    while (peers->is_running && ++naps < MOST_NAPS);
    mine->is_running = true;
}

static void pass_message(int sender, char *buffer, int bytes) {
    if (rank == sender) MPI_Send(buffer, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD);
    else MPI_Recv(buffer, bytes, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* `buffers` has the one that rank 0 sends, and the one that rank 1 sends. */
static void trace(const struct series *series, int messages, bool is_counted, char *buffers[2]) {
    tracer_forget();
    for (int i = 0; i < messages; i++) {
        int sender = i % 2, bytes = series->bytes;
        char *buffer = series->has_new_buffers ? map(bytes, -1) : buffers[sender];
        memset(buffer, rank == sender ? PAYLOAD : 0, bytes);
        while (rank == sender ? peers->ended < mine->ended : peers->begun <= mine->begun) yield_to_peer();
        if (rank != sender) yield_to_peer();
        mine->begun++;
        tracer_enter(is_counted);
        pass_message(sender, buffer, bytes);
        tracer_leave();
        mine->ended++;
        if (buffer[0] != (char)PAYLOAD || memcmp(buffer, buffer + 1, bytes - 1) != 0) abort();
        if (series->has_new_buffers) munmap(buffer, bytes);
    }
    mine->is_running = false;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (argc != 2 || chdir(argv[1]) != 0) abort();
    int file = open("turns", O_RDWR | O_CREAT, 0600);
    FILE *out = fopen(rank == 0 ? "0" : "1", "w");
    if (file < 0 || !out || ftruncate(file, 2 * sizeof *mine) != 0) abort();
    struct state *both = map(2 * sizeof *mine, file);
    mine = &both[rank], peers = &both[1 - rank];

    for (size_t i = 0; i < sizeof ALL_SERIES / sizeof *ALL_SERIES; i++) {
        const struct series *series = &ALL_SERIES[i];
        char *buffers[2] = {map(series->bytes, -1), map(series->bytes, -1)};
        /* These connect, and fill the libraries' pools and caches. */
        for (int j = 0; j < series->warm_ups; j++) {
            memset(buffers[j % 2], 0, series->bytes);
            pass_message(j % 2, buffers[j % 2], series->bytes);
        }
        tracer_start(yield_to_peer);
        /* Taking turns leaves more sends unreaped, so the pools grow once more. */
        trace(series, series->warm_ups / 2, false, buffers);
        trace(series, TRACED_WARM_UPS, true, buffers);
        trace(series, series->messages, true, buffers);
        tracer_stop();
        fprintf(out, "%s messages %d %d\n", series->name, series->messages, series->bytes);
        tracer_print(out, series->name);
    }
    return fclose(out) != 0 || MPI_Finalize() != MPI_SUCCESS;
}
