/* Each rank prints its rank, the job's size, its host, the number of ranks on that host, and its MPI_APPNUM. With
 * `abort`, the last rank then ends the job. With `abort` or `wait`, the other ranks wait. */
#define _GNU_SOURCE
#include <sched.h>

#include "check.h"

int main(int argc, char **argv) {
    cpu_set_t before, after;
    sched_getaffinity(0, sizeof before, &before);
    MPI_Init(&argc, &argv);
    find_place();
    sched_getaffinity(0, sizeof after, &after);
    CHECK(CPU_EQUAL(&before, &after));

    char host[MPI_MAX_PROCESSOR_NAME];
    int length, neighbours, sum, has, *program;
    MPI_Comm near;
    MPI_Get_processor_name(host, &length);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &near);
    MPI_Comm_size(near, &neighbours);
    MPI_Comm_get_attr(WORLD, MPI_APPNUM, &program, &has);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(has && sum == size * (size - 1) / 2);
    printf("%d %d %s %d %d\n", rank, size, host, neighbours, *program);
    fflush(stdout);

    MPI_Barrier(WORLD);
    if (argc > 1 && strcmp(argv[1], "abort") == 0 && rank == size - 1) MPI_Abort(WORLD, 5);
    if (argc > 1) MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    return MPI_Finalize();
}
