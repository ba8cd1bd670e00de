// `latent prune`: frees what is not in use, and says what that was.
#include <stdio.h>

#include "client/commands/commands.h"
#include "client/commands/disk/runs.h"
#include "client/commands/disk/survey.h"
#include "client/connection/destination.h"

// What `prune` takes. The first few can be made again, and the others go only if they are named.
static const char *const KINDS[] = {"converted", "fetched", "downloads", "results", "runs"};
enum { CACHE_KINDS = 3 };

static cJSON *kinds_to_prune(const Arguments *arguments, Error *error) {
    OWNED_JSON cJSON *known = cJSON_CreateStringArray(KINDS, COUNT_OF(KINDS));
    OWNED_JSON cJSON *kinds = arguments->operand_count > 0
                                  ? cJSON_CreateStringArray(arguments->operands, arguments->operand_count)
                                  : cJSON_CreateStringArray(KINDS, CACHE_KINDS);
    const cJSON *kind;
    cJSON_ArrayForEach (kind, kinds)
        if (!json_lists(known, kind->valuestring))
            refuse(error,
                   "prune takes converted, fetched, downloads, results or runs, not \"%.60s\"; `latent models remove` "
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
    OWNED_TEXT char *node = survey_text(row, "node"), *freed_text = size_text(freed), *left_text = size_text(left);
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
    OWNED_JSON cJSON *usage = survey_disks(arguments, is_dry_run ? NULL : kinds, error);
    if (!usage) return false;
    if (arguments->options[OPTION_QUIET]) return survey_check(usage, kinds, error);
    double freed = 0;
    const cJSON *row;
    cJSON_ArrayForEach (row, usage)
        if (json_lists(kinds, json_text(row, "kind", "")) && !text_lists(" results runs ", json_text(row, "kind", "")))
            freed += report_row(row, is_dry_run ? "would free" : "freed");
    if (freed == 0)
        fprintf(stderr, "there are no unused copies or downloads to free; `latent df` shows what is kept\n");
    return survey_check(usage, kinds, error);
}

bool command_prune(const Arguments *arguments, Error *error) {
    OWNED_JSON cJSON *kinds = kinds_to_prune(arguments, error);
    if (!kinds) return false;
    if (json_lists(kinds, "results") && !remove_collected(arguments, error)) return false;
    if (json_lists(kinds, "runs") && !runs_prune(arguments, error)) return false;
    for (int i = 0; i < CACHE_KINDS; i++)
        if (json_lists(kinds, KINDS[i])) return prune_caches(arguments, kinds, error);
    return true;
}
