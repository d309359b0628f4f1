/* One-sided communication, on each kind of window. */
#define _POSIX_C_SOURCE 200809L
#include <time.h>

#include "refused.h"

enum flavor { CREATED, ALLOCATED, DYNAMIC, FLAVORS };
enum { CELLS = 64, ROUNDS = 40 };

/* Zeroed longs on every rank. */
struct window {
    MPI_Win win;
    enum flavor flavor;
    long *cells;
    MPI_Aint *starts; /* of each rank's cells, in a dynamic one */
};

static struct window make(enum flavor flavor, size_t cells) {
    struct window made = {.flavor = flavor};
    MPI_Aint bytes = (MPI_Aint)(cells * sizeof(long)), start = 0;
    if (flavor == ALLOCATED)
        MPI_Win_allocate(bytes, sizeof(long), MPI_INFO_NULL, WORLD, &made.cells, &made.win);
    else
        made.cells = (long *)blank(bytes);
    if (flavor == CREATED) MPI_Win_create(made.cells, bytes, sizeof(long), MPI_INFO_NULL, WORLD, &made.win);
    if (flavor == DYNAMIC) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &made.win);
        MPI_Win_attach(made.win, made.cells, bytes);
        MPI_Get_address(made.cells, &start);
    }
    memset(made.cells, 0, bytes);
    made.starts = (MPI_Aint *)blank(size * sizeof start);
    MPI_Allgather(&start, 1, MPI_AINT, made.starts, 1, MPI_AINT, WORLD);
    return made;
}

static MPI_Aint cell(const struct window *window, int owner, int index) {
    return window->flavor == DYNAMIC ? window->starts[owner] + index * (MPI_Aint)sizeof(long) : index;
}

static void unmake(struct window *window) {
    MPI_Barrier(WORLD);
    if (window->flavor == DYNAMIC) MPI_Win_detach(window->win, window->cells);
    MPI_Win_free(&window->win);
    CHECK(window->win == MPI_WIN_NULL);
    if (window->flavor != ALLOCATED) free(window->cells);
    free(window->starts);
}

static void on_each_flavor(void (*test)(const struct window *), size_t cells) {
    for (enum flavor flavor = CREATED; flavor < FLAVORS; flavor++) {
        struct window window = make(flavor, cells);
        test(&window);
        unmake(&window);
    }
}

#define ON_EACH_FLAVOR(name, cells)                            \
    static void name##_on(const struct window *w);             \
    static void name(void) { on_each_flavor(name##_on, cells); } \
    static void name##_on(const struct window *w)

/* A rank's own cell, once all passive epochs have ended. */
static long settled(const struct window *w, int index) {
    MPI_Barrier(WORLD);
    MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, w->win);
    long value = w->cells[index];
    MPI_Win_unlock(rank, w->win);
    return value;
}

ON_EACH_FLAVOR(fences_complete_puts_and_gets_of_every_length, LONG_BYTES / sizeof(long) + 1) {
    const int lengths[] = {0, 1, 8, 100, 9000, LONG_BYTES};
    for (int i = 0; i < LENGTH(lengths); i++) {
        int bytes = lengths[i];
        char *sent = filled(bytes, rank + i), *back = blank(bytes);
        MPI_Win_fence(MPI_MODE_NOPRECEDE, w->win);
        MPI_Put(sent, bytes, MPI_BYTE, next, cell(w, next, 0), bytes, MPI_BYTE, w->win);
        MPI_Put(sent, bytes, MPI_BYTE, MPI_PROC_NULL, 0, bytes, MPI_BYTE, w->win);
        MPI_Win_fence(0, w->win);
        CHECK(holds(w->cells, bytes, prev + i) && ((char *)w->cells)[bytes] == 0);
        MPI_Get(back, bytes, MPI_BYTE, next, cell(w, next, 0), bytes, MPI_BYTE, w->win);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, w->win);
        CHECK(holds(back, bytes, rank + i) && back[bytes] == 0);
        free(sent), free(back);
    }
}

static MPI_Datatype every(int stride, int count) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, MPI_LONG, &type);
    MPI_Type_commit(&type);
    return type;
}

ON_EACH_FLAVOR(gaps_on_either_side_are_left_alone, 3 * 5000) {
    enum { COUNT = 5000 };
    static long sent[2 * COUNT], back[2 * COUNT];
    for (int i = 0; i < 2 * COUNT; i++) sent[i] = i + rank, back[i] = -1;
    MPI_Datatype second = every(2, COUNT), third = every(3, COUNT);
    MPI_Win_fence(0, w->win);
    MPI_Put(sent, 1, second, next, cell(w, next, 0), 1, third, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Accumulate(sent, COUNT, MPI_LONG, next, cell(w, next, 0), 1, third, MPI_SUM, w->win);
    MPI_Win_fence(0, w->win);
    MPI_Get(back, 1, second, next, cell(w, next, 0), 1, third, w->win);
    MPI_Type_free(&second), MPI_Type_free(&third);
    MPI_Win_fence(0, w->win);
    for (int i = 0; i < 3 * COUNT; i++) CHECK_EQ(w->cells[i], i % 3 ? 0 : i + 2 * prev);
    for (int i = 0; i < 2 * COUNT; i++) CHECK_EQ(back[i], i % 2 ? -1 : i / 2 * 3 + 2 * rank);
}

static MPI_Group only(int member) {
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

ON_EACH_FLAVOR(start_waits_for_the_post_and_wait_for_the_completion, CELLS) {
    MPI_Group origins = only(prev), targets = only(next);
    for (long round = 1; round <= ROUNDS; round++) {
        w->cells[0] = -1;
        MPI_Win_post(origins, 0, w->win);
        MPI_Win_start(targets, 0, w->win);
        MPI_Put(&round, 1, MPI_LONG, next, cell(w, next, 0), 1, MPI_LONG, w->win);
        MPI_Win_complete(w->win);
        if (round % 2) MPI_Win_wait(w->win);
        for (int has_ended = round % 2; !has_ended;) MPI_Win_test(w->win, &has_ended);
        CHECK_EQ(w->cells[0], round);
    }
    MPI_Group_free(&origins), MPI_Group_free(&targets);
}

ON_EACH_FLAVOR(exclusive_lock_keeps_a_plain_counter_exact, CELLS) {
    for (int round = 0; round < ROUNDS; round++) {
        long value;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        MPI_Get(&value, 1, MPI_LONG, 0, cell(w, 0, 1), 1, MPI_LONG, w->win);
        MPI_Win_flush(0, w->win);
        value++;
        MPI_Put(&value, 1, MPI_LONG, 0, cell(w, 0, 1), 1, MPI_LONG, w->win);
        MPI_Win_unlock(0, w->win);
    }
    CHECK_EQ(settled(w, 1), rank ? 0 : size * ROUNDS);
}

/* The target's additions to its own memory take a different path from those of the other ranks. */
ON_EACH_FLAVOR(atomic_accesses_of_every_kind_keep_one_counter_exact, CELLS) {
    const long one = 1;
    MPI_Aint counter = cell(w, 0, 2);
    MPI_Win_lock_all(0, w->win);
    for (long round = 0, last = -1, seen; round < ROUNDS; round++, last = seen) {
        MPI_Accumulate(&one, 1, MPI_LONG, 0, counter, 1, MPI_LONG, MPI_SUM, w->win);
        MPI_Fetch_and_op(&one, &seen, MPI_LONG, 0, counter, MPI_SUM, w->win);
        MPI_Win_flush(0, w->win);
        CHECK(seen > last + 1);
        for (long expected = -1; expected != seen;) {
            expected = seen;
            long more = expected + 1;
            MPI_Compare_and_swap(&more, &expected, &seen, MPI_LONG, 0, counter, w->win);
            MPI_Win_flush_all(w->win);
        }
    }
    MPI_Win_unlock_all(w->win);
    CHECK_EQ(settled(w, 2), rank ? 0 : 3 * size * ROUNDS);
}

ON_EACH_FLAVOR(accumulates_of_one_origin_keep_their_order_and_requests_end_them, 4000) {
    enum { COUNT = 4000 };
    static long many[COUNT], found[COUNT];
    long two = 2, got = 0;
    for (int i = 0; i < COUNT; i++) many[i] = i + 5;
    MPI_Aint start = cell(w, next, 0);
    MPI_Request requests[3];
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, w->win);
    MPI_Raccumulate(many, COUNT, MPI_LONG, next, start, COUNT, MPI_LONG, MPI_REPLACE, w->win, requests);
    MPI_Accumulate(&two, 1, MPI_LONG, next, start, 1, MPI_LONG, MPI_PROD, w->win);
    MPI_Rget_accumulate(NULL, 0, MPI_DATATYPE_NULL, found, COUNT, MPI_LONG, next, start, COUNT, MPI_LONG,
                        MPI_NO_OP, w->win, requests + 1);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < COUNT; i++) CHECK_EQ(found[i], i ? i + 5 : 10);
    MPI_Win_flush(next, w->win);
    MPI_Rput(&two, 1, MPI_LONG, next, start, 1, MPI_LONG, w->win, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Win_flush(next, w->win);
    MPI_Rget(&got, 1, MPI_LONG, next, start, 1, MPI_LONG, w->win, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    CHECK_EQ(got, 2);
    MPI_Win_unlock(next, w->win);
}

static void shared_window_is_one_piece_in_the_order_of_the_ranks(void) {
    MPI_Comm host;
    MPI_Win win;
    int *mine, *theirs, unit, place, count;
    MPI_Aint bytes;
    MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place), MPI_Comm_size(host, &count);
    MPI_Win_allocate_shared((place + 1) * sizeof(int), sizeof(int), MPI_INFO_NULL, host, &mine, &win);
    for (int i = 0; i <= place; i++) mine[i] = place;
    MPI_Win_fence(0, win);
    for (int owner = 0; owner < count; owner++) {
        MPI_Win_shared_query(win, owner, &bytes, &unit, &theirs);
        CHECK_EQ(bytes, (owner + 1) * sizeof(int));
        CHECK_EQ(theirs - mine, owner * (owner + 1) / 2 - place * (place + 1) / 2);
        CHECK(unit == sizeof(int) && theirs[owner] == owner);
    }
    MPI_Win_free(&win), MPI_Comm_free(&host);
}

ON_EACH_FLAVOR(window_describes_itself, CELLS) {
    const int flavors[] = {MPI_WIN_FLAVOR_CREATE, MPI_WIN_FLAVOR_ALLOCATE, MPI_WIN_FLAVOR_DYNAMIC};
    int *number, found, length;
    MPI_Aint *bytes;
    void *start;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Win_get_attr(w->win, MPI_WIN_CREATE_FLAVOR, &number, &found);
    CHECK(found && *number == flavors[w->flavor]);
    MPI_Win_get_attr(w->win, MPI_WIN_BASE, &start, &found);
    CHECK(found && start == (w->flavor == DYNAMIC ? MPI_BOTTOM : w->cells));
    MPI_Win_get_attr(w->win, MPI_WIN_SIZE, &bytes, &found);
    CHECK_EQ(*bytes, w->flavor == DYNAMIC ? 0 : CELLS * sizeof(long));
    MPI_Win_set_name(w->win, "grid"), MPI_Win_get_name(w->win, name, &length);
    CHECK_TEXT(name, "grid");
}

#ifndef OTHER_MPI
/* The target leaves its loop only if the origin's whole epoch has ended, and a second has begun. */
ON_EACH_FLAVOR(passive_epoch_ends_while_the_target_makes_no_call, CELLS) {
    long one = 1, old;
    MPI_Datatype gapped = every(2, 2);
    if (rank == size - 1) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w->win);
        MPI_Put((long[]){7, 8}, 2, MPI_LONG, 0, cell(w, 0, 1), 1, gapped, w->win);
        MPI_Put(&one, 1, MPI_LONG, 0, cell(w, 0, 2), 1, MPI_LONG, w->win);
        MPI_Win_unlock(0, w->win);
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
        MPI_Fetch_and_op(&one, &old, MPI_LONG, 0, cell(w, 0, 0), MPI_SUM, w->win);
        MPI_Win_unlock(0, w->win);
    }
    if (rank == 0) {
        while (!__atomic_load_n(w->cells, __ATOMIC_ACQUIRE))
            nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
        CHECK(w->cells[1] == 7 && w->cells[2] == 1 && w->cells[3] == 8);
    }
    MPI_Type_free(&gapped);
}

ON_EACH_FLAVOR(messages_move_while_a_rank_polls_a_window, CELLS) {
    long one = 1, flag = 0;
    MPI_Request request;
    if (size == 1) return;
    if (rank == 0) MPI_Irecv(NULL, 0, MPI_INT, 1, 0, WORLD, &request);
    if (rank == 1) nanosleep(&(struct timespec){.tv_nsec = 5000000}, NULL), MPI_Ssend(NULL, 0, MPI_INT, 0, 0, WORLD);
    while (rank < 2 && !flag) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w->win);
        MPI_Fetch_and_op(&one, &flag, MPI_LONG, 0, cell(w, 0, 0), rank ? MPI_REPLACE : MPI_NO_OP, w->win);
        MPI_Win_unlock(0, w->win);
    }
    if (rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

ON_EACH_FLAVOR(mistakes_are_named_and_touch_nothing, CELLS) {
    long two[2] = {1, 2};
    MPI_Win win = w->win;
    MPI_Aint first = cell(w, next, 0), last = cell(w, next, CELLS - 1);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    REFUSED(MPI_ERR_RMA_SYNC, "8 bytes", MPI_Put(two, 1, MPI_LONG, next, first, 1, MPI_LONG, win));
    REFUSED(MPI_ERR_RMA_SYNC, "", MPI_Win_unlock(next, win));
    REFUSED(MPI_ERR_RMA_SYNC, "", MPI_Win_flush(next, win));
    REFUSED(MPI_ERR_RMA_SYNC, "", MPI_Win_complete(win));
    REFUSED(MPI_ERR_RMA_SYNC, "", MPI_Win_wait(win));
    REFUSED(MPI_ERR_LOCKTYPE, "977", MPI_Win_lock(977, next, 0, win));
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win);
    REFUSED(MPI_ERR_RMA_SYNC, "", MPI_Win_lock(MPI_LOCK_SHARED, next, 0, win));
    REFUSED(MPI_ERR_RMA_SYNC, "", MPI_Win_fence(0, win));
    REFUSED(MPI_ERR_RMA_SYNC, "", MPI_Win_free(&win));
    REFUSED(MPI_ERR_RANK, "977", MPI_Put(two, 1, MPI_LONG, 977, first, 1, MPI_LONG, win));
    REFUSED(MPI_ERR_OP, "", MPI_Accumulate(two, 1, MPI_DOUBLE, next, first, 1, MPI_DOUBLE, MPI_BAND, win));
    if (w->flavor == DYNAMIC) {
        REFUSED(MPI_ERR_RMA_RANGE, "-1", MPI_Put(two, 1, MPI_LONG, next, -1, 1, MPI_LONG, win));
        /* Only the target knows what is attached. */
        CHECK_EQ(MPI_Put(two, 2, MPI_LONG, next, last, 2, MPI_LONG, win), MPI_SUCCESS);
        REFUSED(MPI_ERR_RMA_RANGE, "16 bytes", MPI_Win_flush(next, win));
        REFUSED(MPI_ERR_RMA_ATTACH, "", MPI_Win_attach(win, w->cells + 1, 8));
    } else {
        REFUSED(MPI_ERR_RMA_RANGE, "16 bytes at offset 504", MPI_Put(two, 2, MPI_LONG, next, last, 2, MPI_LONG, win));
        REFUSED(MPI_ERR_RMA_RANGE, "offset 512", MPI_Get(two, 1, MPI_LONG, next, CELLS, 1, MPI_LONG, win));
        REFUSED(MPI_ERR_RMA_FLAVOR, "", MPI_Win_attach(win, two, 8));
    }
    CHECK_EQ(MPI_Win_unlock(next, win), MPI_SUCCESS);
    CHECK(settled(w, 0) == 0 && settled(w, CELLS - 1) == 0 && two[0] == 1);
}

/* Each rank is now in MPI and now outside, so that its origins' packets are applied, withdrawn, or a part of each. */
ON_EACH_FLAVOR(accesses_are_made_once_whether_or_not_the_target_attends, 20000) {
    enum { LONGEST = 20000, TURNS = 1500 };
    static long ones[LONGEST], expected[LONGEST], found[LONGEST];
    unsigned state = rank + 1;
    for (int i = 0; i < LONGEST; i++) ones[i] = 1, expected[i] = 0;
    MPI_Win_lock_all(0, w->win);
    for (int turn = 0; turn < TURNS; turn++) {
        state = state * 1664525 + 1013904223;
        int count = 1 + (state >> 8) % (turn % 16 ? 40 : LONGEST), first = (state >> 12) % (LONGEST - count + 1);
        long before;
        MPI_Accumulate(ones, count, MPI_LONG, next, cell(w, next, first), count, MPI_LONG, MPI_SUM, w->win);
        for (int i = first; i < first + count; i++) expected[i]++;
        MPI_Fetch_and_op(ones, &before, MPI_LONG, next, cell(w, next, first), MPI_SUM, w->win);
        MPI_Win_flush(next, w->win);
        CHECK_EQ(before, expected[first]++);
        MPI_Get(found, count, MPI_LONG, next, cell(w, next, first), count, MPI_LONG, w->win);
        MPI_Win_flush_local(next, w->win);
        CHECK(!memcmp(found, expected + first, count * sizeof(long)));
        for (double end = MPI_Wtime() + (state >> 28) * 1e-6 * (turn / 100 % 2); MPI_Wtime() < end;) continue;
    }
    MPI_Win_unlock_all(w->win);
}

ON_EACH_FLAVOR(buffer_may_change_once_its_access_is_locally_complete, 4000) {
    static long sent[1000];
    MPI_Win_lock_all(0, w->win);
    for (int count = 1, first = 0; count <= 1000; first += 2 * count, count *= 10) {
        MPI_Request request;
        for (int i = 0; i < count; i++) sent[i] = first + i;
        MPI_Put(sent, count, MPI_LONG, next, cell(w, next, first), count, MPI_LONG, w->win);
        MPI_Win_flush_local_all(w->win);
        for (int i = 0; i < count; i++) sent[i] = first + count + i;
        MPI_Rput(sent, count, MPI_LONG, next, cell(w, next, first + count), count, MPI_LONG, w->win, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        memset(sent, -1, sizeof sent);
    }
    MPI_Win_unlock_all(w->win);
    CHECK_EQ(settled(w, 2221), 2221);
    for (int i = 0; i < 2222; i++) CHECK_EQ(w->cells[i], i);
}

static void freed_window_is_refused(void) {
    struct window window = make(ALLOCATED, CELLS);
    MPI_Win stale = window.win;
    unmake(&window);
    errors_return();
    REFUSED(MPI_ERR_WIN, "freed", MPI_Put(&rank, 1, MPI_INT, 0, 0, 1, MPI_INT, stale));
}
#define BEYOND_THE_STANDARD                                                                              \
    CASE(passive_epoch_ends_while_the_target_makes_no_call), CASE(mistakes_are_named_and_touch_nothing), \
        CASE(messages_move_while_a_rank_polls_a_window), CASE(freed_window_is_refused),                    \
        CASE(accesses_are_made_once_whether_or_not_the_target_attends),                                  \
        CASE(buffer_may_change_once_its_access_is_locally_complete)
#else
#define BEYOND_THE_STANDARD
#endif

MAIN(CASE(fences_complete_puts_and_gets_of_every_length), CASE(gaps_on_either_side_are_left_alone),
     CASE(start_waits_for_the_post_and_wait_for_the_completion),
     CASE(exclusive_lock_keeps_a_plain_counter_exact),
     CASE(atomic_accesses_of_every_kind_keep_one_counter_exact),
     CASE(accumulates_of_one_origin_keep_their_order_and_requests_end_them),
     CASE(shared_window_is_one_piece_in_the_order_of_the_ranks), CASE(window_describes_itself),
     BEYOND_THE_STANDARD)
