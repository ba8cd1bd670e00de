// Removes old submissions in the background, by `remove_after` and `keep_size`, and those that were not to be kept.
//
// A submission with an unfinished job is never removed, and neither is a result that was to be kept and that nobody has
// collected.
#pragma once

#include "daemon/store/jobs/removal.h"
#include "proto/settings/config.h"

typedef struct {
    Operation operation;
    Store *store;
    const Config *config;

    uv_timer_t timer;
    bool is_running, is_wanted_again;
    Removal removal;
    double excess;        // bytes over `keep_size`
    double grace_seconds; // for so long after its last use, a submission is not removed for its size
    int64_t removed;      // the jobs that this pass has removed for their age or size
} Retention;

void retention_init(Retention *retention, Store *store, const Config *config, uv_loop_t *loop);

// Starts a pass over the store within a second.
void retention_run_soon(Retention *retention);

// Removes, before it returns, what a crash has left of jobs that were being added or removed.
bool retention_recover(Store *store, Error *error);

// Keeps a job's submission for at least so long, as when a link to its result has been given out.
bool retention_extend(Store *store, int64_t job, double seconds, Error *error);

// Whether the latest `run` was interrupted, and has left a checkpoint or a result to resume from.
bool retention_has_unfinished_run(Store *store);
