// The requests about models, and the inspection that comes before a job is admitted.
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/requests/handlers.h"
#include "daemon/requests/named_adapters.h"
#include "daemon/store/files/uploads.h"
#include "proto/job/adapters.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

// A request that waits while each of its models in turn is described, checks its adapters and, in a batch, its rows.
typedef struct {
    Operation scan; // finds the models of a batch's rows
    Requests *requests;
    Peer client;
    Message *message;
    NamedModels models;
    int current;    // the model that is being inspected
    cJSON *adapter; // and the one of its adapters that is
    char *inputs;
} Pending;

static Message *description_message(const Pending *pending) {
    Message *answer = message_new(MESSAGE_DESCRIPTION);
    json_set_copy(answer->header, "description", pending->models.items[0].description);
    json_set(answer->header, "kernels", cluster_kernel_sets(pending->requests->cluster));
    return answer;
}

static void pass_on(Pending *pending, Error *error) {
    Requests *requests = pending->requests;
    if (error->kind != ERROR_NONE)
        requests_reply(requests, &pending->client, pending->message, NULL, error);
    else if (pending->message->type == MESSAGE_DESCRIBE)
        requests_reply(requests, &pending->client, pending->message, description_message(pending), error);
    else
        begin_submission(requests, &pending->client, &pending->message, &pending->models);
}

static void end_pending(Pending *pending, Error *error) {
    pending->requests->pending_bytes -= message_blob_bytes(pending->message);
    if (!pending->requests->scheduler->stopping) pass_on(pending, error);
    message_free(&pending->message);
    named_models_release(&pending->models);
    free(pending->inputs);
    free(pending);
}

static void describe_current(Pending *pending);

static void on_checked(void *context, cJSON *result) {
    Pending *pending = context;
    Error error = {0};
    buffer_clear(&pending->models.items[pending->current].rows);
    if (error_from_json(result, &error) || pending->requests->scheduler->stopping ||
        ++pending->current == pending->models.count)
        end_pending(pending, &error);
    else
        describe_current(pending);
}

static void check_rows(Pending *pending) {
    Requests *requests = pending->requests;
    const NamedModel *model = &pending->models.items[pending->current];
    const Blob *rows = message_blob(pending->message, "rows");
    if (!pending->inputs) pending->inputs = store_input_path(requests->store, "");
    uv_buf_t own_rows = pending->models.count == 1 ? (uv_buf_t){rows->data, rows->size}
                                                   : (uv_buf_t){model->rows.bytes, model->rows.size};
    inspector_check_rows(requests->inspector, model->folder, pending->inputs, own_rows, on_checked, pending);
}

static void on_adapter_checked(void *context, cJSON *description);
static void on_progress(void *context, const cJSON *progress);

// Goes on to that adapter of the current model, or past its last to its rows.
static void continue_from(Pending *pending, cJSON *adapter, Error *error) {
    Requests *requests = pending->requests;
    pending->adapter = adapter;
    if (error->kind != ERROR_NONE || requests->scheduler->stopping ||
        !(adapter || message_blob(pending->message, "rows")))
        end_pending(pending, error);
    else if (adapter)
        inspector_check_adapter(requests->inspector, json_text(adapter, "path", ""),
                                pending->models.items[pending->current].folder, on_adapter_checked, on_progress,
                                pending);
    else
        check_rows(pending);
}

static void on_adapter_checked(void *context, cJSON *description) {
    Pending *pending = context;
    Error error = {0};
    if (error_from_json(description, &error)) strcpy(error.field, ADAPTERS_FIELD);
    json_set_copy(pending->adapter, "fingerprint", json_get(description, "fingerprint"));
    json_set_copy(pending->adapter, "revision", json_get(description, "revision"));
    continue_from(pending, pending->adapter->next, &error);
}

static void on_described(void *context, cJSON *description) {
    Pending *pending = context;
    NamedModel *model = &pending->models.items[pending->current];
    model->description = cJSON_Duplicate(description, true);
    Error error = {0};
    if (pending->message->type != MESSAGE_DESCRIBE && error_from_json(description, &error) && pending->current > 0)
        error_prefix(&error, model->name);
    continue_from(pending, model->adapters->child, &error);
}

// The HTTP routes that make jobs are not told, since they cannot pass progress on before their response begins.
static void on_progress(void *context, const cJSON *progress) {
    const Pending *pending = context;
    if (pending->client.transport && pending->message->type != MESSAGE_DESCRIBE) return;
    OWNED_MESSAGE Message *event = message_new(MESSAGE_HASHING);
    message_set_text(event, "model",
                     pending->adapter ? pending->adapter->string : pending->models.items[pending->current].name);
    json_merge(event->header, progress);
    link_reply(&pending->client, event); // a client that has left needs no progress
}

static void describe_current(Pending *pending) {
    const char *command = json_flag(pending->message->header, "outline") ? "outline" : "describe";
    inspector_ask_with_progress(pending->requests->inspector, command, pending->models.items[pending->current].folder,
                                on_described, on_progress, pending);
}

// This comes before preflight, whose complaint about a file would show that the file is there.
static bool check_row_files(const Pending *pending, const Blob *rows, Error *error) {
    int64_t owner = requests_owner_of(pending->requests, &pending->client);
    size_t offset = pending->models.scanned, size = row_size_at(rows, offset);
    if (owner == 0 || size > MAX_ROW_BYTES) return true;
    OWNED_JSON cJSON *row = cJSON_ParseWithLength((const char *)rows->data + offset, size);
    if (uploads_check_owner(pending->requests->store, owner, json_get(row, "files"), error)) return true;
    error_prefix_row(error, pending->models.row_count);
    return false;
}

static bool scan_row(Operation *scan) {
    Pending *pending = (Pending *)scan;
    const Blob *rows = message_blob(pending->message, "rows");
    return pending->models.scanned >= rows->size || !check_row_files(pending, rows, &scan->error) ||
           !named_models_scan_row(&pending->models, rows, pending->requests->config, &pending->client, &scan->error);
}

static void on_scanned(Operation *scan) {
    if (scan->error.kind != ERROR_NONE)
        end_pending((Pending *)scan, &scan->error);
    else
        describe_current((Pending *)scan);
}

Message *handle_models(Requests *requests, const Message *request, Error *error) {
    (void)request;
    const char *folder = requests->config->models;
    cJSON *names = models_installed(folder, error);
    if (!names) return NULL;
    OWNED_TEXT char *here = get_current_dir_name(), *absolute = folder ? path_from(here, folder) : NULL;
    Message *answer = message_new(MESSAGE_MODELS);
    json_set(answer->header, "models", names);
    if (requests->config->http.defaults->child)
        json_set_copy(answer->header, "defaults", requests->config->http.defaults);
    if (absolute && utf8_is_valid(absolute, strlen(absolute)) && !*requests->client->key.hex)
        message_set_text(answer, "folder", absolute);
    if (*requests->config->network.group) cJSON_AddTrueToObject(answer->header, "shared");
    return answer;
}

bool begin_inspection(Requests *requests, const Peer *client, Message **request, Error *error) {
    const cJSON *header = (*request)->header;
    if (!requests_have_room(requests, *request, error) ||
        !uploads_check_owner(requests->store, requests_owner_of(requests, client), json_get(header, "files"), error))
        return false;
    NamedModels models = {0};
    NamedModel *model = named_models_add(&models, json_text(header, "model", ""), requests->config, client, error);
    if (!model || !named_adapters_add(model->adapters, json_get(header, "job"), requests->config, client, error)) {
        named_models_release(&models);
        return false;
    }
    Pending *pending = must_alloc(sizeof *pending);
    *pending = (Pending){{scan_row, .finish = on_scanned}, requests, *client, message_move(request), .models = models};
    requests->pending_bytes += message_blob_bytes(pending->message);
    if (message_blob(pending->message, "rows"))
        operations_start(&requests->store->operations, &pending->scan);
    else
        describe_current(pending);
    return true;
}
