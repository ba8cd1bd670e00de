// What the started attempts hold of each GPU: their working memory, and a copy of each model's weights. Where workers
// cannot share the GPU's memory, each has a copy of its own.
//
// An idle model's weights stay on the GPU, and never delay a job: they are unloaded when a job needs the room.
#pragma once

#include "daemon/scheduler/attempt/attempt.h"
#include "daemon/scheduler/gpu/demand.h"

// The attempt's weights, and the working memory that its workers have reported.
Footprint attempt_footprint(const Attempt *attempt);

// The demand of a waiting attempt on the GPU of its route that it would fill most.
GpuDemand gpu_greatest_demand(const Attempt *attempt);

// The bytes that are reserved of this worker's GPU. `candidate` counts as started too, unless it is NULL.
double gpu_reserved(const Worker *worker, const Attempt *candidate);

// Notes the weights that a starting attempt brings to this worker's GPU. Unless the idle models fit beside the
// reservations and `cache_bytes` more, it unloads them.
void gpu_make_room(const Worker *worker, double cache_bytes);
// The same for the attempt's extra workers, on a node that runs no other job.
void gpu_make_room_for_extras(const Attempt *attempt, GpuDemand demand, double cache_bytes);

// Has the node's workers free the weights on its GPUs that no started attempt uses. `device` may be NULL, for all.
void gpu_unload_idle(Node *node, const char *device);
