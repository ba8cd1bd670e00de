// `latent df` and `latent prune`. A running daemon measures and prunes its own folders and its nodes', since they may
// not be the caller's. Downloads are the client's to judge, as it is the client that pulls.
#include <string.h>

#include "client/commands/commands.h"
#include "client/connection/connection.h"
#include "client/hub/downloads.h"
#include "client/hub/paths.h"
#include "client/models/installed.h"
#include "client/terminal/tables.h"
#include "proto/disk/usage.h"
#include "proto/settings/environment.h"

#define LOCAL_NODE "local"

// What `prune` takes. Results come last, and go only if they are named.
static const char *const KINDS[] = {"converted", "fetched", "downloads", "results"};

static void add_downloads(cJSON *usage, const char *models_folder, bool prunes) {
    OWNED_TEXT char *cache = hub_home_path("HF_HUB_CACHE", "hub");
    if (!cache) return;
    Cleanup cleanup = {models_folder, .is_dry_run = !prunes};
    downloads_free_all(&cleanup, cache);
    usage_add(usage, "downloads", cache, cleanup.freed, cleanup.freed, &cleanup.error);
}

// Puts the daemon's own machine first, with related rows together, and names it in the rows that the client has added.
static cJSON *arrange(cJSON *usage) {
    static const char *const order[] = {"models", "downloads", "converted",  "results",
                                        "inputs", "database",  "interrupted"};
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

// Returns the rows of every machine, after pruning the `kinds`, which may be NULL. The caller frees them.
static cJSON *survey(const Arguments *arguments, const cJSON *kinds, Error *error) {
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
    if (!answer) usage_add_weights(usage, models.path, json_lists(kinds, "converted"));
    if (!answer && !kinds && state) usage_add_state(usage, state, true);
    if (models.path) add_downloads(usage, models.path, json_lists(kinds, "downloads"));
    return arrange(usage);
}

// A row's text, safe on a terminal. The caller frees it.
static char *text_of(const cJSON *row, const char *key) {
    const char *text = json_text(row, key, "-");
    return text_escape(text, strlen(text), ESCAPE_ALL);
}

static char *size_of(const cJSON *row, const char *key) {
    return json_number(row, key, 0) > 0 ? size_text(json_number(row, key, 0)) : must_copy("-");
}

// Warns of each row that has an error, if it is of one of the `kinds` or those are NULL, and then fails.
static bool check_rows(const cJSON *usage, const cJSON *kinds, Error *error) {
    const cJSON *row;
    cJSON_ArrayForEach (row, usage) {
        const char *kind = json_text(row, "kind", NULL);
        if (!json_get(row, "error") || (kinds && kind && !json_lists(kinds, kind))) continue;
        log_line("%s: %s", json_text(row, "node", ""), json_text(row, "error", ""));
        fault(error, "these figures leave out what could not be reached");
    }
    return error->kind == ERROR_NONE;
}

static void add_models(StringList *lines, const cJSON *models) {
    static const char COLUMNS[] = "%-*s  %8s  %9s";
    int width = column_width(models, "name", "MODEL");
    lines_add(lines, "%s", "");
    lines_add(lines, COLUMNS, width, "MODEL", "SIZE", "CONVERTED");
    const cJSON *model;
    cJSON_ArrayForEach (model, models) {
        OWNED_TEXT char *name = text_of(model, "name"), *size = size_of(model, "bytes"),
                        *converted = size_of(model, "converted");
        lines_add(lines, COLUMNS, width, name, size, converted);
    }
}

static void print_usage(const cJSON *usage) {
    static const char COLUMNS[] = "%-*s  %-11s  %8s  %8s  %9s  %s";
    int width = column_width(usage, "node", "NODE");
    StringList lines = {0};
    lines_add(&lines, COLUMNS, width, "NODE", "KIND", "SIZE", "PRUNABLE", "DISK FREE", "PATH");
    const cJSON *row, *models = NULL;
    double collected = 0;
    cJSON_ArrayForEach (row, usage) {
        if (!json_get(row, "kind")) continue;
        OWNED_TEXT char *node = text_of(row, "node"), *kind = text_of(row, "kind"), *path = text_of(row, "path");
        OWNED_TEXT char *size = size_of(row, "bytes"), *prunable = size_of(row, "prunable"),
                        *room = size_of(row, "free");
        lines_add(&lines, COLUMNS, width, node, kind, size, prunable, room, path);
        if (cJSON_GetArraySize(json_get(row, "models")) > 0) models = json_get(row, "models");
        collected += json_number(row, "collected", 0);
    }
    if (models) add_models(&lines, models);
    OWNED_TEXT char *size = size_text(collected);
    if (collected > 0)
        lines_add(&lines, "\n`latent prune results` frees the %s of results that have been collected.", size);
    lines_print(&lines, stdout);
}

bool command_df(const Arguments *arguments, Error *error) {
    OWNED_JSON cJSON *usage = survey(arguments, NULL, error);
    if (!usage) return false;
    if (arguments->options[OPTION_JSON])
        print_json(usage);
    else
        print_usage(usage);
    return check_rows(usage, NULL, error);
}

static cJSON *kinds_to_prune(const Arguments *arguments, Error *error) {
    OWNED_JSON cJSON *known = cJSON_CreateStringArray(KINDS, COUNT_OF(KINDS));
    OWNED_JSON cJSON *kinds = arguments->operand_count > 0
                                  ? cJSON_CreateStringArray(arguments->operands, arguments->operand_count)
                                  : cJSON_CreateStringArray(KINDS, COUNT_OF(KINDS) - 1);
    const cJSON *kind;
    cJSON_ArrayForEach (kind, kinds)
        if (!json_lists(known, kind->valuestring))
            refuse(error,
                   "prune takes converted, fetched, downloads or results, not \"%.60s\"; `latent models remove` "
                   "removes a model, and `latent remove` a job",
                   kind->valuestring);
    bool has_others = cJSON_GetArraySize(kinds) > 1 || !json_lists(kinds, "results");
    if (arguments->options[OPTION_OLDER_THAN] && !json_lists(kinds, "results"))
        refuse(error, "--older-than is for `latent prune results`");
    if (has_others && destination_server(arguments))
        refuse(error, "from another machine only results can be pruned; run this on the daemon's own");
    return error->kind ? NULL : json_move(&kinds);
}

// Returns the bytes that the row has freed.
static double report_row(const cJSON *row, const char *verb) {
    double freed = json_number(row, "prunable", 0), left = json_number(row, "bytes", 0) - freed;
    OWNED_TEXT char *node = text_of(row, "node"), *freed_text = size_text(freed), *left_text = size_text(left);
    bool is_local = json_text_is(row, "node", LOCAL_NODE);
    OWNED_TEXT char *where = is_local ? must_copy("") : must_format(" on %s", node);
    OWNED_TEXT char *what = json_text_is(row, "kind", "downloads")
                                ? must_copy("unused downloads")
                                : must_format("%s copies%s", json_text(row, "kind", ""), where);
    if (freed > 0) fprintf(stderr, "%s %s of %s\n", verb, freed_text, what);
    if (left > 0 && !json_get(row, "error"))
        fprintf(stderr, "kept %s of %s, which workers have loaded or just used\n", left_text, what);
    return freed;
}

static bool prune_caches(const Arguments *arguments, const cJSON *kinds, Error *error) {
    bool is_dry_run = arguments->options[OPTION_DRY_RUN];
    OWNED_JSON cJSON *usage = survey(arguments, is_dry_run ? NULL : kinds, error);
    if (!usage) return false;
    if (arguments->options[OPTION_QUIET]) return check_rows(usage, kinds, error);
    double freed = 0;
    const cJSON *row;
    cJSON_ArrayForEach (row, usage)
        if (json_lists(kinds, json_text(row, "kind", "")) && !json_text_is(row, "kind", "results"))
            freed += report_row(row, is_dry_run ? "would free" : "freed");
    if (freed == 0)
        fprintf(stderr, "there are no unused copies or downloads to free; `latent df` shows what is kept\n");
    return check_rows(usage, kinds, error);
}

bool command_prune(const Arguments *arguments, Error *error) {
    OWNED_JSON cJSON *kinds = kinds_to_prune(arguments, error);
    if (!kinds) return false;
    if (!json_lists(kinds, "results")) return prune_caches(arguments, kinds, error);
    return remove_collected(arguments, error) &&
           (cJSON_GetArraySize(kinds) == 1 || prune_caches(arguments, kinds, error));
}
