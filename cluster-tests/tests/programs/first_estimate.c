/* Preloaded into ScaLAPACK's testers, to give a value to a variable that 2.2.1 leaves unset.
 *
 * Its real norm estimators read their output `est`, which their callers for iterative refinement
 * never set. Ranks whose stacks hold different leftovers then take different branches, and the job
 * fails or hangs on any MPI. Later versions start from zero, as these wrappers do.
 */
#define _GNU_SOURCE
#include <dlfcn.h>

#define VECTOR(name) void *name, int *name##_row, int *name##_column, int *name##_layout

#define START_FROM_ZERO(estimator, real)                                                     \
    void estimator(int *n, VECTOR(v), VECTOR(x), int *signs, real *est, int *step)           \
    {                                                                                        \
        __typeof__(estimator) *original;                                                     \
        *(void **)&original = dlsym(RTLD_NEXT, #estimator);                                  \
        *est = 0;                                                                            \
        original(n, v, v_row, v_column, v_layout, x, x_row, x_column, x_layout, signs, est,  \
                 step);                                                                      \
    }

START_FROM_ZERO(pslacon_, float)
START_FROM_ZERO(pdlacon_, double)
