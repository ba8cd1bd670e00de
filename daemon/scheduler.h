// Decides which jobs are in flight.
//
// The queue's head starts when there is a free slot, and runs when its memory fits. A job of higher priority takes the
// place of a lower one, which goes back to the queue with its checkpoint. When a worker dies, each of its jobs runs
// alone until it has got further, so that a job which kills workers is found out and no other is blamed.
#pragma once

#include "daemon/flight.h"

typedef struct {
    Store *store;
    Supervisor *supervisor;
    Followers *followers;
    const Config *config;
    TAILQ_HEAD(, Flight) flights; // oldest first
    int count;
    uv_timer_t ticker;
    bool paused, draining, stopping, logs;
    Error trouble; // while the store cannot be written, and so nothing new starts
} Scheduler;

// Takes its parts, and `logs`, from `scheduler`.
void scheduler_init(Scheduler *scheduler, uv_loop_t *loop);

// After a change to the store, the config or the workers: ends the attempts of jobs that are no longer running, and
// starts what can start.
void scheduler_reconsider(Scheduler *scheduler);

// Has every attempt dropped, its checkpoint saved and its job queued again, and starts no more.
void scheduler_stop(Scheduler *scheduler);
void scheduler_release(Scheduler *scheduler);

Flight *scheduler_find(const Scheduler *scheduler, int64_t job);

// What the running jobs need, with each model's weights counted once.
double scheduler_memory(const Scheduler *scheduler);

// The supervisor's events.
void scheduler_worker_down(Scheduler *scheduler, const Worker *worker, const char *reason);
void scheduler_worker_message(Scheduler *scheduler, const Worker *worker, Message **message);
