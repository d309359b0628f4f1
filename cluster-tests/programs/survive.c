/* What RDMA must survive. Each case checks every byte, and needs two ranks or more. */
#define _GNU_SOURCE
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

enum { KIB = 1024, MIB = 1024 * KIB };

static char *map(void *at, size_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED_NOREPLACE : 0);
    char *memory = mmap(at, bytes, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Rank 0 sends `buffer`, which holds the pattern of `seed`, and rank 1 receives into its own. */
static void pass(char *buffer, int bytes, int seed) {
    if (rank == 0) MPI_Send(buffer, bytes, MPI_BYTE, 1, 0, WORLD);
    if (rank != 1) return;
    MPI_Recv(buffer, bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(buffer, bytes, seed));
}

static void pass_new(int bytes, int seed) {
    char *buffer = rank == 0 ? filled(bytes, seed) : blank(bytes);
    pass(buffer, bytes, seed);
    free(buffer);
}

static void messages_of_every_protocol_keep_their_order(void) {
    enum { N = 60 };
    const int lengths[] = {8, 100 * KIB, 0, 3 * KIB, 9 * KIB, 100};
    char *out[N], *in = blank(100 * KIB);
    MPI_Request requests[N];
    MPI_Status status;
    for (int i = 0; i < N; i++) {
        out[i] = filled(lengths[i % LENGTH(lengths)], i + rank);
        MPI_Isend(out[i], lengths[i % LENGTH(lengths)], MPI_BYTE, next, i, WORLD, &requests[i]);
    }
    for (int i = 0; i < N; i++) {
        MPI_Recv(in, 100 * KIB, MPI_BYTE, prev, MPI_ANY_TAG, WORLD, &status);
        CHECK_STATUS(status, prev, i, lengths[i % LENGTH(lengths)]);
        CHECK(holds(in, status_bytes(&status), i + prev));
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < N; i++) free(out[i]);
    free(in);
}

static void new_mapping_at_an_old_address_has_new_bytes(void) {
    char *buffer = NULL;
    for (int round = 0; round < 3; round++) {
        buffer = map(buffer, 4 * MIB);
        if (rank == 0) fill(buffer, 4 * MIB, round);
        pass(buffer, 4 * MIB, round);
        munmap(buffer, 4 * MIB);
    }
}

static void read_only_buffer_is_sent(void) {
    char *buffer = map(NULL, 4 * MIB);
    if (rank == 0) fill(buffer, 4 * MIB, 5);
    CHECK(rank > 0 || mprotect(buffer, 4 * MIB, PROT_READ) == 0);
    pass(buffer, 4 * MIB, 5);
    munmap(buffer, 4 * MIB);
}

/* Soft-RoCE moves at most 8 MiB at once. */
static void message_longer_than_the_devices_longest(void) { pass_new(8 * MIB + 13, 6); }

/* The parent writes its registered pages while a child shares them, and so may get copies. */
static void buffer_is_sent_again_after_fork_and_system(void) {
    char *buffer = blank(256 * KIB);
    for (int round = 0; round < 3; round++) {
        int gate[2], status = -1;
        CHECK_EQ(pipe(gate), 0);
        pid_t child = fork();
        if (child == 0) _exit(read(gate[0], &status, 1) != 1);
        fill(buffer, 256 * KIB, rank == 0 ? round : -1);
        pass(buffer, 256 * KIB, round);
        CHECK(write(gate[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
        close(gate[0]), close(gate[1]);
        CHECK_EQ(system("true"), 0);
    }
    free(buffer);
}

/* Rank 0 is slow to start, and takes from any source. The others' sends are all in flight by then. */
static void many_rendezvous_wait_for_one_slow_receiver(void) {
    enum { BYTES = 8 * KIB + 1, ALL = 2100 };
    const int each = ALL / (size - 1);
    char *data = rank == 0 ? blank(BYTES) : filled(BYTES + ALL, rank), *due = blank(BYTES + ALL);
    static MPI_Request requests[ALL];
    int seen[64] = {0};
    for (int i = 0; rank > 0 && i < each; i++) MPI_Isend(data + i, BYTES, MPI_BYTE, 0, i, WORLD, &requests[i]);
    if (rank > 0) MPI_Waitall(each, requests, MPI_STATUSES_IGNORE);
    else sleep(2);
    for (int i = 0, of = -1; rank == 0 && i < each * (size - 1); i++) {
        MPI_Status status;
        MPI_Recv(data, BYTES, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        if (of != status.MPI_SOURCE) fill(due, BYTES + ALL, of = status.MPI_SOURCE);
        CHECK_EQ(status.MPI_TAG, seen[of]++);
        CHECK(memcmp(data, due + status.MPI_TAG, BYTES) == 0);
    }
    free(data), free(due);
}

static void collectives_reach_all(void) {
    enum { N = 20000 };
    int *sums = (int *)blank(N * sizeof(int));
    for (int i = 0; i < N; i++) sums[i] = i + rank;
    MPI_Allreduce(MPI_IN_PLACE, sums, N, MPI_INT, MPI_SUM, WORLD);
    for (int i = 0; i < N; i++) CHECK_EQ(sums[i], i * size + size * (size - 1) / 2);
    fill(sums, N, rank);
    MPI_Bcast(sums, N, MPI_BYTE, size - 1, WORLD);
    CHECK(holds(sums, N, size - 1));
    free(sums);
}

static long pinned_kib(void) {
    char line[256];
    long kib = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmPin: %ld", &kib);
    fclose(status);
    return kib;
}

/* Rank 0 leaves itself 1 MiB more to lock than the library already has, and then sends and receives. */
static void buffer_too_large_to_lock(void) {
    char *buffer = map(NULL, 3 * MIB);
    CHECK(getuid() != 0);
    MPI_Sendrecv(buffer, 8 * KIB, MPI_BYTE, next, 0, buffer + MIB, 8 * KIB, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
    rlim_t limit = pinned_kib() * KIB + MIB;
    CHECK(rank > 0 || setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit, limit}) == 0);
    pass_new(2 * MIB, 2);
    fill(buffer, 3 * MIB, rank);
    if (rank == 1) MPI_Send(buffer, 3 * MIB, MPI_BYTE, 0, 0, WORLD);
    if (rank == 0) MPI_Recv(buffer, 3 * MIB, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(buffer, 3 * MIB, 1));
}

/* On a slowed-down cable, runs `inject_fault` while rank 0 is receiving one long message and sending another. Rank 0
 * prints the seconds until both have ended, and their errors. */
static void lose_rank_1(void (*inject_fault)(void)) {
    char *out = blank(4 * MIB), *in = blank(4 * MIB), sent[MPI_MAX_ERROR_STRING], got[MPI_MAX_ERROR_STRING];
    int length, is_there;
    MPI_Request sending, receiving = MPI_REQUEST_NULL;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Isend(out, 4 * MIB, MPI_BYTE, next, 0, WORLD, &sending);
    MPI_Probe(prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Irecv(in, 4 * MIB, MPI_BYTE, 1, 0, WORLD, &receiving);
    /* The other rank may inject its fault first, so nothing here may complete a request. */
    for (double start = MPI_Wtime(); MPI_Wtime() < start + 1;) MPI_Iprobe(prev, 1, WORLD, &is_there, MPI_STATUS_IGNORE);
    inject_fault();
    double struck = MPI_Wtime();
    MPI_Error_string(MPI_Wait(&receiving, MPI_STATUS_IGNORE), got, &length);
    MPI_Error_string(MPI_Wait(&sending, MPI_STATUS_IGNORE), sent, &length);
    if (rank == 0) printf("%.0f\n%s\n%s\n", MPI_Wtime() - struck, got, sent);
    fflush(stdout);
}

/* Packets must vanish in silence, as on a real cable. If a queue refuses them, soft-RoCE tries again inside the
 * sender's system call, for a minute or more. */
static void cut_the_cable(void) { CHECK_EQ(system("/sbin/tc qdisc replace dev eth0 root netem loss 100%"), 0); }

/* TCP still passes, so only the transport can notice. One process makes all three changes, since between the
 * first and the last the cable is at full speed. */
static void cut_rdma(void) {
    const char *lose_roce = "/sbin/tc -batch - <<END\n"
                            "qdisc replace dev eth0 root handle 1: prio bands 4\n"
                            "qdisc add dev eth0 parent 1:4 netem loss 100%\n"
                            "filter add dev eth0 parent 1: protocol ip u32 match ip dport 4791 0xffff flowid 1:4\n"
                            "END";
    CHECK_EQ(system(lose_roce), 0);
}

/* Each rank repairs its end of the cable once it has had its errors, so that the abort gets through. */
static void lose_rank_1_and_repair(void (*cut)(void)) {
    lose_rank_1(cut);
    CHECK_EQ(system("/sbin/tc qdisc del dev eth0 root"), 0);
    while (rank > 0) pause();
    MPI_Abort(WORLD, 3);
}

static void cable_goes_down(void) { lose_rank_1_and_repair(cut_the_cable); }

static void rdma_goes_down(void) { lose_rank_1_and_repair(cut_rdma); }

static void kill_rank_1(void) {
    if (rank == 1) raise(SIGKILL);
}

static void peer_dies(void) {
    lose_rank_1(kill_rank_1);
    MPI_Abort(WORLD, 3);
}

/* Each rank fills the other's buffers with short messages. Then rank 1 computes for longer than libfabric's keepalive
 * takes to declare a loss. */
static void peer_computes(void) {
    enum { N = 300 };
    int out[N], in;
    MPI_Request requests[N];
    MPI_Barrier(WORLD);
    if (rank == 0) sleep(1);
    for (int i = 0; i < N; i++) out[i] = i, MPI_Isend(&out[i], 1, MPI_INT, next, 0, WORLD, &requests[i]);
    if (rank == 1) sleep(40);
    for (int i = 0; i < N; i++) {
        MPI_Recv(&in, 1, MPI_INT, prev, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(in, i);
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
}

int main(int argc, char **argv) {
    const struct test_case cases[] = {
        CASE(messages_of_every_protocol_keep_their_order),
        CASE(new_mapping_at_an_old_address_has_new_bytes),
        CASE(read_only_buffer_is_sent),
        CASE(message_longer_than_the_devices_longest),
        CASE(buffer_is_sent_again_after_fork_and_system),
        CASE(many_rendezvous_wait_for_one_slow_receiver),
        CASE(collectives_reach_all),
        /* These are slow, or change the machine or the process, and run only by name. */
        CASE(buffer_too_large_to_lock),
        CASE(cable_goes_down),
        CASE(rdma_goes_down),
        CASE(peer_dies),
        CASE(peer_computes),
    };
    return run_cases(argc, argv, cases, LENGTH(cases) - (argc > 1 ? 0 : 5));
}
