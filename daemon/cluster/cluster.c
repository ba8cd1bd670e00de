#include "daemon/cluster/cluster.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/settings/missing_model.h"

enum { MAX_NODE_WORKERS = 2 * ROLE_COUNT * MAX_REPLICAS };

typedef struct MissingFile {
    char *model, *path;
    TAILQ_ENTRY(MissingFile) in_list;
} MissingFile;

static MissingFile *find_missing_file(const Node *node, const char *model) {
    MissingFile *file;
    TAILQ_FOREACH (file, &node->missing_files, in_list)
        if (strcmp(file->model, model) == 0) break;
    return file;
}

static void remove_missing_file(Node *node, MissingFile *file) {
    TAILQ_REMOVE(&node->missing_files, file, in_list);
    free(file->model);
    free(file->path);
    free(file);
}

void node_set_missing_file(Node *node, const char *model, const char *path) {
    MissingFile *file = find_missing_file(node, model);
    if (!file) {
        file = must_alloc(sizeof *file);
        file->model = must_copy(model);
        TAILQ_INSERT_TAIL(&node->missing_files, file, in_list);
    }
    free(file->path);
    file->path = must_copy(path);
}

// If a different file is missing by now, the job gets another try: only a worker can tell whether it needs that file.
void node_recheck_missing_file(Node *node, const char *model) {
    MissingFile *file = find_missing_file(node, model);
    if (!file) return;
    OWNED_TEXT char *path = model_missing_path(model);
    if (!path || strcmp(path, file->path) != 0) remove_missing_file(node, file);
}

const char *node_missing_file(const Node *node, const char *model) {
    const MissingFile *file = find_missing_file(node, model);
    return file ? file->path : NULL;
}

Node *cluster_add(Cluster *cluster, const char *name) {
    Node *node = must_alloc(sizeof *node);
    *node = (Node){.cluster = cluster, .name = must_copy(name), .threads = 1, .gpu_weights = cJSON_CreateObject()};
    TAILQ_INIT(&node->workers);
    TAILQ_INIT(&node->allocations);
    TAILQ_INIT(&node->holdings);
    TAILQ_INIT(&node->missing_files);
    TAILQ_INSERT_TAIL(&cluster->nodes, node, in_list);
    cluster->node_count++;
    return node;
}

void cluster_init(Cluster *cluster, Supervisor *supervisor, cJSON *drained, ClusterEvents events) {
    *cluster = (Cluster){supervisor, events, .drained = drained, .lost_node_at = now_seconds()};
    TAILQ_INIT(&cluster->nodes);
    TAILQ_INIT(&cluster->partitions);
    cluster_add(cluster, LOCAL_NODE);
}

static void mark_down(Worker *worker, const char *reason) {
    const ClusterEvents *events = &worker->node->cluster->events;
    if (worker->attempts > 0) events->down(events->context, worker, reason);
    worker->pid = 0;
    worker->attempts = 0;
    worker->takes_work = false;
    worker->cache_limit = -1;
}

static void remove_worker(Worker *worker) {
    mark_down(worker, NULL);
    TAILQ_REMOVE(&worker->node->workers, worker, in_list);
    free(worker);
}

static void free_node(Node *node) {
    for (Worker *worker = TAILQ_FIRST(&node->workers), *next; worker; worker = next) {
        next = TAILQ_NEXT(worker, in_list);
        remove_worker(worker);
    }
    for (MissingFile *file = TAILQ_FIRST(&node->missing_files), *next; file; file = next) {
        next = TAILQ_NEXT(file, in_list);
        remove_missing_file(node, file);
    }
    while (!TAILQ_EMPTY(&node->allocations)) allocation_remove(TAILQ_FIRST(&node->allocations));
    TAILQ_REMOVE(&node->cluster->nodes, node, in_list);
    node->cluster->node_count--;
    holdings_clear(&node->holdings);
    cJSON_Delete(node->report);
    cJSON_Delete(node->gpu_weights);
    free(node->identity.instance);
    free(node->identity.release);
    free(node->identity.key_name);
    free(node->identity.host);
    free(node->identity.via);
    free(node->name);
    free(node);
}

void cluster_remove(Node *node) {
    Cluster *cluster = node->cluster;
    free_node(node);
    cluster->lost_node_at = now_seconds();
    cluster->events.changed(cluster->events.context);
}

void cluster_release(Cluster *cluster) {
    for (Node *node = TAILQ_FIRST(&cluster->nodes), *next; node; node = next) {
        next = TAILQ_NEXT(node, in_list);
        free_node(node);
    }
    json_free(&cluster->drained);
    partitions_clear(&cluster->partitions);
}

Node *cluster_find(const Cluster *cluster, const char *name) {
    Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list)
        if (strcasecmp(node->name, name) == 0) break;
    return node;
}

static Worker *find_or_add_worker(Node *node, int slot, int role) {
    Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (worker->slot == slot) return worker;
    worker = must_alloc(sizeof *worker);
    *worker = (Worker){node, ++node->cluster->last_worker_id, slot, role, .cache_limit = -1};
    TAILQ_INSERT_TAIL(&node->workers, worker, in_list);
    return worker;
}

// Returns true if the worker has begun to take work, or the limit of its GPU has changed.
static bool update_worker(Node *node, const cJSON *entry) {
    int role = role_named(json_text(entry, "role", ""), &(Error){0});
    if (role < 0) return false; // a later release may have more roles
    Worker *worker = find_or_add_worker(node, json_int(entry, "slot", 0), role);
    bool took_work = worker->takes_work;
    int pid = json_int(entry, "pid", 0);
    if (worker->pid != pid) mark_down(worker, NULL);
    worker->pid = pid;
    worker->is_listed = true;
    worker->takes_work = json_text_is(entry, "state", "up");
    const cJSON *gpu = json_get(entry, "gpu");
    double gpu_memory = worker->info.gpu.memory;
    worker->info = (WorkerInfo){.state = json_text(entry, "state", ""),
                                .device = json_text(entry, "device", "cpu"),
                                .address = json_text(entry, "address", ""),
                                .key = json_text(entry, "key", ""),
                                .port = json_int(entry, "port", 0),
                                .load = json_number(entry, "load", 0),
                                .memory = json_number(entry, "memory", 0),
                                .restarts = json_number(entry, "restarts", 0),
                                .gpu = {gpu != NULL, json_number(gpu, "memory", 0), json_flag(gpu, "private_copies")},
                                .models = json_get(entry, "models")};
    return (worker->takes_work && !took_work) || worker->info.gpu.memory != gpu_memory;
}

// Returns true if update_worker does for any.
static bool update_workers(Node *node, const cJSON *entries) {
    Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list) worker->is_listed = false;
    bool any_change = false;
    int count = 0;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        if (count++ < MAX_NODE_WORKERS && update_worker(node, entry)) any_change = true;
    worker = TAILQ_FIRST(&node->workers);
    for (Worker *next; worker; worker = next) {
        next = TAILQ_NEXT(worker, in_list);
        if (!worker->is_listed) remove_worker(worker);
    }
    return any_change;
}

// Most `machine` messages only bring new load figures, which are not worth waking the scheduler for.
static void handle_machine(Node *node, const cJSON *header) {
    Node before = *node;
    node->report = cJSON_Duplicate(header, true);
    node->kernel_sets = json_get(node->report, "kernels");
    node->threads = max_int(1, json_int(header, "threads", 1));
    node->cpus = json_int(header, "cpus", node->threads);
    node->jobs_at_once = json_int(header, "jobs_at_once", 0);
    node->memory = json_number(header, "memory", INFINITY);
    node->is_leaving = json_flag(header, "leaving");
    bool have_workers_changed = update_workers(node, json_get(node->report, "workers"));
    cJSON_Delete(before.report);
    if (have_workers_changed || node->jobs_at_once != before.jobs_at_once || node->memory != before.memory)
        node->cluster->events.changed(node->cluster->events.context);
}

static void handle_down(Worker *worker, const char *reason) {
    const Node *node = worker->node;
    OWNED_TEXT char *remote = reason && !node_is_local(node) ? must_format("on %s, %s", node->name, reason) : NULL;
    mark_down(worker, remote ? remote : reason);
    node->cluster->events.changed(node->cluster->events.context);
}

void cluster_handle_message(Node *node, Message **message) {
    cJSON *header = (*message)->header;
    if ((*message)->type == MESSAGE_MACHINE) {
        handle_machine(node, header);
        return;
    }
    int pid = json_int(header, "worker", 0);
    Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (pid != 0 && worker->pid == pid) break;
    if (!worker) return;
    if ((*message)->type == MESSAGE_DOWN) {
        handle_down(worker, json_text(header, "reason", NULL));
        return;
    }
    cJSON_DeleteItemFromObjectCaseSensitive(header, "worker");
    node->cluster->events.report(node->cluster->events.context, worker, message);
}

void cluster_refresh(Cluster *cluster) {
    OWNED_MESSAGE Message *report = supervisor_describe(cluster->supervisor);
    handle_machine(cluster_local_node(cluster), report->header);
}

cJSON *cluster_kernel_sets(const Cluster *cluster) {
    cJSON *sets = cJSON_CreateArray();
    const Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list) {
        const cJSON *set;
        cJSON_ArrayForEach (set, node->kernel_sets)
            if (cJSON_IsString(set) && !json_lists(sets, set->valuestring))
                cJSON_AddItemToArray(sets, cJSON_Duplicate(set, false));
    }
    return sets;
}

bool node_is_draining(const Node *node) {
    return node->is_leaving || json_get(node->cluster->drained, node->name);
}

bool node_has_gpu(const Node *node) {
    return json_lists(node->kernel_sets, GPU_KERNELS);
}

// The coordinator's machine has the empty name. A node there may have joined through any of that machine's addresses.
static const char *machine_of(const Node *node) {
    const NodeIdentity *identity = &node->identity;
    return identity->host && strcmp(identity->host, identity->via) != 0 ? identity->host : "";
}

bool nodes_share_machine(const Node *a, const Node *b) {
    return strcmp(machine_of(a), machine_of(b)) == 0;
}

Worker *node_worker(const Node *node, int role) {
    Worker *best = NULL, *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (worker->takes_work && worker->role == role && (!best || worker->attempts < best->attempts)) best = worker;
    return best;
}

void allocation_add(Allocation *allocation) {
    TAILQ_INSERT_TAIL(&allocation->node->allocations, allocation, in_list);
    allocation->node->allocation_count++;
}

void allocation_remove(Allocation *allocation) {
    if (!allocation->node) return;
    TAILQ_REMOVE(&allocation->node->allocations, allocation, in_list);
    allocation->node->allocation_count--;
    allocation->node = NULL;
}

void worker_send(const Worker *worker, Message *message) {
    if (node_is_local(worker->node)) {
        supervisor_send(worker->node->cluster->supervisor, worker->pid, message);
        return;
    }
    message_set_number(message, "worker", worker->pid);
    link_reply(&worker->node->peer, message); // if the node has gone, the next ping finds that out
}

char *worker_address(const Worker *worker, const Node *from) {
    const Node *node = worker->node;
    if (node == from) return must_copy(worker->info.address);
    // A worker on the coordinator's machine is reached by the host that the remote one of the two nodes joined through.
    const Node *remote = node_is_local(from) ? node : from;
    const char *host = node->identity.host ? node->identity.host : remote->identity.via;
    return tcp_address(host, worker->info.port, worker->info.key);
}
