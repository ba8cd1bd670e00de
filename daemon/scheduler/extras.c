#include "daemon/scheduler/extras.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/scheduler/memory.h"
#include "daemon/scheduler/prepare.h"

// Only one role of an attempt gets extra workers. Returns NULL if none may have any now.
static const Assignment *find_leader(const Attempt *attempt) {
    if (attempt->state != ATTEMPT_RUNNING || attempt->is_suspect) return NULL;
    // At f32 the products go through OpenBLAS, whose bytes differ from machine to machine.
    if (json_text_is(attempt->row, "precision", "f32")) return NULL;
    for (int i = 0; i < attempt->route.assignment_count; i++)
        if (attempt->route.assignments[i].extras_wanted > 0) return &attempt->route.assignments[i];
    return NULL;
}

static bool is_lent_role(const Assignment *leader, const Assignment *assignment) {
    return assignment == leader || leader->wants_whole_routes;
}

static bool has_gpu(const Worker *worker) {
    return strcmp(worker->info.device, "cpu") != 0;
}

// The kernel set that a worker of the route computes with. In a job for GPUs, one without a GPU uses its CPU's best
// set.
static const char *kernels_of(const Attempt *attempt, const Worker *worker) {
    const char *kernels = json_text(attempt->row, "kernels", "");
    if (strcmp(kernels, GPU_KERNELS) != 0 || has_gpu(worker)) return kernels;
    const cJSON *set;
    cJSON_ArrayForEach (set, worker->node->kernel_sets)
        if (cJSON_IsString(set) && strcmp(set->valuestring, GPU_KERNELS) != 0) return set->valuestring;
    return "";
}

static bool has_other_job(const Node *node, const Attempt *attempt) {
    const Allocation *allocation;
    TAILQ_FOREACH (allocation, &node->allocations, in_list)
        if (allocation->attempt != attempt) return true;
    return false;
}

static bool uses_device(const Node *node, const char *device) {
    const Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (worker->attempts > 0 && strcmp(worker->info.device, device) == 0) return true;
    return false;
}

// Several nodes may run on one machine. The attempt's other roles do not count, as they mostly wait for the leader.
static bool has_own_hardware(const Attempt *attempt, const Worker *leader, const Worker *worker, bool on_gpu) {
    const Node *node = worker->node, *other;
    int threads = node->threads;
    TAILQ_FOREACH (other, &node->cluster->nodes, in_list) {
        if (other == node || !nodes_share_machine(node, other)) continue;
        if (other != leader->node && !other->lends_worker && !has_other_job(other, attempt)) continue;
        if (on_gpu && uses_device(other, worker->info.device)) return false;
        threads += other->threads;
    }
    return on_gpu || threads <= node->cpus;
}

// The conditions that must hold for as long as the node lends its workers.
static bool is_spare(const Attempt *attempt, const ExtraNode *extra) {
    if (node_is_draining(extra->node) || has_other_job(extra->node, attempt)) return false;
    for (int i = 0; i < attempt->route.assignment_count; i++) {
        const Assignment *own = &attempt->route.assignments[i];
        const Worker *worker = extra->workers[own->role];
        if (!worker) continue;
        bool on_gpu = strcmp(kernels_of(attempt, own->worker), GPU_KERNELS) == 0;
        if (!worker->takes_work || !has_own_hardware(attempt, own->worker, worker, on_gpu)) return false;
    }
    return true;
}

static void tell_leader(const Attempt *attempt) {
    const Assignment *leader = find_leader(attempt);
    if (!leader || !leader->worker) return;
    OWNED_MESSAGE Message *message = attempt_message(attempt, MESSAGE_EXTRAS);
    cJSON *list = cJSON_AddArrayToObject(message->header, "workers");
    for (int i = 0; i < attempt->extras.count; i++) {
        const ExtraNode *extra = &attempt->extras.nodes[i];
        if (extra->unready) continue;
        OWNED_TEXT char *address = worker_address(extra->workers[leader->role], leader->worker->node);
        cJSON *entry = cJSON_CreateObject();
        json_set_number(entry, "id", extra->id);
        json_set_text(entry, "address", address);
        cJSON_AddItemToArray(list, entry);
    }
    worker_send(leader->worker, message);
}

static void tell_workers(const Attempt *attempt, const ExtraNode *extra, MessageType type) {
    OWNED_MESSAGE Message *message = attempt_message(attempt, type);
    for (int role = 0; role < ROLE_COUNT; role++)
        if (extra->workers[role]) worker_send(extra->workers[role], message);
}

// No `dropped` is awaited, because no report of an extra worker matters to the job.
static void release(Attempt *attempt, ExtraNode *extra) {
    tell_workers(attempt, extra, MESSAGE_DROP);
    for (int role = 0; role < ROLE_COUNT; role++)
        if (extra->workers[role]) extra->workers[role]->attempts--;
    extra->node->lends_worker = false;
    extra->node->lent_memory = 0;
    *extra = attempt->extras.nodes[--attempt->extras.count];
    tell_leader(attempt);
}

void extras_reclaim(Attempt *attempt) {
    for (int i = attempt->extras.count - 1; i >= 0; i--) {
        ExtraNode *extra = &attempt->extras.nodes[i];
        if (!find_leader(attempt) || !is_spare(attempt, extra)) release(attempt, extra);
    }
}

static bool has_failed(const Extras *extras, const Worker *worker) {
    for (int i = 0; i < extras->failure_count; i++)
        if (extras->failed_workers[i] == worker->id) return true;
    return false;
}

// The node's worker, if it would compute what the route's worker of that role does; or NULL.
static Worker *find_counterpart(const Attempt *attempt, const Assignment *own, const Node *node) {
    Worker *worker = node_worker(node, own->role);
    const char *kernels = kernels_of(attempt, own->worker);
    if (!worker || has_failed(&attempt->extras, worker) || !json_lists(node->kernel_sets, kernels)) return NULL;
    return strcmp(kernels, GPU_KERNELS) != 0 || has_gpu(worker) ? worker : NULL;
}

// Whether the node could serve the leader once it holds the model. If so, `extra` has the workers that it would lend.
static bool is_candidate(const Attempt *attempt, const Assignment *leader, Node *node, ExtraNode *extra) {
    *extra = (ExtraNode){.node = node};
    if (node->lends_worker || has_other_job(node, attempt)) return false;
    for (int i = 0; i < attempt->route.assignment_count; i++) {
        const Assignment *own = &attempt->route.assignments[i];
        if (!is_lent_role(leader, own)) continue;
        extra->workers[own->role] = own->worker->node == node ? NULL : find_counterpart(attempt, own, node);
        extra->unready |= role_bit(own->role);
        if (!extra->workers[own->role]) return false;
    }
    double bytes = memory_for_extras(attempt, extra->workers);
    if (isinf(bytes) || memory_reserved(node) + bytes > node->memory) return false;
    if (partitions_reason(&node->cluster->partitions, leader->worker->node->name, node->name)) return false;
    return is_spare(attempt, extra);
}

static void lend(Attempt *attempt, const Assignment *leader, ExtraNode extra) {
    extra.id = ++attempt->extras.last_id;
    attempt->extras.nodes[attempt->extras.count++] = extra;
    extra.node->lends_worker = true;
    extra.node->lent_memory = memory_for_extras(attempt, extra.workers);
    memory_make_room_for_extras(attempt, extra.workers);
    OWNED_TEXT char *address = worker_address(leader->worker, extra.node);
    for (int i = 0; i < attempt->route.assignment_count; i++) {
        const Assignment *own = &attempt->route.assignments[i];
        Worker *worker = extra.workers[own->role];
        if (!worker) continue;
        worker->attempts++;
        OWNED_MESSAGE Message *message = prepare_message(attempt, extra.node);
        message_set_number(message, "extra", extra.id);
        message_set_text(message, "kernels", kernels_of(attempt, own->worker));
        if (own == leader) message_set_text(message, "leader", address);
        prepare_add_route(message, extra.workers, worker);
        worker_send(worker, message);
    }
}

// The candidate with the most threads among the nodes that hold the model. Its `node` is NULL if there is none.
static ExtraNode find_best(const Attempt *attempt, const Assignment *leader) {
    ExtraNode best = {0}, extra;
    Node *node;
    TAILQ_FOREACH (node, &leader->worker->node->cluster->nodes, in_list)
        if (is_candidate(attempt, leader, node, &extra) && model_sync_state(node, &attempt->model) == HOLDING_READY &&
            (!best.node || node->threads > best.node->threads))
            best = extra;
    return best;
}

void extras_recruit(Attempt *attempt, ModelSync *model_sync, bool may_fetch) {
    const Assignment *leader = find_leader(attempt);
    if (!leader || attempt->extras.failure_count == MAX_EXTRA_FAILURES) return;
    int lacking = leader->extras_wanted - attempt->extras.count;
    ExtraNode extra;
    for (; lacking > 0 && (extra = find_best(attempt, leader)).node; lacking--) lend(attempt, leader, extra);
    Node *node;
    TAILQ_FOREACH (node, &model_sync->cluster->nodes, in_list) {
        if (!may_fetch || lacking == 0 || !is_candidate(attempt, leader, node, &extra)) continue;
        model_sync_advance(model_sync, node, &attempt->model);
        if (model_sync_state(node, &attempt->model) != HOLDING_REFUSED) lacking--;
    }
}

static ExtraNode *find_lender(Attempt *attempt, const Worker *worker) {
    for (int i = 0; i < attempt->extras.count; i++)
        if (attempt->extras.nodes[i].workers[worker->role] == worker) return &attempt->extras.nodes[i];
    return NULL;
}

// The attempt does not ask that worker again, since the same might happen each time.
void extras_lose_worker(Attempt *attempt, const Worker *worker) {
    Extras *extras = &attempt->extras;
    ExtraNode *extra = find_lender(attempt, worker);
    if (!extra) return;
    if (extras->failure_count < MAX_EXTRA_FAILURES) extras->failed_workers[extras->failure_count++] = worker->id;
    release(attempt, extra);
}

void extras_handle_report(Attempt *attempt, const Worker *worker, const Message *report) {
    ExtraNode *extra = find_lender(attempt, worker);
    if (!extra) return;
    if (report->type == MESSAGE_READY && extra->unready) {
        extra->unready &= ~role_bit(worker->role);
        if (extra->unready) return;
        tell_workers(attempt, extra, MESSAGE_START);
        tell_leader(attempt);
    } else if (report->type == MESSAGE_FAILED || report->type == MESSAGE_UNREACHABLE || report->type == MESSAGE_LOST) {
        const char *reason = json_text(report->header, "reason", "a parcel was lost");
        log_line("job %" PRId64 " goes on without its extra worker on %s: %s", attempt->job_id, worker->node->name,
                 json_text(report->header, "error", reason));
        extras_lose_worker(attempt, worker);
    }
}
