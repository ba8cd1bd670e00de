#include "client/commands/disk/survey.h"

#include <string.h>

#include "client/chat/conversation.h"
#include "client/connection/connection.h"
#include "client/hub/downloads.h"
#include "client/hub/paths.h"
#include "client/models/installed.h"
#include "proto/disk/tree.h"
#include "proto/disk/usage.h"
#include "proto/settings/environment.h"

static void add_downloads(cJSON *usage, const char *models_folder, bool prunes) {
    OWNED_TEXT char *cache = hub_home_path("HF_HUB_CACHE", "hub");
    if (!cache) return;
    Cleanup cleanup = {models_folder, .is_dry_run = !prunes};
    downloads_free_all(&cleanup, cache);
    disk_usage_add(usage, "downloads", cache, cleanup.freed, cleanup.freed, &cleanup.error);
}

static void add_chats(cJSON *usage) {
    OWNED_TEXT char *folder = chats_folder();
    Error problem = {0};
    if (folder) disk_usage_add(usage, "chats", folder, tree_bytes(folder, &problem), 0, &problem);
}

// Puts the daemon's own machine first, with related rows together, and names it in the rows that the client has added.
static cJSON *arrange(cJSON *usage) {
    static const char *const order[] = {"models", "downloads", "converted", "results",
                                        "inputs", "database",  "runs",      "chats"};
    cJSON *arranged = cJSON_CreateArray(), *row;
    for (int i = 0; i < COUNT_OF(order); i++) {
        cJSON_ArrayForEach (row, usage)
            if (json_text_is(row, "kind", order[i]) && strcmp(json_text(row, "node", LOCAL_NODE), LOCAL_NODE) == 0)
                break;
        if (!row) continue;
        json_set_text(row, "node", LOCAL_NODE);
        cJSON_AddItemToArray(arranged, cJSON_DetachItemViaPointer(usage, row));
    }
    while ((row = cJSON_DetachItemFromArray(usage, 0))) cJSON_AddItemToArray(arranged, row);
    return arranged;
}

cJSON *survey_disks(const Arguments *arguments, const cJSON *kinds, Error *error) {
    OWNED_MODELS_FOLDER ModelsFolder models = {0};
    if (!destination_server(arguments) && !models_folder_find(&models, arguments, error)) return NULL;
    OWNED_MESSAGE Message *request = message_new(kinds ? MESSAGE_PRUNE : MESSAGE_DISK);
    cJSON *for_daemon = kinds ? cJSON_AddArrayToObject(request->header, "kinds") : NULL;
    if (json_lists(kinds, "converted")) cJSON_AddItemToArray(for_daemon, cJSON_CreateString("converted"));
    if (json_lists(kinds, "fetched")) cJSON_AddItemToArray(for_daemon, cJSON_CreateString("fetched"));
    OWNED_MESSAGE Message *answer = connection_request_once(arguments, request, error);
    if (error->kind != ERROR_NONE) return NULL;
    OWNED_JSON cJSON *usage = answer ? message_json(answer, "usage") : cJSON_CreateArray();
    if (!usage) {
        fault(error, "the daemon's answer does not say what its disks hold");
        return NULL;
    }
    OWNED_TEXT char *state = state_folder(arguments->options[OPTION_STATE]);
    if (!answer) disk_usage_add_weights(usage, models.path, json_lists(kinds, "converted"));
    if (!answer && !kinds && state) disk_usage_add_state(usage, state, true);
    if (models.path) add_downloads(usage, models.path, json_lists(kinds, "downloads"));
    if (!kinds && !destination_server(arguments)) add_chats(usage);
    return arrange(usage);
}

char *survey_text(const cJSON *row, const char *key) {
    const char *text = json_text(row, key, "-");
    return text_escape(text, strlen(text), ESCAPE_ALL);
}

bool survey_check(const cJSON *usage, const cJSON *kinds, Error *error) {
    const cJSON *row;
    cJSON_ArrayForEach (row, usage) {
        const char *kind = json_text(row, "kind", NULL);
        if (!json_get(row, "error") || (kinds && kind && !json_lists(kinds, kind))) continue;
        log_line("%s: %s", json_text(row, "node", ""), json_text(row, "error", ""));
        fault(error, "these figures leave out what could not be reached");
    }
    return error->kind == ERROR_NONE;
}
