#include "daemon/store/submissions.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/store/queue.h"
#include "proto/field.h"
#include "proto/job.h"

enum { MAX_QUEUED_JOBS = 5000000 };

typedef struct {
    Store *store;
    const Submission *submission;
    int64_t id, turn, last_job;
} Adding;

static void add_inputs(const Adding *adding, const cJSON *files) {
    Database *db = adding->store->db;
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        OWNED_TEXT char *path = store_input_path(adding->store, file->valuestring);
        struct stat status;
        if (stat(path, &status) == 0)
            db_run(db, "INSERT OR IGNORE INTO inputs VALUES (?, ?, ?)",
                   ARGS(INT(adding->id), TEXT(file->valuestring), INT(status.st_size)));
        else
            refuse(db_error(db), "the file for %s was not uploaded, or over an hour ago; upload it again",
                   file->string);
    }
}

static void add_row(Adding *adding, int number) {
    Database *db = adding->store->db;
    const Submission *submission = adding->submission;
    OWNED_JSON cJSON *row = submission->read_row(submission->context, number, db_error(db));
    const cJSON *job = json_get(row, "job");
    db_run(db, "INSERT INTO rows VALUES (?, ?, ?, ?, ?)",
           ARGS(INT(adding->id), INT(number), JSON(job), JSON(json_get(row, "files")),
                TEXT(json_text(row, "source", NULL))));
    add_inputs(adding, json_get(row, "files"));
    uint64_t own_seed;
    bool has_own_seed = seed_from_json(json_get(job, "seed"), &own_seed);
    for (int sample = 0; sample < submission->sample_count; sample++) {
        uint64_t seed = has_own_seed ? sample_seed(own_seed, 0, sample) : sample_seed(submission->seed, number, sample);
        adding->last_job =
            db_insert(db,
                      "INSERT INTO jobs (submission, row, sample, seed, kernels, submitter, priority, turn)"
                      " VALUES (?, ?, ?, iif(?, ?, NULL), ?, ?, ?, ?)",
                      ARGS(INT(adding->id), INT(number), INT(sample), INT(json_flag(row, "takes_seed")), INT(seed),
                           TEXT(submission->kernels), TEXT(submission->submitter), INT(submission->priority),
                           INT(++adding->turn)));
    }
}

static void add(Database *db, void *context) {
    Adding *adding = context;
    const Submission *s = adding->submission;
    int64_t count = (int64_t)s->row_count * s->sample_count;
    if (count +
            db_int(db, "SELECT sum(jobs) FROM tallies WHERE submission = 0 AND state IN ('queued', 'paused')", NULL) >
        MAX_QUEUED_JOBS)
        fault(db_error(db), "the queue would pass its limit of %d jobs; try again when some are done", MAX_QUEUED_JOBS);
    adding->id =
        db_insert(db,
                  "INSERT INTO submissions (submitter, key, digest, is_batch, attached, trace, model, fingerprint,"
                  " precision, plan, seed, row_count, sample_count, submitted_at, touched_at)"
                  " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?14, ?14)",
                  ARGS(TEXT(s->submitter), TEXT(s->key), TEXT(s->digest.hex), INT(s->is_batch), INT(s->attached),
                       INT(s->trace), TEXT(s->model), TEXT(s->fingerprint), TEXT(s->precision), JSON(s->plan),
                       INT(s->seed), INT(s->row_count), INT(s->sample_count), REAL(wall_seconds())));
    adding->turn = queue_last_turn(db, s->submitter, s->priority);
    for (int row = 0; row < s->row_count && !db_failed(db); row++) add_row(adding, row);
    db_run(db, "UPDATE submissions SET first_job = ?1 - ?2 + 1, last_job = ?1 WHERE id = ?3",
           ARGS(INT(adding->last_job), INT(count), INT(adding->id)));
    db_run(db,
           "INSERT INTO tallies VALUES (0, 'queued', ?1, 0), (?2, 'queued', ?1, 0) ON CONFLICT DO UPDATE SET jobs = "
           "jobs + ?1",
           ARGS(INT(count), INT(adding->id)));
}

int64_t submission_add(Store *store, const Submission *submission, Error *error) {
    Adding adding = {.store = store, .submission = submission};
    return store_change(store, STORE_ADDS, add, &adding, error) ? adding.id : 0;
}

bool submission_find(Store *store, const Submission *submission, int64_t *id, Error *error) {
    OWNED_JSON cJSON *earlier = db_row(store->db, "SELECT id, digest FROM submissions WHERE submitter = ? AND key = ?",
                                       ARGS(TEXT(submission->submitter), TEXT(submission->key)));
    *id = json_whole(earlier, "id");
    if (earlier && !json_text_is(earlier, "digest", submission->digest.hex))
        return refuse(error, "the key \"%.200s\" was used for other jobs than these; give another --key",
                      submission->key);
    return db_finish(store->db, error);
}

cJSON *submissions_unfinished(Store *store, const Digest *digest) {
    return db_rows(store->db, "SELECT id FROM submissions WHERE attached AND digest = ? AND NOT trace ORDER BY id",
                   ARGS(TEXT(digest->hex)));
}

typedef struct {
    int64_t id;
    const char *key;
    Selection jobs;
} Resuming;

static void resume(Database *db, void *context) {
    const Resuming *resuming = context;
    if (db_run(db, "UPDATE submissions SET key = ? WHERE id = ? AND attached",
               ARGS(TEXT(resuming->key), INT(resuming->id))))
        queue_again(db, resuming->jobs, "cancelled");
}

bool submission_resume(Store *store, int64_t id, const char *key, Error *error) {
    return store_change(store, STORE_ADDS, resume, &(Resuming){id, key, selection_of_submission(store, id)}, error);
}

static void detach(Database *db, void *id) {
    db_run(db, "UPDATE submissions SET attached = 0 WHERE id = ?", ARGS(INT(*(int64_t *)id)));
}

bool submission_detach(Store *store, int64_t id, Error *error) {
    return store_change(store, STORE_TIDIES, detach, &id, error);
}

cJSON *submission_get(Store *store, int64_t id) {
    return db_row(
        store->db,
        "SELECT id, is_batch, first_job, last_job, seed, row_count, sample_count FROM submissions WHERE id = ?",
        ARGS(INT(id)));
}

Selection selection_of_submission(Store *store, int64_t id) {
    OWNED_JSON cJSON *submission = submission_get(store, id);
    return (Selection){json_whole(submission, "first_job"), json_whole(submission, "last_job"), id};
}

bool selection_find(Store *store, const cJSON *id, Selection *selection, Error *error) {
    *selection = EVERY_JOB;
    if (!id) return true;
    OWNED_TEXT char *text = cJSON_IsString(id) ? must_copy(id->valuestring) : cJSON_PrintUnformatted(id);
    bool is_batch = tolower((unsigned char)*text) == 'b', found;
    char *end;
    int64_t number = strtoll(text + is_batch, &end, 10);
    if (!isdigit((unsigned char)text[is_batch]) || *end)
        return refuse(error, "\"%.60s\" is not an id; a job's is a number such as 17, and a batch's is such as b3",
                      text);
    if (is_batch) {
        *selection = selection_of_submission(store, number);
        found = db_int(store->db, "SELECT is_batch FROM submissions WHERE id = ?", ARGS(INT(number)));
    } else {
        *selection = (Selection){number, number, 0};
        found = db_int(store->db, "SELECT 1 FROM jobs WHERE id = ?", ARGS(INT(number)));
    }
    return db_finish(store->db, error) &&
           (found || refuse(error, "there is no %s %.60s; it may have been removed, and `latent jobs` lists the others",
                            is_batch ? "batch" : "job", text));
}
