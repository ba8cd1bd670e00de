#include "client/default_model.h"

#include "proto/job.h"
#include "proto/models.h"

static bool has_fields(const cJSON *task, const cJSON *given) {
    const cJSON *field;
    cJSON_ArrayForEach (field, given)
        if (!job_find_field(task, field->string, &(Error){0})) return false;
    return true;
}

static bool suits(const Draft *draft, const char *name, const cJSON *description) {
    Error problem = {0};
    if (error_from_json(description, &problem) && !draft->arguments->options[OPTION_QUIET])
        log_line("passing over the model %s: %s", name, problem.text);
    const cJSON *task = problem.kind ? NULL : job_find_task(description, draft->task, &problem);
    return task && has_fields(task, draft->arguments->fields) && has_fields(task, draft->file);
}

char *default_model(const Draft *draft, Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = message_new("models"), *answer = connection_ask(connection, request, error);
    if (!answer) return NULL;
    OWNED_JSON cJSON *suitable = cJSON_CreateArray();
    const cJSON *names = json_get(answer->header, "models"), *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_MESSAGE Message *described = connection_describe(connection, name->valuestring, error);
        if (!described) return NULL;
        if (suits(draft, name->valuestring, json_get(described->header, "description")))
            cJSON_AddItemToArray(suitable, cJSON_Duplicate(name, false));
    }
    if (!suitable->child) return must_copy(STARTER_MODEL);
    OWNED_TEXT char *listed = json_join(suitable);
    if (cJSON_GetArraySize(suitable) == 1) return must_copy(listed);
    refuse(error, "several installed models can run this job: %s; choose with --model, or set LATENT_MODEL", listed);
    return NULL;
}
