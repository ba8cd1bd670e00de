// The requests that change jobs, the queue or the workers. Each changes the store, and the scheduler follows that.
#include <stdlib.h>

#include "daemon/requests/requests.h"
#include "daemon/store/listing.h"
#include "daemon/store/queue.h"
#include "daemon/store/retention.h"
#include "daemon/store/submissions.h"

// All are found before any is changed. The caller frees them.
static Selection *find_all(Requests *requests, const cJSON *ids, Error *error) {
    Selection *selections = must_alloc(sizeof *selections * ((size_t)cJSON_GetArraySize(ids) + 1)), *next = selections;
    const cJSON *id;
    cJSON_ArrayForEach (id, ids) {
        if (selection_find(requests->store, id, next++, error)) continue;
        free(selections);
        return NULL;
    }
    return selections;
}

static Message *confirm(Requests *requests, int64_t changed) {
    scheduler_reconsider(requests->scheduler);
    Message *answer = message_new("ok");
    message_set_number(answer, "changed", (double)changed);
    return answer;
}

static QueueAction action_of(const Message *request) {
    if (message_is(request, "retry")) return json_flag(request->header, "fresh") ? QUEUE_RETRY_FRESH : QUEUE_RETRY;
    if (message_is(request, "cancel")) return QUEUE_CANCEL;
    if (message_is(request, "pause")) return QUEUE_PAUSE;
    if (message_is(request, "resume")) return QUEUE_RESUME;
    return message_is(request, "priority") ? QUEUE_PRIORITISE : QUEUE_COLLECT;
}

Message *handle_change(Requests *requests, const Message *request, Error *error) {
    const cJSON *ids = json_get(request->header, "ids");
    Selection *selections = find_all(requests, ids, error);
    QueueChange change = {action_of(request), selections, cJSON_GetArraySize(ids),
                          json_int(request->header, "priority", 0), 0};
    bool changed = selections && queue_change(requests->store, &change, error);
    free(selections);
    if (changed && change.action == QUEUE_COLLECT) requests->on_collected(requests->context);
    return changed ? confirm(requests, change.changed) : NULL;
}

Message *handle_remove(Requests *requests, const Message *request, Error *error) {
    const cJSON *ids = json_get(request->header, "ids");
    Selection *selections = find_all(requests, ids, error);
    int count = selections ? cJSON_GetArraySize(ids) : 0;
    for (int i = 0; i < count; i++) {
        OWNED_JSON cJSON *running = listing_page(requests->store, (Listing){selections[i], "running", .limit = 1});
        if (running->child) refuse(error, "job %.0f is running; cancel it first", json_number(running->child, "id", 0));
    }
    int64_t removed = 0;
    for (int i = 0; i < count && error->kind == ERROR_NONE; i++)
        retention_remove(requests->store, selections[i], &removed, error);
    free(selections);
    return error->kind == ERROR_NONE ? confirm(requests, removed) : NULL;
}

Message *handle_pause(Requests *requests, const Message *request, Error *error) {
    if (json_get(request->header, "node")) return handle_node_change(requests, request, error);
    if (json_get(request->header, "ids")) return handle_change(requests, request, error);
    bool paused = message_is(request, "pause");
    if (!queue_set_paused(requests->store, paused, error)) return NULL;
    requests->scheduler->paused = paused;
    requests->scheduler->draining = false;
    return confirm(requests, 0);
}

Message *handle_drain(Requests *requests, const Message *request, Error *error) {
    if (json_get(request->header, "node")) return handle_node_change(requests, request, error);
    requests->scheduler->draining = true;
    return confirm(requests, 0);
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
    if (!config_has_ports_enough(&scaled, error)) return NULL;
    *requests->config = scaled;
    supervisor_configure(requests->fleet->supervisor);
    return confirm(requests, 0);
}
