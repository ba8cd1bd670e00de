// A model's description: the one table from which validation and help are made.
#include <assert.h>
#include <stdlib.h>

#include "proto/field.h"
#include "proto/file.h"
#include "proto/job.h"
#include "workers/models/model.h"

static cJSON *list_of(const char *const *texts) {
    cJSON *list = cJSON_CreateArray();
    for (; *texts; texts++) cJSON_AddItemToArray(list, cJSON_CreateString(*texts));
    return list;
}

static bool set_default(cJSON *field, const cJSON *value, Error *error) {
    cJSON *checked = field_check(field, value, error);
    if (checked) json_set(field, "default", checked);
    return checked != NULL;
}

static void describe_field(cJSON *fields, const Field *field) {
    cJSON *entry = cJSON_AddObjectToObject(fields, field->name);
    cJSON_AddStringToObject(entry, "type", field->type);
    cJSON_AddStringToObject(entry, "help", field->help);
    if (field->flag) cJSON_AddStringToObject(entry, "flag", field->flag);
    if (field->required) cJSON_AddTrueToObject(entry, "required");
    if (field->max != 0) {
        cJSON_AddNumberToObject(entry, "min", field->min);
        cJSON_AddNumberToObject(entry, "max", field->max);
    }
    if (field->multiple) cJSON_AddNumberToObject(entry, "multiple", field->multiple);
    if (field->max_count) {
        cJSON_AddNumberToObject(entry, "min_count", field->min_count);
        cJSON_AddNumberToObject(entry, "max_count", field->max_count);
    }
    if (field->choices) cJSON_AddItemToObject(entry, "choices", list_of(field->choices));
    if (field->role) cJSON_AddStringToObject(entry, "role", field->role);
    OWNED_JSON cJSON *fallback = field->fallback ? cJSON_CreateString(field->fallback) : NULL;
    Error error = {0};
    if (fallback) set_default(entry, fallback, &error);
    assert(error.kind == ERROR_NONE);
}

cJSON *family_describe(const Family *family) {
    cJSON *description = cJSON_CreateObject();
    cJSON_AddStringToObject(description, "family", family->name);
    cJSON *tasks = cJSON_AddObjectToObject(description, "tasks");
    for (const Task *task = family->tasks; task < family->tasks + family->task_count; task++) {
        cJSON *entry = cJSON_AddObjectToObject(tasks, task->name);
        cJSON_AddStringToObject(entry, "help", task->help);
        cJSON_AddStringToObject(entry, "output", task->output);
        cJSON_AddItemToObject(entry, "roles", list_of(task->roles));
        if (task->noise_role) cJSON_AddStringToObject(entry, "noise_role", task->noise_role);
        cJSON *fields = cJSON_AddObjectToObject(entry, "fields");
        for (const Field *const *field = task->fields; *field; field++) describe_field(fields, *field);
    }
    return description;
}

static bool apply_task_defaults(cJSON *description, const cJSON *defaults, Error *error) {
    const cJSON *task = job_find_task(description, defaults->string, error), *value;
    if (!task) return false;
    if (!cJSON_IsObject(defaults)) return refuse(error, "the defaults of %s must be an object of fields", task->string);
    cJSON_ArrayForEach (value, defaults) {
        cJSON *field = (cJSON *)job_find_field(task, value->string, error);
        if (!field) return false;
        if (json_get(field, "role")) return refuse(error, "%s names files and cannot have a default", field->string);
        if (!set_default(field, value, error)) return false;
    }
    return true;
}

static bool apply_defaults(cJSON *description, const cJSON *defaults, const char *source, Error *error) {
    const cJSON *task;
    cJSON_ArrayForEach (task, defaults) {
        if (apply_task_defaults(description, task, error)) continue;
        error_prefix(error, source);
        return false;
    }
    return true;
}

static bool apply_settings_file(cJSON *description, const char *folder, Error *error) {
    OWNED_TEXT char *path = must_format("%s/latent.json", folder);
    if (!file_exists(path)) return true;
    OWNED_JSON cJSON *settings = json_read_object(path, 1 << 20, error);
    if (!settings) return false;
    const cJSON *setting;
    cJSON_ArrayForEach (setting, settings) {
        if (name_matches(setting->string, "note") && cJSON_IsString(setting))
            json_set_copy(description, "note", setting);
        else if (!name_matches(setting->string, "defaults") || !cJSON_IsObject(setting))
            return refuse(error, "%s: \"%.60s\" is neither \"defaults\", an object of tasks, nor \"note\", a text",
                          path, setting->string);
        else if (!apply_defaults(description, setting, path, error))
            return false;
    }
    return true;
}

static void remove_unavailable_tasks(cJSON *description, const Model *model) {
    cJSON *unavailable = cJSON_AddObjectToObject(description, "unavailable");
    for (const Task *task = model->family->tasks; task < model->family->tasks + model->family->task_count; task++) {
        const char *reason = NULL;
        for (const char *const *role = task->roles; *role && !reason; role++)
            reason = model->family->lacks(model, *role);
        if (!reason) continue;
        cJSON_AddStringToObject(unavailable, task->name, reason);
        cJSON_DeleteItemFromObjectCaseSensitive((cJSON *)json_get(description, "tasks"), task->name);
    }
}

static int one_thread(void *context) {
    (void)context;
    return 1;
}

// Binds every role's tensors, so that a bad checkpoint is refused before any work starts.
static void account_for_tensors(cJSON *description, const Model *model, Error *error) {
    Ops *ops = ops_open("portable", PRECISION_BF16, (OpsHost){.threads = one_thread}, error);
    Weights weights = weights_begin(model->checkpoint, ops);
    cJSON *roles = cJSON_AddObjectToObject(description, "roles");
    for (const Stage *const *stage = model->family->stages; *stage; stage++) {
        if (model->family->lacks(model, (*stage)->role)) continue;
        void *self = must_alloc((*stage)->self_size);
        weights.bytes = 0;
        (*stage)->bind(self, &weights, model);
        (*stage)->release(self);
        free(self);
        cJSON_AddNumberToObject(cJSON_AddObjectToObject(roles, (*stage)->role), "weight_bytes", (double)weights.bytes);
    }
    json_set_copy(description, "missing", weights.missing);
    cJSON *unexpected = cJSON_AddArrayToObject(description, "unexpected");
    for (int i = 0; i < model->checkpoint->index.count; i++)
        if (!weights.bound[i])
            cJSON_AddItemToArray(unexpected, cJSON_CreateString(model->checkpoint->index.tensors[i].name));
    if (weights.error.kind != ERROR_NONE) error_set(error, weights.error.kind, "%s", weights.error.text);
    weights_end(&weights);
    ops_close(&ops);
}

cJSON *model_describe(const char *folder, Error *error) {
    Model *model = model_open(folder, error);
    if (!model) return cJSON_CreateObject();
    cJSON *description = family_describe(model->family);
    OWNED_TEXT char *fingerprint = checkpoint_fingerprint(model->checkpoint);
    cJSON_AddStringToObject(description, "fingerprint", fingerprint);
    cJSON_AddNumberToObject(description, "parameters", (double)checkpoint_parameters(model->checkpoint, ""));
    OWNED_JSON cJSON *defaults = cJSON_CreateObject();
    model->family->read_defaults(model, defaults);
    if (apply_defaults(description, defaults, model->config_path, error))
        apply_settings_file(description, folder, error);
    remove_unavailable_tasks(description, model);
    account_for_tensors(description, model, error);
    model_close(&model);
    return description;
}
