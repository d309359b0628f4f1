/* Derived datatypes: their bounds, their contents, their messages, and packing. */
#include <stddef.h>
#include <wchar.h>

#include "check.h"

enum { INTS = 64, MIDDLE = INTS / 2 };

#define INT_LIST(...) (const int[]){__VA_ARGS__}
#define AINTS(...) (const MPI_Aint[]){__VA_ARGS__}
#define COUNTS(...) (const MPI_Count[]){__VA_ARGS__}
#define LIST(...) INT_LIST(__VA_ARGS__), LENGTH((INT_LIST(__VA_ARGS__)))
#define NOTHING NULL, 0

static MPI_Datatype made;

static void check_bounds(MPI_Datatype type, int bytes, int lb, int extent, int true_lb, int reach) {
    int small;
    MPI_Aint narrow[4];
    MPI_Count wide[8];
    MPI_Type_size(type, &small);
    MPI_Type_get_extent(type, &narrow[0], &narrow[1]);
    MPI_Type_get_true_extent(type, &narrow[2], &narrow[3]);
    MPI_Type_get_extent_c(type, &wide[0], &wide[1]);
    MPI_Type_get_true_extent_c(type, &wide[2], &wide[3]);
    MPI_Type_get_extent_x(type, &wide[4], &wide[5]);
    MPI_Type_get_true_extent_x(type, &wide[6], &wide[7]);
    CHECK_EQ(small, bytes);
    for (int i = 0; i < 4; i++) {
        CHECK_EQ(narrow[i], (INT_LIST(lb, extent, true_lb, reach))[i]);
        CHECK(wide[i] == narrow[i] && wide[4 + i] == narrow[i]);
    }
}

/* Checks that the type `made` selects the ints at `places`, by exchanging it with plain ints in both directions.
 * Frees the type. */
static void check_places(const int *places, int n) {
    int spread[INTS], packed[INTS], back[INTS] = {0}, count;
    MPI_Status status;
    for (int i = 0; i < INTS; i++) spread[i] = 100 * rank + i + 1;
    MPI_Type_commit(&made);
    MPI_Sendrecv(spread + MIDDLE, 1, made, next, 0, packed, INTS, MPI_INT, prev, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK_EQ(count, n);
    for (int i = 0; i < n; i++) CHECK_EQ(packed[i], 100 * prev + MIDDLE + places[i] + 1);
    MPI_Sendrecv(packed, n, MPI_INT, prev, 0, back + MIDDLE, 1, made, next, 0, WORLD, &status);
    for (int i = 0; i < n; i++) back[MIDDLE + places[i]] -= spread[MIDDLE + places[i]];
    for (int i = 0; i < INTS; i++) CHECK_EQ(back[i], 0);
    MPI_Type_free(&made);
}

/* Checks the envelope and contents of the type `made`, which was built from MPI_INT. */
static void check_contents(int combiner, const int *ints, int n_ints, const int *addresses,
                           int n_addresses, const int *counts, int n_counts) {
    MPI_Count n[4], got_counts[INTS];
    MPI_Aint got_addresses[INTS];
    MPI_Datatype types[INTS];
    int got_combiner, got_ints[INTS], small[3];
    MPI_Type_get_envelope_c(made, &n[0], &n[1], &n[2], &n[3], &got_combiner);
    CHECK(got_combiner == combiner && n[0] == n_ints && n[1] == n_addresses && n[2] == n_counts);
    if (n_counts == 0) {
        MPI_Type_get_envelope(made, &small[0], &small[1], &small[2], &got_combiner);
        CHECK(got_combiner == combiner && small[0] == n[0] && small[1] == n[1] && small[2] == n[3]);
        MPI_Type_get_contents(made, n[0], n[1], n[3], got_ints, got_addresses, types);
    } else {
        MPI_Type_get_contents_c(made, n[0], n[1], n[2], n[3], got_ints, got_addresses, got_counts, types);
    }
    CHECK(n[3] > 0 && types[n[3] - 1] == MPI_INT);
    for (int i = 0; i < n_ints; i++) CHECK_EQ(got_ints[i], ints[i]);
    for (int i = 0; i < n_addresses; i++) CHECK_EQ(got_addresses[i], addresses[i]);
    for (int i = 0; i < n_counts; i++) CHECK_EQ(got_counts[i], counts[i]);
}

static void contiguous_and_vectors(void) {
    MPI_Type_contiguous(3, MPI_INT, &made);
    check_contents(MPI_COMBINER_CONTIGUOUS, LIST(3), NOTHING, NOTHING);
    check_places(LIST(0, 1, 2));
    MPI_Type_vector(3, 2, -4, MPI_INT, &made);
    check_bounds(made, 24, -32, 40, -32, 40);
    check_contents(MPI_COMBINER_VECTOR, LIST(3, 2, -4), NOTHING, NOTHING);
    check_places(LIST(0, 1, -4, -3, -8, -7));
    MPI_Type_create_hvector(2, 1, 12, MPI_INT, &made);
    check_contents(MPI_COMBINER_HVECTOR, LIST(2, 1), LIST(12), NOTHING);
    check_places(LIST(0, 3));
    MPI_Type_create_hvector_c(2, 1, 12, MPI_INT, &made);
    check_contents(MPI_COMBINER_HVECTOR, NOTHING, NOTHING, LIST(2, 1, 12));
    check_places(LIST(0, 3));
    MPI_Type_vector(0, 2, 4, MPI_INT, &made);
    check_bounds(made, 0, 0, 0, 0, 0);
    check_places(NOTHING);
}

static void indexed(void) {
    MPI_Type_indexed(3, INT_LIST(2, 0, 1), INT_LIST(5, 20, -2), MPI_INT, &made);
    check_bounds(made, 12, -8, 36, -8, 36);
    check_contents(MPI_COMBINER_INDEXED, LIST(3, 2, 0, 1, 5, 20, -2), NOTHING, NOTHING);
    check_places(LIST(5, 6, -2));
    MPI_Type_indexed_c(2, COUNTS(2, 1), COUNTS(5, -2), MPI_INT, &made);
    check_contents(MPI_COMBINER_INDEXED, NOTHING, NOTHING, LIST(2, 2, 1, 5, -2));
    check_places(LIST(5, 6, -2));
    MPI_Type_create_hindexed(2, INT_LIST(1, 2), AINTS(16, 4), MPI_INT, &made);
    check_contents(MPI_COMBINER_HINDEXED, LIST(2, 1, 2), LIST(16, 4), NOTHING);
    check_places(LIST(4, 1, 2));
    MPI_Type_create_indexed_block(2, 2, INT_LIST(7, 1), MPI_INT, &made);
    check_contents(MPI_COMBINER_INDEXED_BLOCK, LIST(2, 2, 7, 1), NOTHING, NOTHING);
    check_places(LIST(7, 8, 1, 2));
    MPI_Type_create_hindexed_block(2, 1, AINTS(-4, 8), MPI_INT, &made);
    check_contents(MPI_COMBINER_HINDEXED_BLOCK, LIST(2, 1), LIST(-4, 8), NOTHING);
    check_places(LIST(-1, 2));
    MPI_Type_create_struct(2, INT_LIST(1, 2), AINTS(12, 0), (MPI_Datatype[]){MPI_INT, MPI_INT}, &made);
    check_contents(MPI_COMBINER_STRUCT, LIST(2, 1, 2), LIST(12, 0), NOTHING);
    check_places(LIST(3, 0, 1));
}

static void parts_of_arrays(void) {
    const int c = MPI_ORDER_C, fortran = MPI_ORDER_FORTRAN, by_default = MPI_DISTRIBUTE_DFLT_DARG;
    const int block = MPI_DISTRIBUTE_BLOCK, cyclic = MPI_DISTRIBUTE_CYCLIC;
    MPI_Type_create_subarray(2, INT_LIST(4, 5), INT_LIST(2, 2), INT_LIST(1, 3), c, MPI_INT, &made);
    check_bounds(made, 16, 0, 80, 32, 28);
    check_contents(MPI_COMBINER_SUBARRAY, LIST(2, 4, 5, 2, 2, 1, 3, c), NOTHING, NOTHING);
    check_places(LIST(8, 9, 13, 14));
    MPI_Type_create_subarray_c(2, COUNTS(4, 5), COUNTS(2, 2), COUNTS(1, 3), fortran, MPI_INT, &made);
    check_contents(MPI_COMBINER_SUBARRAY, LIST(2, fortran), NOTHING, LIST(4, 5, 2, 2, 1, 3));
    check_places(LIST(13, 14, 17, 18));
    MPI_Type_create_darray(4, 2, 2, INT_LIST(3, 5), INT_LIST(block, cyclic), INT_LIST(by_default, 2),
                           INT_LIST(2, 2), c, MPI_INT, &made);
    check_bounds(made, 12, 0, 60, 40, 20);
    check_contents(MPI_COMBINER_DARRAY, LIST(4, 2, 2, 3, 5, block, cyclic, by_default, 2, 2, 2, c),
                   NOTHING, NOTHING);
    check_places(LIST(10, 11, 14));
}

static void bounds_set_by_resizing_carry_over_and_are_not_rounded(void) {
    MPI_Datatype one, in_struct;
    MPI_Type_create_resized(MPI_INT, 0, 6, &made);
    MPI_Type_contiguous(1, made, &one);
    MPI_Type_create_struct(1, INT_LIST(1), AINTS(0), &made, &in_struct);
    check_contents(MPI_COMBINER_RESIZED, NOTHING, LIST(0, 6), NOTHING);
    check_bounds(made, 4, 0, 6, 0, 4);
    check_bounds(one, 4, 0, 6, 0, 4);
#ifndef OTHER_MPI /* MPICH pads every struct. */
    check_bounds(in_struct, 4, 0, 6, 0, 4);
#endif
    MPI_Type_free(&made), MPI_Type_free(&one), MPI_Type_free(&in_struct);
}

static void misaligned_member_has_room_for_its_whole_extent(void) {
    MPI_Datatype inner;
    MPI_Aint lower, inner_extent, extent;
    MPI_Type_create_hvector(3, 4, 25, MPI_INT, &inner), MPI_Type_create_hvector(2, 3, 273, inner, &made);
    MPI_Type_get_extent(inner, &lower, &inner_extent), MPI_Type_get_extent(made, &lower, &extent);
    CHECK(extent >= 273 + 3 * inner_extent);
    MPI_Type_free(&made), MPI_Type_free(&inner);
}

static void type_outlives_its_handle_in_types_and_in_messages(void) {
    MPI_Datatype inner, part;
    int out[4] = {1, 2, 3, 4}, in[4] = {0};
    MPI_Request request;
    MPI_Type_vector(2, 1, 2, MPI_INT, &inner);
    MPI_Type_commit(&inner);
    MPI_Type_dup(inner, &made);
    MPI_Irecv(in, 1, inner, prev, 1, WORLD, &request);
    MPI_Type_free(&inner);
    MPI_Send(out + 1, 1, made, next, 1, WORLD); /* A duplicate is committed if its original was. */
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(in[0] == 2 && in[1] == 0 && in[2] == 4);
    MPI_Type_get_contents(made, 0, 0, 1, NULL, NULL, &part);
    MPI_Type_free(&made);
    made = part;
    check_contents(MPI_COMBINER_VECTOR, LIST(2, 1, 2), NOTHING, NOTHING);
    check_places(LIST(0, 2));
}

struct record {
    double mass;
    short spins[3];
    char kind;
};

static MPI_Datatype record_at(MPI_Aint base) {
    MPI_Aint at[] = {base, MPI_Aint_add(base, offsetof(struct record, spins)),
                     MPI_Aint_add(base, offsetof(struct record, kind))};
    MPI_Type_create_struct(3, INT_LIST(1, 3, 1), at, (MPI_Datatype[]){MPI_DOUBLE, MPI_SHORT, MPI_CHAR}, &made);
    MPI_Type_commit(&made);
    return made;
}

static void many_structs_go_from_their_addresses_to_a_buffer(void) {
    enum { N = 50001 };
    struct record *out = (struct record *)filled(N * sizeof *out, rank);
    struct record *in = (struct record *)blank(N * sizeof *in);
    struct record *due = (struct record *)filled(N * sizeof *due, prev);
    MPI_Aint first, second;
    MPI_Get_address(out, &first), MPI_Get_address(out + 1, &second);
    CHECK_EQ(MPI_Aint_diff(second, first), sizeof *out);
    MPI_Datatype absolute = record_at(first), relative = record_at(0);
    check_bounds(relative, 15, 0, sizeof *out, 0, 15);
    MPI_Sendrecv(MPI_BOTTOM, N, absolute, next, 0, in, N, relative, prev, 0, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < N; i++) CHECK(memcmp(&in[i], &due[i], 15) == 0 && ((char *)&in[i])[15] == 0);
    MPI_Type_free(&absolute), MPI_Type_free(&relative);
    free(out), free(in), free(due);
}

static void part_of_an_element_is_counted_in_basic_elements(void) {
    MPI_Datatype record = record_at(0), start;
    MPI_Type_create_struct(3, INT_LIST(1, 1, 2), AINTS(0, 16, 24), (MPI_Datatype[]){record, MPI_DOUBLE, MPI_SHORT}, &start);
    MPI_Type_commit(&start);
    struct record out[2] = {{1, {2, 3, 4}, 5}, {6, {7, 8, 9}, 10}}, in[3] = {{0}};
    MPI_Status status;
    int count;
    MPI_Sendrecv(out, 1, start, next, 0, in, 3, record, prev, 0, WORLD, &status);
    CHECK(in[1].mass == 6 && in[1].spins[1] == 8 && in[1].spins[2] == 0);
    MPI_Get_count(&status, record, &count);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Get_elements(&status, record, &count);
    CHECK_EQ(count, 8);
    MPI_Type_free(&record), MPI_Type_free(&start);
}

static void long_strided_data_is_replaced_and_buffered(void) {
    enum { N = 100000 };
    int *data = (int *)blank(3 * N * sizeof(int)), room = N * sizeof(int) + MPI_BSEND_OVERHEAD;
    void *buffer = blank(room);
    for (int i = 0; i < 3 * N; i++) data[i] = i + rank;
    MPI_Type_vector(N, 1, 3, MPI_INT, &made);
    MPI_Type_commit(&made);
    MPI_Sendrecv_replace(data, 1, made, next, 0, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_attach(buffer, room);
    MPI_Bsend(data + 1, 1, made, next, 0, WORLD);
    MPI_Recv(data + 1, 1, made, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Buffer_detach(&buffer, &room);
    for (int i = 0; i < 3 * N; i++) CHECK_EQ(data[i], i + (i % 3 == 2 ? rank : prev));
    MPI_Type_free(&made);
    free(data), free(buffer);
}

static void packed_data_is_received_packed_or_typed(void) {
    char packed[64], copy[64];
    int position = 0, most, numbers[4] = {1, 2, 3, 4}, got[3] = {0};
    MPI_Type_vector(2, 1, 2, MPI_INT, &made);
    MPI_Type_commit(&made);
    MPI_Pack_size(1, made, WORLD, &most);
    MPI_Pack(numbers, 1, made, packed, sizeof packed, &position, WORLD);
    CHECK(position > 0 && position <= most);
    MPI_Pack(&rank, 1, MPI_INT, packed, sizeof packed, &position, WORLD);
    MPI_Sendrecv(packed, position, MPI_PACKED, next, 0, got, 3, MPI_INT, prev, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(got[0] == 1 && got[1] == 3 && got[2] == prev);
    MPI_Sendrecv(got, 3, MPI_INT, next, 0, copy, sizeof copy, MPI_PACKED, prev, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Count at = 0;
    MPI_Unpack_c(copy, sizeof copy, &at, numbers + 1, 1, made, WORLD);
    CHECK(at == 8 && numbers[1] == 1 && numbers[2] == 3 && numbers[3] == 3);
    MPI_Type_free(&made);
}

static void check_external(const void *values, int count, MPI_Datatype type, const char *due, int bytes) {
    char packed[64], back[128] = {0};
    int native;
    MPI_Aint stated, position = 0;
    MPI_Pack_external_size("external32", count, type, &stated);
    MPI_Pack_external("external32", values, count, type, packed, sizeof packed, &position);
    CHECK(stated == bytes && position == bytes && memcmp(packed, due, bytes) == 0);
    position = 0;
    MPI_Unpack_external("external32", packed, bytes, &position, back, count, type);
    MPI_Type_size(type, &native);
    if (type == MPI_LONG_DOUBLE) CHECK(memcmp(back, values, 10) == 0);
    else CHECK(position == bytes && memcmp(back, values, count * native) == 0);
}

static void external32_has_the_standards_bytes(void) {
    long longs[10];
    char due[40] = {0};
    for (int i = 0; i < 10; i++) due[4 * i + 3] = longs[i] = i + 1;
    check_external(longs, 10, MPI_LONG, due, 40);
    check_external(&(long){-2}, 1, MPI_LONG, "\xff\xff\xff\xfe", 4);
    check_external(&(double){-1.5}, 1, MPI_DOUBLE, "\xbf\xf8\0\0\0\0\0\0", 8);
#ifndef OTHER_MPI /* MPICH does not convert these. */
    check_external(&(wchar_t){0x20ac}, 1, MPI_WCHAR, "\x20\xac", 2);
    check_external(&(long double){1.5}, 1, MPI_LONG_DOUBLE, "\x3f\xff\x80\0\0\0\0\0\0\0\0\0\0\0\0\0", 16);
    check_external(&(struct record){2, {1, 2, -1}, 'x'}, 1, record_at(0), "\x40\0\0\0\0\0\0\0\0\1\0\2\xff\xffx", 15);
    MPI_Type_free(&made);
#endif
}

static void types_have_names(void) {
    char name[MPI_MAX_OBJECT_NAME];
    int length;
    MPI_Type_get_name(MPI_DOUBLE_INT, name, &length);
    CHECK(strcmp(name, "MPI_DOUBLE_INT") == 0 && length == 14);
    MPI_Type_dup(MPI_INT, &made);
    MPI_Type_set_name(made, "mine");
    MPI_Type_get_name(made, name, &length);
    CHECK(strcmp(name, "mine") == 0);
    MPI_Type_free(&made);
    MPI_Type_dup(MPI_INT, &made);
    MPI_Type_get_name(made, name, &length);
    CHECK(*name == 0 && length == 0);
    MPI_Type_free(&made);
}

MAIN(CASE(contiguous_and_vectors),
     CASE(indexed),
     CASE(parts_of_arrays),
     CASE(bounds_set_by_resizing_carry_over_and_are_not_rounded),
     CASE(misaligned_member_has_room_for_its_whole_extent),
     CASE(type_outlives_its_handle_in_types_and_in_messages),
     CASE(many_structs_go_from_their_addresses_to_a_buffer),
     CASE(part_of_an_element_is_counted_in_basic_elements),
     CASE(long_strided_data_is_replaced_and_buffered),
     CASE(packed_data_is_received_packed_or_typed),
     CASE(external32_has_the_standards_bytes),
     CASE(types_have_names))
