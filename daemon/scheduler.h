// Takes admitted jobs through their attempts, first come first served, and tells their clients what happens.
//
//     queued -> preparing -> running -> closing -> gone
//
// Every worker on the route prepares before any starts, so no parcel can arrive ahead of its attempt. And every one
// confirms dropping it before the client hears the end, so nothing that a worker sent can arrive after that.
#pragma once

#include "daemon/supervisor.h"

typedef struct Job Job;

typedef struct {
    Supervisor *supervisor;
    Link *clients;
    TAILQ_HEAD(, Job) jobs;
    int count;
    size_t input_bytes; // held for jobs that have not started
    double last_id;
    uv_timer_t ticker;
    bool logs;
} Scheduler;

void scheduler_init(Scheduler *scheduler, uv_loop_t *loop, Supervisor *supervisor, Link *clients, bool logs);

// Takes the request and the plan that admission made of it, and sends `accepted`.
void scheduler_add(Scheduler *scheduler, const Peer *client, Message **request, cJSON **plan, const cJSON *task);

// False if there is no such job.
bool scheduler_cancel(Scheduler *scheduler, double id);

// Fails every job at once.
void scheduler_stop(Scheduler *scheduler, const Error *reason);

// The supervisor's events.
void scheduler_worker_up(Scheduler *scheduler);
void scheduler_worker_down(Scheduler *scheduler, const Worker *worker, const char *reason);
void scheduler_worker_message(Scheduler *scheduler, const Worker *worker, Message *message);
