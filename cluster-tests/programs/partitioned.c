/* Partitioned sends and receives. */
#include "refused.h"

static int arrived(MPI_Request request, int partition) {
    int flag = -1;
    CHECK_EQ(MPI_Parrived(request, partition, &flag), MPI_SUCCESS);
    return flag;
}

static void free_both(MPI_Request *pair) { MPI_Request_free(&pair[0]), MPI_Request_free(&pair[1]); }

/* Sets up a send to the next rank and a receive from the one before. */
static void ring(MPI_Request *pair, char *sent, int send_parts, char *got, int receive_parts, int bytes, int tag) {
    MPI_Psend_init(sent, send_parts, bytes / send_parts, MPI_BYTE, next, tag, WORLD, MPI_INFO_NULL, &pair[0]);
    MPI_Precv_init(got, receive_parts, bytes / receive_parts, MPI_BYTE, prev, tag, WORLD, MPI_INFO_NULL, &pair[1]);
}

static void sides_may_be_cut_differently_and_start_again(void) {
    const int cuts[][2] = {{1, 1}, {4, 4}, {6, 4}, {2, 12}, {12, 1}}, sizes[] = {0, 24, 12 * 100003};
    for (int c = 0; c < LENGTH(cuts); c++) {
        for (int s = 0; s < LENGTH(sizes); s++) {
            int bytes = sizes[s];
            char *sent = blank(bytes), *got = blank(bytes);
            MPI_Request pair[2];
            MPI_Status statuses[2];
            ring(pair, sent, cuts[c][0], got, cuts[c][1], bytes, 5);
            for (int round = 0; round < 3; round++) {
                MPI_Startall(2, pair);
                fill(sent, bytes, rank + round);
                for (int part = cuts[c][0] - 1; part >= 0; part--) MPI_Pready(part, pair[0]);
                MPI_Waitall(2, pair, statuses);
                CHECK(holds(got, bytes, prev + round) && got[bytes] == 0);
                CHECK_STATUS(statuses[1], prev, 5, bytes);
            }
            free_both(pair), free(sent), free(got);
        }
    }
}

static void pairs_match_in_the_order_of_their_setup(void) {
    char sent[2][8] = {"first", "second"}, got[2][8] = {"", ""}, plain = 0;
    MPI_Request pairs[2][2];
    for (int it = 0; it < 2; it++) ring(pairs[it], sent[it], 2, got[it], 2, 8, 0);
    MPI_Start(&pairs[1][0]), MPI_Pready_range(0, 1, pairs[1][0]);
    MPI_Start(&pairs[0][1]), MPI_Start(&pairs[1][1]), MPI_Start(&pairs[0][0]);
    MPI_Pready_list(2, (int[]){1, 0}, pairs[0][0]);
    MPI_Sendrecv("p", 1, MPI_CHAR, next, 0, &plain, 1, MPI_CHAR, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    for (int it = 0; it < 2; it++) MPI_Waitall(2, pairs[it], MPI_STATUSES_IGNORE), free_both(pairs[it]);
    CHECK(!strcmp(got[0], "first") && !strcmp(got[1], "second") && plain == 'p');
}

static void partitions_may_have_gaps(void) {
    int sent[12], got[6] = {0};
    for (int at = 0; at < 12; at++) sent[at] = at;
    MPI_Datatype spaced;
    MPI_Request pair[2];
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &spaced), MPI_Type_commit(&spaced);
    MPI_Psend_init(sent, 3, 2, spaced, next, 0, WORLD, MPI_INFO_NULL, &pair[0]);
    MPI_Precv_init(got, 2, 3, MPI_INT, prev, 0, WORLD, MPI_INFO_NULL, &pair[1]);
    MPI_Type_free(&spaced);
    MPI_Startall(2, pair), MPI_Pready_range(0, 2, pair[0]), MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    for (int at = 0; at < 6; at++) CHECK_EQ(got[at], 2 * at);
    free_both(pair);
}

#ifndef OTHER_MPI
static void partition_arrives_before_the_others_are_ready(void) {
    char sent[] = "aabbcc", got[7] = "";
    MPI_Request pair[2];
    ring(pair, sent, 3, got, 2, 6, 0);
    CHECK(arrived(pair[1], 0) && arrived(MPI_REQUEST_NULL, 0));
    MPI_Startall(2, pair), MPI_Pready(2, pair[0]);
    CHECK(!arrived(pair[1], 1));
    MPI_Barrier(WORLD), MPI_Pready(1, pair[0]);
    while (!arrived(pair[1], 1)) continue;
    CHECK(!strcmp(got + 3, "bcc") && !arrived(pair[1], 0));
    MPI_Barrier(WORLD), MPI_Pready(0, pair[0]), MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    CHECK_TEXT(got, sent);
    free_both(pair);
}

static void no_process_takes_and_gives_nothing(void) {
    char byte = 'x';
    MPI_Request pair[2];
    MPI_Status statuses[2];
    MPI_Psend_init(&byte, 1, 1, MPI_CHAR, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &pair[0]);
    MPI_Precv_init(&byte, 1, 1, MPI_CHAR, MPI_PROC_NULL, 0, WORLD, MPI_INFO_NULL, &pair[1]);
    MPI_Startall(2, pair), MPI_Pready(0, pair[0]), MPI_Waitall(2, pair, statuses);
    CHECK_NO_PROC(statuses[1]);
    free_both(pair);
}

static void mistakes_are_refused_and_send_nothing(void) {
    char sent[] = "abcd", got[9] = "";
    int flag;
    MPI_Request pair[2], never;
    errors_return();
    REFUSED(MPI_ERR_RANK, "MPI_ANY_SOURCE", MPI_Precv_init(got, 1, 1, MPI_CHAR, MPI_ANY_SOURCE, 0, WORLD, MPI_INFO_NULL, &never));
    REFUSED(MPI_ERR_TAG, "MPI_ANY_TAG", MPI_Precv_init(got, 1, 1, MPI_CHAR, prev, MPI_ANY_TAG, WORLD, MPI_INFO_NULL, &never));
    REFUSED(MPI_ERR_ARG, "-2", MPI_Psend_init(sent, -2, 1, MPI_CHAR, next, 0, WORLD, MPI_INFO_NULL, &never));
    ring(pair, sent, 2, got, 2, 4, 0);
    REFUSED(MPI_ERR_REQUEST, "not active", MPI_Pready(0, pair[0]));
    MPI_Startall(2, pair);
    REFUSED(MPI_ERR_ARG, "partition 2", MPI_Pready_list(2, (int[]){0, 2}, pair[0]));
    REFUSED(MPI_ERR_REQUEST, "already", MPI_Pready_list(2, (int[]){1, 1}, pair[0]));
    REFUSED(MPI_ERR_ARG, "partition 2000000000", MPI_Pready_range(0, 2000000000, pair[0]));
    REFUSED(MPI_ERR_REQUEST, "receives", MPI_Pready(0, pair[1]));
    REFUSED(MPI_ERR_REQUEST, "sends", MPI_Parrived(pair[0], 0, &flag));
    CHECK_EQ(MPI_Pready_range(0, 1, pair[0]), MPI_SUCCESS);
    MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    REFUSED(MPI_ERR_REQUEST, "not active", MPI_Pready(0, pair[0]));
    free_both(pair);
    CHECK_TEXT(got, sent);

    for (int room = 2; room <= 8; room += 6) {
        MPI_Psend_init(sent, 2, 2, MPI_CHAR, next, 0, WORLD, MPI_INFO_NULL, &pair[0]);
        MPI_Precv_init(got, 1, room, MPI_CHAR, prev, 0, WORLD, MPI_INFO_NULL, &pair[1]);
        MPI_Startall(2, pair), MPI_Pready_range(0, 1, pair[0]);
        REFUSED(room < 4 ? MPI_ERR_TRUNCATE : MPI_ERR_COUNT, "", MPI_Wait(&pair[1], MPI_STATUS_IGNORE));
        MPI_Wait(&pair[0], MPI_STATUS_IGNORE), free_both(pair);
    }
}
#define BEYOND_THE_STANDARD                                                                        \
    CASE(partition_arrives_before_the_others_are_ready), CASE(no_process_takes_and_gives_nothing), \
        CASE(mistakes_are_refused_and_send_nothing)
#else
#define BEYOND_THE_STANDARD
#endif

MAIN(CASE(sides_may_be_cut_differently_and_start_again), CASE(pairs_match_in_the_order_of_their_setup),
     CASE(partitions_may_have_gaps), BEYOND_THE_STANDARD)
