#include "daemon/requests/admission.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/requests/named_adapters.h"
#include "daemon/scheduler/plan.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/job/sweep.h"
#include "proto/util/text.h"

enum { MAX_NAME_BYTES = 256, HASH_BYTES = 1 << 20 };

static bool is_automatic(const Message *request, const char *setting) {
    return name_matches(json_text(request->header, setting, "auto"), "auto");
}

// A job's kernel set is decided when it is placed. Until then `auto` stands for this machine's best, if it has workers.
static const char *resolve_kernels(const char *asked, const Capacity *capacity, Error *error) {
    if (name_matches(asked, "auto")) return capacity->own_kernels ? capacity->own_kernels : "auto";
    const cJSON *set;
    cJSON_ArrayForEach (set, capacity->kernel_sets)
        if (name_matches(asked, set->valuestring)) return set->valuestring;
    OWNED_TEXT char *names = json_join(capacity->kernel_sets);
    refuse(error, "kernels must be auto or a set that %s can run (%s), not \"%.60s\"",
           cluster_is_open(capacity->cluster) ? "a joined machine" : "this machine", *names ? names : "none yet",
           asked);
    return NULL;
}

static bool check_files(const cJSON *files, const cJSON *task, const cJSON *job, Error *error) {
    if (files && !cJSON_IsObject(files)) return refuse(error, "files must be a map");
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        if (!plan_role_for_file(task, job, file->string) || json_get(files, file->string) != file)
            return refuse(error, "%s has no use for the %.60s file; leave it out", task->string, file->string);
        if (!is_digest(cJSON_GetStringValue(file)))
            return refuse(error, "the file %s must be named as its upload was answered", file->string);
    }
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        for (int i = 0; json_get(field, "role") && i < cJSON_GetArraySize(json_get(job, field->string)); i++) {
            OWNED_TEXT char *name = input_blob_name(field->string, i);
            if (!json_get(files, name)) return refuse(error, "the request's files lack %s, which the job lists", name);
        }
    return true;
}

// `given` is a row of the request's blob, or else its header.
static cJSON *check_row(Admission *admission, int number, const cJSON *given, Error *error) {
    const NamedModel *model = named_models_find(admission->models, json_text(given, "model", NULL));
    const cJSON *description = model->description;
    if (!cJSON_IsObject(json_get(given, "job"))) refuse(error, "its job must be a map");
    OWNED_JSON cJSON *job = error->kind ? NULL : job_resolve(description, json_get(given, "job"), error);
    const cJSON *task = job ? job_find_task(description, json_text(job, "task", NULL), error) : NULL;
    if (!task || !check_files(json_get(given, "files"), task, job, error)) return NULL;
    const char *asked = json_text(given, "precision", json_text(admission->request->header, "precision", "auto"));
    const char *precision = precision_resolve(asked, task, job, &admission->limits, error);
    if (!precision || !precision_check(precision, task, &admission->limits, error)) return NULL;
    if (number == admission->rows_read) { // a row with many samples is read several times
        admission->rows_read++;
        if (!admission->lowered_to && name_matches(asked, "auto") &&
            !name_matches(precision, precision_by_default(task, job)))
            admission->lowered_to = precision;
        estimate_add(&admission->estimate, task, job, precision, name_matches(asked, "auto"),
                     admission->submission.sample_count);
    }
    cJSON *row = cJSON_CreateObject();
    cJSON *adapters = named_adapters_resolve(model->adapters, job);
    if (adapters) json_set(row, "adapters", adapters);
    json_set(row, "job", json_move(&job));
    json_set_copy(row, "files", json_get(given, "files"));
    json_set_copy(row, "source", json_get(given, "source"));
    json_set_text(row, "model", model->folder);
    json_set_text(row, "precision", precision);
    json_set_copy(row, "fingerprint", json_get(description, "fingerprint"));
    cJSON_AddItemReferenceToObject(row, "plan", (cJSON *)json_get(admission->plans, model->folder));
    cJSON_AddBoolToObject(row, "takes_seed", json_get(json_get(task, "fields"), "seed") != NULL);
    cJSON_AddBoolToObject(row, "is_answer", json_text_is(task, "output", "text"));
    return row;
}

static cJSON *parse_row(const char *text, size_t size, Error *error) {
    if (size > MAX_ROW_BYTES) refuse(error, "it is larger than the limit of %d MB", MAX_ROW_BYTES >> 20);
    if (json_spells_nul(text, size)) refuse(error, "it holds \\u0000, which no field takes");
    OWNED_JSON cJSON *row = error->kind ? NULL : json_parse_object(text, size, "it", error);
    const cJSON *member;
    cJSON_ArrayForEach (member, row)
        if (!text_lists(" job files ", member->string) &&
            !(text_lists(" source model precision ", member->string) && cJSON_IsString(member)))
            refuse(error, "it may hold only job, files and the texts source, model and precision, not \"%.60s\"",
                   member->string);
    return error->kind ? NULL : json_move(&row);
}

static cJSON *read_row(void *context, int number, size_t *offset, Error *error) {
    Admission *admission = context;
    const Blob *rows = message_blob(admission->request, "rows");
    if (!rows) return check_row(admission, number, admission->request->header, error);
    size_t size = row_size_at(rows, *offset);
    OWNED_JSON cJSON *given = parse_row((const char *)rows->data + *offset, size, error);
    *offset += size + 1;
    cJSON *row = given ? check_row(admission, number, given, error) : NULL;
    if (!row) {
        error_prefix_row(error, number);
        return NULL;
    }
    const cJSON *sweep = admission->submission.sweep;
    json_set_number(row, "source_row", div(number, admission->setting_count).quot);
    if (sweep) json_set(row, "sweep", sweep_setting(sweep, number % admission->setting_count));
    return row;
}

// Returns the request's first row, for the caller to free. An error in it is reported later, when the rows are read.
static cJSON *first_row(const Message *request) {
    const Blob *rows = message_blob(request, "rows");
    if (!rows) return cJSON_Duplicate(request->header, true);
    return rows->size ? parse_row(rows->data, row_size_at(rows, 0), &(Error){0}) : NULL;
}

// Scores such as the Inception Score are taken over consecutive splits, so class-conditional batches are interleaved to
// put every class in each split.
static bool takes_class(const cJSON *description, const cJSON *job) {
    const cJSON *task = job_find_task(description, json_text(job, "task", NULL), &(Error){0});
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        if (json_text_is(field, "type", "label")) return true;
    return false;
}

static bool omits_record(const Message *request) {
    return cJSON_IsFalse(json_get(request->header, "record"));
}

static cJSON *make_plan(const cJSON *description, const Message *request) {
    cJSON *plan = plan_from_description(description);
    cJSON_AddBoolToObject(plan, "any_kernels", is_automatic(request, "kernels"));
    if (omits_record(request)) cJSON_AddTrueToObject(plan, "omits_record");
    if (json_flag(request->header, "fresh")) cJSON_AddTrueToObject(plan, "is_fresh");
    return plan;
}

static void add_identity(cJSON *parts, const char *folder, const char *fingerprint, const char *setup) {
    json_set_text(parts, "model", folder);
    json_set_text(parts, "fingerprint", fingerprint);
    json_set_text(parts, "setup", setup);
}

// A training loop names one path for many adapters in turn.
static void add_adapters(cJSON *parts, const NamedModel *model) {
    const cJSON *adapter;
    cJSON_ArrayForEach (adapter, model->adapters)
        cJSON_AddStringToObject(parts, "adapter", json_text(adapter, "fingerprint", ""));
}

// `fingerprint` and `setup` are those of the request's own model.
static Digest digest_request(const Admission *admission, const char *fingerprint, const char *setup) {
    const Submission *submission = &admission->submission;
    const Message *request = admission->request;
    OWNED_JSON cJSON *parts = cJSON_CreateObject();
    static const char *const copied[] = {"job", "files", "seed", "count", "trace", "label", "sweep"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(parts, copied[i], json_get(request->header, copied[i]));
    json_set_text(parts, "type", message_type_name(request->type));
    const NamedModel *models = admission->models->items;
    add_identity(parts, models[0].folder, fingerprint, setup);
    for (const NamedModel *other = models + 1; other < models + admission->models->count; other++)
        add_identity(cJSON_AddObjectToObject(parts, other->folder), other->folder,
                     json_text(other->description, "fingerprint", ""), json_text(other->description, "setup", NULL));
    for (const NamedModel *model = models; model < models + admission->models->count; model++)
        add_adapters(parts, model);
    json_set_text(parts, "precision", admission->precision);
    json_set_text(parts, "kernels", submission->kernels);
    if (message_blob(request, "rows")) json_set_text(parts, "rows", digester_result(admission->rows).hex);
    if (omits_record(request)) cJSON_AddTrueToObject(parts, "omits_record");
    if (!submission->keep) cJSON_AddFalseToObject(parts, "keep");
    OWNED_TEXT char *text = cJSON_PrintUnformatted(parts);
    return digest_of(text, strlen(text));
}

static bool check_limits(const Submission *submission, Error *error) {
    if (submission->row_count < 1) return refuse(error, "the batch has no rows");
    if (submission->sample_count < 1) return refuse(error, "count must be at least 1");
    if ((double)submission->row_count * submission->sample_count > MAX_BATCH_JOBS)
        return refuse(error, "%d rows of %d samples pass the limit of %d jobs in a batch; split it",
                      submission->row_count, submission->sample_count, MAX_BATCH_JOBS);
    if (submission->trace && submission->is_batch) return refuse(error, "a trace is of one job; leave out the count");
    return true;
}

static bool check_label(const Submission *submission, Error *error) {
    if (!submission->label) return true;
    if (!submission->is_batch) return refuse(error, "a label is for a batch; give a count of 1 to make this job one");
    return strlen(submission->label) <= MAX_NAME_BYTES ||
           refuse(error, "a label may have %d bytes at most", MAX_NAME_BYTES);
}

static bool check_sweep(Admission *admission, Error *error) {
    const Submission *submission = &admission->submission;
    if (submission->sweep && !message_blob(admission->request, "rows"))
        return refuse(error, "a sweep says what the settings of a blob of rows are, and this request has no rows");
    if (submission->sweep && !sweep_check(submission->sweep, error)) return false;
    admission->setting_count = sweep_setting_count(submission->sweep);
    return submission->row_count % admission->setting_count == 0 ||
           refuse(error, "the sweep has %d settings, so the number of rows must be a multiple of that, not %d",
                  admission->setting_count, submission->row_count);
}

bool admission_begin(Admission *admission, const Message *request, const NamedModels *models, const Capacity *capacity,
                     int64_t owner, Error *error) {
    bool allows_gpus =
        is_automatic(request, "kernels") || name_matches(json_text(request->header, "kernels", ""), GPU_KERNELS);
    WeightLimits limits = {capacity->cluster, allows_gpus && json_lists(capacity->kernel_sets, GPU_KERNELS),
                           capacity->memory};
    *admission = (Admission){.request = request, .models = models, .limits = limits};
    const cJSON *header = request->header;
    const Blob *rows = message_blob(request, "rows");
    bool has_job = json_get(header, "job") != NULL;
    if (rows ? has_job || json_get(header, "files") : !has_job)
        return refuse(error, "a %s request needs a job, with its files, or else a blob of rows",
                      message_type_name(request->type));
    admission->plans = cJSON_CreateObject();
    for (const NamedModel *model = models->items; model < models->items + models->count; model++)
        json_set(admission->plans, model->folder, make_plan(model->description, request));
    const char *submitter = json_text(header, "submitter", ""), *key = json_text(header, "key", NULL);
    if (strlen(submitter) > MAX_NAME_BYTES || (key && strlen(key) > MAX_NAME_BYTES))
        return refuse(error, "a submitter's name, or a key, may have %d bytes at most", MAX_NAME_BYTES);
    // A client chooses its submitter's name freely, so the owner goes into the key to keep different clients' keys
    // apart.
    if (key) admission->key = owner ? must_format("%" PRId64 ":%s", owner, key) : must_copy(key);
    OWNED_JSON cJSON *first = first_row(request);
    const cJSON *job = json_get(first, "job");
    const cJSON *description = named_models_find(models, json_text(first, "model", NULL))->description;
    const cJSON *task = job_find_task(description, json_text(job, "task", NULL), &(Error){0});
    admission->precision = precision_resolve(json_text(header, "precision", "auto"), task, job, &limits, error);
    const char *kernels = resolve_kernels(json_text(header, "kernels", "auto"), capacity, error);
    admission->kernels = must_copy(kernels ? kernels : "");
    admission->rows = digester_new();
    Submission *submission = &admission->submission;
    *submission = (Submission){
        .submitter = submitter,
        .key = admission->key,
        .owner = owner,
        .is_batch = rows || json_get(header, "count"),
        .attached = request->type == MESSAGE_RUN,
        .trace = json_flag(header, "trace"),
        .keep = !cJSON_IsFalse(json_get(header, "keep")),
        .interleaved = rows && json_int(header, "count", 1) > 1 && takes_class(description, job),
        .kernels = admission->kernels,
        .label = json_text(header, "label", NULL),
        .sweep = json_get(header, "sweep"),
        .seed = random_u32(), // short enough to retype
        .row_count = rows ? models->row_count : 1,
        .sample_count = json_int(header, "count", 1),
        .priority = json_int(header, "priority", 0),
        .read_row = read_row,
        .context = admission,
    };
    const cJSON *seed = json_get(header, "seed");
    seed_from_json(seed ? seed : json_get(json_get(header, "job"), "seed"), &submission->seed);
    return error->kind == ERROR_NONE && check_limits(submission, error) && check_label(submission, error) &&
           check_sweep(admission, error);
}

bool admission_hash_rows(Admission *admission) {
    const Blob *rows = message_blob(admission->request, "rows");
    if (rows && admission->hashed < rows->size) {
        size_t left = rows->size - admission->hashed, size = left < HASH_BYTES ? left : HASH_BYTES;
        digester_add(&admission->rows, (const char *)rows->data + admission->hashed, size);
        admission->hashed += size;
        return false;
    }
    const cJSON *description = admission->models->items[0].description;
    admission->submission.digest =
        digest_request(admission, json_text(description, "fingerprint", ""), json_text(description, "setup", NULL));
    admission->sampled_digest = digest_request(admission, json_text(description, "sampled_fingerprint", ""), NULL);
    return true;
}

cJSON *admission_estimate(const Admission *admission, const Cluster *cluster, Speeds *speeds) {
    const char *kernels = is_automatic(admission->request, "kernels") ? NULL : admission->kernels;
    return estimate_describe(&admission->estimate, kernels, cluster, speeds);
}

char *admission_notice(const Admission *admission) {
    if (!admission->lowered_to) return NULL;
    return must_format("using --precision %s, to fit the GPU's memory", admission->lowered_to);
}

void admission_release(Admission *admission) {
    estimate_release(&admission->estimate);
    json_free(&admission->plans);
    free(admission->key);
    free(admission->kernels);
}
