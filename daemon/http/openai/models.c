// /v1/models and /v1/audio/models.
#include <string.h>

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
        if (json_get(defaults, task->string)) continue;
        const cJSON *chosen = catalogue_find(catalogue, NULL, (ModelNeed){task->string, "prompt"}, &(Error){0});
        json_set_text(defaults, task->string, (chosen ? chosen : model)->string);
    }
}

void list_models(Exchange *exchange, Error *error) {
    (void)error;
    const Catalogue *catalogue = &exchange->http->catalogue;
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    json_set_text(answer, "object", "list");
    cJSON *data = cJSON_AddArrayToObject(answer, "data"), *defaults = cJSON_AddObjectToObject(answer, "defaults");
    cJSON *adapters = cJSON_AddArrayToObject(answer, "adapters");
    const cJSON *model;
    cJSON_ArrayForEach (model, catalogue->models) {
        if (!catalogue_can_run(model)) continue;
        if (json_get(json_get(model, "description"), "adapter")) {
            cJSON_AddItemToArray(adapters, cJSON_CreateString(model->string));
            continue;
        }
        cJSON_AddItemToArray(data, entry_for(model));
        add_defaults(catalogue, model, defaults);
    }
    respond_json(&exchange->response, MHD_HTTP_OK, answer);
}

static void release_entry(void *state) {
    json_free(state);
}

static void send_entry(Exchange *exchange, const Message *answer, bool streams, Error *error) {
    cJSON *entry = *(cJSON **)exchange->state;
    const cJSON *description = json_get(answer->header, "description");
    if (error_from_json(answer->header, error) || error_from_json(description, error)) return;
    json_set_copy(entry, "description", description);
    if (streams) {
        stream_event(&exchange->response, "model", entry);
        stream_end(&exchange->response);
    } else {
        respond_json(&exchange->response, MHD_HTTP_OK, entry);
    }
}

// A client that accepts events is told how far the hashing of the weights has got, unless its stream is backed up.
static void await_description(Exchange *exchange, Error *error) {
    const char *accepted = exchange_header(exchange, "Accept");
    bool streams = accepted && strstr(accepted, "text/event-stream");
    for (;;) {
        OWNED_MESSAGE Message *message = queue_pop(&exchange->inbox);
        if (!message) return;
        if (message->type != MESSAGE_HASHING) {
            send_entry(exchange, message, streams, error);
            return;
        }
        OWNED_JSON cJSON *progress = cJSON_CreateObject();
        json_set_copy(progress, "hashed", json_get(message->header, "hashed"));
        json_set_copy(progress, "size", json_get(message->header, "size"));
        if (streams && stream_backlog(&exchange->response) == 0) stream_event(&exchange->response, "hashing", progress);
    }
}

// The catalogue has only an outline, so the full description is requested from the daemon.
void show_model(Exchange *exchange, Error *error) {
    const cJSON *model = catalogue_find(&exchange->http->catalogue, exchange->captures[0], (ModelNeed){0}, error);
    if (!model || error_from_json(json_get(model, "description"), error)) {
        exchange->response.status = MHD_HTTP_NOT_FOUND;
        exchange->response.code = "model_not_found";
        return;
    }
    *(cJSON **)exchange_continue(exchange, await_description, sizeof(cJSON *), release_entry) = entry_for(model);
    Message *request = message_new(MESSAGE_DESCRIBE);
    message_set_text(request, "model", model->string);
    exchange_send(exchange, &request);
}

void list_speech_models(Exchange *exchange, Error *error) {
    (void)error;
    OWNED_JSON cJSON *answer = cJSON_CreateObject();
    cJSON *list = cJSON_AddArrayToObject(answer, "models");
    const cJSON *model;
    cJSON_ArrayForEach (model, exchange->http->catalogue.models)
        if (catalogue_can_run(model) && json_get(tasks_of(model), "speak"))
            cJSON_AddItemToArray(list, entry_for(model));
    respond_json(&exchange->response, MHD_HTTP_OK, answer);
}
