/* Drawn cases of one-sided accesses, each to the next rank. The operation is ACCESS_SYNCHRONIZATION_FLAVOR. */

static MPI_Win drawn_window;
static MPI_Group origin_group, target_group;
static char *window_memory;
static enum { FENCE, PSCW, LOCK, FLUSH, FLUSH_LOCAL, REQUEST } synchronization;

static int is_passive(void) { return synchronization >= LOCK; }

/* In a passive epoch, this orders a rank's own loads and stores against the accesses of the others. */
static void meet(void) {
    if (synchronization == LOCK) MPI_Win_lock(MPI_LOCK_SHARED, rank, MPI_MODE_NOCHECK, drawn_window);
    MPI_Win_sync(drawn_window);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_sync(drawn_window);
    if (synchronization == LOCK) MPI_Win_unlock(rank, drawn_window);
}

static void in_an_epoch(void (*access)(int index)) {
    if (synchronization == FENCE) MPI_Win_fence(MPI_MODE_NOPRECEDE, drawn_window);
    if (synchronization == PSCW) MPI_Win_post(origin_group, 0, drawn_window), MPI_Win_start(target_group, 0, drawn_window);
    if (synchronization == LOCK) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, next_rank, 0, drawn_window);
    for (int i = 0; i < drawn.in_flight; i++) {
        access(i);
        if (synchronization == FLUSH_LOCAL) MPI_Win_flush_local(next_rank, drawn_window);
    }
    compute_beside(drawn.in_flight * drawn.bytes);
    if (synchronization == REQUEST) MPI_Waitall(drawn.in_flight, requests, MPI_STATUSES_IGNORE);
    if (synchronization == FENCE) MPI_Win_fence(MPI_MODE_NOSUCCEED, drawn_window);
    if (synchronization == PSCW) MPI_Win_complete(drawn_window), MPI_Win_wait(drawn_window);
    if (synchronization == LOCK) MPI_Win_unlock(next_rank, drawn_window);
    if (synchronization >= FLUSH) MPI_Win_flush(next_rank, drawn_window);
}

#define ACCESS(buffer, index) slot(buffer, index), type_count, type, next_rank, index * slot_bytes, type_count, type

static void put_slot(int i) {
    if (synchronization == REQUEST) MPI_Rput(ACCESS(sent, i), drawn_window, &requests[i]);
    else MPI_Put(ACCESS(sent, i), drawn_window);
}

static void get_slot(int i) {
    if (synchronization == REQUEST) MPI_Rget(ACCESS(received, i), drawn_window, &requests[i]);
    else MPI_Get(ACCESS(received, i), drawn_window);
}

static void add_slot(int i) {
    if (synchronization == REQUEST) MPI_Raccumulate(ACCESS(sent, i), MPI_SUM, drawn_window, &requests[i]);
    else MPI_Accumulate(ACCESS(sent, i), MPI_SUM, drawn_window);
}

/* All ranks count on one word of rank 0. */
static void count_once(void) {
    static const long one = 1;
    long *before = (long *)received;
    if (is_checking) memset(window_memory, 0, sizeof(long)), meet();
    for (int i = 0; i < drawn.in_flight; i++) MPI_Fetch_and_op(&one, before + i, MPI_LONG, 0, 0, MPI_SUM, drawn_window);
    MPI_Win_flush(0, drawn_window);
    touch(received, drawn.in_flight * sizeof(long));
    if (!is_checking) return;
    meet();
    require(rank != 0 || *(long *)window_memory == size * drawn.in_flight, "wrong result");
    meet();
}

/* With passive synchronization, barriers tell the target when to read, and the origin when to write again. */
static void window_put_once(void) {
    produce_all(sent, drawn.in_flight);
    if (is_passive()) meet();
    in_an_epoch(put_slot);
    if (is_passive()) meet();
    consume_all(window_memory, previous_rank, drawn.in_flight);
}

/* A passive target does not know when it is read, so its data stays as it is. */
static void window_get_once(void) {
    if (is_checking || !is_passive()) produce_all(window_memory, drawn.in_flight);
    if (is_checking && is_passive()) meet();
    in_an_epoch(get_slot);
    consume_all(received, next_rank, drawn.in_flight);
    if (is_checking && is_passive()) meet();
}

static void accumulate_once(void) {
    long doubles = (long)drawn.in_flight * type_count;
    write_all((double *)sent, doubles, rank + 1);
    if (is_checking) write_all((double *)window_memory, doubles, generation);
    if (is_passive()) meet();
    in_an_epoch(add_slot);
    if (is_passive()) meet();
    if (is_checking) read_all((double *)window_memory, doubles, generation + previous_rank + 1);
    else touch(window_memory, doubles * sizeof(double));
}

static MPI_Group group_of(int member) {
    MPI_Group world, one;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    MPI_Group_incl(world, 1, &member, &one);
    MPI_Group_free(&world);
    return one;
}

static void open_windows(void) {
    make_datatype(2);
    make_buffers(drawn.in_flight);
    MPI_Aint bytes = drawn.in_flight * slot_bytes;
    if (operation_has("_created"))
        MPI_Win_create(window_memory = allocate(bytes), bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &drawn_window);
    else /* MPICH misplaces the parts of a window whose size is not a multiple of 16. */
        MPI_Win_allocate((bytes + 15) / 16 * 16, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window_memory, &drawn_window);
    memset(window_memory, 0, bytes);
    synchronization = operation_has("_fence_")     ? FENCE
                      : operation_has("_pscw_")    ? PSCW
                      : operation_has("_lock_")    ? LOCK
                      : operation_has("_local_")   ? FLUSH_LOCAL
                      : operation_has("_request_") ? REQUEST
                                                   : FLUSH;
    origin_group = group_of(previous_rank), target_group = group_of(next_rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (synchronization >= FLUSH) MPI_Win_lock_all(0, drawn_window);
}

static void close_windows(void) {
    if (synchronization >= FLUSH) MPI_Win_unlock_all(drawn_window);
    MPI_Win_free(&drawn_window);
    MPI_Group_free(&origin_group), MPI_Group_free(&target_group);
    if (operation_has("_created")) free(window_memory);
}

static const struct operation windows[] = {
    {"put_", window_put_once}, {"get_", window_get_once}, {"add_", accumulate_once}, {"count_", count_once}, {NULL, NULL}};
