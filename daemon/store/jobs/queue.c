#include "daemon/store/jobs/queue.h"

enum { VARIANTS_SEEN = 1000 };

int64_t queue_last_turn(Database *db, const char *submitter, int priority) {
    return db_int(
        db,
        "SELECT max(ifnull((SELECT turn FROM clocks WHERE priority = ?2), 0), ifnull((SELECT max(turn) FROM jobs"
        " INDEXED BY turns WHERE state = 'queued' AND submitter = ?1 AND priority = ?2), 0))",
        ARGS(TEXT(submitter), INT(priority)));
}

int64_t queue_requeue(Database *db, Selection jobs, const char *state) {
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

int64_t queue_cancel(Database *db, Selection jobs) {
    return db_run(db, "UPDATE jobs SET state = 'cancelled', ended_at = ? WHERE " UNFINISHED " AND id BETWEEN ? AND ?",
                  ARGS(REAL(wall_seconds()), INT(jobs.first), INT(jobs.last)));
}

bool queue_is_paused(Store *store) {
    return db_int(store->db, "SELECT value FROM settings WHERE name = 'paused'", NULL);
}

static void set_paused(Database *db, void *paused) {
    db_run(db, "REPLACE INTO settings VALUES ('paused', ?)", ARGS(INT(*(bool *)paused)));
    if (*(bool *)paused) db_run(db, "UPDATE jobs SET state = 'queued' WHERE state = 'running'", NULL);
}

bool queue_set_paused(Store *store, bool paused, Error *error) {
    return store_change_durably(store, STORE_MAY_USE_RESERVE, set_paused, &paused, error);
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
    return store_change_durably(store, STORE_MAY_USE_RESERVE, set_drained, (void *)nodes, error);
}

// The columns that daemon/scheduler/pending_job.c reads.
#define CANDIDATE                                                                                   \
    "jobs.id, accepted, priority, suspect, progress, kernels, model, fingerprint, precision, plan," \
    " adapters, json_extract(rows.job, '$.task') AS task"

static bool may_start(const Store *store, const cJSON *job) {
    return json_flag(job, "accepted") && !operations_hold(&store->operations, json_whole(job, "id"));
}

static cJSON *first_if_it_may_start(Store *store, const char *sql, const Arg *args) {
    OWNED_JSON cJSON *job = db_row(store->db, sql, args);
    return may_start(store, job) ? json_move(&job) : NULL;
}

cJSON *queue_head(Store *store) {
    return first_if_it_may_start(store,
                                 "SELECT " CANDIDATE " FROM jobs INDEXED BY queue" WITH_ITS_ROW
                                 " WHERE state = 'queued'"
                                 " ORDER BY priority DESC, turn, jobs.id LIMIT 1",
                                 NULL);
}

cJSON *queue_first_text_job(Store *store, int priority) {
    return first_if_it_may_start(
        store,
        "SELECT " CANDIDATE " FROM jobs INDEXED BY answers" WITH_ITS_ROW
        " WHERE state = 'queued' AND is_answer AND priority = ? ORDER BY turn, jobs.id LIMIT 1",
        ARGS(INT(priority)));
}

// The query skips from each variant to the next, so a long batch costs no more than a single job.
cJSON *queue_first_of_each_kind(Store *store) {
    static const char sql[] =
        "WITH RECURSIVE firsts (job) AS ("
        "  SELECT (SELECT id FROM jobs INDEXED BY queued_by_variant"
        "          WHERE state = 'queued' ORDER BY variant, id LIMIT 1)"
        "  UNION ALL"
        "  SELECT (SELECT later.id FROM jobs AS later INDEXED BY queued_by_variant"
        "          WHERE later.state = 'queued' AND later.variant > jobs.variant"
        "          ORDER BY later.variant, later.id LIMIT 1)"
        "  FROM firsts CROSS JOIN jobs ON jobs.id = firsts.job LIMIT ?),"
        " ranked AS ("
        "  SELECT jobs.id AS job, row_number() OVER ("
        "    PARTITION BY model, fingerprint, precision, adapters, kernels, json_extract(rows.job, '$.task')"
        "    ORDER BY priority DESC, turn, jobs.id) AS place"
        "  FROM firsts CROSS JOIN jobs ON jobs.id = firsts.job" WITH_ITS_ROW ")"
        " SELECT " CANDIDATE " FROM ranked CROSS JOIN jobs ON jobs.id = ranked.job" WITH_ITS_ROW
        " WHERE place = 1 ORDER BY priority DESC, turn, jobs.id";
    cJSON *jobs = db_rows(store->db, sql, ARGS(INT(VARIANTS_SEEN)));
    for (cJSON *job = jobs->child, *next; job; job = next) {
        next = job->next;
        if (!may_start(store, job)) cJSON_Delete(cJSON_DetachItemViaPointer(jobs, job));
    }
    return jobs;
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
