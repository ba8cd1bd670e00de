#include "daemon/cluster/node_list.h"

#include <math.h>

static const char *worker_state(const Worker *worker) {
    if (!worker->takes_work) return worker->info.state;
    return worker->attempts > 0 ? "busy" : "idle";
}

static cJSON *describe_worker(const Worker *worker) {
    cJSON *entry = cJSON_CreateObject();
    json_set_number(entry, "id", worker->id);
    json_set_text(entry, "role", ROLES[worker->role]);
    json_set_text(entry, "node", worker->node->name);
    json_set(entry, "pid", worker->pid ? cJSON_CreateNumber(worker->pid) : cJSON_CreateNull());
    json_set_text(entry, "state", worker_state(worker));
    json_set_text(entry, "device", worker->info.device);
    if (worker->info.gpu.is_known) json_set_number(entry, "gpu_memory", worker->info.gpu.memory);
    json_set_number(entry, "jobs", worker->attempts);
    json_set_number(entry, "load", worker->info.load);
    json_set_number(entry, "memory", worker->info.memory);
    json_set_number(entry, "restarts", worker->info.restarts);
    cJSON_AddArrayToObject(entry, "models");
    json_set_copy(entry, "models", worker->info.models);
    return entry;
}

cJSON *worker_list(const Cluster *cluster, int limit) {
    cJSON *list = cJSON_CreateArray();
    const Node *node;
    const Worker *worker;
    TAILQ_FOREACH (node, &cluster->nodes, in_list)
        TAILQ_FOREACH (worker, &node->workers, in_list)
            if (limit-- > 0) cJSON_AddItemToArray(list, describe_worker(worker));
    return list;
}

static const char *node_state(const Node *node) {
    if (node_is_draining(node)) return node->allocation_count > 0 ? "draining" : "drained";
    return node->allocation_count > 0 ? "busy" : "idle";
}

static cJSON *describe_node(const Node *node) {
    cJSON *entry = cJSON_CreateObject();
    json_set_text(entry, "name", node->name);
    json_set_text(entry, "state", node_state(node));
    cJSON *roles = cJSON_AddArrayToObject(entry, "roles");
    for (int role = 0; role < ROLE_COUNT; role++)
        if (node_worker(node, role)) cJSON_AddItemToArray(roles, cJSON_CreateString(ROLES[role]));
    json_set_number(entry, "threads", node->threads);
    json_set_number(entry, "jobs", node->allocation_count);
    if (isfinite(node->memory)) json_set_number(entry, "memory_limit", floor(node->memory));
    json_set_copy(entry, "kernels", node->kernel_sets);
    json_set_text(entry, "host", node->identity.host);
    json_set_text(entry, "release", node_is_local(node) ? LATENT_VERSION : node->identity.release);
    json_set_text(entry, "key", node->identity.key_name);
    json_set(entry, "models", holdings_describe(&node->holdings));
    return entry;
}

cJSON *node_list(const Cluster *cluster) {
    cJSON *list = cJSON_CreateArray();
    const Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list) cJSON_AddItemToArray(list, describe_node(node));
    return list;
}
