#include "workers/describe/describe.h"

#include "proto/job/adapters.h"
#include "proto/job/job.h"
#include "workers/describe/adapter.h"
#include "workers/describe/conversations.h"
#include "workers/describe/identity.h"
#include "workers/describe/inventory.h"
#include "workers/describe/presets.h"

static const char *const OUTPUTS[] = {[OUTPUT_PICTURE] = "picture",
                                      [OUTPUT_TEXT] = "text",
                                      [OUTPUT_SOUND] = "sound",
                                      [OUTPUT_TENSORS] = "tensors",
                                      [OUTPUT_PAGE] = "page"};

static const Field LORA_FIELD = {ADAPTERS_FIELD, .type = FIELD_ADAPTERS,
                                 .help = "a LoRA adapter, as NAME[:STRENGTH] or PATH[:STRENGTH]; repeat it for more"};

cJSON *family_describe(const Family *family) {
    cJSON *description = cJSON_CreateObject();
    cJSON_AddStringToObject(description, "family", family->name);
    cJSON *tasks = cJSON_AddObjectToObject(description, "tasks");
    for (const Task *task = family->tasks; task < family->tasks + family->task_count; task++) {
        cJSON *entry = cJSON_AddObjectToObject(tasks, task->name);
        cJSON_AddStringToObject(entry, "help", task->help);
        cJSON_AddStringToObject(entry, "output", OUTPUTS[task->output]);
        cJSON *roles = cJSON_AddArrayToObject(entry, "roles");
        for (const TaskPart *part = task->parts; part->component; part++)
            cJSON_AddItemToArray(roles, cJSON_CreateString(ROLES[part->component->role]));
        if (task->noise_role) cJSON_AddStringToObject(entry, "noise_role", task->noise_role);
        if (task->at_once) json_set_number(entry, "at_once", task->at_once);
        cJSON *fields = cJSON_AddObjectToObject(entry, "fields");
        for (const Field *const *field = task->fields; *field; field++) field_describe(fields, *field);
        if (json_get(fields, "prompt")) field_describe(fields, &CONTROL_TOKENS_FIELD);
        field_describe(fields, &LORA_FIELD);
    }
    presets_describe(description, family);
    return description;
}

static bool apply_task_defaults(cJSON *description, const cJSON *defaults, Error *error) {
    const cJSON *task = job_find_task(description, defaults->string, error), *value;
    if (!task) return false;
    if (!cJSON_IsObject(defaults)) return refuse(error, "the defaults of %s must be an object of fields", task->string);
    cJSON_ArrayForEach (value, defaults) {
        cJSON *field = (cJSON *)job_find_field(task, value->string, error);
        if (!field) return false;
        if (json_get(field, "role") || json_text_is(field, "type", "adapters"))
            return refuse(error, "%s names files and cannot have a default", field->string);
        if (!field_set_default(field, value, error)) return false;
        cJSON_DeleteItemFromObjectCaseSensitive(field, CONVERSATION_DEFAULT);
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

static bool apply_settings(cJSON *description, const Model *model, Error *error) {
    if (model->base && model->base->family == model->family && !apply_settings(description, model->base, error))
        return false;
    json_set_copy(description, "note", json_get(model->settings, "note"));
    return apply_defaults(description, json_get(model->settings, "defaults"), model->settings_path, error);
}

static void remove_unavailable_tasks(cJSON *description, const Model *model) {
    cJSON *unavailable = cJSON_AddObjectToObject(description, "unavailable");
    for (const Task *task = model->family->tasks; task < model->family->tasks + model->family->task_count; task++) {
        const char *reason = NULL;
        for (const TaskPart *part = task->parts; part->component && !reason; part++)
            reason = model_lacks(model, part->component->role);
        if (!reason) continue;
        cJSON_AddStringToObject(unavailable, task->name, reason);
        cJSON_DeleteItemFromObjectCaseSensitive((cJSON *)json_get(description, "tasks"), task->name);
    }
}

static cJSON *outline(const Model *model, Error *error) {
    cJSON *description = family_describe(model->family);
    OWNED_JSON cJSON *defaults = cJSON_CreateObject();
    conversations_describe(description, model);
    if (model->family->adapt) model->family->adapt(model, description);
    if (model->family->read_defaults) model->family->read_defaults(model, defaults);
    if (apply_defaults(description, defaults, model->config_path, error)) apply_settings(description, model, error);
    presets_describe(description, model->family);
    remove_unavailable_tasks(description, model);
    inventory_describe(description, model, error);
    if (model->family->describe_work && error->kind == ERROR_NONE && !model->files->listing)
        model->family->describe_work(model, description);
    return description;
}

// Without a watcher, the model is not identified.
static cJSON *describe(const char *path, const HashWatcher *watcher, Error *error) {
    OWNED_JSON cJSON *sources = cJSON_CreateObject();
    Model *model = model_open_unless_adapter(path, sources, error);
    if (!model && error->kind == ERROR_NONE) return adapter_describe(path, watcher, error);
    cJSON *description = model ? outline(model, error) : cJSON_CreateObject();
    if (model && watcher && error->kind == ERROR_NONE && !model->files->listing)
        model_identify(model, *watcher, description, error);
    model_close(&model);
    json_set(description, "sources", json_move(&sources));
    return description;
}

cJSON *model_describe(const char *path, Error *error) {
    return describe(path, &(HashWatcher){0}, error);
}

cJSON *model_describe_watched(const char *path, HashWatcher watcher, Error *error) {
    return describe(path, &watcher, error);
}

cJSON *model_outline(const char *path, Error *error) {
    return describe(path, NULL, error);
}
