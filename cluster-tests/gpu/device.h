/* Buffers in each kind of memory, for the programs that run on a real driver and on the stand-in alike. */
#ifndef DEVICE_H
#define DEVICE_H

#include <cuda.h>

#include "../programs/refused.h"
#include "stand_in.h"

#define CU(call) CHECK_EQ(call, CUDA_SUCCESS)

enum kind { HOST, DEVICE, MANAGED, PINNED, POOLED, KINDS };

static CUcontext context;
static CUdevice gpu;

static inline void choose_gpu(int local_rank) {
    int count = 0;
    CU(cuInit(0));
    CU(cuDeviceGetCount(&count));
    CU(cuDeviceGet(&gpu, local_rank % count));
    CU(cuDevicePrimaryCtxRetain(&context, gpu));
    CU(cuCtxPushCurrent(context));
}

/* A copy between any two kinds of memory, which has ended when this returns. */
static inline void copy(void *to, const void *from, size_t bytes) {
    if (bytes) CU(cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, bytes));
    CU(cuCtxSynchronize());
}

/* Memory of a kind, which holds a copy of `bytes` at `from`. */
static inline void *placed(enum kind kind, const void *from, size_t bytes) {
    CUdeviceptr address = 0;
    size_t room = bytes ? bytes : 1;
    switch (kind) {
    case DEVICE: CU(cuMemAlloc(&address, room)); break;
    case MANAGED: CU(cuMemAllocManaged(&address, room, CU_MEM_ATTACH_GLOBAL)); break;
    case PINNED: CU(cuMemAllocHost((void **)&address, room)); break;
    case POOLED: CU(cuMemAllocAsync(&address, room, NULL)); break;
    default: address = (CUdeviceptr)blank(room);
    }
    copy((void *)address, from, bytes);
    return (void *)address;
}

static inline void release(enum kind kind, void *start) {
    if (kind == HOST) free(start);
    else CU(kind == PINNED ? cuMemFreeHost(start) : cuMemFree((CUdeviceptr)start));
}

static inline char *with_pattern(enum kind kind, size_t bytes, int seed) {
    char *on_host = filled(bytes, seed), *made = placed(kind, on_host, bytes);
    free(on_host);
    return made;
}

/* A copy in host memory, for the caller to free. */
static inline void *fetched(const void *from, size_t bytes) { return placed(HOST, from, bytes); }

static inline int has_pattern(const void *start, size_t bytes, int seed) {
    char *on_host = fetched(start, bytes);
    int has = holds(on_host, bytes, seed);
    free(on_host);
    return has;
}

static inline long long_at(const long *address) {
    long value;
    copy(&value, address, sizeof value);
    return value;
}

/* Runs the cases with the GPU chosen before MPI_Init on the even ranks, and after it on the odd ones. */
static inline int run_on_gpu(int argc, char **argv, const struct test_case *cases, int count) {
    int local_rank = atoi(getenv("MPI_LOCALRANKID"));
    if (local_rank % 2 == 0) choose_gpu(local_rank);
    CHECK_EQ(MPI_Init(&argc, &argv), MPI_SUCCESS);
    if (local_rank % 2) choose_gpu(local_rank);
    find_place();
    for (int i = 0; i < count; i++) {
        CUcontext current;
        current_case = cases[i].name;
        cases[i].run();
        CU(cuCtxGetCurrent(&current));
        CHECK(current == context);
        MPI_Barrier(WORLD);
    }
    CU(cuDevicePrimaryCtxReset(gpu));
    return finish();
}

#define GPU_MAIN(...)                                        \
    int main(int argc, char **argv) {                        \
        const struct test_case cases[] = {__VA_ARGS__};      \
        return run_on_gpu(argc, argv, cases, LENGTH(cases)); \
    }

#endif
