/* Rank 0 puts a mebibyte into rank 1's window, and gets it back. */
#include "check.h"

int main(int argc, char **argv) {
    enum { BYTES = 1024 * 1024 };
    MPI_Init(&argc, &argv);
    find_place();
    char *exposed, *sent = filled(BYTES, 1), *back = blank(BYTES);
    MPI_Win win;
    MPI_Win_allocate(BYTES, 1, MPI_INFO_NULL, WORLD, &exposed, &win);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Put(sent, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
        MPI_Win_flush(1, win);
        MPI_Get(back, BYTES, MPI_BYTE, 1, 0, BYTES, MPI_BYTE, win);
        MPI_Win_unlock(1, win);
    }
    MPI_Win_fence(0, win);
    CHECK(holds(rank == 0 ? back : exposed, BYTES, 1));
    MPI_Win_free(&win);
    return finish();
}
