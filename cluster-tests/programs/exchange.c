/* Two ranks take turns to send, and check every byte that they receive.
 *
 *   exchange BYTES MESSAGES [read-only]
 *
 * Word w of message m is the text "weft" and then the number m + w, so a capture can find it.
 * With `read-only`, messages are sent from memory that cannot be written.
 */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

struct word {
    char text[4];
    uint32_t number;
};

static void require(int holds, const char *promise) {
    if (!holds) {
        fprintf(stderr, "exchange: expected that %s\n", promise);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static struct word *compose(int message, size_t bytes) {
    struct word *words =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    require(words != MAP_FAILED, "there is memory");
    for (size_t w = 0; w < bytes / sizeof *words; w++) {
        words[w] = (struct word){{'w', 'e', 'f', 't'}, (uint32_t)(message + w)};
    }
    return words;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    require(size == 2 && argc >= 3, "two ranks are given a size and a count");
    const int bytes = atoi(argv[1]), messages = atoi(argv[2]), peer = 1 - rank;
    const int read_only = argc > 3 && strcmp(argv[3], "read-only") == 0;
    char *received = calloc(bytes, 1);
    require(received != NULL, "there is memory");

    for (int message = 0; message < messages; message++) {
        struct word *words = compose(message, bytes);
        if (message % 2 == rank) {
            require(!read_only || mprotect(words, bytes, PROT_READ) == 0, "mprotect works");
            MPI_Send(words, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(received, bytes, MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            require(memcmp(received, words, bytes) == 0, "a message arrives as it was sent");
        }
        munmap(words, bytes);
    }

    free(received);
    MPI_Finalize();
    printf("ok\n");
    return 0;
}
