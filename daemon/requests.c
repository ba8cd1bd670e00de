#include "daemon/requests.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/admission.h"
#include "proto/job.h"

enum { MAX_JOBS = 1024, MAX_WAITING_INPUT_MB = 4096 };

// A request that waits for its model's description.
typedef struct {
    Requests *requests;
    Peer client;
    Message *message;
    char *folder;
} Pending;

static void reply(const Requests *requests, const Peer *client, const Message *request, Message *answer) {
    Error unreachable = {0}; // a client that has left needs no answer
    if (request) json_set_copy(answer->header, "tag", json_get(request->header, "tag"));
    link_send(requests->link, client, answer, &unreachable);
    message_free(&answer);
}

static void admit_pending(Pending *pending, const cJSON *description) {
    Scheduler *scheduler = pending->requests->scheduler;
    Error error = {0};
    if (scheduler->supervisor->stopping) fault(&error, "the daemon is stopping");
    OWNED_JSON cJSON *plan =
        error.kind ? NULL
                   : admit(pending->message, pending->folder, description, scheduler->supervisor->kernel_sets, &error);
    if (plan)
        scheduler_add(scheduler, &pending->client, &pending->message, &plan,
                      job_find_task(description, json_text(json_get(plan, "job"), "task", NULL), &error));
    else
        reply(pending->requests, &pending->client, pending->message, message_from_error(&error));
}

static void on_described(void *context, cJSON *description) {
    Pending *pending = context;
    pending->requests->inspected_bytes -= message_blob_bytes(pending->message);
    if (message_is(pending->message, "run")) {
        admit_pending(pending, description);
    } else {
        Message *answer = message_new("description");
        json_set_copy(answer->header, "description", description);
        reply(pending->requests, &pending->client, pending->message, answer);
    }
    message_free(&pending->message);
    free(pending->folder);
    free(pending);
}

// Only this user and root can connect, so a path gives a client nothing that it could not read itself.
static char *find_model(const Requests *requests, const char *model, Error *error) {
    bool is_path = model[0] == '/';
    if (!is_path && (!*model || *model == '.' || strchr(model, '/') || !requests->models_folder)) {
        refuse(error, "model must be an absolute path or the name of a folder in the daemon's --models, not \"%.200s\"",
               model);
        return NULL;
    }
    OWNED_TEXT char *path = is_path ? must_copy(model) : must_format("%s/%s", requests->models_folder, model);
    char *folder = realpath(path, NULL);
    if (!folder && is_path) refuse(error, "cannot read the model folder %s: %s", path, strerror(errno));
    if (!folder)
        refuse(error,
               "there is no model \"%.200s\" in %s, nor a folder of that name here; give --model the model's folder",
               model, requests->models_folder);
    return folder;
}

static bool has_room(const Requests *requests, const Message *message, Error *error) {
    if (requests->scheduler->count + requests->inspector->count >= MAX_JOBS)
        return fault(error, "the daemon already holds its limit of %d jobs; try again later", MAX_JOBS);
    size_t bytes = requests->scheduler->input_bytes + requests->inspected_bytes + message_blob_bytes(message);
    return bytes >> 20 < MAX_WAITING_INPUT_MB ||
           fault(error, "the daemon already holds its limit of %d MB of waiting input files; try again later",
                 MAX_WAITING_INPUT_MB);
}

static bool inspect_model(Requests *requests, const Peer *client, Message **message, Error *error) {
    char *folder = has_room(requests, *message, error)
                       ? find_model(requests, json_text((*message)->header, "model", ""), error)
                       : NULL;
    if (!folder) return false;
    Pending *pending = must_alloc(sizeof *pending);
    *pending = (Pending){requests, *client, message_move(message), folder};
    requests->inspected_bytes += message_blob_bytes(pending->message);
    inspector_ask(requests->inspector, folder, on_described, pending);
    return true;
}

static bool cancel(Requests *requests, const Peer *client, Message **message, Error *error) {
    double id = json_number((*message)->header, "id", 0);
    if (!scheduler_cancel(requests->scheduler, id)) return refuse(error, "there is no job %.0f; it may have ended", id);
    reply(requests, client, *message, message_new("ok"));
    return true;
}

typedef struct {
    const char *name, *kind;
    cJSON_bool (*is_kind)(const cJSON *value);
    bool required;
} Member;

typedef struct {
    const char *type;
    bool (*handle)(Requests *requests, const Peer *client, Message **message, Error *error);
    Member members[6];
} RequestType;

static const RequestType TYPES[] = {
    {"describe", inspect_model, {{"model", "text", cJSON_IsString, true}}},
    {"run",
     inspect_model,
     {{"model", "text", cJSON_IsString, true},
      {"job", "a map", cJSON_IsObject, true},
      {"precision", "text", cJSON_IsString, false},
      {"kernels", "text", cJSON_IsString, false},
      {"trace", "true or false", cJSON_IsBool, false}}},
    {"cancel", cancel, {{"id", "a number", cJSON_IsNumber, true}}},
};

static bool is_known(const RequestType *type, const char *name) {
    for (const Member *member = type->members; member->name; member++)
        if (strcmp(member->name, name) == 0) return true;
    return strcmp(name, "v") == 0 || strcmp(name, "type") == 0 || strcmp(name, "tag") == 0;
}

static bool check_members(const RequestType *type, const cJSON *header, Error *error) {
    const cJSON *value;
    cJSON_ArrayForEach (value, header)
        if (!is_known(type, value->string))
            return refuse(error, "a %s request has no member \"%.60s\"", type->type, value->string);
    for (const Member *member = type->members; member->name; member++) {
        value = json_get(header, member->name);
        if ((value || member->required) && !member->is_kind(value))
            return refuse(error, "the %s of a %s request must be %s", member->name, type->type, member->kind);
    }
    return true;
}

static bool dispatch(Requests *requests, const Peer *client, Message **message, Error *error) {
    if (requests->scheduler->supervisor->stopping) return fault(error, "the daemon is stopping");
    for (const RequestType *type = TYPES; type < TYPES + COUNT_OF(TYPES); type++)
        if (message_is(*message, type->type))
            return check_members(type, (*message)->header, error) && type->handle(requests, client, message, error);
    return refuse(error, "unknown request \"%.60s\"; there are describe, run and cancel", message_type(*message));
}

void requests_handle(void *context, const Peer *client, Message **message, const Error *malformed) {
    Error error = *malformed;
    if (!*message || !dispatch(context, client, message, &error))
        reply(context, client, *message, message_from_error(&error));
}
