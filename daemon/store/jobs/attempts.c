#include "daemon/store/jobs/attempts.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/store/jobs/submissions.h"
#include "proto/wire/wire.h"

enum { MAX_EARLIER_JOBS = 16 };

void checkpoint_clear(Checkpoint *checkpoint) {
    message_free(&checkpoint->message);
    buffer_clear(&checkpoint->text);
}

static bool unpack_checkpoint(sqlite3_stmt *row, Checkpoint *checkpoint, Error *error) {
    const void *header = sqlite3_column_blob(row, 0);
    checkpoint->message = wire_decode(header, (size_t)sqlite3_column_bytes(row, 0), error);
    const char *tensors = sqlite3_column_blob(row, 1), *text = sqlite3_column_blob(row, 2);
    if (!checkpoint->message) return false;
    if (!tensors || message_blob_bytes(checkpoint->message) != (size_t)sqlite3_column_bytes(row, 1))
        return fault(error, "its tensors are not of the size that it states");
    for (int i = 0; i < checkpoint->message->blob_count; i++) {
        const Blob *blob = &checkpoint->message->blobs[i];
        memcpy(blob->data, tensors, blob->size);
        tensors += blob->size;
    }
    return buffer_append(&checkpoint->text, text, (size_t)sqlite3_column_bytes(row, 2), error);
}

// A checkpoint only saves time, so a job whose checkpoint is damaged starts again and does not fail.
static void load_checkpoint(Database *db, int64_t job, Checkpoint *checkpoint) {
    Error error = {0};
    sqlite3_stmt *row = db_first(db, "SELECT header, tensors, text FROM checkpoints WHERE job = ?", ARGS(INT(job)));
    if (row && !unpack_checkpoint(row, checkpoint, &error)) {
        log_line("job %" PRId64 " starts from the beginning, as its checkpoint is damaged: %s", job, error.text);
        checkpoint_clear(checkpoint);
    }
    sqlite3_reset(row);
}

typedef struct {
    int64_t job;
    const char *kernels;
} BeginArgs;

static void begin(Database *db, void *context) {
    const BeginArgs *args = context;
    db_run(db,
           "UPDATE jobs SET state = 'running', attempts = attempts + 1, kernels = ?, started_at = ifnull(started_at, ?)"
           " WHERE id = ?",
           ARGS(TEXT(args->kernels), REAL(wall_seconds()), INT(args->job)));
    db_run(db,
           "INSERT INTO clocks SELECT priority, turn FROM jobs WHERE id = ?"
           " ON CONFLICT DO UPDATE SET turn = max(turn, excluded.turn)",
           ARGS(INT(args->job)));
}

cJSON *store_begin_attempt(Store *store, int64_t job, const char *kernels, Checkpoint *checkpoint, Error *error) {
    OWNED_JSON cJSON *row = db_row(
        store->db,
        "SELECT jobs.id, jobs.submission, jobs.owner, attempts + 1 AS attempt, submitted_at, priority, suspect,"
        " progress, seconds, jobs.seed, kernels, job, files, trace, model, fingerprint, precision, plan, adapters FROM "
        "jobs" WITH_ITS_ROW " WHERE jobs.id = ?",
        ARGS(INT(job)));
    if (row && !json_flag(row, "trace")) load_checkpoint(store->db, job, checkpoint); // a trace must be whole
    if (!db_finish(store->db, error) || !store_prepare_for_file(store, error)) return NULL;
    json_set_text(row, "kernels", kernels);
    BeginArgs args = {job, kernels};
    return store_change(store, STORE_GROWS, begin, &args, error) ? json_move(&row) : NULL;
}

cJSON *store_earlier_jobs(Store *store, int64_t job) {
    OWNED_JSON cJSON *rows = db_rows(store->db,
                                     "SELECT other.id FROM jobs AS own JOIN jobs AS other USING (seed, owner) WHERE"
                                     " own.id = ? AND other.has_segments AND other.id != own.id"
                                     " ORDER BY other.id DESC LIMIT ?",
                                     ARGS(INT(job), INT(MAX_EARLIER_JOBS)));
    cJSON *ids = cJSON_CreateArray();
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) cJSON_AddItemToArray(ids, cJSON_CreateNumber(json_number(row, "id", 0)));
    return ids;
}

bool store_has_segments(Store *store) {
    return db_int(store->db, "SELECT 1 FROM jobs WHERE has_segments LIMIT 1", NULL);
}

bool store_attempt_is_current(Store *store, int64_t job, int attempt, int *priority) {
    OWNED_JSON cJSON *row =
        db_row(store->db, "SELECT priority FROM jobs WHERE id = ? AND attempts = ? AND state = 'running'",
               ARGS(INT(job), INT(attempt)));
    if (row) *priority = json_int(row, "priority", 0);
    return row != NULL;
}

typedef struct {
    int64_t job;
    msgpack_sbuffer header;
    Buffer tensors;
    const char *text;
    size_t text_size;
    double progress, seconds;
    bool has_segments;
} SaveArgs;

static void save_checkpoint(Database *db, void *context) {
    const SaveArgs *args = context;
    if (db_run(db,
               "UPDATE jobs SET progress = ?, seconds = ?, has_segments = ?, deaths = 0, suspect = 0"
               " WHERE id = ? AND state IN ('running', 'queued', 'paused', 'cancelled')",
               ARGS(REAL(args->progress), REAL(args->seconds), INT(args->has_segments), INT(args->job))))
        db_run(db, "REPLACE INTO checkpoints VALUES (?, ?, ?, ?)",
               ARGS(INT(args->job), BLOB(args->header.data, args->header.size),
                    BLOB(args->tensors.bytes, args->tensors.size), BLOB(args->text, args->text_size)));
}

bool store_save_checkpoint(Store *store, int64_t job, const Message *message, const char *text, size_t text_size,
                           double seconds, Error *error) {
    SaveArgs args = {job, .text = text, text_size, json_number(message->header, "fraction", 0), seconds};
    args.has_segments = json_whole(message->header, SPOOL_KINDS[SPOOL_SEGMENTS].size_member) > 0;
    msgpack_sbuffer_init(&args.header);
    bool saved = wire_encode(message, &args.header, error);
    for (int i = 0; saved && i < message->blob_count; i++)
        saved = buffer_append(&args.tensors, message->blobs[i].data, message->blobs[i].size, error);
    saved = saved && store_change(store, STORE_GROWS, save_checkpoint, &args, error);
    msgpack_sbuffer_destroy(&args.header);
    buffer_clear(&args.tensors);
    return saved;
}

static void discard_checkpoint(Database *db, void *job) {
    const Arg *id = ARGS(INT(*(const int64_t *)job));
    db_run(db, "DELETE FROM checkpoints WHERE job = ?", id);
    db_run(db, "UPDATE jobs SET progress = 0, has_segments = 0 WHERE id = ?", id);
}

bool store_discard_checkpoint(Store *store, int64_t job, Error *error) {
    return store_change(store, STORE_MAY_USE_RESERVE, discard_checkpoint, &job, error);
}

void job_output_init(JobOutput *output, const char *kind) {
    *output = (JobOutput){.kind = kind, .notices = cJSON_CreateArray(), .stages = cJSON_CreateObject()};
    TAILQ_INIT(&output->files);
}

void job_output_release(JobOutput *output) {
    results_release(&output->results);
    buffer_clear(&output->text);
    for (int i = 0; i < SPOOL_COUNT; i++) spool_close(&output->spools[i]);
    queue_clear(&output->files);
    message_free(&output->tensors);
    json_free(&output->notices);
    json_free(&output->usage);
    json_free(&output->stages);
}

typedef struct {
    const AttemptResult *result;
    cJSON *results;
    size_t bytes;
} EndArgs;

static void list_result(EndArgs *args, const char *kind, size_t size, Digest digest) {
    cJSON *entry = cJSON_CreateObject();
    json_set_text(entry, "kind", kind);
    json_set_number(entry, "size", (double)size);
    json_set_text(entry, "sha256", digest.hex);
    cJSON_AddItemToArray(args->results, entry);
    args->bytes += size;
}

static int count_spools(const JobOutput *output) {
    if (!output->spools[SPOOL_SOUND].path) return 0;
    return spool_size(&output->spools[SPOOL_SEGMENTS]) > 0 ? SPOOL_COUNT : 1;
}

static bool save_spool(Store *store, EndArgs *args, SpoolNumber number, Error *error) {
    Spool *spool = &args->result->output->spools[number];
    Digest digest;
    if (!store_prepare_for_file(store, error) || !spool_digest(spool, &digest, error)) return false;
    list_result(args, SPOOL_KINDS[number].kind, spool_size(spool), digest);
    return true;
}

static void gather_file(const Store *store, int64_t job, JobOutput *output, const Message *file) {
    results_add(&output->results, store, job, json_text(file->header, "kind", ""), file->blobs->data,
                file->blobs->size);
}

// The tensors come last, so that keeping them changes no other result's number.
static void gather_files(const Store *store, int64_t job, JobOutput *output) {
    const Buffer *text = &output->text;
    bool is_text = strcmp(output->kind, "text") == 0 || strcmp(output->kind, "page") == 0;
    output->results.first_number = count_spools(output);
    if (is_text) results_add(&output->results, store, job, output->kind, text->bytes, text->size);
    const Message *file;
    TAILQ_FOREACH (file, &output->files, in_queue) gather_file(store, job, output, file);
    if (!is_text && text->size > 0) results_add(&output->results, store, job, "text", text->bytes, text->size);
    if (output->tensors) gather_file(store, job, output, output->tensors);
}

static bool save_results(Store *store, EndArgs *args, Error *error) {
    JobOutput *output = args->result->output;
    Results *results = &output->results;
    for (int i = 0; i < count_spools(output); i++)
        if (!save_spool(store, args, i, error)) return false;
    if (count_spools(output) > 0 && !output->tensors) return true;
    if (results->count == 0) gather_files(store, args->result->job, output);
    if (!results_save(results, store, error)) return false;
    for (int i = 0; i < results->count; i++)
        list_result(args, results->files[i].kind, results->files[i].size, results->files[i].digest);
    if (args->results->child) json_set_copy(args->results->child, "usage", output->usage);
    return true;
}

static void save_logprob_sum(Database *db, int64_t job, const Message *tensors) {
    if (!tensors || !json_get(tensors->header, "token_count")) return;
    db_run(db, "UPDATE jobs SET logprob_sum = ?, token_count = ? WHERE id = ?",
           ARGS(REAL(json_number(tensors->header, "logprob_sum", 0)), INT(json_whole(tensors->header, "token_count")),
                INT(job)));
}

static void fail(Database *db, int64_t job, const Error *error) {
    db_run(
        db, "UPDATE jobs SET state = 'failed', ended_at = ?, error = ?, cause = ? WHERE id = ?",
        ARGS(REAL(wall_seconds()), TEXT(error->text), TEXT(error->kind == ERROR_INPUT ? "input" : "system"), INT(job)));
    db_run(db, "UPDATE submissions SET attached = 0 WHERE id = (SELECT submission FROM jobs WHERE id = ?)",
           ARGS(INT(job)));
}

static void requeue(Database *db, const AttemptResult *result) {
    db_run(db, "UPDATE jobs SET state = 'queued', suspect = suspect OR ?, deaths = deaths + ? WHERE id = ?",
           ARGS(INT(result->outcome != OUTCOME_YIELDED), INT(result->outcome == OUTCOME_LONE_DEATH), INT(result->job)));
    if (db_int(db, "SELECT deaths FROM jobs WHERE id = ?", ARGS(INT(result->job))) < MAX_LONE_DEATHS) return;
    Error reason = {0};
    fault(&reason, "%s; that is %d worker deaths in a row while this job ran alone and got no further",
          result->error->text, MAX_LONE_DEATHS);
    fail(db, result->job, &reason);
}

static void end(Database *db, void *context) {
    const EndArgs *args = context;
    const AttemptResult *result = args->result;
    if (result->outcome == OUTCOME_FAILED) {
        fail(db, result->job, result->error);
    } else if (result->outcome != OUTCOME_DONE) {
        requeue(db, result);
    } else {
        const cJSON *notices = result->output->notices;
        db_run(db,
               "UPDATE jobs SET state = 'done', ended_at = ?, progress = 1, seconds = ?, bytes = ?, results = ?,"
               " notices = ?, stages = ?, has_segments = ? WHERE id = ?",
               ARGS(REAL(wall_seconds()), REAL(result->seconds), INT(args->bytes), JSON(args->results),
                    JSON(notices->child ? notices : NULL), JSON(result->output->stages),
                    INT(count_spools(result->output) > SPOOL_SEGMENTS), INT(result->job)));
        save_logprob_sum(db, result->job, result->output->tensors);
        db_run(db, "DELETE FROM checkpoints WHERE job = ?", ARGS(INT(result->job)));
    }
    submission_touch(db, selection_submission(db, (Selection){result->job, .last = result->job}));
}

// The job was cancelled, paused or removed meanwhile. Its files are deleted, except the sound of a job that may yet
// resume.
static bool discard_output(Store *store, const AttemptResult *result, Error *error) {
    bool exists = db_int(store->db, "SELECT 1 FROM jobs WHERE id = ?", ARGS(INT(result->job)));
    if (!db_finish(store->db, error)) return false;
    if (result->output->results.count > 0 || (count_spools(result->output) > 0 && !exists))
        return results_discard(store, result->job, error);
    return true;
}

bool store_end_attempt(Store *store, const AttemptResult *result, Error *error) {
    if (result->output->results.state == RESULTS_SAVING) return results_save(&result->output->results, store, error);
    if (!store_attempt_is_current(store, result->job, result->attempt, &(int){0}))
        return discard_output(store, result, error);
    OWNED_JSON cJSON *results = cJSON_CreateArray();
    EndArgs args = {.result = result, .results = results};
    if (result->outcome != OUTCOME_DONE) return store_change(store, STORE_MAY_USE_RESERVE, end, &args, error);
    return save_results(store, &args, error) && store_change(store, STORE_GROWS, end, &args, error);
}
