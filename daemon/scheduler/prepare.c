#include "daemon/scheduler/prepare.h"

#include <string.h>

#include "daemon/scheduler/gpu/reservations.h"
#include "daemon/scheduler/plan.h"
#include "daemon/store/jobs/listing.h"

#define SLICE_SECONDS 0.015

// Adds a blob for each file that the role reads. The attempt's input reader fills the blobs later.
static bool add_input_files(Attempt *attempt, Message *message, const char *role, Error *error) {
    const cJSON *files = json_get(attempt->row, "files"), *file;
    cJSON_ArrayForEach (file, files) {
        const char *reader = plan_role_for_file(attempt->task, json_get(attempt->row, "job"), file->string);
        if (reader && strcmp(reader, role) == 0 &&
            !upload_reader_add(&attempt->inputs, attempt->store, file->valuestring, message, file->string, error))
            return false;
    }
    return true;
}

void prepare_add_route(Message *message, Worker *const workers[ROLE_COUNT], const Worker *worker) {
    cJSON *route = cJSON_AddObjectToObject(message->header, "route");
    cJSON *same_device = cJSON_AddArrayToObject(message->header, "same_device");
    for (int role = 0; role < ROLE_COUNT; role++) {
        const Worker *peer = workers[role];
        if (!peer) continue;
        OWNED_TEXT char *address = worker_address(peer, worker->node);
        json_set_text(route, ROLES[role], address);
        if (peer->node == worker->node && strcmp(peer->info.device, worker->info.device) == 0 &&
            !worker->info.gpu.has_private_copies)
            cJSON_AddItemToArray(same_device, cJSON_CreateString(ROLES[role]));
    }
}

static void add_adapters(Message *message, const cJSON *adapters, const Node *node) {
    json_set_copy(message->header, "adapters", adapters);
    cJSON *list = (cJSON *)json_get(message->header, "adapters"), *adapter;
    cJSON_ArrayForEach (adapter, list) {
        ModelRevision revision = adapter_revision_of(adapter);
        json_set_text(adapter, "path", model_sync_path(node, &revision));
    }
}

Message *prepare_message(const Attempt *attempt, const Node *node) {
    const cJSON *row = attempt->row, *plan = json_get(row, "plan");
    Message *message = attempt_message(attempt, MESSAGE_PREPARE);
    static const char *const copied[] = {"fingerprint", "precision", "kernels", "trace"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(message->header, copied[i], json_get(row, copied[i]));
    json_set_copy(message->header, "cache_salt", json_get(row, "owner"));
    json_set_copy(message->header, "setup", json_get(plan, "setup"));
    json_set_copy(message->header, "revision", json_get(plan, "revision"));
    message_set_text(message, "model", model_sync_path(node, &attempt->model));
    add_adapters(message, attempt->model.adapters, node);
    OWNED_JSON cJSON *record = record_of(row);
    json_set_copy(message->header, "job", json_get(record, "job"));
    if (!json_flag(plan, "omits_record")) json_set_copy(message->header, "record", record);
    return message;
}

static Message *make_message(Attempt *attempt, const Placement *placement, const Worker *worker, Error *error) {
    OWNED_MESSAGE Message *message = prepare_message(attempt, worker->node);
    prepare_add_route(message, placement->workers, worker);
    json_set_copy(message->header, "earlier_jobs", attempt->earlier_jobs);
    if (!add_input_files(attempt, message, ROLES[worker->role], error)) return NULL;
    if (attempt->checkpoint.message && !message_copy_blobs(message, attempt->checkpoint.message, error)) return NULL;
    return message_move(&message);
}

static bool check_placement(const Placement *placement, Error *error) {
    if (placement->allocation_count == 0)
        return fault(error, "the store's row for this job is damaged; submit it again");
    if (strcmp(placement->kernels, GPU_KERNELS) == 0 && !placement_has_gpu(placement))
        return fault(error, "the job asked for a GPU, and latentd now has none; start it with --device %s:0, and retry",
                     GPU_PLATFORM.name);
    return true;
}

static bool assign_workers(Attempt *attempt, const Placement *placement, Error *error) {
    for (int role = 0; role < ROLE_COUNT; role++) {
        Worker *worker = placement->workers[role];
        if (!worker) continue;
        Message *message = make_message(attempt, placement, worker, error);
        if (!message) return false;
        bool is_on_gpu = worker->info.gpu.is_known && strcmp(placement->kernels, GPU_KERNELS) == 0;
        route_assign(&attempt->route, worker, is_on_gpu, &message);
    }
    return true;
}

void prepare_begin(Attempt *attempt, const Placement *placement) {
    for (int i = 0; i < placement->allocation_count; i++) {
        Allocation allocation = placement->allocations[i];
        allocation.attempt = attempt;
        route_allocate(&attempt->route, allocation);
        // Idle models hold a GPU's memory, which may be what a suspect job lacked.
        if (attempt->is_suspect) gpu_unload_idle(allocation.node, NULL);
    }
    Error error = {0};
    if (check_placement(placement, &error) && assign_workers(attempt, placement, &error))
        prepare_continue(attempt);
    else
        attempt_close(attempt, OUTCOME_FAILED, &error);
}

bool prepare_is_pending(const Attempt *attempt) {
    return !upload_reader_is_done(&attempt->inputs);
}

void prepare_continue(Attempt *attempt) {
    double deadline = now_seconds() + SLICE_SECONDS;
    while (prepare_is_pending(attempt)) {
        Error error = {0};
        if (!upload_reader_step(&attempt->inputs, &error)) {
            attempt_close(attempt, OUTCOME_FAILED, &error);
            return;
        }
        if (prepare_is_pending(attempt) && now_seconds() >= deadline) return;
    }
    route_send_prepare(&attempt->route);
}
