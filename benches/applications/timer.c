/* Preloaded into an application, this times its calls of MPI, whatever the library and the ABI.
 *
 * As it finalizes, each rank prints the seconds since it was initialized, and how many of those it spent inside MPI.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <time.h>

/* No timed call has more arguments, and each is a pointer or an integer. */
#define PARAMETERS long a, long b, long c, long d, long e, long f, long g, long h, long i, long j, long k, long l, long m
#define ARGUMENTS a, b, c, d, e, f, g, h, i, j, k, l, m

typedef long function(PARAMETERS);

static double began, inside;
/* A Fortran function may call the C one. */
static int depth;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void begin(void) { began = now(), inside = 0; }
static void nothing(void) {}

static void report(void) {
    if (depth == 0) fprintf(stderr, "\nrace-timer %.6f %.6f\n", now() - began, inside);
}

#define WRAP(name, before, after)                             \
    long name(PARAMETERS) {                                   \
        static function *next;                                \
        if (!next) *(void **)&next = dlsym(RTLD_NEXT, #name); \
        before();                                             \
        if (depth++ == 0) inside -= now();                    \
        long result = next(ARGUMENTS);                        \
        if (--depth == 0) inside += now(), after();           \
        return result;                                        \
    }

#define BOTH(c_name, fortran_name, before, after) WRAP(MPI_##c_name, before, after) WRAP(mpi_##fortran_name##_, before, after)
#define TIME(c_name, fortran_name) BOTH(c_name, fortran_name, nothing, nothing)

BOTH(Init, init, nothing, begin) BOTH(Init_thread, init_thread, nothing, begin) BOTH(Finalize, finalize, report, nothing)

TIME(Send, send) TIME(Ssend, ssend) TIME(Rsend, rsend) TIME(Bsend, bsend) TIME(Recv, recv)
TIME(Isend, isend) TIME(Issend, issend) TIME(Irecv, irecv) TIME(Sendrecv, sendrecv) TIME(Sendrecv_replace, sendrecv_replace)
TIME(Probe, probe) TIME(Iprobe, iprobe) TIME(Start, start) TIME(Startall, startall) TIME(Cancel, cancel)
TIME(Wait, wait) TIME(Waitall, waitall) TIME(Waitany, waitany) TIME(Waitsome, waitsome)
TIME(Test, test) TIME(Testall, testall) TIME(Testany, testany) TIME(Testsome, testsome)
TIME(Barrier, barrier) TIME(Ibarrier, ibarrier) TIME(Bcast, bcast) TIME(Ibcast, ibcast)
TIME(Gather, gather) TIME(Gatherv, gatherv) TIME(Scatter, scatter) TIME(Scatterv, scatterv)
TIME(Allgather, allgather) TIME(Allgatherv, allgatherv) TIME(Alltoall, alltoall) TIME(Alltoallv, alltoallv)
TIME(Reduce, reduce) TIME(Allreduce, allreduce) TIME(Iallreduce, iallreduce) TIME(Reduce_scatter, reduce_scatter)
TIME(Scan, scan) TIME(Exscan, exscan)
TIME(Comm_dup, comm_dup) TIME(Comm_split, comm_split) TIME(Comm_create, comm_create) TIME(Comm_free, comm_free)
TIME(Cart_create, cart_create) TIME(Type_commit, type_commit) TIME(Type_free, type_free) TIME(Pack, pack) TIME(Unpack, unpack)
