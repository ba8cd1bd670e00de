#include "workers/runtime/commands/preflight.h"

#include <assert.h>
#include <errno.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/job.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"
#include "workers/describe/describe.h"
#include "workers/describe/dry_run.h"
#include "workers/formats/image/picture_file.h"
#include "workers/models/common/image/inpainting.h"
#include "workers/models/model.h"

#define PROGRESS_SECONDS 1.0
enum { MAX_INSTANCES = 16, KEPT_SETTINGS = 16 };

// What some rows that have passed had in common: all but their prompts and seeds.
typedef struct {
    cJSON *row;
    size_t safe_bytes;    // any prompt up to this long fits too
    size_t untried_bytes; // it is not worth trying to show that for a longer one
} Settings;

typedef struct {
    const char *inputs;
    Model *model;
    cJSON *description;
    Ops *ops;
    Instance instances[MAX_INSTANCES];
    void *decoded; // a search tree of the pictures' digests
    Settings settings[KEPT_SETTINGS];
    int settings_count; // that were ever kept
    Error error;        // of the model, and of no row
} Preflight;

// NULL if the model cannot be loaded.
static Instance *find_instance(Preflight *check, const Component *component) {
    Instance *instance = check->instances;
    while (instance->component && instance->component != component) instance++;
    assert(instance < check->instances + MAX_INSTANCES - 1);
    if (!instance->component) dry_instance_open(instance, component, check->model, check->ops, &check->error);
    return check->error.kind == ERROR_NONE ? instance : NULL;
}

static void discard(Attempt *attempt, const Role *to, Message **message) {
    (void)attempt, (void)to, (void)message;
}

static void refuse_admission(Attempt *attempt, Wait wait) {
    (void)wait;
    attempt->is_dropped = true;
}

static void ignore_stage(Attempt *attempt) {
    (void)attempt;
}

// The text role reads a prompt, unless the role that reads the job's files does.
static bool reads_input(const Task *task, Role role) {
    for (const Field *const *field = task->fields; *field; field++)
        if ((*field)->role && strcmp((*field)->role, ROLES[role]) == 0) return true;
    return role == ROLE_TEXT;
}

// A task's function refuses what it cannot take before it asks for admission, and here it gets no further.
static bool begin_attempts(Preflight *check, const Task *task, const Job *job, const Message *prepare, Error *error) {
    static const AttemptHost HOST = {.send = discard, .suspend = refuse_admission, .end_stage = ignore_stage};
    for (const TaskPart *part = task->parts; part->component && error->kind == ERROR_NONE; part++) {
        if (!reads_input(task, part->component->role) && !(part->reads_prompt && job->prompt)) continue;
        Instance *instance = find_instance(check, part->component);
        if (!instance) return false;
        Attempt attempt = {job,
                           check->ops,
                           .host = &HOST,
                           .engine = &instance->engine,
                           .encoder_cache = &instance->encoder_cache,
                           .request = prepare};
        part->function(&attempt, instance->self);
        ops_finish(check->ops, &attempt.error);
        *error = attempt.error;
    }
    return error->kind == ERROR_NONE;
}

static int compare_digests(const void *a, const void *b) {
    return strcmp(a, b);
}

// Before its admission, a task reads no more than a picture's header.
static bool decode_pictures(Preflight *check, InputFiles pictures, const cJSON *digests, Error *error) {
    for (int i = 0; i < pictures.count; i++) {
        OWNED_TEXT char *blob_name = input_blob_name("images", i);
        const char *digest = json_text(digests, blob_name, "");
        if (!pictures.files[i].bytes) return fault(error, "the row's files lack %s", blob_name);
        if (tfind(digest, &check->decoded, compare_digests)) continue;
        OWNED_PICTURE Picture picture = {0};
        if (!picture_file_decode(pictures.files[i], ALPHA_DROP, &picture, error)) return false;
        char *kept = must_copy(digest);
        if (!tsearch(kept, &check->decoded, compare_digests)) free(kept); // it is then decoded again
    }
    return true;
}

static bool read_files(const Preflight *check, const cJSON *digests, Message *files, Error *error) {
    const cJSON *digest;
    cJSON_ArrayForEach (digest, digests) {
        if (!digest->string || !is_digest(cJSON_GetStringValue(digest))) return fault(error, "it names no upload");
        OWNED_TEXT char *path = path_from(check->inputs, digest->valuestring);
        size_t size;
        OWNED_TEXT char *bytes = file_read(path, MAX_INPUT_BYTES, &size, &(Error){0});
        if (!bytes || !message_add_bytes(files, digest->string, bytes, size, &(Error){0}))
            return fault(error, "cannot read %s", path);
    }
    return true;
}

// Only the row's own input is refused here. A malformed row is the daemon's to report, and what this machine lacks the
// memory for, another may have; so those are faults, which pass.
static bool try_row(Preflight *check, const cJSON *row, Error *error) {
    cJSON *resolved = job_resolve(check->description, json_get(row, "job"), &(Error){0});
    if (!resolved) return fault(error, "the row is malformed");
    const Task *task = family_task(check->model->family, json_text(resolved, "task", ""));
    OWNED_MESSAGE Message *prepare = message_new(MESSAGE_PREPARE);
    json_set(prepare->header, "job", resolved);
    if (!read_files(check, json_get(row, "files"), prepare, error)) return false;
    OWNED_ARENA Arena arena = {0};
    Job job = job_read(prepare, task->fields, task->params_size, &arena);
    return decode_pictures(check, job.images, json_get(row, "files"), error) && inpainting_check_mask(&job, error) &&
           begin_attempts(check, task, &job, prepare, error);
}

static Settings *find_settings(Preflight *check, const cJSON *row) {
    for (int i = 0; i < min_int(check->settings_count, KEPT_SETTINGS); i++)
        if (cJSON_Compare(check->settings[i].row, row, true)) return check->settings + i;
    return NULL;
}

static void keep_settings(Preflight *check, cJSON **row) {
    Settings *oldest = check->settings + check->settings_count++ % KEPT_SETTINGS;
    cJSON_Delete(oldest->row);
    *oldest = (Settings){json_move(row), .untried_bytes = SIZE_MAX};
}

// A prompt has no more tokens than bytes, and no fewer than words. So where N words fit, any N bytes do, and most rows
// of a large batch need no tokenizing.
static bool surely_fits(Preflight *check, Settings *settings, size_t bytes) {
    if (bytes <= settings->safe_bytes || bytes >= settings->untried_bytes) return bytes <= settings->safe_bytes;
    size_t words = 2 * bytes;
    OWNED_TEXT char *prompt = must_alloc(2 * words + 1);
    for (size_t i = 0; i < words; i++) strcpy(prompt + 2 * i, i % 2 ? "7 " : "q ");
    OWNED_JSON cJSON *row = cJSON_Duplicate(settings->row, true);
    json_set_text(cJSON_GetObjectItemCaseSensitive(row, "job"), "prompt", prompt);
    if (try_row(check, row, &(Error){0}))
        settings->safe_bytes = words;
    else
        settings->untried_bytes = bytes / 2;
    return bytes <= settings->safe_bytes;
}

static void check_row(Preflight *check, const char *line, size_t size, Error *error) {
    OWNED_JSON cJSON *row = cJSON_ParseWithLength(line, size);
    cJSON *job = (cJSON *)json_get(row, "job");
    if (!cJSON_IsObject(job)) return;
    cJSON_DeleteItemFromObjectCaseSensitive(row, "source");
    cJSON_DeleteItemFromObjectCaseSensitive(job, "seed");
    OWNED_JSON cJSON *prompt = cJSON_DetachItemFromObjectCaseSensitive(job, "prompt");
    const char *text = cJSON_GetStringValue(prompt);
    Settings *settings = find_settings(check, row);
    if (settings && text && surely_fits(check, settings, strlen(text))) return;
    json_set_copy(job, "prompt", prompt);
    Error problem = {0};
    bool has_passed = try_row(check, row, &problem);
    if (problem.kind == ERROR_INPUT) *error = problem;
    cJSON_DeleteItemFromObjectCaseSensitive(job, "prompt");
    if (has_passed && text && !settings) keep_settings(check, &row);
}

static void print_line(const cJSON *json, Error *error) {
    OWNED_TEXT char *text = cJSON_PrintUnformatted(json);
    if (puts(text) < 0 || fflush(stdout) != 0) fault(error, "cannot write: %s", strerror(errno));
}

static void check_rows(Preflight *check) {
    enum { MAX_ROW_BYTES = 2 << 20 }; // the daemon refuses a larger one
    OWNED_TEXT char *line = NULL;
    OWNED_JSON cJSON *progress = cJSON_CreateObject();
    size_t capacity = 0;
    double due_at = now_seconds() + PROGRESS_SECONDS;
    ssize_t size;
    for (int number = 0; check->error.kind == ERROR_NONE && (size = getline(&line, &capacity, stdin)) > 0; number++) {
        Error problem = {0};
        if (size <= MAX_ROW_BYTES) check_row(check, line, (size_t)size, &problem);
        if (problem.kind != ERROR_NONE) refuse(&check->error, "row %d: %s", number, problem.text);
        if (now_seconds() < due_at) continue;
        due_at = now_seconds() + PROGRESS_SECONDS;
        json_set_number(progress, "checked", number + 1);
        print_line(progress, &check->error);
    }
    if (check->error.kind == ERROR_NONE && !feof(stdin))
        fault(&check->error, "cannot read the rows: %s", strerror(errno));
}

void preflight(const char *model_path, const char *inputs, Error *error) {
    Preflight check = {.inputs = inputs};
    check.description = model_outline(model_path, &check.error);
    if (check.error.kind == ERROR_NONE) check.model = model_open(model_path, &check.error);
    if (check.model) check.ops = dry_ops_open(&check.error);
    if (check.model && check.ops) check_rows(&check);
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    if (check.error.kind != ERROR_NONE) error_to_json(&check.error, answer);
    print_line(answer, error);
    for (int i = 0; i < MAX_INSTANCES; i++) instance_close(&check.instances[i]);
    ops_close(&check.ops);
    for (int i = 0; i < KEPT_SETTINGS; i++) cJSON_Delete(check.settings[i].row);
    tdestroy(check.decoded, free);
    cJSON_Delete(check.description);
    model_close(&check.model);
}
