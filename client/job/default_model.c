#include "client/job/default_model.h"

#include "proto/job/job.h"
#include "proto/settings/models.h"

static bool has_fields(const cJSON *task, const cJSON *given) {
    const cJSON *field;
    cJSON_ArrayForEach (field, given)
        if (!job_find_field(task, field->string, &(Error){0})) return false;
    return true;
}

static bool gives(const ModelQuery *query, const char *field) {
    return cJSON_GetObjectItem(query->flag_fields, field) || cJSON_GetObjectItem(query->file_fields, field);
}

static bool lacks_mask(const cJSON *task, const ModelQuery *query) {
    return task_only_inpaints(task) && !gives(query, "mask") && !gives(query, "strength");
}

static bool can_run(const cJSON *task, const ModelQuery *query) {
    return has_fields(task, query->flag_fields) && has_fields(task, query->file_fields);
}

// Fetches an outline: a description without the hashes, so that no weights are read. For a model that cannot be found,
// the outline holds an `error`.
static cJSON *outline_of(Connection *connection, const char *name, Error *error) {
    OWNED_MESSAGE Message *request = request_to_describe(name, error);
    if (!request) return NULL;
    cJSON_AddTrueToObject(request->header, "outline");
    Error problem = {0};
    OWNED_MESSAGE Message *answer = connection_request(connection, request, &problem);
    cJSON *outline = answer ? cJSON_DetachItemFromObjectCaseSensitive(answer->header, "description") : NULL;
    if (problem.kind == ERROR_INPUT) {
        outline = cJSON_CreateObject();
        error_to_json(&problem, outline);
    }
    if (answer && !outline) fault(&problem, "the daemon's answer holds no description");
    if (!outline) *error = problem;
    return outline;
}

static const cJSON *task_in(const cJSON *outline, const ModelQuery *query) {
    return job_find_task(outline, query->task, &(Error){0});
}

// With no match, chooses the starter if it has the task. Otherwise chooses `nearest`, which has the task, so that
// validation will name the field that it lacks.
static char *choose_without_match(const ModelQuery *query, Connection *connection, const char *nearest, Error *error) {
    OWNED_JSON cJSON *starter = outline_of(connection, STARTER_MODEL, error);
    if (!starter) return NULL;
    const cJSON *task = task_in(starter, query);
    bool is_further = nearest && lacks_mask(task, query);
    if ((task && !is_further) || json_get(starter, "error")) return must_copy(STARTER_MODEL);
    if (nearest) return must_copy(nearest);
    refuse(error, "no installed model has the task \"%.60s\"; `latent pull` lists the models that it can fetch",
           query->task);
    return NULL;
}

// A broken model that might have been the only match is an error, so that the job does not silently get the starter. If
// another model matches, it is only a warning.
static bool report_broken(const ModelQuery *query, const StringMap *broken, bool has_match, Error *error) {
    for (int i = 0; i < broken->keys.count; i++) {
        const char *name = broken->keys.items[i], *problem = broken->values.items[i];
        if (!has_match)
            return refuse(error,
                          "the installed model %s cannot run; mend or remove it, or choose another with --model: %s",
                          name, problem);
        if (!query->is_quiet) log_line("passing over the model %s: %s", name, problem);
    }
    return true;
}

char *default_model(const ModelQuery *query, Connection *connection, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_MODELS),
                          *answer = connection_request(connection, request, error);
    if (!answer) return NULL;
    OWNED_STRINGS StringList matches = {0}, inpainters = {0};
    OWNED_STRING_MAP StringMap broken = {0};
    const cJSON *names = json_get(answer->header, "models"), *name;
    const char *nearest = NULL;
    cJSON_ArrayForEach (name, names) {
        OWNED_JSON cJSON *outline = outline_of(connection, name->valuestring, error);
        if (!outline) return NULL;
        const char *problem = json_text(outline, "error", NULL);
        if (problem && model_might_have(outline, query->task)) string_map_set(&broken, name->valuestring, problem);
        const cJSON *task = problem ? NULL : task_in(outline, query);
        if (!task) continue;
        nearest = name->valuestring;
        if (can_run(task, query)) string_list_add(lacks_mask(task, query) ? &inpainters : &matches, name->valuestring);
    }
    if (!report_broken(query, &broken, matches.count > 0, error)) return NULL;
    const StringList *best = matches.count > 0 ? &matches : &inpainters; // a batch's rows may have the masks
    if (best->count == 0) return choose_without_match(query, connection, nearest, error);
    if (best->count == 1) return must_copy(best->items[0]);
    OWNED_TEXT char *listed = string_list_join(best);
    refuse(error, "several installed models can run this job: %s; choose with --model, or set LATENT_MODEL", listed);
    return NULL;
}
