#include "daemon/scheduler/gpu/reservations.h"

#include <math.h>
#include <string.h>

Footprint attempt_footprint(const Attempt *attempt) {
    Footprint footprint = footprint_of(attempt->task, json_text(attempt->row, "precision", ""));
    for (int i = 0; i < attempt->route.assignment_count; i++)
        footprint.working[attempt->route.assignments[i].role] = attempt->route.assignments[i].memory;
    return footprint;
}

GpuDemand gpu_greatest_demand(const Attempt *attempt) {
    const AttemptRoute *route = &attempt->route;
    GpuDemand greatest = {0};
    for (const Allocation *allocation = route->allocations; allocation < route->allocations + route->allocation_count;
         allocation++) {
        RoleSet roles = 0;
        for (int i = 0; i < route->assignment_count; i++)
            if (route->assignments[i].is_on_gpu && route->assignments[i].allocation == allocation)
                roles |= role_bit(route->assignments[i].role);
        if (!roles) continue;
        Footprint footprint = attempt_footprint(attempt);
        GpuDemand demand = gpu_demand(allocation->node, &footprint, roles);
        if (demand.share > greatest.share) greatest = demand;
    }
    return greatest;
}

// `copies` maps each copy of weights to its bytes. Jobs that share a copy are charged for the most that one reads.
static void add_copy(cJSON *copies, const char *name, double bytes) {
    json_set_number(copies, name, fmax(bytes, json_number(copies, name, 0)));
}

static double total_of(const cJSON *copies) {
    double bytes = 0;
    const cJSON *copy;
    cJSON_ArrayForEach (copy, copies) bytes += copy->valuedouble;
    return bytes;
}

// `owner` is the id of the worker whose private copy it is, or 0. The caller frees the name.
static char *name_copy(const Attempt *attempt, int owner) {
    return must_format("%s %s %d", attempt->model.offer, json_text(attempt->row, "precision", ""), owner);
}

static bool is_beside(const Assignment *assignment, const Worker *worker) {
    const Worker *other = assignment->worker;
    return assignment->is_on_gpu && other && other->node == worker->node &&
           strcmp(other->info.device, worker->info.device) == 0;
}

// Adds the attempt's weights on the worker's GPU to `copies`, and returns its working memory there.
static double count_attempt(const Attempt *attempt, const Worker *worker, cJSON *copies) {
    Footprint footprint = attempt_footprint(attempt);
    bool is_private = worker->info.gpu.has_private_copies;
    RoleSet roles = 0;
    double working = 0;
    for (int i = 0; i < attempt->route.assignment_count; i++) {
        const Assignment *assignment = &attempt->route.assignments[i];
        if (!is_beside(assignment, worker)) continue;
        working += assignment->memory;
        roles = (is_private ? 0 : roles) | role_bit(assignment->role);
        OWNED_TEXT char *name = name_copy(attempt, is_private ? assignment->worker->id : 0);
        add_copy(copies, name, footprint_weights(&footprint, roles));
    }
    return working;
}

static double count_attempts(const Worker *worker, const Attempt *candidate, cJSON *copies) {
    double working = 0;
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &worker->node->allocations, in_list)
        if (attempt_has_started(allocation->attempt) || allocation->attempt == candidate)
            working += count_attempt(allocation->attempt, worker, copies);
    return working;
}

double gpu_reserved(const Worker *worker, const Attempt *candidate) {
    OWNED_JSON cJSON *copies = cJSON_CreateObject();
    double working = count_attempts(worker, candidate, copies);
    return working + total_of(copies);
}

void gpu_unload_idle(Node *node, const char *device) {
    OWNED_MESSAGE Message *message = message_new(MESSAGE_UNLOAD);
    const Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (worker->pid && worker->info.gpu.is_known && (!device || strcmp(worker->info.device, device) == 0))
            worker_send(worker, message);
}

// Workers also unload models on their own, after `unload_after`. So the node's list may hold too much, which costs at
// most one needless `unload`.
static void make_room(const Worker *worker, cJSON **used, double other_bytes) {
    Node *node = worker->node;
    const char *device = worker->info.device;
    cJSON *held = (cJSON *)json_get(node->gpu_weights, device);
    if (!held) held = cJSON_AddObjectToObject(node->gpu_weights, device);
    const cJSON *copy;
    cJSON_ArrayForEach (copy, *used) add_copy(held, copy->string, copy->valuedouble);
    bool has_idle = cJSON_GetArraySize(held) > cJSON_GetArraySize(*used);
    if (!has_idle || total_of(held) + other_bytes <= worker->info.gpu.memory) return;
    gpu_unload_idle(node, device);
    json_set(node->gpu_weights, device, json_move(used));
}

void gpu_make_room(const Worker *worker, double cache_bytes) {
    OWNED_JSON cJSON *used = cJSON_CreateObject();
    double working = count_attempts(worker, NULL, used);
    make_room(worker, &used, working + cache_bytes);
}

void gpu_make_room_for_extras(const Attempt *attempt, GpuDemand demand, double cache_bytes) {
    OWNED_JSON cJSON *used = cJSON_CreateObject();
    OWNED_TEXT char *name = name_copy(attempt, 0);
    add_copy(used, name, demand.weights);
    make_room(demand.worker, &used, demand.bytes - demand.weights + cache_bytes);
}
