#include "daemon/store/queue.h"

#include <inttypes.h>

enum { SUBMISSIONS_SEEN = 1000 };

#define UNENDED "state IN ('queued', 'paused', 'running')"

int64_t queue_last_turn(Database *db, const char *submitter, int priority) {
    return db_int(
        db,
        "SELECT max(ifnull((SELECT turn FROM clocks WHERE priority = ?2), 0), ifnull((SELECT max(turn) FROM jobs"
        " INDEXED BY turns WHERE state = 'queued' AND submitter = ?1 AND priority = ?2), 0))",
        ARGS(TEXT(submitter), INT(priority)));
}

int64_t queue_again(Database *db, Selection jobs, const char *state) {
    for (int64_t count = 0;; count++) {
        OWNED_JSON cJSON *job = db_row(
            db, "SELECT id, submitter, priority FROM jobs WHERE state = ? AND id BETWEEN ? AND ? ORDER BY id LIMIT 1",
            ARGS(TEXT(state), INT(jobs.first), INT(jobs.last)));
        if (!job) return count;
        jobs.first = json_whole(job, "id") + 1;
        int64_t turn = queue_last_turn(db, json_text(job, "submitter", ""), json_int(job, "priority", 0)) + 1;
        db_run(db,
               "UPDATE jobs SET state = 'queued', turn = ?, deaths = 0, error = NULL, cause = NULL, ended_at = NULL"
               " WHERE id = ?",
               ARGS(INT(turn), INT(json_whole(job, "id"))));
    }
}

static int64_t cancel(Database *db, Selection jobs) {
    return db_run(db, "UPDATE jobs SET state = 'cancelled', ended_at = ? WHERE " UNENDED " AND id BETWEEN ? AND ?",
                  ARGS(REAL(wall_seconds()), INT(jobs.first), INT(jobs.last)));
}

static void forget_checkpoints(Database *db, Selection jobs) {
    db_run(db,
           "DELETE FROM checkpoints WHERE job BETWEEN ? AND ? AND"
           " (SELECT state FROM jobs WHERE id = job) IN ('failed', 'cancelled')",
           ARGS(INT(jobs.first), INT(jobs.last)));
    db_run(db,
           "UPDATE jobs SET progress = 0, seconds = 0 WHERE state IN ('failed', 'cancelled') AND id BETWEEN ? AND ?",
           ARGS(INT(jobs.first), INT(jobs.last)));
}

// Queued jobs leave the queue and come back, to get turns among their new equals.
static int64_t prioritise(Database *db, Selection jobs, int priority) {
    int64_t count =
        db_run(db,
               "UPDATE jobs SET priority = ?, turn = 0, state = iif(state = 'queued', 'moving', state) WHERE " UNENDED
               " AND id BETWEEN ? AND ?",
               ARGS(INT(priority), INT(jobs.first), INT(jobs.last)));
    queue_again(db, jobs, "moving");
    return count;
}

static int64_t apply(Database *db, const QueueChange *change, Selection jobs) {
    const Arg *range = ARGS(INT(jobs.first), INT(jobs.last));
    if (change->action == QUEUE_RETRY_FRESH) forget_checkpoints(db, jobs);
    switch (change->action) {
    case QUEUE_CANCEL:
    case QUEUE_INTERRUPT: return cancel(db, jobs);
    case QUEUE_RETRY:
    case QUEUE_RETRY_FRESH: return queue_again(db, jobs, "failed") + queue_again(db, jobs, "cancelled");
    case QUEUE_PAUSE:
        return db_run(
            db, "UPDATE jobs SET state = 'paused' WHERE state IN ('queued', 'running') AND id BETWEEN ? AND ?", range);
    case QUEUE_RESUME: return queue_again(db, jobs, "paused");
    case QUEUE_PRIORITISE: return prioritise(db, jobs, change->priority);
    default:
        return db_run(db, "UPDATE jobs SET state = 'collected' WHERE state = 'done' AND id BETWEEN ? AND ?", range);
    }
}

// A submission stays attached while a repeated `run` should go on with it: until all is collected, or until someone
// takes it in hand by cancelling or retrying.
static void touch(Database *db, QueueAction action, Selection jobs) {
    bool detaches = action == QUEUE_CANCEL || action == QUEUE_RETRY || action == QUEUE_RETRY_FRESH;
    db_run(db,
           "UPDATE submissions SET touched_at = ?, attached = attached AND NOT ? AND EXISTS"
           " (SELECT 1 FROM tallies WHERE submission = submissions.id AND state != 'collected' AND jobs > 0)"
           " WHERE id = ifnull(nullif(?, 0), (SELECT submission FROM jobs WHERE id = ?))",
           ARGS(REAL(wall_seconds()), INT(detaches), INT(jobs.batch), INT(jobs.first)));
}

static void apply_all(Database *db, void *context) {
    QueueChange *change = context;
    change->changed = 0;
    for (int i = 0; i < change->selection_count; i++) {
        change->changed += apply(db, change, change->selections[i]);
        touch(db, change->action, change->selections[i]);
    }
}

bool queue_change(Store *store, QueueChange *change, Error *error) {
    return store_change(store, STORE_TIDIES, apply_all, change, error);
}

bool queue_is_paused(Store *store) {
    return db_int(store->db, "SELECT value FROM settings WHERE name = 'paused'", NULL);
}

static void set_paused(Database *db, void *paused) {
    db_run(db, "REPLACE INTO settings VALUES ('paused', ?)", ARGS(INT(*(bool *)paused)));
    if (*(bool *)paused) db_run(db, "UPDATE jobs SET state = 'queued' WHERE state = 'running'", NULL);
}

bool queue_set_paused(Store *store, bool paused, Error *error) {
    return store_change(store, STORE_TIDIES, set_paused, &paused, error);
}

cJSON *queue_drained_nodes(Store *store) {
    OWNED_JSON cJSON *row = db_row(store->db, "SELECT value FROM settings WHERE name = 'drained'", NULL);
    cJSON *nodes = cJSON_Parse(json_text(row, "value", ""));
    return nodes ? nodes : cJSON_CreateObject();
}

static void set_drained(Database *db, void *nodes) {
    db_run(db, "REPLACE INTO settings VALUES ('drained', ?)", ARGS(JSON(nodes)));
}

bool queue_set_drained_nodes(Store *store, const cJSON *nodes, Error *error) {
    return store_change(store, STORE_TIDIES, set_drained, (void *)nodes, error);
}

static void recover(Database *db, void *unused) {
    (void)unused;
    db_run(db, "UPDATE jobs SET state = 'queued' WHERE state = 'running'", NULL);
    db_run(
        db,
        "UPDATE jobs SET state = 'cancelled', ended_at = ? WHERE id IN (SELECT jobs.id FROM submissions CROSS JOIN jobs"
        " ON jobs.id BETWEEN first_job AND last_job WHERE attached AND " UNENDED ")",
        ARGS(REAL(wall_seconds())));
}

bool queue_recover(Store *store, Error *error) {
    return store_change(store, STORE_TIDIES, recover, NULL, error);
}

#define CANDIDATE                                                                                                 \
    "jobs.id, priority, suspect, progress, kernels, model, fingerprint, precision, plan, json_extract(rows.job, " \
    "'$.task') AS task"
#define WITH_ITS_ROW \
    " CROSS JOIN submissions ON submissions.id = jobs.submission CROSS JOIN rows USING (submission, row)"

cJSON *queue_head(Store *store) {
    return db_row(store->db,
                  "SELECT " CANDIDATE " FROM jobs INDEXED BY queue" WITH_ITS_ROW " WHERE state = 'queued'"
                  " ORDER BY priority DESC, turn, jobs.id LIMIT 1",
                  NULL);
}

// It leaps from one submission to the next, so a long batch costs no more than one job.
cJSON *queue_kinds(Store *store) {
    return db_rows(
        store->db,
        "WITH RECURSIVE firsts (job) AS (SELECT min(id) FROM jobs WHERE state = 'queued' UNION ALL"
        " SELECT (SELECT min(later.id) FROM jobs AS later WHERE later.state = 'queued' AND later.id > last_job)"
        " FROM firsts CROSS JOIN jobs ON jobs.id = firsts.job CROSS JOIN submissions ON submissions.id = submission"
        " LIMIT ?), ranked AS (SELECT jobs.id AS job, row_number() OVER (PARTITION BY model, fingerprint, precision,"
        " kernels, json_extract(rows.job, '$.task') ORDER BY priority DESC, turn, jobs.id) AS place"
        " FROM firsts CROSS JOIN jobs ON jobs.id = firsts.job" WITH_ITS_ROW ")"
        " SELECT " CANDIDATE " FROM ranked CROSS JOIN jobs ON jobs.id = ranked.job" WITH_ITS_ROW
        " WHERE place = 1 ORDER BY priority DESC, turn, jobs.id",
        ARGS(INT(SUBMISSIONS_SEEN)));
}

int64_t queue_count_of(Store *store, const char *submitter, int limit) {
    return db_int(
        store->db,
        "SELECT count(*) FROM (SELECT 1 FROM jobs INDEXED BY turns WHERE state = 'queued' AND submitter = ? LIMIT ?)",
        ARGS(TEXT(submitter), INT(limit)));
}

int64_t queue_position(Store *store, Selection jobs) {
    OWNED_JSON cJSON *job =
        db_row(store->db,
               "SELECT id, priority, turn FROM jobs WHERE state = 'queued' AND id BETWEEN ? AND ? ORDER BY id LIMIT 1",
               ARGS(INT(jobs.first), INT(jobs.last)));
    if (!job) return -1;
    return db_int(
        store->db,
        "SELECT (SELECT count(*) FROM jobs INDEXED BY queue WHERE state = 'queued' AND priority > ?1) + (SELECT"
        " count(*) FROM jobs INDEXED BY queue WHERE state = 'queued' AND priority = ?1 AND (turn, id) < (?2, ?3))",
        ARGS(INT(json_whole(job, "priority")), INT(json_whole(job, "turn")), INT(json_whole(job, "id"))));
}
