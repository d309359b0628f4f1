/* Generalized requests, and the statuses that a program fills in. */
#include "refused.h"

struct job {
    int query_code, free_code;
    int queries, frees, cancels, was_complete;
};

static int query(void *state, MPI_Status *status) {
    struct job *job = state;
    job->queries++;
    status->MPI_SOURCE = 11, status->MPI_TAG = 22;
    MPI_Status_set_elements(status, MPI_INT, 3), MPI_Status_set_cancelled(status, job->cancels > 0);
    /* A callback may communicate. */
    MPI_Request request;
    MPI_Irecv(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_SELF), MPI_Wait(&request, MPI_STATUS_IGNORE);
    return job->query_code;
}

static int release(void *state) {
    struct job *job = state;
    job->frees++;
    return job->free_code;
}

static int cancel(void *state, int is_complete) {
    struct job *job = state;
    job->cancels++, job->was_complete = is_complete;
    return MPI_SUCCESS;
}

static MPI_Request start(struct job *job) {
    MPI_Request request;
    CHECK_EQ(MPI_Grequest_start(query, release, cancel, job, &request), MPI_SUCCESS);
    return request;
}

static void callbacks_run_when_it_is_looked_at_and_collected(void) {
    struct job job = {0};
    MPI_Request request = start(&job);
    MPI_Status status;
    int done = 1;
    MPI_Test(&request, &done, &status), MPI_Cancel(&request);
    CHECK(!done && job.queries == 0 && job.cancels == 1 && !job.was_complete);
    MPI_Grequest_complete(request), MPI_Cancel(&request);
    MPI_Request_get_status(request, &done, &status);
    CHECK(done && job.queries == 1 && job.frees == 0 && job.was_complete);
    MPI_Wait(&request, &status);
    CHECK(request == MPI_REQUEST_NULL && job.queries == 2 && job.frees == 1 && cancelled(&status));
    CHECK_STATUS(status, 11, 22, 3 * sizeof(int));
}

static void free_waits_for_whichever_call_is_last(void) {
    struct job jobs[2] = {{0}};
    MPI_Request first = start(&jobs[0]), copy = first, second = start(&jobs[1]);
    MPI_Request_free(&first), MPI_Grequest_complete(second);
    CHECK(jobs[0].frees == 0 && jobs[1].frees == 0);
    MPI_Grequest_complete(copy), MPI_Request_free(&second);
    CHECK(jobs[0].frees == 1 && jobs[1].frees == 1 && jobs[0].queries + jobs[1].queries == 0);
}

static void it_completes_among_ordinary_requests_in_every_way(void) {
    for (int way = 0; way < 4; way++) {
        struct job job = {0};
        MPI_Request requests[3];
        MPI_Status statuses[3];
        int done = 0, count, indices[3];
        MPI_Irecv(NULL, 0, MPI_BYTE, rank, 7, WORLD, &requests[2]);
        MPI_Isend(NULL, 0, MPI_BYTE, rank, 7, WORLD, &requests[0]);
        MPI_Grequest_complete(requests[1] = start(&job));
        if (way == 0) MPI_Waitall(3, requests, statuses);
        while (way == 1 && !done) MPI_Testall(3, requests, &done, statuses);
        for (MPI_Status found[3]; way >= 2 && done < 3; done += count) {
            count = 1;
            if (way == 2) MPI_Waitany(3, requests, indices, found);
            if (way == 3) MPI_Waitsome(3, requests, &count, indices, found);
            for (int at = 0; at < count; at++) statuses[indices[at]] = found[at];
        }
        CHECK(job.queries > 0 && job.frees == 1);
        CHECK_STATUS(statuses[1], 11, 22, 3 * sizeof(int));
        CHECK_STATUS(statuses[2], rank, 7, 0);
    }
}

static void code_of_a_callback_is_that_of_the_call(void) {
    struct job jobs[3] = {{.query_code = MPI_ERR_IO, .free_code = MPI_ERR_QUOTA}, {0}, {.query_code = MPI_ERR_IO}};
    MPI_Request requests[3];
    MPI_Status statuses[2] = {{.MPI_ERROR = -1}, {.MPI_ERROR = -1}};
    errors_return();
    for (int it = 0; it < 3; it++) MPI_Grequest_complete(requests[it] = start(&jobs[it]));
    CHECK_EQ(class_of(MPI_Wait(&requests[0], MPI_STATUS_IGNORE)), MPI_ERR_QUOTA);
#ifndef OTHER_MPI
    REFUSED(MPI_ERR_REQUEST, "pending", MPI_Grequest_complete(requests[1]));
#endif
    CHECK_EQ(class_of(MPI_Waitall(2, &requests[1], statuses)), MPI_ERR_IN_STATUS);
    CHECK(statuses[0].MPI_ERROR == MPI_SUCCESS && class_of(statuses[1].MPI_ERROR) == MPI_ERR_IO);
}

static void status_gives_back_what_was_set(void) {
    MPI_Status status = {0}, copy;
    int source, tag, error, count;
    MPI_Count many;
    MPI_Status_set_source(&status, 4), MPI_Status_set_tag(&status, 5), MPI_Status_set_error(&status, MPI_ERR_IO);
    MPI_Status_set_cancelled(&status, 1), MPI_Status_set_elements_c(&status, MPI_DOUBLE, 5000000000);
    MPI_Fint fortran[MPI_F_STATUS_SIZE];
    MPI_F08_status modern;
    MPI_Status_c2f(&status, fortran);
    CHECK(fortran[MPI_F_SOURCE] == 4 && fortran[MPI_F_TAG] == 5 && fortran[MPI_F_ERROR] == MPI_ERR_IO);
    MPI_Status_f2f08(fortran, &modern), MPI_Status_f082c(&modern, &copy);
    MPI_Status_get_source(&copy, &source), MPI_Status_get_tag(&copy, &tag), MPI_Status_get_error(&copy, &error);
    MPI_Get_count_c(&copy, MPI_DOUBLE, &many);
    CHECK(source == 4 && tag == 5 && error == MPI_ERR_IO && cancelled(&copy) && many == 5000000000);

    /* Three values are a whole element and the first part of another. */
    MPI_Datatype mixed;
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8}, (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &mixed);
    MPI_Type_commit(&mixed);
#ifndef OTHER_MPI
    MPI_Status_set_elements(&status, mixed, 3), MPI_Get_elements(&status, mixed, &count);
    CHECK(count == 3 && status_bytes(&status) == 17);
    MPI_Get_count(&status, mixed, &count);
    CHECK_EQ(count, MPI_UNDEFINED);
    errors_return();
    REFUSED(MPI_ERR_COUNT, "9223372036854775807", MPI_Status_set_elements_c(&status, mixed, INT64_MAX));
#endif
    (void)count, MPI_Type_free(&mixed);
}

MAIN(CASE(callbacks_run_when_it_is_looked_at_and_collected), CASE(free_waits_for_whichever_call_is_last),
     CASE(it_completes_among_ordinary_requests_in_every_way), CASE(code_of_a_callback_is_that_of_the_call),
     CASE(status_gives_back_what_was_set))
