// A queued job as the scheduler sees it, read once from its row and its plan.
#pragma once

#include "daemon/cluster/model_sync.h"
#include "daemon/scheduler/footprint.h"

// The pointers lead into the row.
typedef struct {
    int64_t id;
    int priority;
    bool is_text;    // its output is text, so a node counts it apart from the other jobs
    bool is_suspect; // a worker died while it ran, so it must run alone
    bool has_progress;
    ModelRevision model;
    const char *kernels;
    bool any_kernels; // the user left the kernel set to the daemon
    int concurrency;  // how many such jobs are worth running on one node at once
    Footprint footprint;
} PendingJob;

// Reads a row that daemon/store/jobs/queue.h gave.
PendingJob pending_job_of(const cJSON *row);
