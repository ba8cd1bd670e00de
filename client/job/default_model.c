#include "client/job/default_model.h"

#include <string.h>

#include "proto/job/job.h"
#include "proto/settings/default_model.h"
#include "proto/settings/models.h"

// Adds a model with its outline: a description without the hashes, so that no weights are read.
static bool add_model(cJSON *models, const char *name, Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = request_to_describe(name, error);
    if (!request) return false;
    cJSON_AddTrueToObject(request->header, "outline");
    Error problem = {0};
    OWNED_MESSAGE Message *answer = connection_request(connection, request, &problem);
    cJSON *model = cJSON_AddObjectToObject(models, name);
    if (problem.kind == ERROR_INPUT) {
        cJSON_AddTrueToObject(model, "away");
        error_to_json(&problem, cJSON_AddObjectToObject(model, "description"));
        return true;
    }
    error_forward(error, &problem);
    if (answer) json_set_copy(model, "description", json_get(answer->header, "description"));
    return json_get(model, "description") || fault(error, "the daemon's answer holds no description");
}

static cJSON *field_names(const ModelQuery *query) {
    cJSON *names = cJSON_CreateArray();
    const cJSON *field;
    cJSON_ArrayForEach (field, query->flag_fields) cJSON_AddItemToArray(names, cJSON_CreateString(field->string));
    cJSON_ArrayForEach (field, query->file_fields) cJSON_AddItemToArray(names, cJSON_CreateString(field->string));
    return names;
}

static const char *task_of(const cJSON *model, const ModelChoice *choice) {
    return job_find_task(json_get(model, "description"), choice->task, &(Error){0})->string;
}

// A job that names no task gets its model's first. If that differs among the models, the job itself is unclear.
static bool report_others(const ModelChoice *choice, const cJSON *chosen, bool is_quiet, Error *error) {
    OWNED_TEXT char *others = NULL;
    bool tasks_differ = false;
    const cJSON *model;
    cJSON_ArrayForEach (model, choice->models) {
        const cJSON *description = json_get(model, "description");
        if (json_get(description, "error") && model_might_have(description, choice->task) && !is_quiet)
            log_line("passing over the model %s: %s", model->string, json_text(description, "error", ""));
        if (model == chosen || strcmp(model->string, STARTER_MODEL) == 0 ||
            !model_suits(model, choice->task, choice->fields))
            continue;
        text_list_add(&others, model->string);
        if (strcmp(task_of(model, choice), task_of(chosen, choice)) != 0) tasks_differ = true;
    }
    if (tasks_differ)
        return refuse(error, "this job would be a different task in each of %s, %s; give --task or --model",
                      chosen->string, others);
    if (others && !is_quiet)
        log_line("using %s, and not %s; --model or LATENT_MODEL chooses another", chosen->string, others);
    return true;
}

char *default_model(const ModelQuery *query, Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_MODELS),
                          *answer = connection_request(connection, request, error);
    if (!answer) return NULL;
    OWNED_JSON cJSON *names = cJSON_DetachItemFromObjectCaseSensitive(answer->header, "models");
    OWNED_JSON cJSON *models = cJSON_CreateObject(), *configured = cJSON_CreateObject(), *fields = field_names(query);
    const cJSON *setting = cJSON_GetObjectItem(json_get(answer->header, "defaults"), query->task), *name;
    if (cJSON_IsString(setting) && !add_model(configured, setting->valuestring, connection, error)) return NULL;
    models_add_starter(names);
    cJSON_ArrayForEach (name, names)
        if (!add_model(models, name->valuestring, connection, error)) return NULL;
    ModelChoice choice = {models, configured->child, query->task, fields};
    const cJSON *chosen = default_model_choose(&choice, error);
    if (!chosen || (chosen != choice.configured && !report_others(&choice, chosen, query->is_quiet, error)))
        return NULL;
    return must_copy(chosen->string);
}
