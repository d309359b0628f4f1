/* Groups, and making communicators and intercommunicators. */
#include "check.h"

enum { MOST = 64 };

static int rank_in(MPI_Comm comm) {
    int found = -1;
    MPI_Comm_rank(comm, &found);
    return found;
}

/* Checks that `group` is the world's ranks from `first` in steps of `step`, and frees it. */
static void check_group(MPI_Group group, int first, int step, int count) {
    MPI_Group world;
    int ranks[MOST], in_world[MOST], length, own, due = MPI_UNDEFINED;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_size(group, &length), MPI_Group_rank(group, &own);
    CHECK_EQ(length, count);
    for (int i = 0; i < count; i++) ranks[i] = i;
    MPI_Group_translate_ranks(group, count, ranks, world, in_world);
    for (int i = 0; i < count; i++) {
        CHECK_EQ(in_world[i], first + i * step);
        if (in_world[i] == rank) due = i;
    }
    CHECK_EQ(own, due);
    MPI_Group_free(&group), MPI_Group_free(&world);
    CHECK(group == MPI_GROUP_NULL);
}

/* As `check_group`, for the processes that the ranks of `comm` really reach. Frees the communicator. */
static void check_peers(MPI_Comm comm, int first, int step, int count) {
    int is_inter, peers[MOST];
    MPI_Group group;
    MPI_Comm_test_inter(comm, &is_inter);
    (is_inter ? MPI_Comm_remote_group : MPI_Comm_group)(comm, &group);
    check_group(group, first, step, count);
    MPI_Allgather(&rank, 1, MPI_INT, peers, 1, MPI_INT, comm);
    for (int i = 0; i < count; i++) CHECK_EQ(peers[i], first + i * step);
    MPI_Request sends[MOST];
    for (int i = 0; i < count; i++) MPI_Isend(&rank, 1, MPI_INT, i, 0, comm, &sends[i]);
    for (int i = 0; i < count; i++) {
        MPI_Status status;
        MPI_Recv(peers, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &status);
        CHECK_EQ(peers[0], first + status.MPI_SOURCE * step);
    }
    MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
    MPI_Comm_free(&comm);
    CHECK(comm == MPI_COMM_NULL);
}

/* How many ranks have the given parity, and the last of them. */
static int count_of(int parity) { return (size + 1 - parity) / 2; }
static int last_of(int parity) { return parity + 2 * (count_of(parity) - 1); }

static MPI_Group range(MPI_Comm comm, int first, int last, int step) {
    MPI_Group whole, part;
    MPI_Comm_group(comm, &whole);
    MPI_Group_range_incl(whole, 1, (int[][3]){{first, last, step}}, &part);
    MPI_Group_free(&whole);
    return part;
}

static void group_operations(void) {
    MPI_Group world = range(WORLD, 0, size - 1, 1), evens = range(WORLD, 0, size - 1, 2);
    MPI_Group reversed = range(WORLD, size - 1, 0, -1), made;
    int result, translated[2];
    MPI_Group_difference(reversed, evens, &made), check_group(made, last_of(1), -2, count_of(1));
    MPI_Group_intersection(reversed, evens, &made), check_group(made, last_of(0), -2, count_of(0));
    MPI_Group_range_excl(world, 1, (int[][3]){{0, size - 1, 2}}, &made), check_group(made, 1, 2, count_of(1));
    MPI_Group_excl(world, 1, (int[]){0}, &made), check_group(made, 1, 1, size - 1);
    MPI_Group_incl(reversed, 1, (int[]){0}, &made), check_group(made, size - 1, 1, 1);
    MPI_Group_incl(world, 0, translated, &made);
    CHECK(made == MPI_GROUP_EMPTY);
    MPI_Group_translate_ranks(world, 2, (int[]){0, MPI_PROC_NULL}, made, translated);
    CHECK(translated[0] == MPI_UNDEFINED && translated[1] == MPI_PROC_NULL);

    MPI_Group_union(evens, world, &made);
    MPI_Group_rank(made, &result);
    CHECK_EQ(result, rank / 2 + rank % 2 * count_of(0));
    MPI_Group_compare(made, world, &result);
    CHECK_EQ(result, size > 2 ? MPI_SIMILAR : MPI_IDENT);
    MPI_Group_compare(evens, world, &result);
    CHECK_EQ(result, size > 1 ? MPI_UNEQUAL : MPI_IDENT);
    MPI_Group_free(&made), MPI_Group_free(&world), MPI_Group_free(&evens), MPI_Group_free(&reversed);
}

static void split_orders_by_key_and_then_by_rank(void) {
    MPI_Comm made;
    int parity = rank % 2, result;
    MPI_Comm_split(WORLD, 1000 * parity, -rank, &made), check_peers(made, last_of(parity), -2, count_of(parity));
    MPI_Comm_split(WORLD, rank == 0 ? MPI_UNDEFINED : 7, 0, &made);
    if (rank == 0) CHECK(made == MPI_COMM_NULL);
    else check_peers(made, 1, 1, size - 1);
    MPI_Comm_split(WORLD, 0, -rank, &made);
    MPI_Comm_compare(made, WORLD, &result);
    CHECK_EQ(result, size > 1 ? MPI_SIMILAR : MPI_CONGRUENT);
    MPI_Comm_compare(made, made, &result);
    CHECK_EQ(result, MPI_IDENT);
    MPI_Comm_free(&made);
}

static void split_by_what_ranks_share(void) {
    MPI_Comm made;
    MPI_Info info;
    int length = 0;
    MPI_Comm_split_type(WORLD, rank == 1 ? MPI_UNDEFINED : MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made);
    CHECK((made == MPI_COMM_NULL) == (rank == 1));
    if (rank != 1) MPI_Comm_free(&made);
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_hw_resource_type", "mpi_shared_memory");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, -rank, info, &made), check_peers(made, size - 1, -1, size);
    MPI_Info_set(info, "mpi_hw_resource_type", "no such part");
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_GUIDED, 0, info, &made);
    CHECK(made == MPI_COMM_NULL);
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_HW_UNGUIDED, 0, info, &made);
    if (made != MPI_COMM_NULL) {
        CHECK(strcmp(value_of(info, "mpi_hw_resource_type"), "no such part"));
        MPI_Comm_size(made, &length), MPI_Comm_free(&made);
    }
    CHECK(length < size);
    MPI_Info_free(&info);
#ifdef OPEN_MPI
    for (int kind = OMPI_COMM_TYPE_HWTHREAD; kind <= OMPI_COMM_TYPE_CLUSTER; kind++) {
        MPI_Comm_split_type(WORLD, rank == 1 ? MPI_UNDEFINED : kind, 0, MPI_INFO_NULL, &made);
        CHECK((made == MPI_COMM_NULL) == (rank == 1));
        if (rank == 1) continue;
        MPI_Comm_size(made, &length), MPI_Comm_free(&made);
        if (kind == OMPI_COMM_TYPE_CLUSTER) CHECK_EQ(length, size > 1 ? size - 1 : 1);
    }
#endif
}

static void create_from_disjoint_groups_and_among_the_members(void) {
    int parity = rank % 2;
    MPI_Group ours = range(WORLD, last_of(parity), parity, -2);
    MPI_Comm made, again;
    MPI_Comm_create(WORLD, ours, &made), check_peers(made, last_of(parity), -2, count_of(parity));
    if (parity == 0) {
        MPI_Comm_create_group(WORLD, ours, 3, &made);
        MPI_Comm_create_group(WORLD, ours, 3, &again);
        check_peers(made, last_of(0), -2, count_of(0)), check_peers(again, last_of(0), -2, count_of(0));
    }
    MPI_Comm_create(WORLD, MPI_GROUP_EMPTY, &made);
    CHECK(made == MPI_COMM_NULL);
    MPI_Group_free(&ours);
}

static void ten_idups_give_communicators_whose_messages_never_mix(void) {
    enum { N = 10 };
    MPI_Comm made[N];
    MPI_Request requests[N];
    int numbers[N], got, result;
    for (int i = 0; i < N; i++) MPI_Comm_idup(WORLD, &made[i], &requests[i]);
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < N; i++) numbers[i] = i, MPI_Isend(&numbers[i], 1, MPI_INT, next, 0, made[i], &requests[i]);
    for (int i = N - 1; i >= 0; i--) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, made[i], MPI_STATUS_IGNORE);
        MPI_Comm_compare(made[i], WORLD, &result);
        CHECK(got == i && result == MPI_CONGRUENT);
        MPI_Comm_free(&made[i]);
    }
    MPI_Waitall(N, requests, MPI_STATUSES_IGNORE);
}

/* The even ranks and the odd, each led by its last. Others pass nonsense for what only leaders use. */
static MPI_Comm evens_and_odds(void) {
    MPI_Comm half, both;
    int parity = rank % 2, is_leader = rank == last_of(parity);
    MPI_Comm_split(WORLD, parity, 0, &half);
    MPI_Intercomm_create(half, count_of(parity) - 1, is_leader ? WORLD : MPI_COMM_NULL,
                         is_leader ? last_of(!parity) : -77, 9, &both);
    MPI_Comm_free(&half);
    return both;
}

static void intercommunicator_is_duplicated_split_and_cut(void) {
    if (size == 1) return;
    MPI_Comm both = evens_and_odds(), made;
    int far = !(rank % 2), number;
    MPI_Comm_remote_size(both, &number);
    CHECK(number == count_of(far) && rank_in(both) == rank / 2);
    MPI_Comm_dup(both, &made);
    MPI_Comm_compare(both, made, &number);
    CHECK_EQ(number, MPI_CONGRUENT);
    check_peers(made, far, 2, count_of(far));
    MPI_Comm_split(both, 4, -rank, &made), check_peers(made, last_of(far), -2, count_of(far));
    MPI_Comm_split_type(both, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made);
    check_peers(made, far, 2, count_of(far));

    /* Rank 2 has a colour that the other side lacks. */
    MPI_Comm_split(both, rank < 2 ? 0 : rank == 2 ? 1 : MPI_UNDEFINED, 0, &made);
    if (rank < 2) check_peers(made, far, 1, 1);
    else CHECK(made == MPI_COMM_NULL);

    MPI_Group part = far ? range(both, count_of(0) - 1, 0, -1) : range(both, 0, 0, 1);
    MPI_Comm_create(both, part, &made);
    if (far) check_peers(made, 1, 1, 1);
    else if (rank == 1) check_peers(made, last_of(0), -2, count_of(0));
    else CHECK(made == MPI_COMM_NULL);
    MPI_Group_free(&part), MPI_Comm_free(&both);
}

static void merge_puts_the_high_side_last(void) {
    if (size == 1) return;
    MPI_Comm both = evens_and_odds(), merged;
    for (int high = 0; high < 2; high++) {
        int sum;
        MPI_Intercomm_merge(both, rank % 2 == high ? 5 : 0, &merged);
        CHECK_EQ(rank_in(merged), rank / 2 + (rank % 2 == high ? count_of(!high) : 0));
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, merged);
        CHECK_EQ(sum, size * (size - 1) / 2);
        MPI_Comm_free(&merged);
    }
    MPI_Comm_free(&both);
}

static void rest_of_a_split_merge_in_one_order_though_both_are_high(void) {
    if (size < 4) return;
    MPI_Comm both = evens_and_odds(), rest, merged;
    int claimed[MOST], length;
    MPI_Comm_split(both, rank_in(both) == 0 ? MPI_UNDEFINED : 0, 0, &rest);
    MPI_Comm_free(&both);
    CHECK((rest == MPI_COMM_NULL) == (rank < 2));
    if (rank < 2) return;
    MPI_Intercomm_merge(rest, 1, &merged);
    MPI_Comm_size(merged, &length);
    CHECK_EQ(length, size - 2);
    MPI_Allgather(&(int){rank_in(merged)}, 1, MPI_INT, claimed, 1, MPI_INT, merged);
    for (int i = 0; i < length; i++) CHECK_EQ(claimed[i], i);
    MPI_Comm_free(&rest), MPI_Comm_free(&merged);
}

static void intercommunicator_is_used_at_once_and_freed_many_times(void) {
    for (int round = 0; size > 1 && round < 200; round++) {
        MPI_Comm both = evens_and_odds();
        int far = !(rank % 2), out[MOST], in[MOST];
        for (int j = 0; j < count_of(far); j++) out[j] = (round * MOST + rank) * MOST + j;
        MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, both);
        for (int j = 0; j < count_of(far); j++) CHECK_EQ(in[j], (round * MOST + 2 * j + far) * MOST + rank / 2);
        MPI_Comm_free(&both);
    }
}

MAIN(CASE(group_operations),
     CASE(split_orders_by_key_and_then_by_rank),
     CASE(split_by_what_ranks_share),
     CASE(create_from_disjoint_groups_and_among_the_members),
     CASE(ten_idups_give_communicators_whose_messages_never_mix),
     CASE(intercommunicator_is_duplicated_split_and_cut),
     CASE(merge_puts_the_high_side_last),
     CASE(rest_of_a_split_merge_in_one_order_though_both_are_high),
     CASE(intercommunicator_is_used_at_once_and_freed_many_times))
