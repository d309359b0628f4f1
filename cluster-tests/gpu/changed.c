/* A mistake for --check to find: a send's buffer on the device is written while the send is active. */
#include "device.h"

static void buffer_is_changed_in_flight(void) {
    char *out = with_pattern(DEVICE, LONG_BYTES, 0), *in = with_pattern(DEVICE, LONG_BYTES, 1);
    MPI_Request request;
    MPI_Isend(out, LONG_BYTES, MPI_BYTE, next, 0, WORLD, &request);
    copy(out + 1000, in, 8);
    MPI_Recv(in, LONG_BYTES, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

GPU_MAIN(CASE(buffer_is_changed_in_flight))
