// The requests about disk space: `disk` and `prune`.
#include <stdlib.h>

#include "daemon/requests/handlers.h"
#include "daemon/store/files/results.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"

typedef struct {
    Requests *requests;
    Peer client;
    Message *request;
} PendingSurvey;

// The results lie beside the database, whose row gives their folder and its free space with no call to the disk.
static void add_results(cJSON *usage, Store *store, int64_t owner) {
    ResultsSize size = results_size(store, owner);
    cJSON *row = cJSON_CreateObject();
    json_set_text(row, "node", LOCAL_NODE);
    json_set_text(row, "kind", "results");
    json_set_number(row, "bytes", size.bytes);
    json_set_number(row, "prunable", 0);
    json_set_number(row, "collected", size.collected);
    const cJSON *database;
    cJSON_ArrayForEach (database, usage)
        if (json_text_is(database, "kind", "database")) break;
    OWNED_TEXT char *folder = database ? folder_of(json_text(database, "path", "")) : NULL;
    OWNED_TEXT char *path = folder ? path_from(folder, "results") : NULL;
    json_set_copy(row, "free", json_get(database, "free"));
    json_set_text(row, "path", path);
    cJSON_AddItemToArray(usage, row);
}

// As in the answer to `models`, the holder of a key is not told paths.
static void hide_paths(cJSON *usage) {
    cJSON *row;
    cJSON_ArrayForEach (row, usage) {
        cJSON_DeleteItemFromObjectCaseSensitive(row, "path");
        if (json_get(row, "kind") && json_get(row, "error")) json_set_text(row, "error", "some files cannot be read");
    }
}

static void answer_with_usage(Requests *requests, const Peer *client, const Message *request, cJSON *usage) {
    if (request->type == MESSAGE_DISK) add_results(usage, requests->store, requests_owner_of(requests, client));
    if (*client->key.hex) hide_paths(usage);
    Error error = {0};
    Message *answer = message_new(MESSAGE_DISK_USAGE);
    if (!message_add_json(answer, "usage", usage, &error)) message_free(&answer);
    requests_reply(requests, client, request, answer, &error);
}

static void on_surveyed(void *context, cJSON *usage) {
    PendingSurvey *pending = context;
    if (!pending->requests->scheduler->stopping)
        answer_with_usage(pending->requests, &pending->client, pending->request, usage);
    message_free(&pending->request);
    free(pending);
}

static bool check_prune(const cJSON *header, Error *error) {
    const cJSON *kinds = json_get(header, "kinds"), *kind;
    cJSON_ArrayForEach (kind, kinds)
        if (!is_plain_name(kind->valuestring) || !text_lists(" converted fetched ", kind->valuestring))
            return refuse(error, "the daemon prunes converted and fetched, not \"%.60s\"", kind->valuestring);
    if (!kinds == !json_get(header, "model")) return refuse(error, "a prune request takes either kinds or a model");
    return *json_text(header, "model", "") != '/' ||
           refuse(error, "a prune request takes the name of an installed model, and not a path");
}

bool begin_disk_survey(Requests *requests, const Peer *client, Message **request, Error *error) {
    const cJSON *header = (*request)->header;
    if ((*request)->type == MESSAGE_PRUNE && !check_prune(header, error)) return false;
    if (requests_owner_of(requests, client) != 0) { // such a key sees the size of its own results, and no more
        OWNED_JSON cJSON *usage = cJSON_CreateArray();
        answer_with_usage(requests, client, *request, usage);
        return true;
    }
    const char *name = json_text(header, "model", NULL);
    OWNED_TEXT char *model = name ? model_find(requests->config->models, name, error) : NULL;
    if (name && !model) return false;
    PendingSurvey *pending = must_alloc(sizeof *pending);
    if (!disk_survey_start(requests->disk_surveys, json_get(header, "kinds"), model, on_surveyed, pending, error)) {
        free(pending);
        return false;
    }
    *pending = (PendingSurvey){requests, *client, message_move(request)};
    return true;
}
