#include "client/models/reclaim.h"

#include <string.h>

#include "client/connection/connection.h"
#include "client/hub/downloads.h"
#include "client/models/copies.h"
#include "proto/disk/usage.h"
#include "proto/settings/models.h"

// A running daemon deletes them itself, as its cache may not be the caller's.
static double remove_converted(const Arguments *arguments, const char *folder, Error *problem) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_PRUNE);
    message_set_text(request, "model", basename(folder));
    OWNED_MESSAGE Message *answer = connection_request_once(arguments, request, problem);
    OWNED_JSON cJSON *usage = answer ? message_json(answer, "usage") : cJSON_CreateArray();
    if (!answer && problem->kind == ERROR_NONE) disk_usage_remove_converted(usage, folder);
    const cJSON *row = cJSON_GetArrayItem(usage, 0);
    if (json_get(row, "error")) fault(problem, "%s", json_text(row, "error", ""));
    return json_number(row, "prunable", 0);
}

Reclaim reclaim_begin(const Arguments *arguments, const char *folder) {
    OWNED_JSON cJSON *origin = model_origin(folder);
    Reclaim reclaim = {copies_bytes(folder), .is_copied = json_flag(origin, "copied"),
                       .downloads = downloads_of_model(folder)};
    reclaim.converted = remove_converted(arguments, folder, &reclaim.converted_error);
    return reclaim;
}

static void print_freed(double bytes, const char *what) {
    OWNED_TEXT char *size = size_text(bytes);
    if (bytes > 0) fprintf(stderr, "  freed %s of %s\n", size, what);
}

static void report(const Reclaim *reclaim, const Cleanup *cleanup, const char *name) {
    OWNED_TEXT char *copies = size_text(reclaim->copies);
    if (reclaim->is_copied)
        fprintf(stderr, "removed %s, and deleted the copies of its files (%s)\n", name, copies);
    else
        fprintf(stderr, "removed %s%s\n", name,
                reclaim->downloads->child ? "" : "; the files that it linked to are kept");
    print_freed(cleanup->freed, "downloads");
    print_freed(reclaim->converted, "converted copies");
    const cJSON *kept;
    cJSON_ArrayForEach (kept, cleanup->kept) {
        OWNED_TEXT char *size = size_text(kept->valuedouble);
        OWNED_TEXT char *reason = text_escape(kept->string, strlen(kept->string), ESCAPE_ALL);
        fprintf(stderr, "  kept %s that %s\n", size, reason);
    }
}

bool reclaim_finish(Reclaim *reclaim, const Arguments *arguments, const char *models_folder, const char *name,
                    Error *error) {
    OWNED_JSON cJSON *kept = cJSON_CreateObject();
    Cleanup cleanup = {models_folder, .kept = kept};
    downloads_free_listed(&cleanup, reclaim->downloads);
    if (!arguments->options[OPTION_QUIET]) report(reclaim, &cleanup, name);
    if (reclaim->converted_error.kind != ERROR_NONE)
        log_line("some converted copies of %s may be left, which `latent prune` frees: %s", name,
                 reclaim->converted_error.text);
    return cleanup.error.kind == ERROR_NONE ||
           fault(error, "%s is removed, but not all its downloads: %s", name, cleanup.error.text);
}

void reclaim_release(Reclaim *reclaim) {
    json_free(&reclaim->downloads);
}
