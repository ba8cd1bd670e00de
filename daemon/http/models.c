// /v1/models and /v1/audio/models.
#include "daemon/http/response.h"
#include "daemon/http/routes.h"

static const cJSON *tasks_of(const cJSON *model) {
    return json_get(json_get(model, "description"), "tasks");
}

static cJSON *entry_for(const cJSON *model) {
    const cJSON *description = json_get(model, "description"), *tasks = tasks_of(model), *task;
    cJSON *entry = cJSON_CreateObject();
    json_set_text(entry, "id", model->string);
    json_set_text(entry, "object", "model");
    json_set_copy(entry, "created", json_get(model, "created"));
    json_set_text(entry, "owned_by", "latentd");
    json_set_copy(entry, "family", json_get(description, "family"));
    json_set_copy(entry, "note", json_get(description, "note"));
    cJSON *names = cJSON_AddArrayToObject(entry, "tasks");
    cJSON_ArrayForEach (task, tasks) cJSON_AddItemToArray(names, cJSON_CreateString(task->string));
    return entry;
}

static void add_defaults(const Catalogue *catalogue, const cJSON *model, cJSON *defaults) {
    const cJSON *tasks = tasks_of(model), *task;
    cJSON_ArrayForEach (task, tasks) {
        const cJSON *chosen = catalogue_find(catalogue, NULL, (Need){task->string, "prompt"}, &(Error){0});
        if (!json_get(defaults, task->string)) json_set_text(defaults, task->string, (chosen ? chosen : model)->string);
    }
}

void list_models(Exchange *exchange, Error *error) {
    (void)error;
    const Catalogue *catalogue = &exchange->http->catalogue;
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    json_set_text(answer, "object", "list");
    cJSON *data = cJSON_AddArrayToObject(answer, "data"), *defaults = cJSON_AddObjectToObject(answer, "defaults");
    const cJSON *model;
    cJSON_ArrayForEach (model, catalogue->models) {
        if (!catalogue_can_run(model)) continue;
        cJSON_AddItemToArray(data, entry_for(model));
        add_defaults(catalogue, model, defaults);
    }
    respond_json(exchange, MHD_HTTP_OK, answer);
}

void show_model(Exchange *exchange, Error *error) {
    const cJSON *model = catalogue_find(&exchange->http->catalogue, exchange->captures[0], (Need){0}, error);
    if (!model || error_from_json(json_get(model, "description"), error)) {
        exchange->status = MHD_HTTP_NOT_FOUND;
        exchange->code = "model_not_found";
        return;
    }
    OWNED_JSON cJSON *entry = entry_for(model);
    json_set_copy(entry, "description", json_get(model, "description"));
    respond_json(exchange, MHD_HTTP_OK, entry);
}

void list_speech_models(Exchange *exchange, Error *error) {
    (void)error;
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    cJSON *list = cJSON_AddArrayToObject(answer, "models");
    const cJSON *model;
    cJSON_ArrayForEach (model, exchange->http->catalogue.models)
        if (catalogue_can_run(model) && json_get(tasks_of(model), "speak"))
            cJSON_AddItemToArray(list, entry_for(model));
    respond_json(exchange, MHD_HTTP_OK, answer);
}
