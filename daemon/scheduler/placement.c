#include "daemon/scheduler/placement.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/scheduler/attempt/attempt.h"
#include "daemon/scheduler/gpu/demand.h"
#include "proto/util/units.h"

// After a restart or the loss of a node, a job that has begun waits this long for machines with its kernel set.
enum { RECONNECT_SECONDS = 10 };
// A GPU counts as this many cores, so that it is given all the jobs that it has room for.
enum { CORES_PER_GPU = 1000 };

// What a node must offer the job.
typedef struct {
    const PendingJob *job;
    const char *kernels; // NULL if any set will do
    bool is_cluster;     // other machines may join
} Constraints;

// The filters that a node must pass for a role, in order. A job's wait reason names the first that no node passes.
typedef enum {
    FILTER_ROLE,
    FILTER_DRAINING,
    FILTER_KERNELS,
    FILTER_MEMORY,
    FILTER_MODEL,
    FILTER_ROOM,
    FILTERS_PASSED
} Filter;

typedef struct {
    Node *node;
    RoleSet roles; // those for which it passes every filter
    double load;
    bool has_model_loaded;
} Candidate;

static Constraints constraints_of(const Cluster *cluster, const PendingJob *job) {
    bool keeps_kernels = !job->any_kernels || job->has_progress;
    return (Constraints){job, keeps_kernels ? job->kernels : NULL, cluster_is_open(cluster)};
}

// The roles that would compute on the node's GPUs.
static RoleSet roles_on_gpus(const Constraints *constraints, const Node *node) {
    return !constraints->kernels || strcmp(constraints->kernels, GPU_KERNELS) == 0 ? gpu_roles(node) : 0;
}

static double least_host_memory(const PendingJob *job, int role) {
    return fmax(footprint_weights(&job->footprint, role_bit(role)), job->footprint.working[role]);
}

// Whether the node could hold these roles of the job, if it had no other.
static bool has_memory_for(const Constraints *constraints, const Node *node, RoleSet roles) {
    const Footprint *footprint = &constraints->job->footprint;
    RoleSet on_gpus = roles & roles_on_gpus(constraints, node), on_host = roles & ~on_gpus;
    for (int role = 0; role < ROLE_COUNT; role++)
        if ((on_host & role_bit(role)) && footprint->working[role] > node->memory) return false;
    return footprint_weights(footprint, on_host) <= node->memory &&
           (!on_gpus || gpu_demand(node, footprint, on_gpus).share <= 1);
}

static bool is_same_kind(const PendingJob *job, const Allocation *allocation) {
    return allocation->attempt->is_text == job->is_text;
}

static int count_same_kind(const PendingJob *job, const Node *node) {
    int count = 0;
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &node->allocations, in_list)
        if (is_same_kind(job, allocation)) count++;
    return count;
}

// Whether the allocation keeps the job off its node, however few others are there.
static bool excludes(const Allocation *allocation, const PendingJob *job) {
    if (allocation->attempt->is_suspect || job->is_suspect) return true;
    return allocation->lacks_memory && !attempt_may_be_overtaken(allocation->attempt, job->is_text, job->priority);
}

static bool has_room(const PendingJob *job, const Node *node) {
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &node->allocations, in_list)
        if (excludes(allocation, job)) return false;
    return !node->jobs_at_once || count_same_kind(job, node) < node->jobs_at_once;
}

// This is a soft limit: it applies to the first node of a route, and a node may exceed it to complete another's route.
// The setting `jobs_at_once` replaces it with the hard limit of has_room.
static bool is_below_concurrency(const PendingJob *job, const Node *node) {
    if (node->jobs_at_once) return true;
    int count = count_same_kind(job, node);
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &node->allocations, in_list)
        if (is_same_kind(job, allocation) && count >= allocation->concurrency) return false;
    return true;
}

static bool holds_model(const Node *node, const PendingJob *job) {
    return model_sync_state(node, &job->model) == HOLDING_READY;
}

static Filter first_failed_filter(const Constraints *constraints, const Node *node, int role) {
    const PendingJob *job = constraints->job;
    if (!node_worker(node, role)) return FILTER_ROLE;
    if (node_is_draining(node)) return FILTER_DRAINING;
    if (constraints->kernels && !json_lists(node->kernel_sets, constraints->kernels)) return FILTER_KERNELS;
    if (constraints->is_cluster && !has_memory_for(constraints, node, role_bit(role))) return FILTER_MEMORY;
    if (!holds_model(node, job) || node_missing_file(node, job->model.path)) return FILTER_MODEL;
    return has_room(job, node) ? FILTERS_PASSED : FILTER_ROOM;
}

// Returns the job's roles for which the node passes all the filters before `filter`.
static RoleSet roles_reaching(const Constraints *constraints, const Node *node, Filter filter) {
    RoleSet roles = 0;
    for (int role = 0; role < ROLE_COUNT; role++)
        if ((constraints->job->footprint.roles & role_bit(role)) &&
            first_failed_filter(constraints, node, role) >= filter)
            roles |= role_bit(role);
    return roles;
}

bool allocation_blocks(const Allocation *allocation, const PendingJob *job) {
    Constraints constraints = constraints_of(allocation->node->cluster, job);
    return (is_same_kind(job, allocation) || excludes(allocation, job)) &&
           roles_reaching(&constraints, allocation->node, FILTER_ROOM) != 0;
}

// The role that is furthest from having a node, the node that comes closest, and the filter that this node fails.
typedef struct {
    Filter filter;
    int role;
    const Node *node;
} Bottleneck;

static Bottleneck find_bottleneck(const Cluster *cluster, const Constraints *constraints) {
    const PendingJob *job = constraints->job;
    Bottleneck worst = {.filter = FILTERS_PASSED};
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (!(job->footprint.roles & role_bit(role))) continue;
        Bottleneck best = {FILTER_ROLE, role, cluster_local_node(cluster)};
        for (const Node *node = best.node; node && best.filter < FILTERS_PASSED; node = TAILQ_NEXT(node, in_list)) {
            Filter filter = first_failed_filter(constraints, node, role);
            bool is_fetching = filter == FILTER_MODEL && model_sync_state(node, &job->model) == HOLDING_FETCHING;
            if (filter > best.filter || (filter == best.filter && is_fetching)) best = (Bottleneck){filter, role, node};
        }
        if (best.filter < worst.filter) worst = best;
    }
    return worst;
}

static void explain_memory(const Constraints *constraints, Bottleneck bottleneck, Error *reason) {
    const PendingJob *job = constraints->job;
    const char *role = ROLES[bottleneck.role];
    RoleSet on_gpu = role_bit(bottleneck.role) & roles_on_gpus(constraints, bottleneck.node);
    OWNED_TEXT char *size = size_text(on_gpu ? gpu_demand(bottleneck.node, &job->footprint, on_gpu).bytes
                                             : least_host_memory(job, bottleneck.role));
    if (on_gpu)
        fault(reason, "a %s worker whose GPU has %s for jobs; a lower --precision may need less", role, size);
    else
        fault(reason, "a %s worker on a machine whose `memory` is %s or more", role, size);
}

static void explain(const Constraints *constraints, Bottleneck bottleneck, Error *reason) {
    const PendingJob *job = constraints->job;
    const char *role = ROLES[bottleneck.role];
    const char *missing = node_missing_file(bottleneck.node, job->model.path);
    if (bottleneck.filter == FILTER_ROLE) {
        fault(reason, "a %s worker; no joined machine has one", role);
    } else if (bottleneck.filter == FILTER_DRAINING) {
        fault(reason, "a %s worker that is not drained; `latent resume --node %s`", role, bottleneck.node->name);
    } else if (bottleneck.filter == FILTER_KERNELS) {
        fault(reason, "a %s worker that can run the %s kernels", role, constraints->kernels);
    } else if (bottleneck.filter == FILTER_MEMORY) {
        explain_memory(constraints, bottleneck, reason);
    } else if (missing) {
        fault(reason, "%s, which is missing; put it back, or cancel the job", missing);
    } else {
        OWNED_TEXT char *text = model_sync_wait_reason(bottleneck.node, &job->model);
        fault(reason, "%s", text);
    }
}

static bool has_model_loaded(const Node *node, const PendingJob *job) {
    const char *path = model_sync_path(node, &job->model);
    const Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (json_lists(worker->info.models, path)) return true;
    return false;
}

// Returns the jobs per core that the node would have with one more job.
static double load_of(const Node *node) {
    return (node->allocation_count + 1.0) / (node->threads + (node_has_gpu(node) ? CORES_PER_GPU : 0));
}

// The least loaded node comes first, then the one with more of the roles, then the one that has the model loaded.
static int compare_candidates(const void *first, const void *second) {
    const Candidate *a = first, *b = second;
    if (a->load != b->load) return a->load < b->load ? -1 : 1;
    int more_roles = __builtin_popcount(b->roles) - __builtin_popcount(a->roles);
    if (more_roles != 0) return more_roles;
    if (a->has_model_loaded == b->has_model_loaded) return 0;
    return a->has_model_loaded ? -1 : 1;
}

// Gives the candidate those of the unassigned roles that fit on it, and returns them.
static RoleSet assign_roles(const Constraints *constraints, const Candidate *candidate, RoleSet unassigned,
                            Placement *placement) {
    const PendingJob *job = constraints->job;
    Node *node = candidate->node;
    for (int i = 0; i < placement->allocation_count; i++) {
        const Node *other = placement->allocations[i].node;
        if (other == node) return 0;
        const char *partition = partitions_reason(&node->cluster->partitions, other->name, node->name);
        if (!partition) continue;
        fault(&placement->wait_reason, "a way between the machines; %s", partition);
        return 0;
    }
    RoleSet assigned = 0;
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (!(unassigned & candidate->roles & role_bit(role))) continue;
        if (constraints->is_cluster && !has_memory_for(constraints, node, assigned | role_bit(role))) continue;
        assigned |= role_bit(role);
        placement->workers[role] = node_worker(node, role);
    }
    double host_weights = footprint_weights(&job->footprint, assigned & ~roles_on_gpus(constraints, node));
    if (assigned)
        placement->allocations[placement->allocation_count++] =
            (Allocation){node, .weights = host_weights, .concurrency = job->concurrency};
    return assigned;
}

// Tries each candidate as the route's first node, and completes the route greedily.
static bool find_route(const Constraints *constraints, const Candidate *candidates, int count, Placement *placement) {
    for (const Candidate *first = candidates; first < candidates + count; first++) {
        if (!is_below_concurrency(constraints->job, first->node)) continue;
        *placement = (Placement){.wait_reason = placement->wait_reason};
        RoleSet unassigned = constraints->job->footprint.roles;
        unassigned &= ~assign_roles(constraints, first, unassigned, placement);
        for (int i = 0; i < count && unassigned; i++)
            if (unassigned & candidates[i].roles)
                unassigned &= ~assign_roles(constraints, &candidates[i], unassigned, placement);
        if (!unassigned) return true;
    }
    return false;
}

bool placement_has_gpu(const Placement *placement) {
    for (int i = 0; i < placement->allocation_count; i++)
        if (node_has_gpu(placement->allocations[i].node)) return true;
    return false;
}

// Returns the best kernel set that every node of the route can run.
static const char *common_kernels(const Placement *placement) {
    if (placement_has_gpu(placement)) return GPU_KERNELS;
    const cJSON *set;
    cJSON_ArrayForEach (set, placement->allocations[0].node->kernel_sets) {
        bool is_common = cJSON_IsString(set);
        for (int i = 1; i < placement->allocation_count && is_common; i++)
            is_common = json_lists(placement->allocations[i].node->kernel_sets, set->valuestring);
        if (is_common) return set->valuestring;
    }
    return "portable";
}

// This is a fast path. A busy cluster tries to place a job after every event, and mostly no node can begin a route.
static bool any_node_can_begin_route(const Cluster *cluster, const Constraints *constraints) {
    const Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list)
        if (is_below_concurrency(constraints->job, node) && roles_reaching(constraints, node, FILTERS_PASSED))
            return true;
    return false;
}

static PlaceResult choose_route(const Cluster *cluster, const Constraints *constraints, Placement *placement) {
    if (!any_node_can_begin_route(cluster, constraints)) return PLACE_BUSY;
    const PendingJob *job = constraints->job;
    Candidate *candidates = must_alloc(sizeof *candidates * (size_t)cluster->node_count);
    int count = 0;
    bool any_busy = false;
    Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list) {
        RoleSet roles = roles_reaching(constraints, node, FILTERS_PASSED);
        if (roles) candidates[count++] = (Candidate){node, roles, load_of(node), has_model_loaded(node, job)};
        any_busy = any_busy || (node->allocation_count > 0 && roles_reaching(constraints, node, FILTER_ROOM));
    }
    qsort(candidates, (size_t)count, sizeof *candidates, compare_candidates);
    bool is_found = find_route(constraints, candidates, count, placement);
    free(candidates);
    if (is_found) {
        placement->kernels = constraints->kernels ? constraints->kernels : common_kernels(placement);
        return PLACED;
    }
    if (any_busy) return PLACE_BUSY;
    OWNED_TEXT char *size = size_text(job->footprint.weights);
    fault(&placement->wait_reason, "machines with memory for %s of weights between them", size);
    return PLACE_BLOCKED;
}

// In a cluster, a job keeps a kernel set that the user named, because a machine with that set may yet join.
static bool may_change_kernels(const Cluster *cluster, const Constraints *constraints) {
    return !constraints->is_cluster ||
           (constraints->job->any_kernels && now_seconds() - cluster->lost_node_at > RECONNECT_SECONDS);
}

static PlaceResult try_placing(const Cluster *cluster, Constraints *constraints, Placement *placement) {
    Bottleneck bottleneck = find_bottleneck(cluster, constraints);
    if (bottleneck.filter == FILTER_KERNELS && may_change_kernels(cluster, constraints)) {
        constraints->kernels = NULL;
        bottleneck = find_bottleneck(cluster, constraints);
    }
    if (bottleneck.filter == FILTERS_PASSED) return choose_route(cluster, constraints, placement);
    if (bottleneck.filter == FILTER_ROOM) return PLACE_BUSY;
    if (!constraints->is_cluster && bottleneck.filter != FILTER_MODEL) return PLACE_SOON;
    explain(constraints, bottleneck, &placement->wait_reason);
    return PLACE_BLOCKED;
}

// Offers the model to the nodes that lack nothing else. Returns true if an idle node's answer is awaited.
static bool offer_model(ModelSync *model_sync, const Constraints *constraints) {
    const PendingJob *job = constraints->job;
    bool is_awaited = false;
    Node *node;
    TAILQ_FOREACH (node, &model_sync->cluster->nodes, in_list) {
        if (holds_model(node, job) || !roles_reaching(constraints, node, FILTER_MODEL)) continue;
        model_sync_advance(model_sync, node, &job->model);
        if (node->allocation_count == 0 && model_sync_expects_answer(node, &job->model)) is_awaited = true;
    }
    return is_awaited;
}

static bool better_node_lacks_model(const Node *chosen, const PendingJob *job) {
    const Node *node;
    TAILQ_FOREACH (node, &chosen->cluster->nodes, in_list)
        if (load_of(node) < load_of(chosen) && !holds_model(node, job)) return true;
    return false;
}

PlaceResult place_job(ModelSync *model_sync, const PendingJob *job, Placement *placement) {
    Cluster *cluster = model_sync->cluster;
    *placement = (Placement){.kernels = job->kernels};
    if (!job->footprint.roles) return PLACED; // the job's row is damaged, and its attempt fails with that error
    Constraints constraints = constraints_of(cluster, job);
    node_recheck_missing_file(cluster_local_node(cluster), job->model.path);
    PlaceResult result = try_placing(cluster, &constraints, placement);
    // A job that asked for a GPU is never moved to the CPU. Without a GPU, its attempt fails.
    if (!job->any_kernels && strcmp(job->kernels, GPU_KERNELS) == 0) placement->kernels = GPU_KERNELS;
    if (result == PLACED && !better_node_lacks_model(placement->allocations[0].node, job)) return PLACED;
    bool awaits_node = offer_model(model_sync, &constraints);
    return awaits_node && result != PLACE_BLOCKED ? PLACE_SOON : result;
}
