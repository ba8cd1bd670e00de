#include "client/default_model.h"

#include "proto/job.h"
#include "proto/models.h"

static bool has_fields(const cJSON *task, const cJSON *given) {
    const cJSON *field;
    cJSON_ArrayForEach (field, given)
        if (!job_find_field(task, field->string, &(Error){0})) return false;
    return true;
}

static const cJSON *task_in(const Message *described, const Draft *draft) {
    return job_find_task(json_get(described->header, "description"), draft->task, &(Error){0});
}

static bool is_broken(const Message *described, const Draft *draft, const char *name) {
    Error problem = {0};
    if (!error_from_json(json_get(described->header, "description"), &problem)) return false;
    if (!draft->arguments->options[OPTION_QUIET]) log_line("passing over the model %s: %s", name, problem.text);
    return true;
}

// The starter, if it has the task. Otherwise the `nearest`, which has the task and will name the field that it lacks.
static char *last_resort(const Draft *draft, Connection *connection, const char *nearest, Error *error) {
    OWNED_MESSAGE Message *starter = connection_describe(connection, STARTER_MODEL, error);
    if (!starter) return NULL;
    if (task_in(starter, draft) || error_from_json(json_get(starter->header, "description"), &(Error){0}))
        return must_copy(STARTER_MODEL);
    if (nearest) return must_copy(nearest);
    refuse(error, "no installed model has the task \"%.60s\"; `latent pull` lists the models that it can fetch",
           draft->task);
    return NULL;
}

char *default_model(const Draft *draft, Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = message_new("models"), *answer = connection_ask(connection, request, error);
    if (!answer) return NULL;
    OWNED_JSON cJSON *suitable = cJSON_CreateArray();
    const cJSON *names = json_get(answer->header, "models"), *name;
    const char *nearest = NULL;
    cJSON_ArrayForEach (name, names) {
        OWNED_MESSAGE Message *described = connection_describe(connection, name->valuestring, error);
        if (!described) return NULL;
        const cJSON *task = is_broken(described, draft, name->valuestring) ? NULL : task_in(described, draft);
        if (!task) continue;
        nearest = name->valuestring;
        if (has_fields(task, draft->arguments->fields) && has_fields(task, draft->file))
            cJSON_AddItemToArray(suitable, cJSON_Duplicate(name, false));
    }
    if (!suitable->child) return last_resort(draft, connection, nearest, error);
    OWNED_TEXT char *listed = json_join(suitable);
    if (cJSON_GetArraySize(suitable) == 1) return must_copy(listed);
    refuse(error, "several installed models can run this job: %s; choose with --model, or set LATENT_MODEL", listed);
    return NULL;
}
