/* Uses the tool interface to see how messages arrive. Build it with mpicc, and run it on 2 ranks. */
#include <mpi.h>
#include <stdio.h>

static void print_event(MPI_T_event_instance event, MPI_T_event_registration handle, MPI_T_cb_safety safety, void *data) {
    struct {
        int source, tag;
        MPI_Count bytes;
    } message;
    (void)handle, (void)safety, (void)data;
    MPI_T_event_copy(event, &message);
    printf("matched: %lld bytes from rank %d with tag %d\n", (long long)message.bytes, message.source, message.tag);
}

int main(int argc, char **argv) {
    const char *names[] = {"shm_eager_bytes", "shm_rendezvous_bytes"};
    static char buffer[5000];
    int provided, index, count, rank;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_T_cvar_handle limit;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle bytes[2];
    MPI_T_event_registration matches;

    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_T_cvar_get_index("WEFT_EAGER_LIMIT", &index);
    MPI_T_cvar_handle_alloc(index, NULL, &limit, &count);
    MPI_T_cvar_write(limit, "1KiB");
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(world, &rank);

    MPI_T_pvar_session_create(&session);
    for (int i = 0; i < 2; i++) {
        MPI_T_pvar_get_index(names[i], MPI_T_PVAR_CLASS_AGGREGATE, &index);
        MPI_T_pvar_handle_alloc(session, index, NULL, &bytes[i], &count);
    }
    MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES);
    MPI_T_event_get_index("message_matched", &index);
    MPI_T_event_handle_alloc(index, &world, MPI_INFO_NULL, &matches);
    MPI_T_event_register_callback(matches, MPI_T_CB_REQUIRE_NONE, MPI_INFO_NULL, NULL, print_event);

    for (int tag = 0, length = 50; tag < 3; tag++, length *= 10) {
        if (rank == 1) MPI_Send(buffer, length, MPI_CHAR, 0, tag, world);
        if (rank == 0) MPI_Recv(buffer, length, MPI_CHAR, 1, tag, world, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < 2 && rank == 0; i++) {
        unsigned long long value;
        MPI_T_pvar_read(session, bytes[i], &value);
        printf("%s: %llu\n", names[i], value);
    }
    MPI_Finalize();
    MPI_T_finalize();
    return 0;
}
