// The requests that change jobs, the queue or the workers. Each changes the store, and the scheduler follows that.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/requests/handlers.h"
#include "daemon/store/jobs/changes.h"
#include "daemon/store/jobs/queue.h"

static Message *ok_message(int64_t changed) {
    Message *answer = message_new(MESSAGE_OK);
    message_set_number(answer, "changed", (double)changed);
    return answer;
}

static ChangeKind kind_of(const Message *request) {
    switch (request->type) {
    case MESSAGE_RETRY: return json_flag(request->header, "fresh") ? CHANGE_RETRY_FRESH : CHANGE_RETRY;
    case MESSAGE_CANCEL: return CHANGE_CANCEL;
    case MESSAGE_PAUSE: return CHANGE_PAUSE;
    case MESSAGE_RESUME: return CHANGE_RESUME;
    case MESSAGE_REMOVE: return CHANGE_REMOVE;
    case MESSAGE_PRIORITY: return CHANGE_PRIORITISE;
    default: return CHANGE_COLLECT;
    }
}

typedef struct {
    Requests *requests;
    Peer client;
    Message *request;
    RemovalFilter filter;
} PendingChange;

static bool selects_jobs(const cJSON *header) {
    return json_get(header, "states") || json_get(header, "older_than");
}

// An age alone selects the jobs that have ended.
static bool selects_state(const cJSON *header, const char *state) {
    const cJSON *states = json_get(header, "states");
    return states ? json_lists(states, state) : !selects_jobs(header) || strcmp(state, "queued") != 0;
}

// A result that nobody has collected goes only by its id, or if the request says `uncollected`.
static bool read_filter(const cJSON *header, RemovalFilter *filter, Error *error) {
    const cJSON *state;
    cJSON_ArrayForEach (state, json_get(header, "states")) {
        if (strcmp(state->valuestring, "running") == 0)
            return refuse(error, "running jobs cannot be removed; cancel them first");
        if (!is_plain_name(state->valuestring) || !text_lists(" queued done failed cancelled ", state->valuestring))
            return refuse(error, "jobs are removed as queued, done, failed or cancelled, not \"%.60s\"",
                          state->valuestring);
    }
    if (!selects_jobs(header) && !json_get(header, "ids"))
        return refuse(error, "a remove request needs ids, states or older_than");
    bool takes_uncollected = json_flag(header, "uncollected") || !selects_jobs(header);
    snprintf(filter->states, sizeof filter->states, " %s%s%s%s%s",
             selects_state(header, "queued") ? "queued paused " : "", selects_state(header, "done") ? "collected " : "",
             selects_state(header, "done") && takes_uncollected ? "done " : "",
             selects_state(header, "failed") ? "failed " : "", selects_state(header, "cancelled") ? "cancelled " : "");
    filter->before = wall_seconds() - json_number(header, "older_than", -INFINITY);
    filter->is_dry_run = json_flag(header, "dry_run");
    return true;
}

static Message *answer_to_change(const PendingChange *pending, ChangeTotals totals) {
    Message *answer = ok_message(totals.changed);
    if (pending->request->type != MESSAGE_REMOVE) return answer;
    message_set_number(answer, "freed", totals.bytes);
    if (selects_state(pending->request->header, "done"))
        message_set_number(answer, "uncollected", (double)totals.uncollected);
    return answer;
}

// The scheduler hears of the change through the store's `changed` event.
static void on_changed(void *context, ChangeTotals totals, Error *error) {
    PendingChange *pending = context;
    Requests *requests = pending->requests;
    if (!requests->scheduler->stopping) {
        requests->on_removable(requests->context);
        requests_reply(requests, &pending->client, pending->request,
                       error->kind ? NULL : answer_to_change(pending, totals), error);
    }
    message_free(&pending->request);
    free(pending);
}

bool begin_job_change(Requests *requests, const Peer *client, Message **request, Error *error) {
    const cJSON *header = (*request)->header;
    RemovalFilter filter = {0};
    if ((*request)->type == MESSAGE_REMOVE && !read_filter(header, &filter, error)) return false;
    PendingChange *pending = must_alloc(sizeof *pending);
    *pending = (PendingChange){requests, *client, message_move(request), filter};
    change_start(requests->store,
                 (Change){kind_of(pending->request), json_get(header, "ids"), requests_owner_of(requests, client),
                          .priority = json_int(header, "priority", 0),
                          .filter = selects_jobs(header) || filter.is_dry_run ? &pending->filter : NULL,
                          .spares_running = selects_jobs(header), on_changed, pending});
    return true;
}

Message *handle_pause(Requests *requests, const Message *request, Error *error) {
    if (json_get(request->header, "node")) return handle_node_change(requests, request, error);
    bool paused = request->type == MESSAGE_PAUSE;
    if (!queue_set_paused(requests->store, paused, error)) return NULL;
    requests->scheduler->paused = paused;
    requests->scheduler->draining = false;
    scheduler_reconcile(requests->scheduler);
    return ok_message(0);
}

Message *handle_drain(Requests *requests, const Message *request, Error *error) {
    if (json_get(request->header, "node")) return handle_node_change(requests, request, error);
    requests->scheduler->draining = true;
    scheduler_reconcile(requests->scheduler);
    return ok_message(0);
}

Message *handle_scale(Requests *requests, const Message *request, Error *error) {
    Config scaled = *requests->config;
    int least = config_listens(&scaled) ? 0 : 1;
    const cJSON *replicas = json_get(request->header, "replicas"), *count;
    cJSON_ArrayForEach (count, replicas) {
        int role = role_named(count->string, error);
        if (!json_is_int(count) || count->valueint < least || count->valueint > MAX_REPLICAS)
            refuse(error, "a role can have from %d to %d workers", least, MAX_REPLICAS);
        if (error->kind != ERROR_NONE) return NULL;
        scaled.replicas[role] = count->valueint;
    }
    if (!config_check_ports(&scaled, error)) return NULL;
    *requests->config = scaled;
    supervisor_configure(requests->cluster->supervisor);
    scheduler_reconcile(requests->scheduler);
    return ok_message(0);
}
