// The precision of a new job: the one that was asked for, or one whose weights fit the GPUs.
#pragma once

#include "daemon/cluster/cluster.h"

// Where a job's weights must fit.
typedef struct {
    const Cluster *cluster;
    bool uses_gpus; // there are some, and the job's kernel set allows them
    double memory;  // this machine's limit
} WeightLimits;

// Returns the name of the precision, or NULL with an error. `auto` is the preset's, or a less exact one if the GPUs
// lack room for that. The task may be NULL.
const char *precision_resolve(const char *asked, const cJSON *task, const cJSON *job, const WeightLimits *limits,
                              Error *error);

// The precision of the job's preset.
const char *precision_by_default(const cJSON *task, const cJSON *job);

// Refuses weights that this machine cannot hold, and names a precision that would fit. In a cluster, a job is not
// refused for its size: it waits for a machine that is large enough.
bool precision_check(const char *precision, const cJSON *task, const WeightLimits *limits, Error *error);
