/* Helpers for the self-checking programs. Each program can be built against any MPI. With -DOTHER_MPI it leaves out
 * the checks of what weft promises beyond the standard. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* GCC takes MPICH's MPI_STATUSES_IGNORE, the address 1, for an array that is too short. */
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#if MPI_VERSION == 4 && MPI_SUBVERSION == 0
#include "newer.h"
#endif

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Longer than any eager limit, and a multiple of no page or fragment. */
enum { LONG_BYTES = 1024 * 1024 + 13 };

/* The ranks form a ring. In a job of one, a rank is its own neighbour. */
static int rank, size, next, prev;
static const char *current_case = "main";

#define FAIL(...)                                                                        \
    do {                                                                                 \
        fprintf(stderr, "%s:%d: rank %d, %s: ", __FILE__, __LINE__, rank, current_case); \
        fprintf(stderr, __VA_ARGS__);                                                    \
        fputc('\n', stderr);                                                             \
        exit(1);                                                                         \
    } while (0)

#define CHECK(condition)                                   \
    do {                                                   \
        if (!(condition)) FAIL("%s is false", #condition); \
    } while (0)

#define CHECK_EQ(actual, expected)                                                           \
    do {                                                                                     \
        long long actual_ = (long long)(actual), expected_ = (long long)(expected);          \
        if (actual_ != expected_) FAIL("%s is %lld, not %lld", #actual, actual_, expected_); \
    } while (0)

#define CHECK_TEXT(actual, expected)                                                               \
    do {                                                                                           \
        const char *actual_ = (actual), *expected_ = (expected);                                   \
        if (strcmp(actual_, expected_)) FAIL("%s is '%s', not '%s'", #actual, actual_, expected_); \
    } while (0)

#define CHECK_STATUS(status, source, tag, bytes)  \
    do {                                          \
        CHECK_EQ((status).MPI_SOURCE, source);    \
        CHECK_EQ((status).MPI_TAG, tag);          \
        CHECK_EQ(status_bytes(&(status)), bytes); \
    } while (0)

#define CHECK_EMPTY(status) CHECK_STATUS(status, MPI_ANY_SOURCE, MPI_ANY_TAG, 0)
#define CHECK_NO_PROC(status) CHECK_STATUS(status, MPI_PROC_NULL, MPI_ANY_TAG, 0)

static inline MPI_Count status_bytes(const MPI_Status *status) {
    MPI_Count bytes = -1;
    MPI_Get_count_c(status, MPI_BYTE, &bytes);
    return bytes;
}

static inline int cancelled(const MPI_Status *status) {
    int flag = -1;
    MPI_Test_cancelled(status, &flag);
    return flag;
}

static inline int class_of(int code) {
    int class = -1;
    MPI_Error_class(code, &class);
    return class;
}

/* The value of an info key, or "" if there is none. The next call overwrites the returned string. */
static inline const char *value_of(MPI_Info info, const char *key) {
    static char value[MPI_MAX_INFO_VAL];
    int room = sizeof value, found = 0;
    MPI_Info_get_string(info, key, &room, value, &found);
    return found ? value : "";
}

/* A byte pattern that reveals bytes that were moved, lost, or made from another seed. */
static inline unsigned char pattern(size_t at, int seed) {
    return (unsigned char)(((uint32_t)at + (uint32_t)seed * 40503u) * 2654435761u >> 24);
}

static inline void fill(void *buffer, size_t bytes, int seed) {
    for (size_t at = 0; at < bytes; at++) ((unsigned char *)buffer)[at] = pattern(at, seed);
}

static inline int holds(const void *buffer, size_t bytes, int seed) {
    for (size_t at = 0; at < bytes; at++)
        if (((const unsigned char *)buffer)[at] != pattern(at, seed)) return 0;
    return 1;
}

/* A zeroed buffer, with one extra byte that reveals a write past the end. */
static inline char *blank(size_t bytes) {
    char *buffer = calloc(bytes + 1, 1);
    CHECK(buffer);
    return buffer;
}

static inline char *filled(size_t bytes, int seed) {
    char *buffer = blank(bytes);
    fill(buffer, bytes, seed);
    return buffer;
}

static inline void find_place(void) {
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size;
    prev = (rank + size - 1) % size;
}

/* Finalizes, and prints the line by which a test knows that one job of this size ran to its end. */
static inline int finish(void) {
    MPI_Barrier(WORLD);
    CHECK_EQ(MPI_Finalize(), MPI_SUCCESS);
    if (rank == 0) printf("passed on %d ranks\n", size);
    return 0;
}

struct test_case {
    const char *name;
    void (*run)(void);
};

#define CASE(function) {#function, function}

static inline void (*way_called(const char *name, const struct test_case *ways, int count))(void) {
    for (int i = 0; i < count; i++)
        if (strcmp(name, ways[i].name) == 0) return ways[i].run;
    FAIL("there is no way called %s", name);
}

/* Runs every case, or only the one named on the command line. None may leave a message behind. */
static inline int run_cases(int argc, char **argv, const struct test_case *cases, int count) {
    CHECK_EQ(MPI_Init(&argc, &argv), MPI_SUCCESS);
    find_place();
    int ran = 0;
    for (int i = 0; i < count; i++) {
        if (argc > 1 && strcmp(argv[1], cases[i].name) != 0) continue;
        current_case = cases[i].name;
        cases[i].run();
        ran++;
        int stray = 1;
        MPI_Barrier(WORLD);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &stray, MPI_STATUS_IGNORE);
        CHECK(!stray);
        MPI_Barrier(WORLD);
    }
    CHECK(ran > 0);
    return finish();
}

#define MAIN(...)                                           \
    int main(int argc, char **argv) {                       \
        const struct test_case cases[] = {__VA_ARGS__};     \
        return run_cases(argc, argv, cases, LENGTH(cases)); \
    }

#endif
