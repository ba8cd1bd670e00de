// The requests that bring work: submit and run.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/requests/admission.h"
#include "daemon/requests/handlers.h"
#include "daemon/store/jobs/listing.h"
#include "daemon/store/jobs/removal.h"
#include "proto/util/units.h"

// A `submit` or `run` on its way into the store. The operation keeps its jobs from starting until the request has been
// answered, so that no event overtakes the answer.
typedef struct SubmitOperation {
    Operation operation;
    bool (*stage)(struct SubmitOperation *self, Error *error); // returns true when there is no more to do
    Requests *requests;
    Peer client;
    Message *request;
    NamedModels models;
    Admission admission;
    InsertProgress inserted;
    Selection unresumed;
    Removal removal;
} SubmitOperation;

static bool discard(SubmitOperation *submit, Error *error) {
    (void)error; // it already says why the jobs were refused, and retention finishes a removal that fails
    return removal_step(&submit->removal, &(Error){0});
}

static bool add(SubmitOperation *submit, Error *error) {
    Store *store = submit->requests->store;
    InsertProgress *inserted = &submit->inserted;
    bool is_added = submission_insert_some(store, &submit->admission.submission, inserted, error);
    submit->operation.jobs = inserted->jobs;
    if (is_added || !inserted->jobs.batch) return inserted->is_accepted || !is_added;
    submit->removal = removal_begin(store, inserted->jobs);
    submit->stage = discard;
    return false;
}

static bool resume(SubmitOperation *submit, Error *error) {
    const char *key = submit->admission.submission.key;
    return !submission_resume_some(submit->requests->store, key, &submit->unresumed, error) ||
           selection_is_empty(submit->unresumed);
}

// Names the earlier jobs, since they may well be the ones that the user wants.
static void refuse_used_key(const SubmitOperation *submit, int64_t id, Error *error) {
    OWNED_JSON cJSON *earlier = submission_get(submit->requests->store, id);
    OWNED_TEXT char *name = json_flag(earlier, "is_batch")
                                ? must_format("batch b%" PRId64, id)
                                : must_format("job %" PRId64, json_whole(earlier, "first_job"));
    refuse(error,
           "the key \"%.200s\" was used for other jobs than these, or for other weights, in %s; give another --key",
           json_text(submit->request->header, "key", ""), name);
}

static int64_t find_by_key(const SubmitOperation *submit, Error *error) {
    const Admission *admission = &submit->admission;
    OWNED_JSON cJSON *earlier = submission_find(submit->requests->store, &admission->submission);
    if (earlier && !json_text_is(earlier, "digest", admission->submission.digest.hex) &&
        !json_text_is(earlier, "digest", admission->sampled_digest.hex))
        refuse_used_key(submit, json_whole(earlier, "id"), error);
    return json_whole(earlier, "id");
}

// Finds an earlier run of the same request that has lost its client. A fresh run skips those that are just being
// accepted or interrupted, since it would not resume them.
static int64_t find_interrupted_run(const SubmitOperation *submit, const Digest *digest) {
    Requests *requests = submit->requests;
    Store *store = requests->store;
    bool is_fresh = json_flag(submit->request->header, "fresh");
    OWNED_JSON cJSON *candidates = submissions_unfinished(store, digest, submit->admission.submission.owner);
    const cJSON *candidate;
    cJSON_ArrayForEach (candidate, candidates) {
        int64_t id = json_whole(candidate, "id");
        if (!subscribers_check(requests->subscribers, id, false) &&
            !(is_fresh && operations_overlap(&store->operations, selection_of_submission(store->db, id))))
            return id;
    }
    return 0;
}

// Returns the submission that the request repeats, or 0.
static int64_t find_earlier(const SubmitOperation *submit, Error *error) {
    Requests *requests = submit->requests;
    const Admission *admission = &submit->admission;
    int64_t id = find_by_key(submit, error);
    if (!admission->submission.attached || error->kind != ERROR_NONE) return id;
    if (id) {
        subscribers_check(requests->subscribers, id, true);
        return id;
    }
    id = find_interrupted_run(submit, &admission->submission.digest);
    if (!id) id = find_interrupted_run(submit, &admission->sampled_digest);
    if (!id || !json_flag(submit->request->header, "fresh")) return id;
    submission_detach(requests->store, id, error);
    return 0;
}

// The first jobs are inserted in the same step, so that no other request can take the key in between.
static bool choose_submission(SubmitOperation *submit, Error *error) {
    Store *store = submit->requests->store;
    int64_t id = find_earlier(submit, error);
    if (!db_finish(store->db, error) || error->kind != ERROR_NONE) return true;
    if (!id) {
        submit->stage = add;
        return add(submit, error);
    }
    Selection jobs = selection_of_submission(store->db, id);
    if (operations_must_wait(&store->operations, jobs)) return false;
    submit->operation.jobs = submit->unresumed = jobs;
    submit->stage = resume;
    return !submit->admission.submission.attached;
}

// A dry run reads the rows as adding them would, and keeps nothing.
static bool read_rows(SubmitOperation *submit, Error *error) {
    const Submission *submission = &submit->admission.submission;
    InsertProgress *read = &submit->inserted;
    cJSON_Delete(submission->read_row(submission->context, read->row++, &read->offset, error));
    return error->kind != ERROR_NONE || read->row == submission->row_count;
}

static bool is_dry_run(const SubmitOperation *submit) {
    return json_flag(submit->request->header, "dry_run");
}

static bool hash_rows(SubmitOperation *submit, Error *error) {
    if (error->kind == ERROR_NONE && admission_hash_rows(&submit->admission))
        submit->stage = is_dry_run(submit) ? read_rows : choose_submission;
    return error->kind != ERROR_NONE;
}

static bool step(Operation *operation) {
    SubmitOperation *submit = (SubmitOperation *)operation;
    return submit->stage(submit, &operation->error);
}

static Message *accepted_message(Store *store, Selection jobs, bool is_new) {
    OWNED_JSON cJSON *submission = submission_get(store, jobs.batch);
    Message *answer = message_new(MESSAGE_ACCEPTED);
    OWNED_TEXT char *batch = must_format("b%" PRId64, jobs.batch);
    json_set_copy(answer->header, "id", json_get(submission, "first_job"));
    if (json_flag(submission, "is_batch")) message_set_text(answer, "id", batch);
    json_set_copy(answer->header, "seed", json_get(submission, "seed"));
    cJSON_AddBoolToObject(answer->header, "new", is_new);
    json_set(answer->header, "counts", listing_counts(store, jobs));
    return answer;
}

static void log_acceptance(const Submission *submission, const NamedModels *models, const Message *answer) {
    int jobs = submission->row_count * submission->sample_count;
    const char *folder = models->items[0].folder;
    if (submission->is_batch)
        log_event("batch %s accepted: %d job%s with %s%s", json_text(answer->header, "id", ""), jobs, plural(jobs),
                  folder, models->count > 1 ? " and other models" : "");
    else
        log_event("job %" PRId64 " accepted, with %s", json_whole(answer->header, "id"), folder);
}

static void answer(SubmitOperation *submit, Error *error) {
    Requests *requests = submit->requests;
    const Submission *submission = &submit->admission.submission;
    Selection jobs = submit->operation.jobs;
    bool is_accepted = error->kind == ERROR_NONE, is_new = submit->inserted.is_accepted;
    Message *message = NULL;
    if (is_accepted)
        message = is_dry_run(submit) ? message_new(MESSAGE_OK) : accepted_message(requests->store, jobs, is_new);
    if (message && (is_new || is_dry_run(submit))) {
        OWNED_JSON cJSON *estimate =
            admission_estimate(&submit->admission, requests->cluster, &requests->scheduler->speeds);
        json_set_copy(message->header, "estimate", estimate);
        OWNED_TEXT char *notice = admission_notice(&submit->admission);
        message_set_text(message, "notice", notice);
    }
    if (message && is_dry_run(submit))
        message_set_number(message, "jobs", (double)submission->row_count * submission->sample_count);
    if (message && is_new && requests->scheduler->logs) log_acceptance(submission, &submit->models, message);
    requests_reply(requests, &submit->client, submit->request, message, error);
    if (is_accepted && submission->attached)
        subscribers_add(requests->subscribers, &submit->client, jobs, is_new ? listing_cursor(requests->store) : 0,
                        json_flag(submit->request->header, "preview"));
    if (!is_accepted || !submission->keep) requests->on_removable(requests->context);
}

static void finish(Operation *operation) {
    SubmitOperation *submit = (SubmitOperation *)operation;
    if (!submit->requests->scheduler->stopping) answer(submit, &operation->error);
    submit->requests->pending_bytes -= message_blob_bytes(submit->request);
    admission_release(&submit->admission);
    message_free(&submit->request);
    named_models_release(&submit->models);
    free(submit);
}

void begin_submission(Requests *requests, const Peer *client, Message **request, NamedModels *models) {
    SubmitOperation *submit = must_alloc(sizeof *submit);
    *submit = (SubmitOperation){
        {step, finish, .holds_jobs = true}, hash_rows, requests, *client, message_move(request), .models = *models};
    *models = (NamedModels){0};
    requests->pending_bytes += message_blob_bytes(submit->request);
    Error *error = &submit->operation.error;
    if (submit->request->type == MESSAGE_RUN && requests->subscribers->count >= MAX_SUBSCRIBERS)
        fault(error, "the daemon's limit of %d clients wait for their jobs; use `latent submit`", MAX_SUBSCRIBERS);
    OWNED_JSON cJSON *kernel_sets = cluster_kernel_sets(requests->cluster);
    Capacity capacity = {kernel_sets,
                         cJSON_GetStringValue(cJSON_GetArrayItem(requests->cluster->supervisor->kernel_sets, 0)),
                         requests->config->memory, requests->cluster};
    admission_begin(&submit->admission, submit->request, &submit->models, &capacity,
                    requests_owner_of(requests, client), error);
    operations_start(&requests->store->operations, &submit->operation);
}
