#include "daemon/store/jobs/submissions.h"

#include "daemon/store/files/uploads.h"
#include "daemon/store/jobs/queue.h"
#include "proto/job/field.h"
#include "proto/job/job.h"

enum { MAX_QUEUED_JOBS = 5000000, JOBS_PER_STEP = 500 };

typedef struct {
    Store *store;
    const Submission *submission;
    const InsertProgress *before;
    InsertProgress after;
} AddArgs;

static int64_t job_count(const Submission *submission) {
    return (int64_t)submission->row_count * submission->sample_count;
}

static void begin(Database *db, const Submission *submission, InsertProgress *inserted) {
    int64_t queued =
        db_int(db,
               "SELECT (SELECT total(jobs) FROM tallies WHERE submission = 0 AND state IN ('queued', 'paused'))"
               " + (SELECT total(row_count * sample_count) FROM submissions WHERE NOT accepted)",
               NULL);
    if (queued + job_count(submission) > MAX_QUEUED_JOBS)
        fault(db_error(db), "the queue would pass its limit of %d jobs; try again when some are done", MAX_QUEUED_JOBS);
    Selection *jobs = &inserted->jobs;
    jobs->first = job_ids_last(db) + 1;
    jobs->last = jobs->first + job_count(submission) - 1;
    job_ids_reserve(db, jobs->last);
    jobs->batch = db_insert(
        db,
        "INSERT INTO submissions (submitter, key, owner, digest, is_batch, attached, trace, keep, interleaved, label,"
        " sweep, seed, row_count, sample_count, first_job, last_job, submitted_at, touched_at,"
        " accepted) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?17, ?17, 0)",
        ARGS(TEXT(submission->submitter), TEXT(submission->key), INT(submission->owner), TEXT(submission->digest.hex),
             INT(submission->is_batch), INT(submission->attached), INT(submission->trace), INT(submission->keep),
             INT(submission->interleaved), TEXT(submission->label), JSON(submission->sweep), INT(submission->seed),
             INT(submission->row_count), INT(submission->sample_count), INT(jobs->first), INT(jobs->last),
             REAL(wall_seconds())));
    inserted->first_turn = queue_last_turn(db, submission->submitter, submission->priority) + 1;
}

// Returns the id of the row's variant, which the first row to need it adds.
static int64_t variant_of(Database *db, int64_t submission, const cJSON *row) {
    const char *model = json_text(row, "model", ""), *precision = json_text(row, "precision", "");
    const cJSON *adapters = json_get(row, "adapters");
    int64_t id =
        db_int(db, "SELECT id FROM variants WHERE submission = ? AND model = ? AND precision = ? AND adapters IS ?",
               ARGS(INT(submission), TEXT(model), TEXT(precision), JSON(adapters)));
    if (id) return id;
    return db_insert(
        db,
        "INSERT INTO variants (submission, model, precision, adapters, fingerprint, plan) VALUES (?, ?, ?, ?, ?, ?)",
        ARGS(INT(submission), TEXT(model), TEXT(precision), JSON(adapters), TEXT(json_text(row, "fingerprint", "")),
             JSON(json_get(row, "plan"))));
}

// A seed derives from the row of the user's file, so that every setting of a sweep gets the same seeds.
static void add_job(Database *db, const Submission *submission, const InsertProgress *inserted, const cJSON *row,
                    int64_t variant) {
    int number = inserted->row, sample = inserted->sample;
    int64_t place = submission->interleaved ? (int64_t)sample * submission->row_count + number
                                            : (int64_t)number * submission->sample_count + sample;
    uint64_t own_seed;
    uint64_t seed = seed_from_json(json_get(json_get(row, "job"), "seed"), &own_seed)
                        ? sample_seed(own_seed, 0, sample)
                        : sample_seed(submission->seed, json_int(row, "source_row", 0), sample);
    db_run(db,
           "INSERT INTO jobs (id, submission, row, sample, seed, kernels, submitter, owner, priority, turn, is_answer,"
           " variant) VALUES (?, ?, ?, ?, iif(?, ?, NULL), ?, ?, ?, ?, ?, ?, ?)",
           ARGS(INT(inserted->jobs.first + place), INT(inserted->jobs.batch), INT(number), INT(sample),
                INT(json_flag(row, "takes_seed")), INT(seed), TEXT(submission->kernels), TEXT(submission->submitter),
                INT(submission->owner), INT(submission->priority), INT(inserted->first_turn + place),
                INT(json_flag(row, "is_answer")), INT(variant)));
}

// A row with many samples takes several steps, and is read again for each.
static void add_from_row(Database *db, AddArgs *args) {
    const Submission *submission = args->submission;
    InsertProgress *inserted = &args->after;
    size_t next_offset = inserted->offset;
    OWNED_JSON cJSON *row = submission->read_row(submission->context, inserted->row, &next_offset, db_error(db));
    if (inserted->sample == 0) {
        db_run(db, "INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?, ?)",
               ARGS(INT(inserted->jobs.batch), INT(inserted->row), JSON(json_get(row, "job")),
                    JSON(json_get(row, "files")), TEXT(json_text(row, "source", NULL)), JSON(json_get(row, "sweep")),
                    INT(json_int(row, "source_row", 0))));
        uploads_claim(args->store, inserted->jobs.batch, submission->owner, json_get(row, "files"));
    }
    int64_t variant = variant_of(db, inserted->jobs.batch, row);
    int end = min_int(submission->sample_count, inserted->sample + JOBS_PER_STEP);
    for (; inserted->sample < end; inserted->sample++) add_job(db, submission, inserted, row, variant);
    if (end < submission->sample_count) return;
    inserted->row++;
    inserted->sample = 0;
    inserted->offset = next_offset;
}

static void accept_jobs(Database *db, const Submission *submission, InsertProgress *inserted) {
    db_run(db, "UPDATE submissions SET accepted = 1 WHERE id = ?", ARGS(INT(inserted->jobs.batch)));
    db_run(db,
           "INSERT INTO tallies SELECT DISTINCT column1, 'queued', ?1, 0 FROM (VALUES (0), (?2), (-?3)) WHERE true"
           " ON CONFLICT DO UPDATE SET jobs = jobs + ?1",
           ARGS(INT(job_count(submission)), INT(inserted->jobs.batch), INT(submission->owner)));
    inserted->is_accepted = true;
}

static void add_some(Database *db, void *context) {
    AddArgs *args = context;
    const Submission *submission = args->submission;
    InsertProgress *inserted = &args->after;
    *inserted = *args->before;
    if (!inserted->jobs.batch) begin(db, submission, inserted);
    do add_from_row(db, args);
    while (inserted->row < submission->row_count && !db_failed(db) &&
           !operations_slice_is_over(&args->store->operations));
    if (inserted->row == submission->row_count) accept_jobs(db, submission, inserted);
}

bool submission_insert_some(Store *store, const Submission *submission, InsertProgress *inserted, Error *error) {
    AddArgs args = {store, submission, .before = inserted};
    if (!store_change(store, STORE_GROWS, add_some, &args, error)) return false;
    *inserted = args.after;
    return true;
}

cJSON *submission_find(Store *store, const Submission *submission) {
    return db_row(store->db, "SELECT id, digest FROM submissions WHERE submitter = ? AND key = ?",
                  ARGS(TEXT(submission->submitter), TEXT(submission->key)));
}

cJSON *submissions_unfinished(Store *store, const Digest *digest, int64_t owner) {
    return db_rows(store->db,
                   "SELECT id FROM submissions WHERE attached AND digest = ? AND owner = ? AND NOT trace ORDER BY id",
                   ARGS(TEXT(digest->hex), INT(owner)));
}

typedef struct {
    const char *key;
    Selection jobs;
} ResumeArgs;

static void resume(Database *db, void *context) {
    const ResumeArgs *args = context;
    if (db_run(db, "UPDATE submissions SET key = ? WHERE id = ? AND attached",
               ARGS(TEXT(args->key), INT(args->jobs.batch))))
        queue_requeue(db, args->jobs, "cancelled");
    submission_touch(db, args->jobs.batch);
}

bool submission_resume_some(Store *store, const char *key, Selection *left, Error *error) {
    return store_change(store, STORE_GROWS, resume, &(ResumeArgs){key, selection_take(left, JOBS_PER_STEP)}, error);
}

static void detach(Database *db, void *id) {
    db_run(db, "UPDATE submissions SET attached = 0 WHERE id = ?", ARGS(INT(*(int64_t *)id)));
}

bool submission_detach(Store *store, int64_t id, Error *error) {
    return store_change(store, STORE_MAY_USE_RESERVE, detach, &id, error);
}

cJSON *submission_get(Store *store, int64_t id) {
    return db_row(store->db,
                  "SELECT id, is_batch, interleaved, first_job, last_job, seed, row_count, sample_count, label, sweep "
                  "FROM submissions"
                  " WHERE id = ?",
                  ARGS(INT(id)));
}

void submission_touch(Database *db, int64_t id) {
    db_run(
        db,
        "UPDATE submissions SET touched_at = ?2, removable_bytes = CASE WHEN NOT EXISTS (SELECT 1 FROM tallies WHERE"
        " submission = ?1 AND jobs > 0 AND state NOT IN ('collected', 'failed', 'cancelled')) THEN (SELECT total(bytes)"
        " FROM tallies WHERE submission = ?1) + (SELECT total(size) FROM inputs WHERE submission = ?1) END"
        " WHERE id = ?1",
        ARGS(INT(id), REAL(wall_seconds())));
}

// Returns the first attached submission after `id` that has unfinished jobs, or 0.
static int64_t next_unfinished_attached(Database *db, int64_t id) {
    return db_int(db,
                  "SELECT min(id) FROM submissions INDEXED BY attached_submissions WHERE attached AND accepted"
                  " AND id > ? AND EXISTS (SELECT 1 FROM tallies WHERE submission = id AND jobs > 0 AND " UNFINISHED
                  ")",
                  ARGS(INT(id)));
}

static void recover(Database *db, void *unused) {
    (void)unused;
    db_run(db, "UPDATE jobs SET state = 'queued' WHERE state = 'running'", NULL);
    for (int64_t id = next_unfinished_attached(db, 0); id != 0; id = next_unfinished_attached(db, id)) {
        queue_cancel(db, selection_of_submission(db, id));
        submission_touch(db, id);
    }
}

bool submissions_recover(Store *store, Error *error) {
    return store_change(store, STORE_MAY_USE_RESERVE, recover, NULL, error);
}
