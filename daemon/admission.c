#include "daemon/admission.h"

#include <string.h>

#include "proto/field.h"
#include "proto/job.h"
#include "proto/text.h"

enum { RECORD_VERSION = 1 };

static const char *resolve_precision(const char *asked, Error *error) {
    if (name_matches(asked, "auto") || name_matches(asked, "bf16")) return "bf16";
    if (name_matches(asked, "f32")) return "f32";
    refuse(error, "precision must be auto, bf16 or f32, not \"%.60s\"", asked);
    return NULL;
}

static const char *resolve_kernels(const char *asked, const cJSON *kernel_sets, Error *error) {
    const cJSON *set;
    cJSON_ArrayForEach (set, kernel_sets)
        if (name_matches(asked, "auto") || name_matches(asked, set->valuestring)) return set->valuestring;
    OWNED_TEXT char *names = json_join(kernel_sets);
    refuse(error, "kernels must be auto or a set that this machine can run (%s), not \"%.60s\"", names, asked);
    return NULL;
}

const char *blob_reader(const cJSON *task, const cJSON *job, const char *blob_name) {
    if (strcmp(blob_name, "noise") == 0) return json_text(task, "noise_role", NULL);
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        for (int i = 0; json_get(field, "role") && i < cJSON_GetArraySize(json_get(job, field->string)); i++) {
            OWNED_TEXT char *name = input_blob_name(field->string, i);
            if (strcmp(name, blob_name) == 0) return json_text(field, "role", NULL);
        }
    return NULL;
}

static bool check_files(const Message *request, const cJSON *task, const cJSON *job, Error *error) {
    for (int i = 0; i < request->blob_count; i++)
        if (!blob_reader(task, job, request->blobs[i].name))
            return refuse(error, "%s has no use for the %.60s file; leave it out", task->string,
                          request->blobs[i].name);
    const cJSON *fields = json_get(task, "fields"), *field;
    cJSON_ArrayForEach (field, fields)
        for (int i = 0; json_get(field, "role") && i < cJSON_GetArraySize(json_get(job, field->string)); i++) {
            OWNED_TEXT char *name = input_blob_name(field->string, i);
            if (!message_blob(request, name))
                return refuse(error, "the request lacks the blob %s for a file that the job lists", name);
        }
    return true;
}

// All that it takes to make the result again, and nothing about where or when it was made.
static cJSON *make_record(const Message *request, const cJSON *plan, const char *folder, const cJSON *description) {
    cJSON *record = cJSON_CreateObject();
    const char *name = strrchr(folder, '/') + 1;
    OWNED_TEXT char *valid_name = utf8_repair(name, strlen(name), NULL);
    cJSON_AddNumberToObject(record, "v", RECORD_VERSION);
    cJSON_AddStringToObject(record, "model", valid_name);
    json_set_copy(record, "fingerprint", json_get(description, "fingerprint"));
    json_set_copy(record, "precision", json_get(plan, "precision"));
    json_set_copy(record, "kernels", json_get(plan, "kernels"));
    if (message_blob(request, "noise")) cJSON_AddTrueToObject(record, "noise_file");
    json_set_copy(record, "job", json_get(plan, "job"));
    return record;
}

cJSON *admit(const Message *request, const char *folder, const cJSON *description, const cJSON *kernel_sets,
             Error *error) {
    const cJSON *header = request->header;
    if (error_from_json(description, error)) return NULL;
    OWNED_JSON cJSON *job = job_resolve(description, json_get(header, "job"), error);
    const cJSON *task = job ? job_find_task(description, json_text(job, "task", NULL), error) : NULL;
    const char *precision = resolve_precision(json_text(header, "precision", "auto"), error);
    const char *kernels = resolve_kernels(json_text(header, "kernels", "auto"), kernel_sets, error);
    if (!task || !precision || !kernels || !check_files(request, task, job, error)) return NULL;

    cJSON *plan = cJSON_CreateObject();
    cJSON_AddStringToObject(plan, "model", folder);
    json_set_copy(plan, "revision", json_get(description, "revision"));
    cJSON_AddStringToObject(plan, "precision", precision);
    cJSON_AddStringToObject(plan, "kernels", kernels);
    cJSON_AddBoolToObject(plan, "trace", json_flag(header, "trace"));
    json_set(plan, "job", json_move(&job));
    json_set(plan, "record", make_record(request, plan, folder, description));
    return plan;
}
