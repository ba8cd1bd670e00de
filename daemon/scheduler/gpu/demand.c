#include "daemon/scheduler/gpu/demand.h"

#include <math.h>
#include <string.h>

#include "proto/job/precision.h"
#include "proto/util/units.h"

RoleSet gpu_roles(const Node *node) {
    RoleSet roles = 0;
    const Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list)
        if (worker->info.gpu.is_known) roles |= role_bit(worker->role);
    return roles;
}

static RoleSet gpu_roles_beside(const Worker *worker) {
    RoleSet roles = 0;
    const Worker *other;
    TAILQ_FOREACH (other, &worker->node->workers, in_list)
        if (strcmp(other->info.device, worker->info.device) == 0) roles |= role_bit(other->role);
    return roles;
}

GpuDemand gpu_demand_beside(const Worker *worker, const Footprint *footprint, RoleSet roles) {
    const WorkerGpu *gpu = &worker->info.gpu;
    roles &= footprint->roles & gpu_roles_beside(worker);
    double private_copies = 0, working = 0;
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (!(roles & role_bit(role))) continue;
        private_copies += footprint->role_weights[role];
        working += footprint->working[role];
    }
    double weights = gpu->has_private_copies ? private_copies : footprint_weights(footprint, roles);
    return (GpuDemand){worker, roles, weights, weights + working, (weights + working) / fmax(gpu->memory, 1)};
}

GpuDemand gpu_demand(const Node *node, const Footprint *footprint, RoleSet roles) {
    GpuDemand most = {0};
    const Worker *worker;
    TAILQ_FOREACH (worker, &node->workers, in_list) {
        if (!worker->info.gpu.is_known || !(roles & role_bit(worker->role))) continue;
        GpuDemand demand = gpu_demand_beside(worker, footprint, roles);
        if (demand.share > most.share) most = demand;
    }
    return most;
}

// Returns NULL if no precision fits. The caller frees the text.
static char *suggest_precision(const Node *node, const cJSON *task, const Footprint *asked) {
    for (Precision precision = 0; precision < PRECISION_COUNT; precision++) {
        Footprint footprint = footprint_of(task, precision_name(precision));
        memcpy(footprint.working, asked->working, sizeof footprint.working);
        GpuDemand demand = gpu_demand(node, &footprint, asked->roles);
        if (demand.share > 1 || precision == PRECISION_F32) continue; // f32 is for checking, and never smaller
        OWNED_TEXT char *size = size_text(demand.bytes);
        return must_format("--precision %s needs %s and would fit", precision_name(precision), size);
    }
    return NULL;
}

bool gpu_refuse(GpuDemand demand, const cJSON *task, const char *precision, const Footprint *footprint, Error *error) {
    const WorkerInfo *info = &demand.worker->info;
    bool knows_work = false;
    for (int role = 0; role < ROLE_COUNT; role++) knows_work = knows_work || footprint->working[role] > 0;
    bool has_copies = info->gpu.has_private_copies && __builtin_popcount(demand.roles) > 1;
    OWNED_TEXT char *needed = size_text(demand.bytes), *limit = size_text(info->gpu.memory);
    OWNED_TEXT char *remedy = suggest_precision(demand.worker->node, task, footprint);
    return refuse(error, "%s needs %s of %s for this model's weights at %s%s%s, and it has %s for jobs; %s%s",
                  task->string, needed, info->device, precision, has_copies ? " (a copy for each role)" : "",
                  knows_work ? " and to work in" : "", limit, !remedy && knows_work ? "make the job smaller, or " : "",
                  remedy ? remedy
                         : "give a role another device, as no precision would fit; `gpu_memory` in latentd's config "
                           "file is the limit");
}
