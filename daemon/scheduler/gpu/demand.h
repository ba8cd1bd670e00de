// What one job alone would take of a node's GPUs. A GPU cannot page, so a job must fit with all of its weights.
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/scheduler/footprint.h"

// A job's demand on one GPU.
typedef struct {
    const Worker *worker; // any that uses the GPU; NULL if the job uses none
    RoleSet roles;
    double weights, bytes; // the second has the working memory too
    double share;          // of the GPU's memory for jobs; above 1 the job does not fit
} GpuDemand;

// The roles that compute on any of the node's GPUs.
RoleSet gpu_roles(const Node *node);

// The demand of these roles on this worker's GPU.
GpuDemand gpu_demand_beside(const Worker *worker, const Footprint *footprint, RoleSet roles);
// Their demand on the GPU that they would fill most.
GpuDemand gpu_demand(const Node *node, const Footprint *footprint, RoleSet roles);

// Refuses a job whose demand does not fit, and names the most exact precision at which it would. `footprint` is the
// task's at `precision`, with the working memory if that is known.
bool gpu_refuse(GpuDemand demand, const cJSON *task, const char *precision, const Footprint *footprint, Error *error);
