/* Runs each workload, or the one that is named, with N items and then with ten times as many, for callgrind to
 * count the instructions of `measured`. It prints a line for each run. It is a job of one. */
#include "check.h"

#define SELF MPI_COMM_SELF

static int n, *numbers;
static MPI_Request *requests;

/* A permutation of 0 to n - 1, in which consecutive values are far apart. */
static int shuffled(int i) { return (int)(i * 7919L % n); }

static void cancel_all(void) {
    for (int i = 0; i < n; i++) MPI_Cancel(&requests[shuffled(i)]);
    for (int i = 0; i < n; i++) {
        MPI_Status status;
        MPI_Wait(&requests[i], &status);
        CHECK(cancelled(&status));
    }
}

static void receive_all(int source, int step) {
    for (int i = n - 1, got; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, source, i * step, SELF, MPI_STATUS_IGNORE);
        CHECK_EQ(got, step ? i : n - 1 - i);
    }
}

static void cancelled_receives(void) {
    for (int i = 0; i < n; i++) MPI_Irecv(&numbers[i], 1, MPI_INT, 0, 0, SELF, &requests[i]);
    cancel_all();
}

static void cancelled_sends(void) {
    for (int i = 0; i < n; i++) MPI_Issend(&numbers[i], 1, MPI_INT, 0, 0, SELF, &requests[i]);
    cancel_all();
}

static void cancelled_sends_that_have_arrived(void) {
    for (int i = 0; i < n; i++) MPI_Issend(&numbers[i], 1, MPI_INT, 0, 0, SELF, &requests[i]);
    MPI_Sendrecv(NULL, 0, MPI_INT, 0, 1, NULL, 0, MPI_INT, 0, 1, SELF, MPI_STATUS_IGNORE);
    cancel_all();
}

static void early_messages(void) {
    for (int i = 0; i < n; i++) MPI_Send(&i, 1, MPI_INT, 0, i, SELF);
    receive_all(0, 1);
}

/* The messages have gaps, so they are sent in fragments, and all wait for room in the transport at once. */
static void long_messages_matched_at_once(void) {
    enum { BLOCK = 13000 };
    static char sent[3 * BLOCK], got[2 * BLOCK];
    MPI_Datatype gaps;
    MPI_Type_vector(2, BLOCK, 2 * BLOCK, MPI_BYTE, &gaps), MPI_Type_commit(&gaps);
    for (int i = 0; i < n / 2; i++) MPI_Isend(sent, 1, gaps, 0, 0, SELF, &requests[i]);
    MPI_Sendrecv(NULL, 0, MPI_INT, 0, 1, NULL, 0, MPI_INT, 0, 1, SELF, MPI_STATUS_IGNORE);
    for (int i = n / 2; i < n; i++) MPI_Irecv(got, 2 * BLOCK, MPI_BYTE, 0, 0, SELF, &requests[i]);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE), MPI_Type_free(&gaps);
}

static void probes_with_wildcards(void) {
    for (int i = 0; i < n; i++) MPI_Send(&i, 1, MPI_INT, 0, i, SELF);
    for (int i = 0, found; i < n; i++) {
        MPI_Iprobe(MPI_ANY_SOURCE, n + i, SELF, &found, MPI_STATUS_IGNORE);
        CHECK(!found);
    }
    receive_all(MPI_ANY_SOURCE, 1);
}

static void buffered_sends(void) {
    int bytes = n * (MPI_BSEND_OVERHEAD + 4);
    char *buffer = malloc(bytes);
    MPI_Buffer_attach(buffer, bytes);
    for (int i = 0; i < n; i++) MPI_Bsend(&i, 1, MPI_INT, 0, 0, SELF);
    receive_all(0, 0);
    MPI_Buffer_detach(&buffer, &bytes), free(buffer);
}

static void freed_requests(void) {
    for (int i = 0; i < n; i++) {
        numbers[i] = i;
        MPI_Issend(&numbers[i], 1, MPI_INT, 0, i, SELF, &requests[i]), MPI_Request_free(&requests[i]);
    }
    receive_all(0, 1);
}

static void freed_communicators_with_requests_and_messages(void) {
    MPI_Comm *comms = (MPI_Comm *)blank(n * sizeof *comms);
    for (int i = 0; i < n; i++) {
        MPI_Comm_dup(SELF, &comms[i]);
        MPI_Irecv(&numbers[i], 1, MPI_INT, 0, 0, comms[i], &requests[i]), MPI_Send(&i, 1, MPI_INT, 0, 1, comms[i]);
    }
    for (int i = 0; i < n; i++) MPI_Comm_free(&comms[shuffled(i)]);
    cancel_all(), free(comms);
}

static void attributes(void) {
    MPI_Comm comm, copy;
    MPI_Comm_dup(SELF, &comm);
    for (int i = 0; i < n; i++) {
        MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, &numbers[i], NULL);
        MPI_Comm_set_attr(comm, numbers[i], &numbers[i]);
    }
    MPI_Comm_dup(comm, &copy);
    for (int i = 0, *value, found; i < n; i++) {
        MPI_Comm_get_attr(copy, numbers[i], &value, &found);
        CHECK(found && value == &numbers[i]);
        MPI_Comm_delete_attr(copy, numbers[i]), MPI_Comm_free_keyval(&numbers[i]);
    }
    MPI_Comm_free(&copy), MPI_Comm_free(&comm);
}

static void info_keys(void) {
    MPI_Info info;
    char key[MPI_MAX_INFO_KEY + 1];
    MPI_Info_create(&info);
    for (int i = 0; i < n; i++) sprintf(key, "%d", i), MPI_Info_set(info, key, key);
    for (int i = 0; i < n; i++) {
        MPI_Info_get_nthkey(info, 0, key);
        CHECK_EQ(atoi(value_of(info, key)), i);
        MPI_Info_delete(info, key);
    }
    MPI_Info_free(&info);
}

static void error_codes(void) {
    int class;
    MPI_Add_error_class(&class);
    for (int i = 0; i < n; i++) MPI_Add_error_code(class, &numbers[i]);
    for (int i = 0; i < n; i++) MPI_Remove_error_code(numbers[i]);
    MPI_Remove_error_class(class);
}

static void groups(void) {
    MPI_Group *all = (MPI_Group *)blank(n * sizeof *all);
    for (int i = 0; i < n; i++) MPI_Comm_group(SELF, &all[i]);
    for (int i = 0; i < n; i++) MPI_Group_free(&all[shuffled(i)]);
    free(all);
}

static void attached_regions(void) {
    MPI_Win window;
    MPI_Win_create_dynamic(MPI_INFO_NULL, SELF, &window);
    for (int i = 0; i < n; i++) MPI_Win_attach(window, &numbers[i], sizeof(int));
    for (int i = 0; i < n; i++) MPI_Win_detach(window, &numbers[shuffled(i)]);
    MPI_Win_free(&window);
}

/* A rank that is its own neighbour has messages to wait for. */
static void nonblocking_collectives(void) {
    MPI_Comm ring;
    int *got = (int *)blank(2 * n * sizeof *got);
    MPI_Cart_create(SELF, 1, (int[]){1}, (int[]){1}, 0, &ring);
    for (int i = 0; i < n; i++) MPI_Ineighbor_allgather(&n, 1, MPI_INT, &got[2 * i], 1, MPI_INT, ring, &requests[i]);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(got[2 * n - 1], n);
    MPI_Comm_free(&ring), free(got);
}

/* Is called through a pointer, so that it is not inlined and callgrind can find it by name. */
static void measured(void (*run)(void)) {
    run();
    __asm__ volatile("");
}

int main(int argc, char **argv) {
    const struct test_case workloads[] = {
        CASE(cancelled_receives), CASE(cancelled_sends), CASE(cancelled_sends_that_have_arrived),
        CASE(early_messages), CASE(long_messages_matched_at_once), CASE(probes_with_wildcards),
        CASE(buffered_sends), CASE(freed_requests), CASE(freed_communicators_with_requests_and_messages),
        CASE(attributes), CASE(info_keys), CASE(error_codes), CASE(groups), CASE(attached_regions),
        CASE(nonblocking_collectives),
    };
    void (*volatile measure)(void (*)(void)) = measured;
    CHECK(argc > 1);
    MPI_Init(&argc, &argv);
    find_place();
    for (int factor = 1; factor <= 10; factor *= 10) {
        n = factor * atoi(argv[1]);
        numbers = (int *)blank(n * sizeof *numbers), requests = (MPI_Request *)blank(n * sizeof *requests);
        for (int i = 0; i < LENGTH(workloads); i++) {
            if (argc > 2 && strcmp(argv[2], workloads[i].name) != 0) continue;
            current_case = workloads[i].name;
            measure(workloads[i].run);
            puts(current_case);
        }
        free(numbers), free(requests);
    }
    return MPI_Finalize();
}
