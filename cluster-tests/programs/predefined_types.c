/* The predefined datatypes: their sizes, their messages, and the operations on them. */
#include <complex.h>
#include <stdbool.h>
#include <wchar.h>

#include "check.h"

#define INTEGERS(X)                                                                             \
    X(MPI_SIGNED_CHAR, signed char) X(MPI_UNSIGNED_CHAR, unsigned char) X(MPI_SHORT, short)     \
    X(MPI_UNSIGNED_SHORT, unsigned short) X(MPI_INT, int) X(MPI_UNSIGNED, unsigned)             \
    X(MPI_LONG, long) X(MPI_UNSIGNED_LONG, unsigned long) X(MPI_LONG_LONG, long long)           \
    X(MPI_UNSIGNED_LONG_LONG, unsigned long long) X(MPI_INT8_T, int8_t) X(MPI_UINT8_T, uint8_t) \
    X(MPI_INT16_T, int16_t) X(MPI_UINT16_T, uint16_t) X(MPI_INT32_T, int32_t)                   \
    X(MPI_UINT32_T, uint32_t) X(MPI_INT64_T, int64_t) X(MPI_UINT64_T, uint64_t)
/* The logical operations are not defined on these. */
#define OTHER_INTEGERS(X)                                                   \
    X(MPI_AINT, MPI_Aint) X(MPI_COUNT, MPI_Count) X(MPI_OFFSET, MPI_Offset) \
    X(MPI_INTEGER, int) X(MPI_INTEGER1, int8_t) X(MPI_INTEGER2, int16_t)    \
    X(MPI_INTEGER4, int32_t) X(MPI_INTEGER8, int64_t)
#define REALS(X)                                                                                 \
    X(MPI_FLOAT, float) X(MPI_DOUBLE, double) X(MPI_LONG_DOUBLE, long double) X(MPI_REAL, float) \
    X(MPI_DOUBLE_PRECISION, double) X(MPI_REAL4, float) X(MPI_REAL8, double)
#define COMPLEXES(X)                                                                              \
    X(MPI_C_FLOAT_COMPLEX, float complex) X(MPI_C_DOUBLE_COMPLEX, double complex)                 \
    X(MPI_C_LONG_DOUBLE_COMPLEX, long double complex) X(MPI_CXX_FLOAT_COMPLEX, float complex)     \
    X(MPI_CXX_DOUBLE_COMPLEX, double complex) X(MPI_CXX_LONG_DOUBLE_COMPLEX, long double complex) \
    X(MPI_COMPLEX, float complex) X(MPI_DOUBLE_COMPLEX, double complex)                           \
    X(MPI_COMPLEX8, float complex) X(MPI_COMPLEX16, double complex)
#define LOGICALS(X) X(MPI_C_BOOL, bool) X(MPI_CXX_BOOL, bool) X(MPI_LOGICAL, int)
#define OTHERS(X)                                                                 \
    X(MPI_BYTE, char) X(MPI_PACKED, char) X(MPI_CHAR, char) X(MPI_WCHAR, wchar_t) \
    X(MPI_CHARACTER, char) X(MPI_REAL16, char[16]) X(MPI_COMPLEX32, char[32])

enum { N = 19 };

static void check_counts(MPI_Datatype type, const MPI_Status *status, int bytes) {
    int small[3];
    MPI_Count large[5];
    MPI_Type_size(type, &small[0]);
    MPI_Type_size_c(type, &large[0]);
    MPI_Type_size_x(type, &large[1]);
    CHECK(small[0] == bytes && large[0] == bytes && large[1] == bytes);
    MPI_Get_count(status, type, &small[1]);
    MPI_Get_count_c(status, type, &large[2]);
    CHECK(small[1] == N && large[2] == N);
    MPI_Get_elements(status, type, &small[2]);
    MPI_Get_elements_c(status, type, &large[3]);
    MPI_Get_elements_x(status, type, &large[4]);
    CHECK(small[2] == N && large[3] == N && large[4] == N);
}

static void pass_round_ring(const char *name, MPI_Datatype type, int bytes) {
    char *out = filled(N * bytes, rank), *in = blank(N * bytes);
    MPI_Status status;
    current_case = name;
    MPI_Sendrecv(out, N, type, next, 0, in, N, type, prev, 0, WORLD, &status);
    CHECK(holds(in, N * bytes, prev) && in[N * bytes] == 0);
    check_counts(type, &status, bytes);
    free(out), free(in);
}

static void plain_types_have_the_size_of_their_c_type(void) {
#define X(type, T) pass_round_ring(#type, type, sizeof(T));
    INTEGERS(X) OTHER_INTEGERS(X) REALS(X) COMPLEXES(X) LOGICALS(X) OTHERS(X)
#undef X
}

/* Values from -1 to 2: zeros for the logical operations, and signs to tell signed from unsigned. */
static int input(int of_rank, int i) { return (i / (of_rank % 3 + 1) + of_rank) % 4 - 1; }

/* Compares a reduction with a loop in which `a` is the result so far and `b` the next value. */
#define REDUCE(type, T, op, value, combined)                        \
    {                                                               \
        T mine[N], all[N];                                          \
        current_case = #op " on " #type;                            \
        for (int i = 0, r = rank; i < N; i++) mine[i] = (T)(value); \
        MPI_Allreduce(mine, all, N, type, op, WORLD);               \
        for (int i = 0; i < N; i++) {                               \
            T a = 0;                                                \
            for (int r = 0; r < size; r++) {                        \
                T b = (T)(value);                                   \
                a = r == 0 ? b : (T)(combined);                     \
            }                                                       \
            CHECK(all[i] == a);                                     \
        }                                                           \
    }

#define ARITHMETIC(type, T) \
    REDUCE(type, T, MPI_SUM, input(r, i), a + b) REDUCE(type, T, MPI_PROD, input(r, i) & 3, a * b)
#define ORDER(type, T)                                   \
    REDUCE(type, T, MPI_MAX, input(r, i), a > b ? a : b) \
    REDUCE(type, T, MPI_MIN, input(r, i), a < b ? a : b)
#define BITS(type, T)                                                                          \
    REDUCE(type, T, MPI_BAND, input(r, i), a & b) REDUCE(type, T, MPI_BOR, input(r, i), a | b) \
    REDUCE(type, T, MPI_BXOR, input(r, i), a ^ b)
#define LOGIC_OF(type, T, value)                                                     \
    REDUCE(type, T, MPI_LAND, value, a && b) REDUCE(type, T, MPI_LOR, value, a || b) \
    REDUCE(type, T, MPI_LXOR, value, !a != !b)
#define LOGIC(type, T) LOGIC_OF(type, T, input(r, i))
#define TRUTH(type, T) LOGIC_OF(type, T, input(r, i) > 0)
#define COMPLEX_ARITHMETIC(type, T)                                    \
    REDUCE(type, T, MPI_SUM, input(r, i) + input(r, i + 1) * I, a + b) \
    REDUCE(type, T, MPI_PROD, input(r, i) + input(r, i + 1) * I, a * b)

static void arithmetic_operations(void) {
    INTEGERS(ARITHMETIC) OTHER_INTEGERS(ARITHMETIC) REALS(ARITHMETIC) COMPLEXES(COMPLEX_ARITHMETIC)
}

static void maximum_and_minimum(void) { INTEGERS(ORDER) OTHER_INTEGERS(ORDER) REALS(ORDER) }

static void bitwise_operations(void) {
    INTEGERS(BITS) OTHER_INTEGERS(BITS) BITS(MPI_BYTE, unsigned char)
}

static void logical_operations(void) { INTEGERS(LOGIC) LOGICALS(TRUTH) }

#define PAIRS(X)                                                                                \
    X(MPI_FLOAT_INT, float, int) X(MPI_DOUBLE_INT, double, int) X(MPI_LONG_INT, long, int)      \
    X(MPI_SHORT_INT, short, int) X(MPI_2INT, int, int) X(MPI_LONG_DOUBLE_INT, long double, int) \
    X(MPI_2INTEGER, int, int) X(MPI_2REAL, float, float) X(MPI_2DOUBLE_PRECISION, double, double)

/* Indices fall as ranks rise, so of equal values the last rank's wins. */
#define LOCATE(type, V, K, op, is_better)                                    \
    {                                                                        \
        struct { V value; K index; } mine[N], all[N];                        \
        int bytes;                                                           \
        MPI_Aint lb, extent;                                                 \
        current_case = #op " on " #type;                                     \
        MPI_Type_size(type, &bytes), MPI_Type_get_extent(type, &lb, &extent); \
        CHECK(bytes == sizeof(V) + sizeof(K) && extent == sizeof *mine);     \
        for (int i = 0; i < N; i++) mine[i].value = input(rank, i), mine[i].index = -rank; \
        MPI_Allreduce(mine, all, N, type, op, WORLD);                        \
        for (int i = 0; i < N; i++) {                                        \
            int best = 0;                                                    \
            for (int r = 0; r < size; r++)                                   \
                if (input(r, i) is_better input(best, i)) best = r;          \
            CHECK(all[i].value == input(best, i) && all[i].index == -best);  \
        }                                                                    \
    }

static void located_maximum_and_minimum(void) {
#define X(type, V, K) LOCATE(type, V, K, MPI_MAXLOC, >=) LOCATE(type, V, K, MPI_MINLOC, <=)
    PAIRS(X)
#undef X
}

MAIN(CASE(plain_types_have_the_size_of_their_c_type),
     CASE(arithmetic_operations),
     CASE(maximum_and_minimum),
     CASE(bitwise_operations),
     CASE(logical_operations),
     CASE(located_maximum_and_minimum))
