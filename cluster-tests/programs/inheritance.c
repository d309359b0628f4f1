/* What a rank inherits from its launcher. The first argument names the case to run. */
#include <signal.h>
#include <sys/select.h>
#include <unistd.h>

#include "check.h"

static char **arguments;

static int variable(const char *name) {
    if (!getenv(name)) FAIL("%s is not set", name);
    return atoi(getenv(name));
}

static void check_variables(void) {
    MPI_Comm host;
    int local_rank, local_size;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank), MPI_Comm_size(host, &local_size), MPI_Comm_free(&host);
    CHECK_EQ(variable("OMPI_COMM_WORLD_RANK"), rank);
    CHECK_EQ(variable("OMPI_COMM_WORLD_SIZE"), size);
    CHECK_EQ(variable("OMPI_COMM_WORLD_LOCAL_RANK"), local_rank);
    CHECK_EQ(variable("OMPI_COMM_WORLD_LOCAL_SIZE"), local_size);
    CHECK_EQ(variable("MPI_LOCALRANKID"), local_rank);
    CHECK_EQ(variable("MPI_LOCALNRANKS"), local_size);
}

/* Each process prints its universe's size. Every further argument names the hosts of one more generation. */
static void generations(void) {
    MPI_Init(NULL, NULL), find_place();
    int *universe, found;
    MPI_Comm_get_attr(WORLD, MPI_UNIVERSE_SIZE, &universe, &found);
    CHECK(found);
    printf("%d\n", *universe);
    check_variables();
    MPI_Comm parent, children;
    MPI_Comm_get_parent(&parent);
    if (arguments[2]) {
        MPI_Info info;
        char *program = arguments[0];
        MPI_Info_create(&info), MPI_Info_set(info, "host", arguments[2]);
        arguments[2] = arguments[1];
        MPI_Comm_spawn(program, arguments + 2, 2, info, 0, WORLD, &children, MPI_ERRCODES_IGNORE);
        MPI_Info_free(&info), MPI_Comm_disconnect(&children);
    }
    if (parent != MPI_COMM_NULL) MPI_Comm_disconnect(&parent);
    MPI_Finalize();
}

/* No rank flushes stdout after MPI_Init. With an argument, stdout has already been used before MPI_Init. */
static void crash_after_printing(void) {
    if (arguments[2]) puts("before"), fflush(stdout);
    MPI_Init(NULL, NULL), find_place();
    puts("last words\r");
    MPI_Barrier(WORLD);
    if (rank == 0) sleep(1), raise(SIGKILL);
    pause();
}

/* Every rank talks to the first, and can then still open as many files as the argument says, for `select`. */
static void open_files(void) {
    MPI_Init(NULL, NULL), find_place();
    int *ranks = calloc((size_t)size, sizeof *ranks), count = atoi(arguments[2]), first = dup(0), last = first;
    for (int from = 1; from < size && rank == 0; from++) {
        MPI_Ssend(&from, 1, MPI_INT, from, 0, WORLD);
        MPI_Recv(ranks + from, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(ranks[from], from);
    }
    if (rank > 0) MPI_Recv(ranks, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE), MPI_Send(ranks, 1, MPI_INT, 0, 0, WORLD);
    for (int it = 1; it < count; it++) CHECK((last = dup(first)) >= 0);
    CHECK(last < FD_SETSIZE);
    free(ranks), finish();
}

int main(int argc, char **argv) {
    const struct test_case ways[] = {CASE(generations), CASE(crash_after_printing), CASE(open_files)};
    CHECK(argc > 1);
    arguments = argv;
    way_called(argv[1], ways, LENGTH(ways))();
    return 0;
}
