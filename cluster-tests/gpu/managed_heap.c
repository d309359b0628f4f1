/* Linked with --wrap, it makes all that a program allocates managed memory, which the CPU and the GPU both reach. */
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

void __real_free(void *);

static CUcontext context;

__attribute__((constructor)) static void begin(void) {
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent(context)) abort();
}

void *__wrap_calloc(size_t count, size_t size) {
    CUdeviceptr address;
    if (cuMemAllocManaged(&address, count * size + 1, CU_MEM_ATTACH_GLOBAL)) return NULL;
    return memset((void *)address, 0, count * size);
}

void *__wrap_malloc(size_t bytes) { return __wrap_calloc(bytes, 1); }

/* The C library allocates for the program too. */
void __wrap_free(void *start) {
    unsigned is_managed = 0;
    CUpointer_attribute attribute = CU_POINTER_ATTRIBUTE_IS_MANAGED;
    cuPointerGetAttributes(1, &attribute, (void *[]){&is_managed}, (CUdeviceptr)start);
    if (is_managed) cuMemFree((CUdeviceptr)start);
    else __real_free(start);
}
