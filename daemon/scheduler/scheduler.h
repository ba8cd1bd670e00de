// Decides which jobs run, and where.
//
// - The head of the queue begins an attempt when it has a route with room, and the attempt starts when its memory fits
//   on each node of the route.
// - Text jobs have room of their own, and overtake the other jobs of their priority.
// - A job preempts one of lower priority, which goes back to the queue with its checkpoint. A resumed job cannot be
//   preempted before its next checkpoint.
// - When a worker dies, each of its jobs is a suspect and runs alone until it makes a checkpoint. So a job that kills
//   workers is found out, and no other is blamed.
// - A job that no machine could run, because its model is missing for instance, lets the others overtake it.
// - Workers that are idle after all this are lent to the running jobs that can use them (extras.h).
#pragma once

#include "daemon/scheduler/estimate/speeds.h"
#include "daemon/scheduler/stats.h"

// The caller sets the first group of members, and then calls scheduler_init.
typedef struct {
    Store *store;
    Cluster *cluster;
    ModelSync *model_sync;
    Subscribers *subscribers;
    bool logs; // each job's outcome

    TAILQ_HEAD(, Attempt) attempts; // oldest first
    int count;
    TAILQ_HEAD(, RequeuedJob) requeued;
    WaitReasons wait_reasons;
    SchedulerStats stats;
    Speeds speeds;
    uv_timer_t ticker;
    uv_idle_t input_reader; // active while any attempt has input files to read
    bool paused, draining, stopping;
    Error store_error; // set while the store cannot be written, and then nothing new starts
} Scheduler;

void scheduler_init(Scheduler *scheduler, uv_loop_t *loop);

// Moves every job on as far as it can go. Every event ends with this.
void scheduler_advance(Scheduler *scheduler);

// Call this after a change to the store. It ends the attempts of jobs that are no longer running, and then advances.
void scheduler_reconcile(Scheduler *scheduler);

// Saves every attempt's checkpoint, has the attempt dropped and its job queued again, and starts no more.
void scheduler_stop(Scheduler *scheduler);
void scheduler_release(Scheduler *scheduler);

Attempt *scheduler_find(const Scheduler *scheduler, int64_t job_id);

// These handle the cluster's events.
void scheduler_worker_down(Scheduler *scheduler, const Worker *worker, const char *reason);
void scheduler_worker_report(Scheduler *scheduler, const Worker *worker, Message **message);
