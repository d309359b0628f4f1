/* The rows whose names describe a case. The driver draws the names from a seed. This is a part of race.c. */
#include <stddef.h>

#include "case.h"
#include "collectives.h"
#include "files.h"
#include "messages.h"
#include "windows.h"

static const struct family {
    const struct operation *operations;
    void (*open)(void), (*close)(void);
} families[] = {{messages, open_messages, close_messages},
                {collectives, open_collectives, close_collectives},
                {windows, open_windows, close_windows},
                {files, open_files, close_files}},
  *family;

static const struct operation *operation;
static int is_open;

static void prepare_drawn(void) {
    next_rank = (rank + 1) % size, previous_rank = (rank + size - 1) % size;
    if (!is_open) family->open();
    is_open = 1;
}

static long run_drawn(long iterations) {
    for (long i = 0; i < iterations; i++) operation->once();
    return iterations;
}

static void check_drawn(void) {
    MPI_Barrier(MPI_COMM_WORLD);
    generation++, is_checking = 1;
    operation->once();
    is_checking = 0;
}

static void close_drawn(void) {
    if (is_open) family->close(), free_data();
    is_open = 0;
}

/* An operation's name that ends in an underscore stands for all that begin so. */
static int names_drawn_operation(const char *name) {
    size_t length = strlen(name);
    return strncmp(drawn.operation, name, length + (name[length - 1] != '_')) == 0;
}

/* NULL unless `name` describes a case. */
static const struct row *drawn_row(const char *name) {
    static const struct pattern pattern = {prepare_drawn, run_drawn, check_drawn};
    static struct row described;
    int words = sscanf(name, "drawn-%31[a-z_]-%ld-%15[a-z]-%d-%d-%7[a-z]", drawn.operation, &drawn.bytes, drawn.datatype,
                       &drawn.in_flight, &drawn.ranks, drawn.computer);
    if (words != 6 || drawn.bytes < 1 || drawn.bytes > 32 * MIB || drawn.in_flight < 1 || drawn.in_flight > MOST_IN_FLIGHT ||
        drawn.ranks < 2 || drawn.ranks > MOST_RANKS || drawn.ranks % 2)
        return NULL;
    described = (struct row){name, &pattern, drawn.bytes, drawn.ranks, MPI_THREAD_SINGLE};
    for (family = families; family < families + sizeof families / sizeof *families; family++)
        for (operation = family->operations; operation->name; operation++)
            if (names_drawn_operation(operation->name)) return &described;
    return NULL;
}
