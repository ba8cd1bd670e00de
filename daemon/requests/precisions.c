#include "daemon/requests/precisions.h"

#include <math.h>

#include "daemon/scheduler/gpu/demand.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/job/precision.h"
#include "proto/util/units.h"

// A job's working memory is known only once it has been prepared, so its weights should leave room: enough for the
// largest default job, which is a 7B model's edit of a picture, or on a small GPU this share.
#define WORKING_BYTES 5.5e9
#define MAX_WORKING_SHARE 0.3

// The share of a GPU that the task's weights and `working` bytes would take, if each role went to the node with the
// most room.
static double gpu_share(const Cluster *cluster, const cJSON *task, Precision precision, double working) {
    Footprint footprint = footprint_of(task, precision_name(precision));
    double least[ROLE_COUNT] = {0}, most = 0;
    const Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list) {
        RoleSet roles = gpu_roles(node) & footprint.roles;
        GpuDemand demand = gpu_demand(node, &footprint, roles);
        if (!demand.worker) continue;
        double share = demand.share + fmin(MAX_WORKING_SHARE, working / fmax(demand.worker->info.gpu.memory, 1));
        for (int role = 0; role < ROLE_COUNT; role++)
            if ((roles & role_bit(role)) && (least[role] == 0 || share < least[role])) least[role] = share;
    }
    for (int role = 0; role < ROLE_COUNT; role++) most = fmax(most, least[role]);
    return most;
}

// The most exact precision that leaves room to work in, or else the smallest that fits at all.
static Precision fit_to_gpus(Precision wanted, const cJSON *task, const Cluster *cluster) {
    Precision best = wanted;
    double best_share = gpu_share(cluster, task, wanted, WORKING_BYTES);
    for (Precision other = wanted + 1; other < PRECISION_COUNT && best_share > 1; other++) {
        double share = gpu_share(cluster, task, other, WORKING_BYTES);
        if (share >= best_share || gpu_share(cluster, task, other, 0) > 1) continue;
        best = other;
        best_share = share;
    }
    return best;
}

const char *precision_by_default(const cJSON *task, const cJSON *job) {
    return json_text(job_preset(task, job), "precision", "bf16");
}

const char *precision_resolve(const char *asked, const cJSON *task, const cJSON *job, const WeightLimits *limits,
                              Error *error) {
    bool is_free = name_matches(asked, "auto");
    Precision precision = precision_named(is_free ? precision_by_default(task, job) : asked);
    if (precision == PRECISION_COUNT) {
        refuse(error, "precision must be auto, f32, bf16, int8 or int4, not \"%.60s\"", asked);
        return NULL;
    }
    return precision_name(is_free && limits->uses_gpus ? fit_to_gpus(precision, task, limits->cluster) : precision);
}

static double weights_of(const cJSON *task, const char *precision, RoleSet roles) {
    Footprint footprint = footprint_of(task, precision);
    return footprint_weights(&footprint, roles);
}

static bool check_host(const char *precision, const cJSON *task, RoleSet roles, double memory, Error *error) {
    if (json_number(json_get(task, "weight_bytes"), precision, 0) <= memory) return true; // a batch has many rows
    double bytes = weights_of(task, precision, roles);
    if (bytes <= memory) return true;
    OWNED_TEXT char *needed = size_text(bytes), *limit = size_text(memory), *remedy = NULL;
    for (Precision other = 0; other < PRECISION_COUNT && !remedy; other++) {
        double smaller = weights_of(task, precision_name(other), roles);
        OWNED_TEXT char *size = size_text(smaller);
        if (smaller <= memory)
            remedy = must_format("--precision %s needs %s and would fit", precision_name(other), size);
    }
    return refuse(error, "%s needs %s of memory for this model's weights at %s, and the limit is %s; %s", task->string,
                  needed, precision, limit,
                  remedy ? remedy
                         : "no precision would fit; raise `memory` in latentd's config file to have them read from the "
                           "disk as they are used, which is slower");
}

bool precision_check(const char *precision, const cJSON *task, const WeightLimits *limits, Error *error) {
    if (cluster_is_open(limits->cluster)) return true;
    if (!limits->uses_gpus) return check_host(precision, task, ~0U, limits->memory, error);
    const Node *node = cluster_local_node(limits->cluster);
    Footprint footprint = footprint_of(task, precision);
    GpuDemand demand = gpu_demand(node, &footprint, footprint.roles);
    if (demand.share > 1) return gpu_refuse(demand, task, precision, &footprint, error);
    return check_host(precision, task, ~gpu_roles(node), limits->memory, error);
}
