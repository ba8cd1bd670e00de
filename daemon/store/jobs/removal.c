#include "daemon/store/jobs/removal.h"

#include <math.h>

#include "daemon/store/files/deletions.h"
#include "daemon/store/files/results.h"
#include "daemon/store/files/uploads.h"
#include "daemon/store/jobs/submissions.h"

enum { ROWS_PER_COMMIT = 200, FILES_PER_SYNC = 400 };

Removal removal_begin(Store *store, Selection jobs) {
    return (Removal){store, jobs, .submission = selection_submission(store->db, jobs)};
}

static const RemovalFilter ALL_BUT_RUNNING = {" queued paused done collected failed cancelled ", .before = INFINITY};

// Removing a job removes its row with the prompt, unless another sample shares the row. A row's samples have
// consecutive ids, or in an interleaved batch ids that are `row_count` apart. Those are tried from the last, which is
// removed last.
static void remove_row_if_unused(Database *db, int64_t submission, int64_t row) {
    db_run(db,
           "WITH RECURSIVE samples (job, stride, first) AS (SELECT first_job + ?2 + (sample_count - 1) * row_count,"
           " row_count, first_job FROM submissions WHERE id = ?1 AND interleaved"
           " UNION ALL SELECT job - stride, stride, first FROM samples WHERE job - stride >= first)"
           " DELETE FROM rows WHERE submission = ?1 AND row = ?2"
           " AND NOT EXISTS (SELECT 1 FROM samples CROSS JOIN jobs ON jobs.id = samples.job)"
           " AND NOT EXISTS (SELECT 1 FROM submissions CROSS JOIN jobs"
           " ON jobs.id BETWEEN first_job + ?2 * sample_count AND first_job + (?2 + 1) * sample_count - 1"
           " WHERE submissions.id = ?1 AND NOT interleaved)",
           ARGS(INT(submission), INT(row)));
}

static bool is_first_of_its_row(const cJSON *jobs, const cJSON *job) {
    const cJSON *earlier = jobs->child;
    while (json_whole(earlier, "row") != json_whole(job, "row")) earlier = earlier->next;
    return earlier == job;
}

#define OLD_ENOUGH                                                                                     \
    " FROM jobs WHERE id BETWEEN ?1 AND ?2 AND ifnull(ended_at, (SELECT submitted_at FROM submissions" \
    " WHERE submissions.id = jobs.submission)) < ?4"
#define IN_STATES "instr(?3, ' ' || state || ' ')"

static void remove_jobs(Database *db, Removal *removal) {
    const RemovalFilter *filter = removal->filter ? removal->filter : &ALL_BUT_RUNNING;
    Selection some = selection_take(&removal->jobs, ROWS_PER_COMMIT);
    const Arg *arguments = ARGS(INT(some.first), INT(some.last), TEXT(filter->states), REAL(filter->before));
    OWNED_JSON cJSON *totals =
        db_row(db,
               "SELECT count(*) FILTER (WHERE " IN_STATES ") AS jobs,"
               " total(bytes) FILTER (WHERE " IN_STATES ") AS bytes,"
               " count(*) FILTER (WHERE state = 'done' AND NOT " IN_STATES ") AS uncollected" OLD_ENOUGH,
               arguments);
    removal->count += json_whole(totals, "jobs");
    removal->bytes += json_number(totals, "bytes", 0);
    removal->uncollected += json_whole(totals, "uncollected");
    if (filter->is_dry_run) return;
    OWNED_JSON cJSON *removed = db_rows(
        db, "DELETE" OLD_ENOUGH " AND " IN_STATES " RETURNING id, row, attempts, '' || results AS results", arguments);
    bool removes_all_rows = some.batch && !removal->filter;
    const cJSON *job;
    cJSON_ArrayForEach (job, removed) {
        OWNED_JSON cJSON *results = cJSON_Parse(json_text(job, "results", ""));
        if (json_whole(job, "attempts") > 0) results_remove(removal->store, json_whole(job, "id"), results);
        if (!removes_all_rows && is_first_of_its_row(removed, job))
            remove_row_if_unused(db, removal->submission, json_whole(job, "row"));
    }
}

// Once the submission is no longer `accepted`, no client sees it, and retention finishes the removal if a crash cuts it
// short.
static bool remove_submission(Database *db, const Removal *removal) {
    const Arg *id = ARGS(INT(removal->submission));
    db_run(db, "UPDATE submissions SET accepted = 0, attached = 0, key = NULL WHERE id = ?", id);
    if (uploads_release(removal->store, removal->submission) > 0 &&
        db_int(db, "SELECT 1 FROM inputs WHERE submission = ?", id))
        return false;
    if (db_run(db, "DELETE FROM rows WHERE rowid IN (SELECT rowid FROM rows WHERE submission = ? LIMIT ?)",
               ARGS(INT(removal->submission), INT(ROWS_PER_COMMIT))) == ROWS_PER_COMMIT)
        return false;
    db_run(db, "DELETE FROM tallies WHERE submission = ?", id);
    db_run(db, "DELETE FROM submissions WHERE id = ?", id);
    return true;
}

typedef struct {
    const Removal *before;
    Removal after;
} Step;

static void remove_some(Database *db, void *context) {
    Step *step = context;
    Removal *removal = &step->after;
    *removal = *step->before;
    if (!selection_is_empty(removal->jobs)) remove_jobs(db, removal);
    if (!selection_is_empty(removal->jobs)) return;
    removal->is_done = removal->filter && (removal->filter->is_dry_run || removal->count == 0);
    if (removal->is_done) return;
    bool has_jobs =
        db_int(db, "SELECT sum(jobs) FROM tallies WHERE submission = ?", ARGS(INT(removal->submission))) > 0;
    if (has_jobs) submission_touch(db, removal->submission);
    removal->is_done = has_jobs || remove_submission(db, removal);
}

static void remove_some_files_first(Database *db, void *context) {
    remove_some(db, context);
    deletions_unlink(((Step *)context)->before->store);
}

// On a disk so full that even the reserve has not helped, only the files themselves can make room for the commit.
static bool commit_step(Store *store, Step *step, Error *error) {
    Error first = {0};
    if (store_change(store, STORE_MAY_USE_RESERVE, remove_some, step, &first)) return true;
    if (db_was_out_of_room(store->db))
        return store_change(store, STORE_MAY_USE_RESERVE, remove_some_files_first, step, error);
    error_forward(error, &first);
    return false;
}

bool removal_step(Removal *removal, Error *error) {
    Step step = {.before = removal};
    if (removal->filter && removal->filter->is_dry_run) {
        remove_some(removal->store->db, &step);
        *removal = step.after;
        return !db_finish(removal->store->db, error) || removal->is_done;
    }
    if (!commit_step(removal->store, &step, error)) return true;
    removal->store->log_holds_removed = true;
    *removal = step.after;
    if (deletions_count(removal->store->db) >= FILES_PER_SYNC && !deletions_finish(removal->store, error)) return true;
    return removal->is_done;
}

void removals_finish(Store *store, Error *error) {
    deletions_finish(store, error);
    store_purge_log(store);
}
