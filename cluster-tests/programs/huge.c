/* Sends one element that has more bytes than an int can count or one kernel copy can move. Needs two ranks. */
#include <sys/mman.h>

#include "check.h"

#define BYTES INT64_C(2147483748)

static void every_byte_of_a_message_over_2_gib_arrives(void) {
    const size_t words = BYTES / sizeof(uint32_t);
    uint32_t *data = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(size == 2 && data != MAP_FAILED);
    madvise(data, BYTES, MADV_HUGEPAGE); /* Only to save time. */
    MPI_Datatype whole;
    MPI_Type_contiguous_c(BYTES, MPI_BYTE, &whole);
    MPI_Type_commit(&whole);
    if (rank == 0) {
        for (size_t i = 0; i < words; i++) data[i] = ~(uint32_t)i;
        MPI_Send(data, 1, whole, 1, 0, WORLD);
    } else {
        int count;
        MPI_Count elements;
        MPI_Status status;
        MPI_Recv_c(data, BYTES, MPI_BYTE, 0, 0, WORLD, &status);
        CHECK_STATUS(status, 0, 0, BYTES);
        MPI_Get_elements_x(&status, whole, &elements);
        CHECK_EQ(elements, BYTES);
        MPI_Get_count(&status, MPI_BYTE, &count);
        CHECK_EQ(count, MPI_UNDEFINED);
        MPI_Get_count(&status, MPI_UINT32_T, &count);
        CHECK_EQ(count, words);
        for (size_t i = 0; i < words; i++) CHECK_EQ(data[i], ~(uint32_t)i);
    }
    MPI_Type_free(&whole);
    munmap(data, BYTES);
}

MAIN(CASE(every_byte_of_a_message_over_2_gib_arrives))
