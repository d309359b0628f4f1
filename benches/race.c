/* The rows of the race, in plain MPI. This one source is built against every library.
 *
 *   race --list               the library's name, then each row with its ranks and thread level
 *   race ROW SECONDS          microseconds for one operation of ROW, timed for about SECONDS
 *   race ROW SECONDS SOCKET   a job fit for ROW, which times the rows that the driver asks for
 */
#define _GNU_SOURCE
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

enum { KIB = 1024, MIB = 1024 * KIB, PAGE = 4096, BUFFER_BYTES = 4 * MIB };
enum { WINDOW = 64, DEPTH = 4096, STRIDE = 4, CROWD = 8, THREADS = 4 };

/* One way to exercise MPI. Only `run` is timed; it returns how many operations it did. */
struct pattern {
    void (*prepare)(void);
    long (*run)(long iterations);
    void (*check)(void);
};

struct row {
    const char *name;
    const struct pattern *pattern;
    int bytes; /* in one message */
    int ranks;
    int thread_level;
};

static const struct row *row;
static int rank, size, peer;
static int count; /* doubles in one message */
static double *outgoing, *incoming;
static MPI_Request requests[DEPTH];

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void require(int holds, const char *complaint) {
    if (holds) return;
    fprintf(stderr, "race: %s, rank %d: %s\n", row->name, rank, complaint);
    exit(1);
}

/* ---- Data. It is whole numbers, so sums are exact, and differs at each filling. ---- */

static const double UNTOUCHED = -1;
static int filling;

static double datum(int owner, long index) {
    return (index * CROWD + owner) * 1024.0 + filling;
}

/* Gives both buffers `length` doubles: new data to send, and nothing received. */
static void fill(long length) {
    require(length * sizeof(double) <= BUFFER_BYTES, "the buffers are too small");
    filling++;
    for (long i = 0; i < length; i++) {
        outgoing[i] = datum(rank, i);
        incoming[i] = UNTOUCHED;
    }
}

static void expect(const double *buffer, long index, double right) {
    if (buffer[index] == right) return;
    fprintf(stderr, "race: element %ld is %.17g, not %.17g\n", index, buffer[index], right);
    require(0, "wrong result");
}

static void expect_data_of(int owner, const double *buffer, long length) {
    for (long i = 0; i < length; i++) expect(buffer, i, datum(owner, i));
}

static void fill_message(void) { fill(count); }
static void nothing(void) {}

/* ---- Point to point ---- */

static long ping_pong(long iterations, void *from, void *into, int n, MPI_Datatype type) {
    for (long i = 0; i < iterations; i++) {
        if (rank == 0) MPI_Send(from, n, type, peer, 0, MPI_COMM_WORLD);
        MPI_Recv(into, n, type, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(from, n, type, peer, 0, MPI_COMM_WORLD);
    }
    return 2 * iterations;
}

static long run_latency(long iterations) {
    return ping_pong(iterations, outgoing, incoming, count, MPI_DOUBLE);
}

static void check_latency(void) { expect_data_of(peer, incoming, count); }

static const struct pattern latency = {fill_message, run_latency, check_latency};

/* Each side sends back the buffer that it just received, so the data is newly written each time. */
static long run_relay(long iterations) {
    return ping_pong(iterations, outgoing, outgoing, count, MPI_DOUBLE);
}

static void check_relay(void) {
    expect_data_of(0, outgoing, count);
    /* Rank 0 held that data all along, so prove the way back apart. */
    run_latency(1);
    expect_data_of(0, incoming, count);
}

static const struct pattern relay = {fill_message, run_relay, check_relay};

/* A ping-pong of any number of bytes, between buffers that start at odd addresses. */
static unsigned char *odd_outgoing, *odd_incoming;

static unsigned char byte_of(int owner, long index) { return (index + (index >> 9)) * 7 + owner + filling; }

static void fill_odd_bytes(void) {
    static unsigned char *memory[2];
    for (int i = 0; i < 2; i++) {
        free(memory[i]);
        memory[i] = aligned_alloc(PAGE, (row->bytes / PAGE + 2) * (size_t)PAGE);
        require(memory[i] != NULL, "out of memory");
    }
    odd_outgoing = memory[0] + 3, odd_incoming = memory[1] + 21;
    filling++;
    for (long i = 0; i < row->bytes; i++) odd_outgoing[i] = odd_incoming[i] = byte_of(rank, i);
}

static long run_odd_bytes(long iterations) {
    return ping_pong(iterations, odd_outgoing, odd_incoming, row->bytes, MPI_BYTE);
}

static void check_odd_bytes(void) {
    for (long i = 0; i < row->bytes; i++) require(odd_incoming[i] == byte_of(peer, i), "wrong result");
}

static const struct pattern odd_bytes = {fill_odd_bytes, run_odd_bytes, check_odd_bytes};

static void fill_window(void) { fill(WINDOW * count); }

static long stream_on(MPI_Comm comm, MPI_Request *window, double *into, long iterations) {
    for (long i = 0; i < iterations; i++) {
        for (int m = 0; m < WINDOW; m++) {
            if (rank == 0)
                MPI_Isend(outgoing + m * count, count, MPI_DOUBLE, 1, 0, comm, &window[m]);
            else
                MPI_Irecv(into + m * count, count, MPI_DOUBLE, 0, 0, comm, &window[m]);
        }
        MPI_Waitall(WINDOW, window, MPI_STATUSES_IGNORE);
        if (rank == 0)
            MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, comm, MPI_STATUS_IGNORE);
        else
            MPI_Send(NULL, 0, MPI_BYTE, 0, 1, comm);
    }
    return WINDOW * iterations;
}

static long run_stream(long iterations) { return stream_on(MPI_COMM_WORLD, requests, incoming, iterations); }

static void check_stream(void) {
    if (rank == 1) expect_data_of(0, incoming, WINDOW * count);
}

static const struct pattern stream = {fill_window, run_stream, check_stream};

/* Each of several threads has a stream, on a communicator of its own. */
static struct strand {
    pthread_t thread;
    MPI_Comm comm;
    long iterations;
} strands[THREADS];

static void prepare_strands(void) {
    static int have_comms;
    for (int t = 0; t < THREADS && !have_comms; t++) MPI_Comm_dup(MPI_COMM_WORLD, &strands[t].comm);
    have_comms = 1;
    fill(THREADS * WINDOW * count);
}

static void *run_strand(void *argument) {
    struct strand *strand = argument;
    long first = (strand - strands) * WINDOW;
    stream_on(strand->comm, requests + first, incoming + first * count, strand->iterations);
    return NULL;
}

static long run_strands(long iterations) {
    for (int t = 0; t < THREADS; t++) {
        strands[t].iterations = iterations;
        require(pthread_create(&strands[t].thread, NULL, run_strand, &strands[t]) == 0, "no thread");
    }
    for (int t = 0; t < THREADS; t++) pthread_join(strands[t].thread, NULL);
    return THREADS * WINDOW * iterations;
}

static void check_strands(void) {
    for (int t = 0; t < THREADS && rank == 1; t++) expect_data_of(0, incoming + t * WINDOW * count, WINDOW * count);
}

static const struct pattern threaded_stream = {prepare_strands, run_strands, check_strands};

static void fill_queue(void) { fill(DEPTH * count); }

/* Every message matches the last receive in the queue. Posting the receives is timed too. */
static long run_deep_queue(long iterations) {
    for (long i = 0; i < iterations; i++) {
        if (rank == 0) {
            MPI_Recv(NULL, 0, MPI_BYTE, 1, DEPTH, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            for (int tag = DEPTH - 1; tag >= 0; tag--)
                MPI_Send(outgoing + tag * count, count, MPI_DOUBLE, 1, tag, MPI_COMM_WORLD);
        } else {
            for (int tag = 0; tag < DEPTH; tag++)
                MPI_Irecv(incoming + tag * count, count, MPI_DOUBLE, 0, tag, MPI_COMM_WORLD, &requests[tag]);
            MPI_Send(NULL, 0, MPI_BYTE, 0, DEPTH, MPI_COMM_WORLD);
            MPI_Waitall(DEPTH, requests, MPI_STATUSES_IGNORE);
        }
    }
    return DEPTH * iterations;
}

static void check_deep_queue(void) {
    if (rank == 1) expect_data_of(0, incoming, DEPTH * count);
}

static const struct pattern deep_queue = {fill_queue, run_deep_queue, check_deep_queue};

static MPI_Datatype every_fourth = MPI_DATATYPE_NULL;

static void prepare_strided(void) {
    if (every_fourth == MPI_DATATYPE_NULL) {
        MPI_Type_vector(count, 1, STRIDE, MPI_DOUBLE, &every_fourth);
        MPI_Type_commit(&every_fourth);
    }
    fill(STRIDE * count);
}

static long run_strided(long iterations) {
    return ping_pong(iterations, outgoing, incoming, 1, every_fourth);
}

static void check_strided(void) {
    for (long i = 0; i < STRIDE * count; i++)
        expect(incoming, i, i % STRIDE == 0 ? datum(peer, i) : UNTOUCHED);
}

static const struct pattern strided = {prepare_strided, run_strided, check_strided};

/* ---- Collectives ---- */

static long run_barrier(long iterations) {
    for (long i = 0; i < iterations; i++) MPI_Barrier(MPI_COMM_WORLD);
    return iterations;
}

/* Nobody may leave before a late rank has come. One host's ranks share the clock. */
static void check_barrier(void) {
    if (rank == size - 1) nanosleep(&(struct timespec){.tv_nsec = 10 * 1000 * 1000}, NULL);
    double came = now(), last_came;
    run_barrier(1);
    double left = now();
    MPI_Allreduce(&came, &last_came, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    require(left >= last_came, "wrong result: left the barrier before all had come");
}

static const struct pattern barrier = {nothing, run_barrier, check_barrier};

static long run_allreduce(long iterations) {
    for (long i = 0; i < iterations; i++)
        MPI_Allreduce(outgoing, incoming, count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return iterations;
}

static void check_allreduce(void) {
    for (long i = 0; i < count; i++) {
        double sum = 0;
        for (int owner = 0; owner < size; owner++) sum += datum(owner, i);
        expect(incoming, i, sum);
    }
}

static const struct pattern allreduce = {fill_message, run_allreduce, check_allreduce};

static long run_bcast(long iterations) {
    for (long i = 0; i < iterations; i++)
        for (int root = 0; root < size; root++)
            MPI_Bcast(outgoing, count, MPI_DOUBLE, root, MPI_COMM_WORLD);
    return size * iterations;
}

static void check_bcast(void) {
    expect_data_of(0, outgoing, count);
    /* The later roots only passed that data on, so prove them apart. */
    for (int root = 1; root < size; root++) {
        fill_message();
        MPI_Bcast(outgoing, count, MPI_DOUBLE, root, MPI_COMM_WORLD);
        expect_data_of(root, outgoing, count);
    }
}

static const struct pattern bcast = {fill_message, run_bcast, check_bcast};

static void fill_blocks(void) { fill(size * count); }

static long run_alltoall(long iterations) {
    for (long i = 0; i < iterations; i++)
        MPI_Alltoall(outgoing, count, MPI_DOUBLE, incoming, count, MPI_DOUBLE, MPI_COMM_WORLD);
    return iterations;
}

static void check_alltoall(void) {
    for (int owner = 0; owner < size; owner++)
        for (long i = 0; i < count; i++)
            expect(incoming, owner * count + i, datum(owner, rank * count + i));
}

static const struct pattern alltoall = {fill_blocks, run_alltoall, check_alltoall};

/* One colour, so that the new communicator is more than a rank by itself. */
static MPI_Comm split_in_reverse(void) {
    MPI_Comm reversed;
    MPI_Comm_split(MPI_COMM_WORLD, 0, size - rank, &reversed);
    return reversed;
}

static long run_comm_split(long iterations) {
    for (long i = 0; i < iterations; i++) {
        MPI_Comm reversed = split_in_reverse();
        MPI_Comm_free(&reversed);
    }
    return iterations;
}

static void check_comm_split(void) {
    MPI_Comm reversed = split_in_reverse();
    MPI_Bcast(outgoing, count, MPI_DOUBLE, 0, reversed);
    expect_data_of(size - 1, outgoing, count);
    MPI_Comm_free(&reversed);
}

static const struct pattern comm_split = {fill_message, run_comm_split, check_comm_split};

/* ---- One-sided: rank 0 accesses rank 1's allocated window, and flushes each time. ---- */

static MPI_Win window = MPI_WIN_NULL;
static double *exposed;
static long additions;

static void prepare_window(void) {
    if (window == MPI_WIN_NULL)
        MPI_Win_allocate(BUFFER_BYTES, sizeof(double), MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    fill_message();
    additions = 0;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window);
    memcpy(exposed, outgoing, count * sizeof(double));
    MPI_Win_unlock(rank, window);
    MPI_Barrier(MPI_COMM_WORLD);
}

static inline long access_and_flush(long iterations, void (*access)(void)) {
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
        for (long i = 0; i < iterations; i++) {
            access();
            MPI_Win_flush(1, window);
        }
        MPI_Win_unlock(1, window);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    return iterations;
}

static void put_once(void) { MPI_Put(outgoing, count, MPI_DOUBLE, 1, 0, count, MPI_DOUBLE, window); }
static long run_put(long iterations) { return access_and_flush(iterations, put_once); }

static void check_put(void) {
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
    expect_data_of(0, exposed, count);
    MPI_Win_unlock(rank, window);
}

static const struct pattern put = {prepare_window, run_put, check_put};

static void get_once(void) { MPI_Get(incoming, count, MPI_DOUBLE, 1, 0, count, MPI_DOUBLE, window); }
static long run_get(long iterations) { return access_and_flush(iterations, get_once); }

static void check_get(void) {
    if (rank == 0) expect_data_of(1, incoming, count);
}

static const struct pattern get = {prepare_window, run_get, check_get};

static void add_once(void) {
    static const double one = 1;
    MPI_Fetch_and_op(&one, incoming, MPI_DOUBLE, 1, 0, MPI_SUM, window);
    additions++;
}

static long run_fetch_and_op(long iterations) { return access_and_flush(iterations, add_once); }

static void check_fetch_and_op(void) {
    run_fetch_and_op(1);
    if (rank == 0) expect(incoming, 0, datum(1, 0) + additions - 1);
}

static const struct pattern fetch_and_op = {prepare_window, run_fetch_and_op, check_fetch_and_op};

/* ---- The rows ---- */

static const struct row rows[] = {
    {"latency-8B", &latency, 8, 2, MPI_THREAD_SINGLE},
    {"latency-1K", &latency, KIB, 2, MPI_THREAD_SINGLE},
    {"latency-64K", &latency, 64 * KIB, 2, MPI_THREAD_SINGLE},
    {"latency-4M", &latency, 4 * MIB, 2, MPI_THREAD_SINGLE},
    {"relay-64K", &relay, 64 * KIB, 2, MPI_THREAD_SINGLE},
    {"relay-4M", &relay, 4 * MIB, 2, MPI_THREAD_SINGLE},
    {"stream-8B", &stream, 8, 2, MPI_THREAD_SINGLE},
    {"strided-512K", &strided, 512 * KIB, 2, MPI_THREAD_SINGLE},
    {"deep-queue", &deep_queue, 8, 2, MPI_THREAD_SINGLE},
    {"barrier", &barrier, 0, 2, MPI_THREAD_SINGLE},
    {"allreduce-8B", &allreduce, 8, 2, MPI_THREAD_SINGLE},
    {"allreduce-4M", &allreduce, 4 * MIB, 2, MPI_THREAD_SINGLE},
    {"bcast-1M", &bcast, MIB, 2, MPI_THREAD_SINGLE},
    {"alltoall-64K", &alltoall, 64 * KIB, 2, MPI_THREAD_SINGLE},
    {"comm-split", &comm_split, 8, 2, MPI_THREAD_SINGLE},
    {"put-8B", &put, 8, 2, MPI_THREAD_SINGLE},
    {"get-8B", &get, 8, 2, MPI_THREAD_SINGLE},
    {"fetch-and-op-8B", &fetch_and_op, 8, 2, MPI_THREAD_SINGLE},
    {"put-4M", &put, 4 * MIB, 2, MPI_THREAD_SINGLE},
    {"multiple-latency-8B", &latency, 8, 2, MPI_THREAD_MULTIPLE},
    {"multiple-stream-8B", &stream, 8, 2, MPI_THREAD_MULTIPLE},
    {"crowd-allreduce-8B", &allreduce, 8, CROWD, MPI_THREAD_SINGLE},
    {"crowd-alltoall-1K", &alltoall, KIB, CROWD, MPI_THREAD_SINGLE},
    {"threads-stream-8B", &threaded_stream, 8, 2, MPI_THREAD_MULTIPLE},
    {"size-0", &odd_bytes, 0, 2, MPI_THREAD_SINGLE},
    {"size-1", &odd_bytes, 1, 2, MPI_THREAD_SINGLE},
    {"size-27", &odd_bytes, 27, 2, MPI_THREAD_SINGLE},
    {"size-45", &odd_bytes, 45, 2, MPI_THREAD_SINGLE},
    {"size-100", &odd_bytes, 100, 2, MPI_THREAD_SINGLE},
    {"size-333", &odd_bytes, 333, 2, MPI_THREAD_SINGLE},
    {"size-700", &odd_bytes, 700, 2, MPI_THREAD_SINGLE},
    {"size-1500", &odd_bytes, 1500, 2, MPI_THREAD_SINGLE},
    {"size-3000", &odd_bytes, 3000, 2, MPI_THREAD_SINGLE},
    {"size-5000", &odd_bytes, 5000, 2, MPI_THREAD_SINGLE},
    {"size-9000", &odd_bytes, 9000, 2, MPI_THREAD_SINGLE},
    {"size-15000", &odd_bytes, 15000, 2, MPI_THREAD_SINGLE},
    {"size-20000", &odd_bytes, 20000, 2, MPI_THREAD_SINGLE},
    {"size-35000", &odd_bytes, 35000, 2, MPI_THREAD_SINGLE},
    {"size-50000", &odd_bytes, 50000, 2, MPI_THREAD_SINGLE},
    {"size-100000", &odd_bytes, 100000, 2, MPI_THREAD_SINGLE},
    {"size-200000", &odd_bytes, 200000, 2, MPI_THREAD_SINGLE},
    {"size-400000", &odd_bytes, 400000, 2, MPI_THREAD_SINGLE},
    {"size-900000", &odd_bytes, 900000, 2, MPI_THREAD_SINGLE},
    {"size-2500000", &odd_bytes, 2500000, 2, MPI_THREAD_SINGLE},
    {"size-10000000", &odd_bytes, 10000000, 2, MPI_THREAD_SINGLE},
    {"size-67108864", &odd_bytes, 67108864, 2, MPI_THREAD_SINGLE},
    {"memory-128", NULL, 0, 128, MPI_THREAD_SINGLE},
    /* Only starts, meets and ends. Whoever starts the job times it. */
    {"start", NULL, 0, 2, MPI_THREAD_SINGLE},
    {"start-16", NULL, 0, 16, MPI_THREAD_SINGLE},
    {"start-128", NULL, 0, 128, MPI_THREAD_SINGLE},
};

enum { ROWS = sizeof rows / sizeof *rows };

/* ---- Timing. Work is sized by time, since libraries differ a thousandfold on some rows. ---- */

enum { BATCHES = 9, FEWEST_BATCHES = 3 };

struct batch {
    double seconds; /* of the slowest rank, so that all ranks decide alike */
    long operations;
};

static struct batch time_batch(long iterations) {
    struct batch batch;
    MPI_Barrier(MPI_COMM_WORLD);
    double began = now();
    batch.operations = row->pattern->run(iterations);
    double seconds = now() - began;
    MPI_Allreduce(&seconds, &batch.seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return batch;
}

/* Runs for half of `seconds`, and returns the iterations that fill one batch of it. */
static long warm_up(double seconds) {
    long iterations = 1;
    for (double spent = 0; spent < seconds / 2;) {
        double took = time_batch(iterations).seconds;
        double growth = seconds / BATCHES / took;
        iterations = 1 + (long)(iterations * (growth < 4 ? growth : 4));
        spent += took;
    }
    return iterations;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* MiB for each rank, after an exchange round a ring and a reduction. A page counts in equal parts for the
 * processes that share it. */
static double weigh(void) {
    double kib = 0, sum;
    MPI_Sendrecv_replace(&kib, 1, MPI_DOUBLE, (rank + 1) % size, 0, (rank + size - 1) % size, 0, MPI_COMM_WORLD,
                         MPI_STATUS_IGNORE);
    MPI_Allreduce(&kib, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    FILE *maps = fopen("/proc/self/smaps_rollup", "r");
    require(maps != NULL, "the memory cannot be read");
    for (char line[256]; fgets(line, sizeof line, maps) && sscanf(line, "Pss: %lf", &kib) != 1;) continue;
    fclose(maps);
    MPI_Allreduce(&kib, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return sum / size / KIB;
}

/* Microseconds for one operation: the median batch's, which a stolen time slice does not move. */
static double measure(double seconds) {
    count = row->bytes / sizeof(double);
    row->pattern->prepare();
    row->pattern->run(1);
    row->pattern->check();
    long iterations = warm_up(seconds);

    row->pattern->prepare();
    double costs[BATCHES], spent = 0;
    int done = 0;
    while (done < FEWEST_BATCHES || (done < BATCHES && spent < 2 * seconds)) {
        struct batch batch = time_batch(iterations);
        costs[done++] = batch.seconds / batch.operations;
        spent += batch.seconds;
    }
    row->pattern->check();
    MPI_Barrier(MPI_COMM_WORLD);

    qsort(costs, done, sizeof *costs, ascending);
    return costs[done / 2] * 1e6;
}

/* ---- The job ---- */

static const struct row *row_named(const char *name) {
    for (int i = 0; i < ROWS; i++)
        if (strcmp(name, rows[i].name) == 0) return &rows[i];
    fprintf(stderr, "race: there is no row named %s\n", name);
    exit(2);
}

static void list(void) {
    static char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(library, &length);
    printf("%.*s\n", (int)strcspn(library, ",\n"), library);
    for (int i = 0; i < ROWS; i++)
        printf("%s %d %d\n", rows[i].name, rows[i].ranks, rows[i].thread_level);
}

/* Every rank reads a row's name and answers with its figure, until the driver hangs up.
 * Between rows the ranks sleep here, outside MPI, and leave the CPUs to the other libraries. */
static void serve(const char *path, double seconds) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    int driver = socket(AF_UNIX, SOCK_STREAM, 0);
    require(connect(driver, (struct sockaddr *)&address, sizeof address) == 0, "no driver");
    FILE *orders = fdopen(driver, "r");
    for (char name[64]; fscanf(orders, "%63s", name) == 1;) {
        row = row_named(name);
        dprintf(driver, "%g\n", row->pattern ? measure(seconds) : weigh());
    }
    fclose(orders);
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        list();
        return 0;
    }
    double seconds = argc == 3 || argc == 4 ? atof(argv[2]) : 0;
    if (!(seconds > 0)) {
        fprintf(stderr, "usage: race --list | race ROW SECONDS [SOCKET]\n");
        return 2;
    }
    row = row_named(argv[1]);

    int provided;
    MPI_Init_thread(&argc, &argv, row->thread_level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(provided >= row->thread_level, "the thread level was refused");
    require(size == row->ranks, "the job has the wrong number of ranks");
    peer = rank ^ 1;
    outgoing = aligned_alloc(PAGE, BUFFER_BYTES);
    incoming = aligned_alloc(PAGE, BUFFER_BYTES);
    require(outgoing && incoming, "out of memory");
    MPI_Barrier(MPI_COMM_WORLD);

    if (argc == 4) {
        serve(argv[3], seconds);
    } else if (row->pattern) {
        double microseconds = measure(seconds);
        if (rank == 0) printf("%g\n", microseconds);
    }
    if (window != MPI_WIN_NULL) MPI_Win_free(&window);
    MPI_Finalize();
    return 0;
}
