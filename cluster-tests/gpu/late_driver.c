/* A program that loads the driver only after its first messages, as CUDA's runtime does. It is built for MPICH's ABI. */
#define _GNU_SOURCE
#include <cuda.h>
#include <dlfcn.h>

#include "../programs/check.h"

#define DRIVER "libcuda.so.1"
#define NAME_OF(function) #function
#define CU(function, ...) CHECK_EQ((__extension__(typeof(function) *) dlsym(driver, NAME_OF(function)))(__VA_ARGS__), CUDA_SUCCESS)

static void pass_round(void *out, void *in) {
    MPI_Sendrecv(out, LONG_BYTES, MPI_BYTE, next, 0, in, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
}

static void queries_tell_of_the_driver_and_do_not_load_it(void) {
    __extension__ int (*query_cuda)(void) = dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"), is_supported[3];
    __extension__ int (*query)(int, int *) = dlsym(RTLD_DEFAULT, "MPIX_GPU_query_support");
    MPI_Info info;
    MPI_Comm_get_info(WORLD, &info);
    for (int vendor = 0; vendor < 3; vendor++) query(vendor, &is_supported[vendor]);
    pass_round(filled(LONG_BYTES, 0), blank(LONG_BYTES));
    CHECK(!dlopen(DRIVER, RTLD_LAZY | RTLD_NOLOAD));
    if (rank == 0)
        printf("%d %d%d%d %s\n", query_cuda(), is_supported[0], is_supported[1], is_supported[2],
               value_of(info, "mpi_memory_alloc_kinds"));
}

/* Another library comes first, and weft does not keep that one loaded. */
static void driver_is_noticed_whenever_it_comes(void) {
    char *on_host = filled(LONG_BYTES, rank), *got = blank(LONG_BYTES);
    void *other = dlopen("libBrokenLocale.so.1", RTLD_LAZY);
    pass_round(on_host, got);
    CHECK(other && !dlclose(other) && !dlopen("libBrokenLocale.so.1", RTLD_LAZY | RTLD_NOLOAD));
    /* One that stays is watched in its turn. */
    CHECK(dlopen("libBrokenLocale.so.1", RTLD_LAZY));
    for (int i = 0; i < 1000; i++) MPI_Sendrecv(on_host, 8, MPI_BYTE, next, 0, got, 8, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
    void *driver = dlopen(DRIVER, RTLD_LAZY);
    pass_round(on_host, got);
    CUcontext context;
    CUdeviceptr buffer;
    CU(cuInit, 0);
    CU(cuDevicePrimaryCtxRetain, &context, 0);
    CU(cuCtxPushCurrent, context);
    CU(cuMemAlloc, &buffer, LONG_BYTES);
    CU(cuCtxPopCurrent, &context);
    pass_round(on_host, (void *)buffer);
    pass_round((void *)buffer, got);
    CHECK(holds(got, LONG_BYTES, (prev + size - 1) % size));
}

MAIN(CASE(queries_tell_of_the_driver_and_do_not_load_it), CASE(driver_is_noticed_whenever_it_comes))
