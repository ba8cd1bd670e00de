// How long a submission's jobs will take on the machines that have joined, once their turn has come.
#pragma once

#include "daemon/scheduler/estimate/speeds.h"

// The jobs of one task of one model, at one precision.
typedef struct {
    const cJSON *task;
    const char *precision;
    Work work; // of them all
    double jobs;
} JobGroup;

// A zeroed one is empty. The descriptions that it is given must outlive it.
typedef struct {
    JobGroup *groups;
    int count;
    bool is_incomplete; // some job's work is unknown
    JobGroup first;     // the first job alone
    JobGroup quicker;   // and with the preset `fast`, if its task has that
} Estimate;

// Adds the samples of a row, whose job has every default filled in. `is_precision_free` says that a preset may choose
// it.
void estimate_add(Estimate *estimate, const cJSON *task, const cJSON *job, const char *precision,
                  bool is_precision_free, int samples);
void estimate_release(Estimate *estimate);

// As docs/protocol.md gives it, or NULL if the time cannot be told. `kernels` is NULL if any set will do. The caller
// frees it.
cJSON *estimate_describe(const Estimate *estimate, const char *kernels, const Cluster *cluster, Speeds *speeds);
