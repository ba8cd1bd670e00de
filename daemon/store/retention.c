#include "daemon/store/retention.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { JOBS_PER_COMMIT = 200, UPLOAD_SECONDS = 3600 };

// The file that a job may have before it is done.
#define UNFINISHED_RESULTS "[{\"kind\": \"sound\"}]"

static void remove_file(const char *path) {
    if (unlink(path) != 0 && errno != ENOENT) log_line("cannot remove %s: %s", path, strerror(errno));
}

// A file that was uploaded after `uploaded_before` may be about to get a job.
static void remove_input_if_unused(Store *store, const char *digest, double uploaded_before) {
    OWNED_TEXT char *path = store_input_path(store, digest);
    struct stat status;
    if (!db_int(store->db, "SELECT 1 FROM inputs WHERE file = ?", ARGS(TEXT(digest))) && !db_failed(store->db) &&
        stat(path, &status) == 0 &&
        (double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec / 1e9 <= uploaded_before)
        remove_file(path);
}

typedef struct {
    Selection jobs;
    int64_t submission;
    cJSON *removed, *inputs;
} Removal;

static void remove_some(Database *db, void *context) {
    Removal *removal = context;
    json_free(&removal->removed);
    json_free(&removal->inputs);
    removal->removed = db_rows(db,
                               "DELETE FROM jobs WHERE id IN (SELECT id FROM jobs WHERE id BETWEEN ? AND ?"
                               " AND +state != 'running' LIMIT ?) RETURNING id, '' || results AS results",
                               ARGS(INT(removal->jobs.first), INT(removal->jobs.last), INT(JOBS_PER_COMMIT)));
    const Arg *submission = ARGS(INT(removal->submission));
    if (db_int(db, "SELECT sum(jobs) FROM tallies WHERE submission = ?", submission) > 0) return;
    removal->inputs =
        db_rows(db, "SELECT file, submitted_at FROM inputs JOIN submissions ON id = submission WHERE submission = ?",
                submission);
    db_run(db, "DELETE FROM tallies WHERE submission = ?", submission);
    db_run(db, "DELETE FROM submissions WHERE id = ?", submission);
}

static void remove_files(Store *store, const Removal *removal) {
    const cJSON *job, *input;
    cJSON_ArrayForEach (job, removal->removed) {
        OWNED_JSON cJSON *results = cJSON_Parse(json_text(job, "results", UNFINISHED_RESULTS));
        for (int i = 0; i < cJSON_GetArraySize(results); i++) {
            const char *kind = json_text(cJSON_GetArrayItem(results, i), "kind", "");
            OWNED_TEXT char *path = store_result_path(store, json_whole(job, "id"), i, kind);
            remove_file(path);
        }
    }
    cJSON_ArrayForEach (input, removal->inputs)
        remove_input_if_unused(store, json_text(input, "file", ""), json_number(input, "submitted_at", 0));
}

bool retention_remove(Store *store, Selection jobs, int64_t *count, Error *error) {
    Removal removal = {jobs, .submission = jobs.batch};
    if (!jobs.batch)
        removal.submission = db_int(store->db, "SELECT submission FROM jobs WHERE id = ?", ARGS(INT(jobs.first)));
    bool removed = true;
    for (int last = JOBS_PER_COMMIT; removal.submission && last == JOBS_PER_COMMIT;) {
        removed = store_change(store, STORE_TIDIES, remove_some, &removal, error);
        last = removed ? cJSON_GetArraySize(removal.removed) : 0;
        if (removed) remove_files(store, &removal);
        *count += last;
    }
    json_free(&removal.removed);
    json_free(&removal.inputs);
    return db_finish(store->db, error) && removed;
}

static double stored_bytes(Store *store) {
    return (double)db_int(store->db,
                          "SELECT (SELECT total(bytes) FROM tallies WHERE submission = 0)"
                          " + (SELECT total(size) FROM (SELECT size FROM inputs GROUP BY file))",
                          NULL);
}

bool retention_apply(Store *store, double seconds, double bytes, int64_t *count, Error *error) {
    double excess = stored_bytes(store) - bytes, oldest = wall_seconds() - seconds;
    OWNED_JSON cJSON *candidates = db_rows(
        store->db,
        "SELECT id, first_job, last_job, touched_at, (SELECT total(bytes) FROM tallies WHERE submission = id)"
        " + (SELECT total(size) FROM inputs WHERE submission = id) AS bytes FROM submissions"
        " WHERE (touched_at < ?1 OR ?2 AND bytes > 0 AND NOT attached) AND NOT EXISTS (SELECT 1 FROM tallies WHERE"
        " submission = id AND jobs > 0 AND state NOT IN ('collected', 'failed', 'cancelled'))"
        " ORDER BY touched_at LIMIT 1000",
        ARGS(REAL(oldest), INT(excess > 0)));
    const cJSON *candidate;
    cJSON_ArrayForEach (candidate, candidates) {
        if (excess <= 0 && json_number(candidate, "touched_at", 0) >= oldest) break;
        Selection jobs = {json_whole(candidate, "first_job"), json_whole(candidate, "last_job"),
                          json_whole(candidate, "id")};
        if (!retention_remove(store, jobs, count, error)) return false;
        excess -= json_number(candidate, "bytes", 0);
    }
    return db_finish(store->db, error);
}

static void sweep_input(Store *store, const char *name) {
    remove_input_if_unused(store, name, wall_seconds() - UPLOAD_SECONDS);
}

// Results are written and committed without a pause, so no file here is on its way to a row. Only a sound is there
// before its job is done.
static void sweep_result(Store *store, const char *name) {
    OWNED_TEXT char *path = must_format("%s/results/%s", store->folder, name);
    if (!db_int(store->db, "SELECT results IS NOT NULL OR ? LIKE '%.wav' FROM jobs WHERE id = ?",
                ARGS(TEXT(name), INT(strtoll(name, NULL, 10)))) &&
        !db_failed(store->db))
        remove_file(path);
}

// Only names that the store gives are touched: the folder may be one that the user had.
static bool is_ours(const char *name) {
    return is_digest(name) || fnmatch("@(.latent-*|+([0-9])-+([0-9]).*)", name, FNM_EXTMATCH) == 0;
}

static bool sweep_folder(Store *store, const char *name, void (*sweep)(Store *store, const char *name), Error *error) {
    OWNED_TEXT char *path = must_format("%s/%s", store->folder, name);
    DIR *folder = opendir(path);
    if (!folder) return fault(error, "cannot read %s: %s", path, strerror(errno));
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (is_ours(entry->d_name)) sweep(store, entry->d_name);
    closedir(folder);
    return db_finish(store->db, error);
}

bool retention_sweep(Store *store, Error *error) {
    return sweep_folder(store, "inputs", sweep_input, error) && sweep_folder(store, "results", sweep_result, error);
}

bool retention_has_unfinished_run(Store *store) {
    return db_int(store->db,
                  "SELECT 1 FROM submissions CROSS JOIN jobs ON jobs.id BETWEEN first_job AND last_job WHERE attached"
                  " AND NOT trace AND progress > 0 AND touched_at = (SELECT max(touched_at) FROM submissions) LIMIT 1",
                  NULL) ||
           db_failed(store->db);
}
