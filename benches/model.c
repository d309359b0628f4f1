/* Measures what the simulator's model is set from, and what it is checked against, on two ranks of one host.
 *
 * Both ranks write their buffers, and start at an agreed time. A sample lasts until both have ended. It counts as
 * near or far if a cache line's trips before and after it agree. Each line of output has a row, its bytes, and for
 * near and for far cores the median in nanoseconds and the number of samples. */
#define _GNU_SOURCE
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <time.h>
#include <unistd.h>

enum { MOST_BYTES = 64 << 20, WINDOW = 8, SAMPLES = 2000, FAR_NS = 120 };

/* The first rows use no MPI. */
enum row { NOTHING, COPY, READ, WRITE, REDUCE, ATTACH, SEND, STREAM, BCAST, ALLREDUCE, ALLTOALL, ROWS };
static const char *const NAMES[ROWS] = {"nothing", "copy",   "read",  "write",     "reduce",  "attach",
                                        "send",    "stream", "bcast", "allreduce", "alltoall"};

static struct shared {
    _Alignas(128) atomic_long ball;
    struct {
        _Alignas(128) atomic_long turn;
        long values[2];
    } slots[2];
    _Alignas(4096) char bytes[MOST_BYTES];
} *shared;

static int rank;
static char *source, *result;
static long peer_pid, peer_source;

static long now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

/* Gives `value` to the other rank, and returns the other rank's. */
static long swap(long value) {
    static long turn;
    turn++;
    shared->slots[rank].values[turn % 2] = value;
    shared->slots[rank].turn = turn;
    while (shared->slots[!rank].turn < turn) continue;
    return shared->slots[!rank].values[turn % 2];
}

static long greater(long value) {
    long other = swap(value);
    return other > value ? other : value;
}

static long trip_ns(void) {
    enum { ROUNDS = 32 };
    static long count;
    swap(0);
    long start = now_ns();
    for (int round = 0; round < ROUNDS; round++, count += 2) {
        while (shared->ball != count + rank) continue;
        atomic_store_explicit(&shared->ball, count + rank + 1, memory_order_release);
    }
    return greater((now_ns() - start) / (2 * ROUNDS));
}

static void add(const double *restrict left, const double *restrict right, double *restrict sum, int count) {
    for (int at = 0; at < count; at++) sum[at] = left[at] + right[at];
}

static void run(enum row row, int bytes) {
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request requests[WINDOW];
    struct iovec local = {result, bytes}, remote = {(void *)peer_source, bytes};
    if (row < SEND && rank == 1) return;
    switch (row) {
    case COPY: memcpy(result, source, bytes); break;
    case READ: memcpy(result, shared->bytes, bytes); break;
    case WRITE: memcpy(shared->bytes, source, bytes); break;
    case REDUCE: add((double *)source, (double *)(source + bytes), (double *)result, bytes / 8); break;
    case ATTACH:
        if (process_vm_readv(peer_pid, &local, 1, &remote, 1, 0) != bytes) MPI_Abort(world, 1);
        break;
    case SEND:
        if (rank == 0) MPI_Send(source, bytes, MPI_BYTE, 1, 0, world);
        else MPI_Recv(result, bytes, MPI_BYTE, 0, 0, world, MPI_STATUS_IGNORE);
        break;
    case STREAM:
        for (int at = 0; at < WINDOW; at++)
            if (rank == 0) MPI_Isend(source + at * bytes, bytes, MPI_BYTE, 1, 0, world, &requests[at]);
            else MPI_Irecv(result + at * bytes, bytes, MPI_BYTE, 0, 0, world, &requests[at]);
        for (int at = 0; at < WINDOW; at++) MPI_Wait(&requests[at], MPI_STATUS_IGNORE);
        break;
    case BCAST: MPI_Bcast(source, bytes, MPI_BYTE, 0, world); break;
    case ALLREDUCE: MPI_Allreduce(source, result, bytes / 8, MPI_DOUBLE, MPI_SUM, world); break;
    case ALLTOALL: MPI_Alltoall(source, bytes, MPI_BYTE, result, bytes, MPI_BYTE, world); break;
    default: break;
    }
}

static long sample_ns(enum row row, int bytes) {
    size_t used = (size_t)bytes * (row == STREAM ? WINDOW : row == REDUCE || row == ALLTOALL ? 2 : 1);
    memset(source, 0, used);
    memset(result, 0, used);
    if (rank == 1 && row == READ) memcpy(shared->bytes, source, bytes);
    if (rank == 1 && row == WRITE) memcpy(result, shared->bytes, bytes);
    swap(0);
    long start = greater(now_ns() + 2000);
    while (now_ns() < start) continue;
    run(row, bytes);
    return greater(now_ns() - start);
}

static int by_value(const void *a, const void *b) {
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

/* With no bytes, it reports the trips themselves. */
static void measure(enum row row, int bytes, long duration_ns) {
    static long samples[2][SAMPLES];
    int counts[2] = {0, 0};
    long end = now_ns() + duration_ns, before = trip_ns();
    while (counts[0] + counts[1] < SAMPLES && !greater(now_ns() > end)) {
        long time = sample_ns(row, bytes), after = trip_ns();
        int is_far = after > FAR_NS;
        if (is_far == (before > FAR_NS)) samples[is_far][counts[is_far]++] = bytes ? time : after;
        before = after;
    }
    if (rank != 0) return;
    printf("%-9s %8d", bytes ? NAMES[row] : "trip", bytes);
    for (int is_far = 0; is_far < 2; is_far++) {
        qsort(samples[is_far], counts[is_far], sizeof(long), by_value);
        printf(" %8ld %4d", counts[is_far] ? samples[is_far][counts[is_far] / 2] : 0, counts[is_far]);
    }
    putchar('\n');
}

int main(int argc, char **argv) {
    static const int SIZES[] = {8, 1 << 10, 16 << 10, 256 << 10, 4 << 20};
    MPI_Win window;
    MPI_Aint bytes;
    int size, unit;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    source = aligned_alloc(4096, MOST_BYTES);
    result = aligned_alloc(4096, MOST_BYTES);
    if (size != 2 || !source || !result) MPI_Abort(MPI_COMM_WORLD, 2);
    MPI_Win_allocate_shared(rank ? 0 : sizeof *shared, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &shared, &window);
    MPI_Win_shared_query(window, 0, &bytes, &unit, &shared);
    if (rank == 0) memset(shared, 0, sizeof *shared);
    MPI_Barrier(MPI_COMM_WORLD);
    peer_pid = swap(getpid());
    peer_source = swap((long)source);

    measure(NOTHING, 0, 20000000);
    measure(NOTHING, 8, 20000000);
    measure(COPY, MOST_BYTES, 200000000);
    for (enum row row = COPY; row < ROWS; row++)
        for (size_t at = 0; at < sizeof SIZES / sizeof *SIZES; at++)
            measure(row, SIZES[at], SIZES[at] < 1 << 20 ? 20000000 : 200000000);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
