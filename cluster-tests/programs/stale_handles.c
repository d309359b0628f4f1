/* Copies of freed handles, used after other objects have been made. */
#include <unistd.h>

#include "refused.h"

static int number, flag;
static char bytes[8];

/* Makes and frees objects in `it`. A copy of the first is refused by `use` while each later one lives. */
#define STALE(Type, class, make, use, end)             \
    do {                                               \
        Type it, stale, live;                          \
        errors_return();                               \
        make, stale = it, end;                         \
        for (int round = 0; round < 20; round++) {     \
            make, live = it, it = stale;               \
            CHECK(live != stale);                      \
            CHECK_EQ(class_of(use), class);            \
            it = live;                                 \
            CHECK_EQ(use, MPI_SUCCESS);                \
            end;                                       \
        }                                              \
    } while (0)

static void add(void *in, void *inout, int *count, MPI_Datatype *type) { (void)in, (void)inout, (void)count, (void)type; }

static void communicator(void) {
    STALE(MPI_Comm, MPI_ERR_COMM, MPI_Comm_dup(WORLD, &it), MPI_Comm_size(it, &number), MPI_Comm_free(&it));
}

static void group(void) {
    STALE(MPI_Group, MPI_ERR_GROUP, MPI_Comm_group(WORLD, &it), MPI_Group_size(it, &number), MPI_Group_free(&it));
}

static void datatype(void) {
    STALE(MPI_Datatype, MPI_ERR_TYPE, MPI_Type_contiguous(2, MPI_INT, &it), MPI_Type_size(it, &number), MPI_Type_free(&it));
}

static void operation(void) {
    STALE(MPI_Op, MPI_ERR_OP, MPI_Op_create(add, 1, &it), MPI_Op_commutative(it, &flag), MPI_Op_free(&it));
}

static void ignore(MPI_Comm *comm, int *code, ...) { (void)comm, (void)code; }

static void handler(void) {
    MPI_Comm comm;
    MPI_Errhandler first, copy, later, got;
    MPI_Comm_dup(WORLD, &comm);
    STALE(MPI_Errhandler, MPI_ERR_ERRHANDLER, MPI_Comm_create_errhandler(ignore, &it),
          (MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(comm, it)), MPI_Errhandler_free(&it));
    /* A freed handler that a communicator still uses is returned under its old handle. */
    MPI_Comm_create_errhandler(ignore, &first), MPI_Comm_set_errhandler(comm, first);
    copy = first, MPI_Errhandler_free(&first);
    MPI_Comm_create_errhandler(ignore, &later), MPI_Comm_get_errhandler(comm, &got);
    CHECK(got == copy);
    CHECK(MPI_Errhandler_free(&got) == MPI_SUCCESS && MPI_Errhandler_free(&later) == MPI_SUCCESS);
    MPI_Comm_free(&comm);
}

static void info(void) {
    STALE(MPI_Info, MPI_ERR_INFO, MPI_Info_create(&it), MPI_Info_get_nkeys(it, &number), MPI_Info_free(&it));
}

static void key(void) {
    void *value;
    STALE(int, MPI_ERR_KEYVAL, MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &it, NULL),
          MPI_Comm_get_attr(WORLD, it, &value, &flag), MPI_Comm_free_keyval(&it));
}

static void request(void) {
    STALE(MPI_Request, MPI_ERR_REQUEST, MPI_Irecv(bytes, 1, MPI_CHAR, rank, 0, WORLD, &it),
          MPI_Test(&it, &flag, MPI_STATUS_IGNORE),
          (MPI_Send("x", 1, MPI_CHAR, rank, 0, WORLD), MPI_Wait(&it, MPI_STATUS_IGNORE)));
}

static void message(void) {
    MPI_Message first, stale, second;
    errors_return();
    MPI_Send("a", 1, MPI_CHAR, rank, 0, WORLD), MPI_Send("b", 1, MPI_CHAR, rank, 0, WORLD);
    MPI_Mprobe(rank, 0, WORLD, &first, MPI_STATUS_IGNORE), stale = first;
    MPI_Mrecv(bytes, 1, MPI_CHAR, &first, MPI_STATUS_IGNORE);
    MPI_Mprobe(rank, 0, WORLD, &second, MPI_STATUS_IGNORE);
    CHECK(MPI_Mrecv(bytes, 1, MPI_CHAR, &stale, MPI_STATUS_IGNORE) != MPI_SUCCESS && bytes[0] == 'a');
    CHECK(MPI_Mrecv(bytes, 1, MPI_CHAR, &second, MPI_STATUS_IGNORE) == MPI_SUCCESS && bytes[0] == 'b');
}

static void window(void) {
    STALE(MPI_Win, MPI_ERR_WIN, MPI_Win_create(bytes, 8, 1, MPI_INFO_NULL, MPI_COMM_SELF, &it), MPI_Win_set_name(it, "w"),
          MPI_Win_free(&it));
}

static void file(void) {
    char name[64];
    snprintf(name, sizeof name, "/tmp/weft-stale-handles-%d", (int)getpid());
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    STALE(MPI_File, MPI_ERR_FILE, MPI_File_open(MPI_COMM_SELF, name, mode, MPI_INFO_NULL, &it),
          MPI_File_get_amode(it, &number), MPI_File_close(&it));
}

static void session(void) {
    STALE(MPI_Session, MPI_ERR_SESSION, MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_RETURN, &it),
          MPI_Session_get_num_psets(it, MPI_INFO_NULL, &number), MPI_Session_finalize(&it));
}

/* Each round frees some and makes more, so that objects of all ages move as their table grows. */
static void live_handles_last_and_freed_ones_stay_refused_as_their_number_grows(void) {
    enum { N = 3000 };
    static MPI_Datatype types[N];
    errors_return();
    for (int i = 0; i < N; i++) {
        MPI_Type_contiguous(i, MPI_BYTE, &types[i]);
        CHECK(MPI_Type_f2c(MPI_Type_c2f(types[i])) == types[i]);
        MPI_Datatype copy = types[i];
        if (i % 3) MPI_Type_free(&copy);
    }
    for (int i = 0; i < N; i++) {
        CHECK_EQ(class_of(MPI_Type_size(types[i], &number)), i % 3 ? MPI_ERR_TYPE : MPI_SUCCESS);
        if (i % 3) continue;
        CHECK_EQ(number, i);
        MPI_Type_free(&types[i]);
    }
}

/* With so many requests, they learn only later that their communicators have been freed. */
static void request_keeps_the_handler_of_its_freed_communicator(void) {
    enum { N = 1000 };
    static MPI_Request requests[N];
    static char got[N];
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL), MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_ARE_FATAL);
    for (int i = 0; i < N; i++) {
        MPI_Comm comm;
        MPI_Comm_dup(MPI_COMM_SELF, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
        MPI_Irecv(&got[i], 1, MPI_CHAR, 0, 0, comm, &requests[i]), MPI_Send("ab", 2, MPI_CHAR, 0, 0, comm);
        MPI_Comm_free(&comm);
    }
    for (int i = N - 1; i >= 0; i--) CHECK_EQ(class_of(MPI_Wait(&requests[i], MPI_STATUS_IGNORE)), MPI_ERR_TRUNCATE);
}

MAIN(CASE(communicator), CASE(group), CASE(datatype), CASE(operation), CASE(info), CASE(key), CASE(request),
     CASE(message), CASE(handler), CASE(window), CASE(file), CASE(session),
     CASE(live_handles_last_and_freed_ones_stay_refused_as_their_number_grows),
     CASE(request_keeps_the_handler_of_its_freed_communicator))
