/* Drawn cases of point-to-point messages. In the ping-pongs and streams, each even rank pairs with the next. */

typedef int blocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int nonblocking_send(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

enum { REPLY_TAG = MOST_IN_FLIGHT };

static void *buffered_room;
static int persistent_requests;

static void receive_plainly(char *into, int tag) {
    MPI_Recv(into, type_count, type, peer, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void receive_as_probed(char *into, const MPI_Status *status) {
    int found;
    MPI_Get_count(status, type, &found);
    MPI_Recv(into, found, type, status->MPI_SOURCE, status->MPI_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void probe_and_receive(char *into, int tag) {
    MPI_Status status;
    MPI_Probe(peer, tag, MPI_COMM_WORLD, &status);
    receive_as_probed(into, &status);
}

static void poll_and_receive(char *into, int tag) {
    MPI_Status status;
    for (int has_come = 0; !has_come;) MPI_Iprobe(peer, tag, MPI_COMM_WORLD, &has_come, &status);
    receive_as_probed(into, &status);
}

static void match_and_receive(char *into, int tag) {
    MPI_Message message;
    MPI_Mprobe(peer, tag, MPI_COMM_WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(into, type_count, type, &message, MPI_STATUS_IGNORE);
}

static void there_and_back(blocking_send *send, void (*receive)(char *into, int tag)) {
    for (int sender = 0; sender < 2; sender++)
        for (int i = 0; i < drawn.in_flight; i++)
            if (rank % 2 == sender) {
                produce(slot(sent, i), i);
                send(slot(sent, i), type_count, type, peer, i, MPI_COMM_WORLD);
            } else {
                receive(slot(received, i), i);
                consume(slot(received, i), peer, i);
            }
}

static void send_once(void) { there_and_back(MPI_Send, receive_plainly); }
static void ssend_once(void) { there_and_back(MPI_Ssend, receive_plainly); }
static void bsend_once(void) { there_and_back(MPI_Bsend, receive_plainly); }
static void probe_once(void) { there_and_back(MPI_Send, probe_and_receive); }
static void iprobe_once(void) { there_and_back(MPI_Send, poll_and_receive); }
static void mprobe_once(void) { there_and_back(MPI_Send, match_and_receive); }

/* The receiver says when it has posted, which a ready send needs, and which keeps a sender from running ahead. */
static void one_way(nonblocking_send *start) {
    if (rank % 2 == 0) {
        produce_all(sent, drawn.in_flight);
        MPI_Recv(NULL, 0, MPI_BYTE, peer, REPLY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int i = 0; i < drawn.in_flight; i++)
            start(slot(sent, i), type_count, type, peer, i, MPI_COMM_WORLD, &requests[i]);
    } else {
        for (int i = 0; i < drawn.in_flight; i++)
            MPI_Irecv(slot(received, i), type_count, type, peer, i, MPI_COMM_WORLD, &requests[i]);
        MPI_Send(NULL, 0, MPI_BYTE, peer, REPLY_TAG, MPI_COMM_WORLD);
    }
    compute_beside(drawn.in_flight * drawn.bytes);
    MPI_Waitall(drawn.in_flight, requests, MPI_STATUSES_IGNORE);
    if (rank % 2) consume_all(received, peer, drawn.in_flight);
}

static void isend_once(void) { one_way(MPI_Isend); }
static void issend_once(void) { one_way(MPI_Issend); }
static void irsend_once(void) { one_way(MPI_Irsend); }

static void sendrecv_once(void) {
    for (int i = 0; i < drawn.in_flight; i++) {
        produce(slot(sent, i), i);
        MPI_Sendrecv(slot(sent, i), type_count, type, next_rank, i, slot(received, i), type_count, type, previous_rank, i,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        consume(slot(received, i), previous_rank, i);
    }
}

/* In a halo exchange, the even messages go up the ring and the odd ones down. */
static int halo_target(int message) { return message % 2 ? previous_rank : next_rank; }
static int halo_source(int message) { return halo_target(message + 1); }

static void start_halo(void) {
    for (int i = 0; i < drawn.in_flight; i++)
        MPI_Irecv(slot(received, i), type_count, type, halo_source(i), i, MPI_COMM_WORLD, &requests[i]);
    for (int i = 0; i < drawn.in_flight; i++) {
        produce(slot(sent, i), i);
        MPI_Isend(slot(sent, i), type_count, type, halo_target(i), i, MPI_COMM_WORLD, &requests[drawn.in_flight + i]);
    }
    compute_beside(drawn.in_flight * drawn.bytes);
}

static void consume_halo(void) {
    for (int i = 0; i < drawn.in_flight; i++) consume(slot(received, i), halo_source(i), i);
}

static void halo_once(void) {
    start_halo();
    MPI_Waitall(2 * drawn.in_flight, requests, MPI_STATUSES_IGNORE);
    consume_halo();
}

static void testall_once(void) {
    start_halo();
    for (int has_ended = 0; !has_ended;) MPI_Testall(2 * drawn.in_flight, requests, &has_ended, MPI_STATUSES_IGNORE);
    consume_halo();
}

static void waitany_once(void) {
    start_halo();
    for (int ended = 0, i; ended < 2 * drawn.in_flight; ended++) {
        MPI_Waitany(2 * drawn.in_flight, requests, &i, MPI_STATUS_IGNORE);
        if (i < drawn.in_flight) consume(slot(received, i), halo_source(i), i);
    }
}

static void persistent_once(void) {
    produce_all(sent, drawn.in_flight);
    MPI_Startall(persistent_requests, requests);
    compute_beside(drawn.in_flight * drawn.bytes);
    MPI_Waitall(persistent_requests, requests, MPI_STATUSES_IGNORE);
    consume_halo();
}

/* Rank 0 takes the others' results as they come, and answers each rank's last. */
static void anysource_once(void) {
    for (int i = 0; rank != 0 && i < drawn.in_flight; i++) {
        produce(sent, i);
        MPI_Send(sent, type_count, type, 0, i, MPI_COMM_WORLD);
    }
    if (rank != 0) MPI_Recv(NULL, 0, MPI_BYTE, 0, REPLY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; rank == 0 && i < (size - 1) * drawn.in_flight; i++) {
        MPI_Status status;
        MPI_Recv(received, type_count, type, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        consume(received, status.MPI_SOURCE, status.MPI_TAG);
        if (status.MPI_TAG == drawn.in_flight - 1)
            MPI_Send(NULL, 0, MPI_BYTE, status.MPI_SOURCE, REPLY_TAG, MPI_COMM_WORLD);
    }
}

static void open_messages(void) {
    make_datatype(2);
    make_buffers(drawn.in_flight);
    if (is(drawn.operation, "bsend")) {
        int bytes = 2 * drawn.in_flight * (drawn.bytes + 512 + MPI_BSEND_OVERHEAD);
        MPI_Buffer_attach(buffered_room = allocate(bytes), bytes);
    }
    persistent_requests = is(drawn.operation, "persistent") ? 2 * drawn.in_flight : 0;
    for (int i = 0; i < persistent_requests / 2; i++) {
        MPI_Recv_init(slot(received, i), type_count, type, halo_source(i), i, MPI_COMM_WORLD, &requests[i]);
        MPI_Send_init(slot(sent, i), type_count, type, halo_target(i), i, MPI_COMM_WORLD, &requests[drawn.in_flight + i]);
    }
}

static void close_messages(void) {
    for (int i = 0; i < persistent_requests; i++) MPI_Request_free(&requests[i]);
    if (is(drawn.operation, "bsend")) {
        int bytes;
        MPI_Buffer_detach(&buffered_room, &bytes);
        free(buffered_room);
    }
}

static const struct operation messages[] = {
    {"send", send_once},       {"ssend", ssend_once},     {"bsend", bsend_once},           {"probe", probe_once},
    {"iprobe", iprobe_once},   {"mprobe", mprobe_once},   {"isend", isend_once},           {"issend", issend_once},
    {"irsend", irsend_once},   {"halo", halo_once},       {"sendrecv", sendrecv_once},     {"testall", testall_once},
    {"waitany", waitany_once}, {"anysource", anysource_once}, {"persistent", persistent_once}, {NULL, NULL}};
