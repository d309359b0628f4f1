/* A profiling layer that turns the address of each buffer into its alias on the stand-in's device. So any program runs
 * with all its buffers on the device, even those on its stack. With ALIAS_EVERY=2, only every other rank's are.
 *
 * The test appends a line for each function that takes a buffer. Every argument of those fits in a register, so they are
 * passed on as words, in any ABI. */
#include <cuda.h>
#include <pthread.h>
#include <stdlib.h>

#include "stand_in.h"

typedef unsigned long word;

static int is_aliased;

static void begin(void) {
    const char *every = getenv("ALIAS_EVERY"), *rank = getenv("PMI_RANK");
    CUcontext context;
    is_aliased = !every || atoi(rank) % atoi(every) == 0;
    if (is_aliased && (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0))) abort();
}

/* MPI_BOTTOM and MPI_IN_PLACE stay as they are. */
static inline word on_device(word address) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, begin);
    return is_aliased && address > 4096 && address < ALIAS_BIT ? address | ALIAS_BIT : address;
}

/* A test of the layer itself: the program has had some buffer copied by the device. */
__attribute__((destructor)) static void end(void) {
    if (is_aliased && getenv("ALIAS_MUST_COPY") && !stand_in()->copies) abort();
}

/* The program knows its window by the host's address. */
int PMPI_Win_get_attr(word, word, word *, int *);
int MPI_Win_get_attr(word window, word key, word *value, int *found) {
    int code = PMPI_Win_get_attr(window, key, value, found);
    if (!code && *found && *value >> 48 == ALIAS_BIT >> 48) *value &= ~ALIAS_BIT;
    return code;
}
