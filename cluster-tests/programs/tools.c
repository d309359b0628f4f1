/* The tool interface. It starts MPI itself, since settings are written before that. */
#include <unistd.h>

#include "check.h"

#define OK(call) CHECK_EQ(call, MPI_SUCCESS)
enum { SHORT = 100, LONG = 1 << 20 };

static MPI_T_pvar_session session;

static MPI_T_pvar_handle meter(const char *name, int class) {
    int index, count;
    MPI_T_pvar_handle handle;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &count));
    CHECK_EQ(count, 1);
    return handle;
}

static long long reading(MPI_T_pvar_handle handle) {
    unsigned long long value = 99;
    OK(MPI_T_pvar_read(session, handle, &value));
    return value;
}

static MPI_T_cvar_handle eager_limit(void) {
    int index, count, length = 0, scope;
    char name[6];
    MPI_Datatype type;
    MPI_T_cvar_handle handle;
    CHECK_EQ(MPI_T_cvar_get_index("WEFT_NOTHING", &index), MPI_T_ERR_INVALID_NAME);
    OK(MPI_T_cvar_get_index("WEFT_EAGER_LIMIT", &index));
    OK(MPI_T_cvar_get_info(index, NULL, &length, NULL, &type, NULL, NULL, NULL, NULL, &scope));
    CHECK(length == sizeof "WEFT_EAGER_LIMIT" && type == MPI_CHAR && scope == MPI_T_SCOPE_ALL_EQ);
    length = sizeof name;
    OK(MPI_T_cvar_get_info(index, name, &length, NULL, NULL, NULL, NULL, NULL, NULL, NULL));
    CHECK_TEXT(name, "WEFT_");
    OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    return handle;
}

static void pass_on(char *buffer, int bytes) {
    MPI_Sendrecv(buffer, bytes, MPI_BYTE, next, 0, buffer + LONG, bytes, MPI_BYTE, prev, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Bytes count when they are matched, so a rank that runs ahead changes nothing. */
static void bytes_are_counted_by_protocol_and_transport(const char *used, const char *unused) {
    const char *names[] = {"%s_eager_bytes", "%s_rendezvous_bytes"};
    char name[64], *buffer = blank(2 * LONG);
    MPI_T_pvar_handle counted[2], idle[2];
    for (int i = 0; i < 2; i++) {
        snprintf(name, sizeof name, names[i], used), counted[i] = meter(name, MPI_T_PVAR_CLASS_AGGREGATE);
        snprintf(name, sizeof name, names[i], unused), idle[i] = meter(name, MPI_T_PVAR_CLASS_AGGREGATE);
    }
    pass_on(buffer, SHORT);
    CHECK_EQ(reading(counted[0]), 0);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    /* The second is short, but over the limit that this program has set. */
    pass_on(buffer, SHORT), pass_on(buffer, 3 * SHORT), pass_on(buffer, LONG);
    OK(MPI_T_pvar_stop(session, counted[0]));
    pass_on(buffer, SHORT);
    CHECK_EQ(reading(counted[0]), SHORT);
    CHECK_EQ(reading(counted[1]), 3 * SHORT + LONG);
    CHECK_EQ(reading(idle[0]) + reading(idle[1]), 0);
    unsigned long long value = 7;
    OK(MPI_T_pvar_write(session, counted[1], &value));
    pass_on(buffer, LONG);
    OK(MPI_T_pvar_readreset(session, counted[1], &value));
    CHECK(value == 7 + LONG && reading(counted[1]) == 0);
    MPI_T_pvar_handle stale = counted[0];
    OK(MPI_T_pvar_handle_free(session, &counted[0]));
    CHECK(counted[0] == MPI_T_PVAR_HANDLE_NULL);
    CHECK_EQ(MPI_T_pvar_start(session, stale), MPI_T_ERR_INVALID_HANDLE);
    free(buffer);
}

static void queues_and_waiting_are_seen(void) {
    MPI_T_pvar_handle posted = meter("posted_receives", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle unexpected = meter("unexpected_messages", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_pvar_handle timer = meter("waiting_time", MPI_T_PVAR_CLASS_TIMER);
    CHECK_EQ(MPI_T_pvar_stop(session, posted), MPI_T_ERR_PVAR_NO_STARTSTOP);
    CHECK_EQ(MPI_T_pvar_reset(session, posted), MPI_T_ERR_PVAR_NO_WRITE);
    if (rank == 1) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        usleep(300000);
        for (int tag = 1; tag <= 4; tag++) MPI_Send(NULL, 0, MPI_INT, 0, tag, WORLD);
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        return;
    }
    MPI_Request request;
    double waited, began = MPI_Wtime();
    OK(MPI_T_pvar_start(session, timer));
    MPI_Irecv(NULL, 0, MPI_INT, 1, 4, WORLD, &request);
    CHECK(reading(posted) == 1 && reading(unexpected) == 0);
    MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD), MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(reading(posted) == 0 && reading(unexpected) == 3);
    OK(MPI_T_pvar_read(session, timer, &waited));
    CHECK(waited > 0 && waited <= MPI_Wtime() - began);
    for (int tag = 1; tag <= 3; tag++) MPI_Recv(NULL, 0, MPI_INT, 1, tag, WORLD, MPI_STATUS_IGNORE);
    MPI_Send(NULL, 0, MPI_INT, 1, 0, WORLD);
}

#if MPI_VERSION >= 4
static char events[256];
static MPI_Count calls, dropped;

static void note(MPI_T_event_instance event, MPI_T_event_registration handle, MPI_T_cb_safety safety, void *name) {
    static MPI_Count latest;
    struct {
        int source, tag;
        MPI_Count bytes;
    } all;
    int tag;
    MPI_Count time, now;
    (void)handle, (void)safety;
    OK(MPI_T_event_copy(event, &all));
    OK(MPI_T_event_read(event, 1, &tag));
    OK(MPI_T_event_get_timestamp(event, &time));
    OK(MPI_T_source_get_timestamp(0, &now));
    CHECK(all.source == 0 && all.tag == tag && latest <= time && time <= now);
    latest = time;
    if (calls++ < 8) sprintf(events + strlen(events), "%s %d %d, ", (char *)name, tag, (int)all.bytes);
}

static void note_drop(MPI_Count count, MPI_T_event_registration handle, int source, MPI_T_cb_safety safety, void *data) {
    (void)handle, (void)source, (void)safety, (void)data;
    dropped += count;
}

static void note_end(MPI_T_event_registration handle, MPI_T_cb_safety safety, void *data) {
    (void)handle, (void)safety, (void)data;
    strcat(events, "end ");
}

static void matching_is_told_for_one_communicator(void) {
    enum { MANY = 70000 };
    char *names[] = {"message_unexpected", "message_matched"}, *buffer = blank(2 * LONG);
    MPI_Comm comm = MPI_COMM_SELF;
    MPI_T_event_registration handles[2];
    MPI_Request *requests = calloc(MANY, sizeof *requests);
    for (int i = 0, index, elements = 0; i < 2; i++) {
        OK(MPI_T_event_get_index(names[i], &index));
        OK(MPI_T_event_get_info(index, NULL, NULL, NULL, NULL, NULL, &elements, NULL, NULL, NULL, NULL, NULL));
        CHECK_EQ(elements, 3);
        OK(MPI_T_event_handle_alloc(index, &comm, MPI_INFO_NULL, &handles[i]));
        OK(MPI_T_event_register_callback(handles[i], MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, names[i] + 8, note));
        OK(MPI_T_event_set_dropped_handler(handles[i], note_drop));
    }
    pass_on(buffer, SHORT);
    MPI_Send(buffer, 4, MPI_BYTE, 0, 1, comm), MPI_Probe(0, 1, comm, MPI_STATUS_IGNORE);
    CHECK_TEXT(events, "unexpected 1 4, ");
    MPI_Recv(buffer, 4, MPI_BYTE, 0, 1, comm, MPI_STATUS_IGNORE);
    for (int bytes = 8, tag = 2; tag <= 3; bytes = LONG, tag++) {
        MPI_Irecv(buffer + LONG, bytes, MPI_BYTE, 0, tag, comm, requests);
        MPI_Send(buffer, bytes, MPI_BYTE, 0, tag, comm), MPI_Wait(requests, MPI_STATUS_IGNORE);
    }
    CHECK_TEXT(events, "unexpected 1 4, matched 1 4, matched 2 8, matched 3 1048576, ");

    /* So many matches in one call may overflow the log. Each is then either told or counted. */
    calls = 8;
    for (int i = 0; i < MANY; i++) MPI_Irecv(NULL, 0, MPI_INT, 0, 4, comm, &requests[i]);
    for (int i = 0; i < MANY; i++) MPI_Send(NULL, 0, MPI_INT, 0, 4, comm);
    MPI_Waitall(MANY, requests, MPI_STATUSES_IGNORE);
    CHECK_EQ(calls + dropped, 8 + MANY);

    events[0] = 0, calls = 0;
    for (int i = 0; i < 2; i++) OK(MPI_T_event_handle_free(handles[i], NULL, note_end));
    MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
    CHECK_TEXT(events, "end end ");
    free(buffer), free(requests);
}
#endif

int main(int argc, char **argv) {
    int provided, count;
    char value[1024];
    CHECK_EQ(MPI_T_cvar_get_num(&count), MPI_T_ERR_NOT_INITIALIZED);
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    MPI_T_cvar_handle limit = eager_limit();
    OK(MPI_T_cvar_read(limit, value));
    CHECK_TEXT(value, "auto");
    CHECK_EQ(MPI_T_cvar_write(limit, "plenty"), MPI_T_ERR_INVALID);
    OK(MPI_T_cvar_write(limit, "200"));
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle early = meter("eager_messages", MPI_T_PVAR_CLASS_COUNTER);
    OK(MPI_T_pvar_start(session, early));

    MPI_Init(&argc, &argv), find_place();
    CHECK_EQ(MPI_T_cvar_write(limit, "300"), MPI_T_ERR_CVAR_SET_NOT_NOW);
    OK(MPI_T_cvar_read(limit, value));
    CHECK_TEXT(value, "200");
    bytes_are_counted_by_protocol_and_transport(argv[1], argv[2]);
    queues_and_waiting_are_seen();
#if MPI_VERSION >= 4
    matching_is_told_for_one_communicator();
#endif
    finish();

    CHECK(reading(early) >= 3);
    OK(MPI_T_finalize());
    CHECK_EQ(MPI_T_finalize(), MPI_T_ERR_NOT_INITIALIZED);
    return 0;
}
