// The requests that only read: list, batches, status and get.
//
// Watchers poll `status`, and the daemon keeps no state for them. So a watcher that is late or has reconnected starts
// from the present, and a slow watcher costs nothing.
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/cluster/node_list.h"
#include "daemon/requests/handlers.h"
#include "daemon/scheduler/attempt/preview.h"
#include "daemon/scheduler/memory.h"
#include "daemon/store/files/results.h"
#include "daemon/store/files/spool.h"
#include "daemon/store/jobs/listing.h"
#include "daemon/store/jobs/queue.h"
#include "daemon/store/jobs/search.h"
#include "daemon/store/jobs/submissions.h"
#include "proto/job/job.h"
#include "proto/sound/tags.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

enum { NEXT_JOBS = 10 };

static void add_live_figures(const Requests *requests, cJSON *job) {
    const Attempt *attempt =
        json_text_is(job, "state", "running") ? scheduler_find(requests->scheduler, json_whole(job, "id")) : NULL;
    if (json_text_is(job, "state", "queued"))
        json_set_text(job, "waiting_for", wait_reasons_of(&requests->scheduler->wait_reasons, job));
    if (!attempt) return;
    cJSON *route = cJSON_AddObjectToObject(job, "route");
    for (int i = 0; i < attempt->route.assignment_count; i++) {
        const Assignment *assignment = &attempt->route.assignments[i];
        const Node *node = assignment->allocation->node;
        if (node) json_set_text(route, ROLES[assignment->role], node->name);
    }
    OWNED_JSON cJSON *extras = cJSON_CreateArray();
    for (int i = 0; i < attempt->extras.count; i++) {
        const ExtraNode *extra = &attempt->extras.nodes[i];
        if (!extra->unready) cJSON_AddItemToArray(extras, cJSON_CreateString(extra->node->name));
    }
    if (extras->child) json_set_copy(job, "extra_workers", extras);
    json_set_text(job, "role", attempt->progress.role);
    progress_describe(&attempt->progress, job);
    json_set_number(job, "memory", route_memory(&attempt->route));
    if (attempt->state == ATTEMPT_WAITING) json_set_text(job, "stage", "waiting for memory");
    if (attempt_is_finished(attempt) && requests->scheduler->store_error.kind != ERROR_NONE)
        json_set_text(job, "stage", "waiting for the disk");
}

static Message *with_jobs(const Requests *requests, Message *answer, cJSON *jobs, Error *error) {
    cJSON *job;
    cJSON_ArrayForEach (job, jobs) add_live_figures(requests, job);
    if (!message_add_json(answer, "jobs", jobs, error)) message_free(&answer);
    cJSON_Delete(jobs);
    return answer;
}

static bool find_jobs(const Requests *requests, const Message *request, Selection *jobs, Error *error) {
    return selection_find(requests->store->db, json_get(request->header, "id"),
                          requests_owner_of(requests, requests->client), jobs, error);
}

static bool check_states(const char *names, Error *error) {
    for (const char *rest = names; rest;) {
        const char *end = strchrnul(rest, ',');
        OWNED_TEXT char *name = must_format("%.*s", (int)(end - rest), rest);
        if (strchr(name, ' ') || !text_lists(" queued running done failed cancelled ", name))
            return refuse(error, "a job's status is queued, running, done, failed or cancelled, not \"%.60s\"", name);
        rest = *end ? end + 1 : NULL;
    }
    return true;
}

// Reads a plain listing from its index, and searches for any other.
static cJSON *find_page(Store *store, Listing listing, const cJSON *request, Message *answer) {
    Search search = {json_text(request, "search", NULL), json_text(request, "task", NULL),
                     json_text(request, "model", NULL), json_flag(request, "one_per_batch")};
    bool has_several_states = listing.state && strchr(listing.state, ',');
    if (!search.words && !search.task && !search.model && !search.one_per_batch && !has_several_states)
        return listing_page(store, listing);
    int64_t next;
    cJSON *jobs = search_jobs(store, listing, search, &next);
    if (next) message_set_number(answer, "next", (double)next);
    return jobs;
}

Message *handle_list(Requests *requests, const Message *request, Error *error) {
    const cJSON *header = request->header;
    Listing listing = {.state = json_text(header, "state", NULL),
                       .newest_first = json_flag(header, "newest_first"),
                       .in_full = json_flag(header, "full"),
                       .limit = min_int(json_int(header, "limit", MAX_PAGE), MAX_PAGE)};
    check_states(listing.state, error);
    if (strlen(json_text(header, "search", "")) > MAX_SEARCH_BYTES)
        refuse(error, "search is longer than the limit of %d bytes; give fewer words", MAX_SEARCH_BYTES);
    if (error->kind || !find_jobs(requests, request, &listing.jobs, error)) return NULL;
    Message *answer = message_new(MESSAGE_JOBS);
    json_set(answer->header, "counts", listing_counts(requests->store, listing.jobs));
    if (listing.jobs.batch) {
        OWNED_JSON cJSON *batch = submission_get(requests->store, listing.jobs.batch);
        static const char *const copied[] = {"seed", "row_count", "sample_count", "interleaved", "label", "sweep"};
        for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(answer->header, copied[i], json_get(batch, copied[i]));
    }
    int64_t after = json_whole(header, "after");
    if (after && listing.newest_first && after <= listing.jobs.last) listing.jobs.last = after - 1;
    if (after && !listing.newest_first && after >= listing.jobs.first) listing.jobs.first = after + 1;
    return with_jobs(requests, answer, find_page(requests->store, listing, header, answer), error);
}

static void append_all(cJSON *list, cJSON *more) {
    while (more->child) cJSON_AddItemToArray(list, cJSON_DetachItemViaPointer(more, more->child));
    cJSON_Delete(more);
}

// Adds the preview of the selection's oldest running job that has one. Asking is what has previews made.
static void add_preview(const Requests *requests, Selection jobs, Message *answer) {
    Attempt *attempt;
    TAILQ_FOREACH (attempt, &requests->scheduler->attempts, in_list) {
        if (attempt->job_id < jobs.first || attempt->job_id > jobs.last || attempt->state != ATTEMPT_RUNNING) continue;
        if (jobs.owner && jobs.owner != json_whole(attempt->row, "owner")) continue;
        const Message *preview = preview_watch(attempt);
        const Buffer *text = &attempt->output.text;
        if (jobs.first == jobs.last && text->size > 0)
            message_add_bytes(answer, "text", text->bytes, text->size, &(Error){0});
        if (!preview) continue;
        if (message_copy_blobs(answer, preview, &(Error){0}))
            message_set_number(answer, "preview_of", (double)attempt->job_id);
        return;
    }
}

static int limit_of(const cJSON *request) {
    return max_int(1, min_int(json_int(request, "limit", MAX_PAGE), MAX_PAGE));
}

Message *handle_batches(Requests *requests, const Message *request, Error *error) {
    const char *id = json_text(request->header, "before", NULL);
    bool is_batch = true;
    int64_t before = INT64_MAX;
    if (id && id_parse(id, &is_batch, &before, error) && !is_batch)
        refuse(error, "before must be a batch's id, such as b3, not \"%.60s\"", id);
    if (error->kind != ERROR_NONE) return NULL;
    OWNED_JSON cJSON *batches = listing_batches(requests->store, requests_owner_of(requests, requests->client), before,
                                                limit_of(request->header));
    OWNED_MESSAGE Message *answer = message_new(MESSAGE_BATCHES);
    return message_add_json(answer, "batches", batches, error) ? message_move(&answer) : NULL;
}

static void add_overview(const Requests *requests, const cJSON *request, cJSON *header) {
    cluster_refresh(requests->cluster);
    json_set(header, "workers", worker_list(requests->cluster, limit_of(request)));
    double machines = 0, threads = 0, memory = 0, limit = 0;
    const Node *node;
    TAILQ_FOREACH (node, &requests->cluster->nodes, in_list) {
        if (TAILQ_EMPTY(&node->workers)) continue;
        machines++;
        threads += node->threads;
        memory += memory_reserved(node);
        limit += node->memory;
    }
    json_set_number(header, "machines", machines);
    json_set_number(header, "threads", threads);
    json_set_number(header, "memory", memory);
    if (isfinite(limit)) json_set_number(header, "memory_limit", floor(limit));
}

// A single job is returned in whatever state it is. Otherwise the list has the jobs that ended after `since`, and the
// running ones.
static cJSON *jobs_of_status(const Requests *requests, const cJSON *request, Selection selection, cJSON *answer) {
    Store *store = requests->store;
    bool more = false, is_single = !selection.batch && selection.first == selection.last;
    int64_t cursor = json_get(request, "since") ? json_whole(request, "since") : listing_cursor(store);
    cJSON *jobs = is_single ? cJSON_CreateArray() : listing_ended(store, selection, limit_of(request), &cursor, &more);
    append_all(jobs,
               listing_page(store, (Listing){selection, is_single ? NULL : "running", .limit = limit_of(request)}));
    if (json_flag(request, "overview")) append_all(jobs, listing_next(store, selection.owner, NEXT_JOBS));
    json_set_number(answer, "cursor", (double)cursor);
    if (more) cJSON_AddTrueToObject(answer, "more");
    return jobs;
}

static const char *queue_state(const Scheduler *scheduler) {
    if (scheduler->paused) return "paused";
    return scheduler->draining ? "draining" : "open";
}

Message *handle_status(Requests *requests, const Message *request, Error *error) {
    const Scheduler *scheduler = requests->scheduler;
    Selection selection;
    if (!find_jobs(requests, request, &selection, error)) return NULL;
    Message *answer = message_new(MESSAGE_STATUS);
    message_set_text(answer, "queue", queue_state(scheduler));
    message_set_number(answer, "in_flight", scheduler->count);
    if (scheduler->store_error.kind != ERROR_NONE) message_set_text(answer, "trouble", scheduler->store_error.text);
    message_set_text(answer, "waiting_for",
                     wait_reasons_of_first(&scheduler->wait_reasons, requests->store, selection));
    json_set(answer->header, "counts", listing_counts(requests->store, selection));
    int64_t ahead = json_flag(request->header, "position") ? queue_position(requests->store, selection) : -1;
    if (ahead >= 0) message_set_number(answer, "position", (double)ahead + 1);
    if (json_flag(request->header, "preview")) add_preview(requests, selection, answer);
    if (json_flag(request->header, "overview")) add_overview(requests, request->header, answer->header);
    return with_jobs(requests, answer, jobs_of_status(requests, request->header, selection, answer->header), error);
}

static const cJSON *find_result(const Store *store, const cJSON *job, int number, Error *error) {
    int64_t id = json_whole(job, "id");
    const char *state = json_text(job, "state", "");
    const cJSON *result = cJSON_GetArrayItem(json_get(job, "results"), number);
    if (result) return result;
    if (strcmp(state, "done") == 0) refuse(error, "job %" PRId64 " has no result number %d", id, number);
    if (strcmp(state, "failed") == 0) fault(error, "job %" PRId64 " failed: %s", id, json_text(job, "error", ""));
    if (strcmp(state, "cancelled") == 0)
        fault(error, "job %" PRId64 " was cancelled; `latent retry` queues it again", id);
    OWNED_TEXT char *sound = store_result_path(store, id, 0, "sound");
    fault(error, "job %" PRId64 " is still %s; `latent wait %" PRId64 "` waits for it%s", id, state, id,
          file_exists(sound) ? ", and --partial gets its sound so far" : "");
    return NULL;
}

// Only the first piece comes with the job, whose prompt may be a whole book.
static Message *get_piece(const Requests *requests, int64_t id, const cJSON *request, Error *error) {
    int number = json_int(request, "result", 0);
    SpoolRange range = {id, number == SPOOL_SEGMENTS ? SPOOL_SEGMENTS : SPOOL_SOUND,
                        (size_t)json_whole(request, "offset"), SPOOL_PIECE_BYTES};
    const char *kind = SPOOL_KINDS[range.number].kind;
    OWNED_MESSAGE Message *answer = message_new(MESSAGE_RESULT);
    message_set_text(answer, "kind", kind);
    if (range.offset == 0) json_set(answer->header, "job", listing_job(requests->store, id, true));
    if (number == (int)range.number && spool_read(requests->store, range, answer, error)) return message_move(&answer);
    OWNED_JSON cJSON *job = listing_job(requests->store, id, false);
    if (json_text_is(cJSON_GetArrayItem(json_get(job, "results"), number), "kind", kind))
        results_explain_loss(id, "its file has gone", error);
    fault(error, "job %" PRId64 " has made no %s, and only a sound or its segments can be fetched in part", id, kind);
    return NULL;
}

static Message *get_cover(const Requests *requests, int64_t id, Error *error) {
    OWNED_JSON cJSON *job = listing_job(requests->store, id, true);
    const char *digest = json_text(json_get(job, "files"), COVER_INPUT, "");
    if (!is_digest(digest)) {
        refuse(error, "job %" PRId64 " has no cover", id);
        return NULL;
    }
    size_t size;
    Error cause = {0};
    OWNED_TEXT char *path = store_input_path(requests->store, digest),
                    *bytes = file_read(path, MAX_INPUT_BYTES, &size, &cause);
    if (!bytes) fault(error, "the cover of job %" PRId64 " is lost; a .wav needs none", id);
    OWNED_MESSAGE Message *answer = message_new(MESSAGE_RESULT);
    return bytes && message_add_bytes(answer, "data", bytes, size, error) ? message_move(&answer) : NULL;
}

Message *handle_get(Requests *requests, const Message *request, Error *error) {
    Selection selection;
    if (!find_jobs(requests, request, &selection, error)) return NULL;
    if (selection.batch) refuse(error, "a get request takes one job, not a batch");
    if (!error->kind && json_flag(request->header, "cover")) return get_cover(requests, selection.first, error);
    if (!error->kind && json_get(request->header, "offset"))
        return get_piece(requests, selection.first, request->header, error);
    int number = json_int(request->header, "result", 0);
    OWNED_JSON cJSON *job = listing_job(requests->store, selection.first, true);
    const cJSON *result = error->kind ? NULL : find_result(requests->store, job, number, error);
    if (!result) return NULL;
    size_t size;
    OWNED_TEXT char *bytes = results_read(requests->store, selection.first, number, result, &size, error);
    if (!bytes) return NULL;
    OWNED_MESSAGE Message *answer = message_new(MESSAGE_RESULT);
    json_set_copy(answer->header, "kind", json_get(result, "kind"));
    json_set(answer->header, "job", json_move(&job));
    return message_add_bytes(answer, "data", bytes, size, error) ? message_move(&answer) : NULL;
}
