/* Each rank prints its rank, its first and last CPU, and how many ranks share its package. */
#define _GNU_SOURCE
#include <sched.h>

#include "check.h"

enum { MOST_CPUS = 8192 };

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    find_place();
    cpu_set_t *mask = CPU_ALLOC(MOST_CPUS);
    size_t bytes = CPU_ALLOC_SIZE(MOST_CPUS);
    CHECK_EQ(sched_getaffinity(0, bytes, mask), 0);
    int first = -1, last = -1, neighbours = 0;
    for (int cpu = 0; cpu < MOST_CPUS; cpu++) {
        if (CPU_ISSET_S(cpu, bytes, mask)) last = cpu;
        if (first < 0) first = last;
    }
    CPU_FREE(mask);

    MPI_Info info;
    MPI_Comm package;
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "hwloc://Package");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &package);
    if (package != MPI_COMM_NULL) MPI_Comm_size(package, &neighbours);
    printf("%d: %d-%d, %d\n", rank, first, last, neighbours);
    return MPI_Finalize();
}
