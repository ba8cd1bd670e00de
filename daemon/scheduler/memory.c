#include "daemon/scheduler/memory.h"

#include <math.h>
#include <string.h>

#include "daemon/scheduler/gpu/reservations.h"

// The prefix caches of a node, or of a GPU, take at most this share of its limit.
#define MAX_CACHE_SHARE 0.125

static bool holds_memory(const Allocation *allocation, const Allocation *candidate) {
    return allocation == candidate || attempt_has_started(allocation->attempt);
}

// Jobs on one model share its weights, so the weights are charged only to the job that reads the most of them.
static bool is_charged_for_weights(const Allocation *allocation, const Allocation *candidate) {
    const char *offer = allocation->attempt->model.offer;
    const Allocation *other, *heaviest = NULL;
    TAILQ_FOREACH (other, &allocation->node->allocations, in_list)
        if (holds_memory(other, candidate) && strcmp(other->attempt->model.offer, offer) == 0 &&
            (!heaviest || other->weights > heaviest->weights))
            heaviest = other;
    return heaviest == allocation;
}

// Counts `candidate` as started too, unless it is NULL.
static double reserved_with(const Node *node, const Allocation *candidate) {
    double bytes = 0;
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &node->allocations, in_list) {
        if (!holds_memory(allocation, candidate)) continue;
        bytes += allocation->memory;
        if (is_charged_for_weights(allocation, candidate)) bytes += allocation->weights;
    }
    return bytes;
}

double memory_reserved(const Node *node) {
    return reserved_with(node, NULL);
}

Node *memory_find_full_node(const Attempt *attempt) {
    for (int i = 0; i < attempt->route.allocation_count; i++) {
        const Allocation *allocation = &attempt->route.allocations[i];
        Node *node = allocation->node;
        if (allocation->weights + allocation->memory == 0) continue; // its roles there are all on GPUs
        if (memory_reserved(node) > 0 && reserved_with(node, allocation) > node->memory) return node;
    }
    for (int i = 0; i < attempt->route.assignment_count; i++) {
        const Worker *worker = attempt->route.assignments[i].worker;
        if (attempt->route.assignments[i].is_on_gpu && gpu_reserved(worker, attempt) > worker->info.gpu.memory)
            return worker->node;
    }
    return NULL;
}

static bool has_prefix_cache(const Worker *worker) {
    return worker->role == ROLE_TEXT;
}

static double spare_for_caches(double limit, double reserved) {
    return isfinite(limit) ? fmax(0, fmin(MAX_CACHE_SHARE * limit, limit - reserved)) : INFINITY;
}

// A worker that is being restarted keeps its share. A node that states no limit leaves its workers at their default.
void memory_update_cache_limits(const Node *node) {
    int cache_count = 0;
    Worker *worker;
    const Worker *on_gpu = NULL; // a role's workers all have one device
    TAILQ_FOREACH (worker, &node->workers, in_list) {
        cache_count += has_prefix_cache(worker);
        if (has_prefix_cache(worker) && worker->info.gpu.is_known) on_gpu = worker;
    }
    if (cache_count == 0) return;
    double spare = spare_for_caches(node->memory, memory_reserved(node) + node->lent_memory);
    // A worker with a GPU also runs the jobs that ask for the CPU's kernels, so its cache must fit either memory.
    if (on_gpu) spare = fmin(spare, spare_for_caches(on_gpu->info.gpu.memory, gpu_reserved(on_gpu, NULL)));
    if (!isfinite(spare)) return;
    double bytes = floor(spare / cache_count);
    TAILQ_FOREACH (worker, &node->workers, in_list) {
        bool is_serving = worker->takes_work || worker->attempts > 0;
        if (!has_prefix_cache(worker) || !is_serving || worker->cache_limit == bytes) continue;
        OWNED_MESSAGE Message *message = message_new(MESSAGE_CACHE_LIMIT);
        message_set_number(message, "bytes", bytes);
        worker_send(worker, message);
        worker->cache_limit = bytes;
    }
}

void memory_make_room(const Attempt *attempt) {
    const AttemptRoute *route = &attempt->route;
    for (int i = 0; i < route->allocation_count; i++) memory_update_cache_limits(route->allocations[i].node);
    for (int i = 0; i < route->assignment_count; i++) {
        const Worker *worker = route->assignments[i].worker;
        if (route->assignments[i].is_on_gpu) gpu_make_room(worker, MAX_CACHE_SHARE * worker->info.gpu.memory);
    }
}

// The roles that an attempt would have on a node that lends it workers.
typedef struct {
    const Node *node;
    RoleSet lent, own, on_gpus;
} LenderRoles;

// An extra worker computes on the same kind of device as the route's worker of its role.
static LenderRoles lender_roles(const Attempt *attempt, Worker *const workers[ROLE_COUNT]) {
    LenderRoles roles = {0};
    for (int role = 0; role < ROLE_COUNT; role++)
        if (workers[role]) roles.node = workers[role]->node;
    for (int i = 0; i < attempt->route.assignment_count; i++) {
        const Assignment *assignment = &attempt->route.assignments[i];
        RoleSet role = role_bit(assignment->role);
        if (workers[assignment->role]) roles.lent |= role;
        if (assignment->allocation->node == roles.node) roles.own |= role;
        if (assignment->is_on_gpu) roles.on_gpus |= role;
    }
    roles.on_gpus &= roles.lent | roles.own;
    return roles;
}

double memory_for_extras(const Attempt *attempt, Worker *const workers[ROLE_COUNT]) {
    LenderRoles roles = lender_roles(attempt, workers);
    Footprint footprint = attempt_footprint(attempt);
    if (roles.on_gpus && gpu_demand(roles.node, &footprint, roles.on_gpus).share > 1) return INFINITY;
    RoleSet lent = roles.lent & ~roles.on_gpus, own = roles.own & ~roles.on_gpus;
    double bytes = footprint_weights(&footprint, lent | own) - footprint_weights(&footprint, own);
    for (int role = 0; role < ROLE_COUNT; role++)
        if (lent & role_bit(role)) bytes += footprint.working[role];
    return bytes;
}

void memory_make_room_for_extras(const Attempt *attempt, Worker *const workers[ROLE_COUNT]) {
    LenderRoles roles = lender_roles(attempt, workers);
    Footprint footprint = attempt_footprint(attempt);
    for (int role = 0; role < ROLE_COUNT; role++) {
        const Worker *worker = workers[role];
        if (!worker || !worker->info.gpu.is_known || !(roles.on_gpus & role_bit(role))) continue;
        gpu_make_room_for_extras(attempt, gpu_demand_beside(worker, &footprint, roles.on_gpus),
                                 MAX_CACHE_SHARE * worker->info.gpu.memory);
    }
}
