#include "client/output/sound/mending.h"

#include <string.h>

#include "client/job/segment_listing.h"
#include "client/output/sound/record.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

// The record of what the run will replace, if that is this book. A folder's files are replaced only with --force.
static cJSON *find_replaced(const JobSpec *spec, const cJSON *job) {
    const char *const *options = spec->arguments->options;
    const char *path = options[OPTION_OUTPUT];
    if (!path || strcmp(path, "-") == 0 || options[OPTION_COUNT] || spec->record) return NULL;
    if (folder_exists(path) && !(options[OPTION_FORCE] && json_get(job, "contents"))) return NULL;
    OWNED_JSON cJSON *record = sound_record_find(path);
    const cJSON *earlier = json_get(record, "job");
    bool is_same_book = json_text_is(earlier, "task", "speak") && json_flag(earlier, "prose") &&
                        strcmp(json_text(earlier, "title", ""), json_text(job, "title", "")) == 0;
    return is_same_book ? json_move(&record) : NULL;
}

// Returns whether the job now has the earlier seed. `--seed -1` asks for a new one.
static bool take_seed(const JobSpec *spec, cJSON *job, const cJSON *earlier) {
    uint64_t seed, own;
    if (!seed_from_json(json_get(earlier, "seed"), &seed)) return false;
    if (seed_from_json(json_get(job, "seed"), &own)) return own == seed;
    if (cJSON_GetObjectItem(spec->arguments->fields, "seed") || json_get(spec->file, "seed")) return false;
    json_set_copy(job, "seed", json_get(earlier, "seed"));
    if (!spec->arguments->options[OPTION_QUIET])
        log_line("mending %s with its own seed; --seed -1 speaks the book anew",
                 spec->arguments->options[OPTION_OUTPUT]);
    return true;
}

static const char *find_id(const cJSON *segments, const char *name, bool takes_number) {
    const cJSON *segment;
    cJSON_ArrayForEach (segment, segments) {
        OWNED_TEXT char *number = must_format("%d", json_int(segment, "number", 0));
        if (json_text_is(segment, "id", name) || (takes_number && strcmp(number, name) == 0)) break;
    }
    return json_text(segment, "id", NULL);
}

// An earlier name that is not found is of a segment that has been edited since. A new one is kept for the worker to
// refuse.
static void add_ids(char **list, const cJSON *segments, const char *names, bool are_new) {
    OWNED_TEXT char *copy = must_copy(names);
    for (char *rest, *name = strtok_r(copy, ", ", &rest); name; name = strtok_r(NULL, ", ", &rest)) {
        const char *id = find_id(segments, name, are_new);
        if (id || are_new) text_list_add(list, id ? id : name);
    }
}

bool mending_adapt(const JobSpec *spec, cJSON *job, Error *error) {
    if (!job_spec_book(spec) || !json_flag(job, "prose")) return true;
    OWNED_JSON cJSON *record = find_replaced(spec, job);
    const cJSON *earlier = json_get(record, "job");
    const char *carried = take_seed(spec, job, earlier) ? json_text(earlier, "redo", "") : "";
    if (!*carried && !json_get(job, "redo")) return true;
    OWNED_JSON cJSON *whole_book = cJSON_Duplicate(job, true);
    cJSON_DeleteItemFromObjectCaseSensitive(whole_book, "chapters");
    OWNED_JSON cJSON *segments = segment_listing(spec->description, whole_book, error);
    if (!segments) return false;
    OWNED_TEXT char *ids = NULL;
    add_ids(&ids, segments, carried, false);
    add_ids(&ids, segments, json_text(job, "redo", ""), true);
    json_set_text(job, "redo", ids);
    return true;
}
