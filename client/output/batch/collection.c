#include "client/output/batch/collection.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/output/batch/job_values.h"
#include "client/output/sound/copy.h"

enum { NAMED_MISSING = 20, IDS_PER_REQUEST = 1000 };

Collection collection_new(JobPager *pager, const char *const *options) {
    cJSON *batch = cJSON_Duplicate(pager->answer->header, true);
    json_set_text(batch, "id", json_text(cJSON_GetArrayItem(pager->jobs, 0), "batch", ""));
    return (Collection){pager,
                        pager->connection,
                        options,
                        batch,
                        json_int(batch, "row_count", 0),
                        .samples = json_int(batch, "sample_count", 0)};
}

void collection_release(Collection *collection) {
    json_free(&collection->batch);
    free(collection->notice);
    buffer_clear(&collection->saved_ids);
}

static void count_notices(Collection *collection, const cJSON *job) {
    const char *notice = cJSON_GetStringValue(cJSON_GetArrayItem(json_get(job, "notices"), 0));
    if (notice) collection->noticed++;
    if (notice && !collection->notice)
        collection->notice = must_format("job %.0f: %s", json_number(job, "id", 0), notice);
}

bool collection_visit(Collection *collection, JobVisitor *visit, void *context, Error *error) {
    JobPager *pager = collection->pager;
    collection->noticed = 0;
    for (bool has_jobs = job_pager_rewind(pager, error); has_jobs; has_jobs = job_pager_next(pager, error)) {
        const cJSON *job;
        cJSON_ArrayForEach (job, pager->jobs) {
            count_notices(collection, job);
            if (!visit(context, job, error)) return false;
        }
    }
    return error->kind == ERROR_NONE;
}

void collection_note_missing(Collection *collection, const cJSON *job, const char *reason) {
    if (collection->missing++ < NAMED_MISSING)
        log_line("row %d, sample %d (job %.0f) is missing: %s", json_int(job, "row", 0), json_int(job, "sample", 0),
                 json_number(job, "id", 0), reason);
}

Message *collection_fetch(Collection *collection, const cJSON *job, int number, Error *error) {
    if (!job_result(job, 0)) {
        OWNED_TEXT char *status = job_status_text(job);
        collection_note_missing(collection, job, status);
        return NULL;
    }
    Connection *connection = collection->connection;
    int64_t id = json_whole(job, "id");
    Error cause = {0};
    OWNED_MESSAGE Message *result = json_text_is(job_result(job, number), "kind", "sound")
                                        ? sound_request(connection, id, &cause)
                                        : connection_get_result(connection, id, number, &cause);
    if (result && message_blob(result, "data")) return message_move(&result);
    fault(&cause, "the daemon's answer holds no result");
    if (cause.kind == ERROR_INTERRUPTED || !connection->link)
        error_forward(error, &cause);
    else
        collection_note_missing(collection, job, cause.text);
    return NULL;
}

bool collection_note_saved(Collection *collection, const cJSON *job, Error *error) {
    double id = json_number(job, "id", 0);
    return json_flag(job, "collected") || buffer_append(&collection->saved_ids, &id, sizeof id, error);
}

bool collection_confirm(Collection *collection, Error *error) {
    const double *ids = (const double *)collection->saved_ids.bytes;
    int count = (int)(collection->saved_ids.size / sizeof *ids);
    for (int first = 0; first < count; first += IDS_PER_REQUEST) {
        OWNED_JSON cJSON *some = cJSON_CreateDoubleArray(ids + first, min_int(IDS_PER_REQUEST, count - first));
        if (!connection_collect(collection->connection, some, error)) return false;
    }
    buffer_clear(&collection->saved_ids);
    return true;
}

void collection_announce(const Collection *collection, const char *path) {
    OWNED_TEXT char *safe_path = text_escape(path, strlen(path), ESCAPE_ALL);
    if (!collection->options[OPTION_QUIET]) fprintf(stderr, "saved %s\n", safe_path);
}

bool collection_check_complete(const Collection *collection, int held, Error *error) {
    int total = collection_total(collection), removed = total - held - collection->missing;
    if (removed > 0) log_line("%d of the batch's jobs had been removed", removed);
    return held == total ||
           fault(error, "%d of %d results are missing; the same command fetches them once they are done", total - held,
                 total);
}
