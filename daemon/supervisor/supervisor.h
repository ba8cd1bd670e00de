// Keeps the configured number of worker processes alive for each role, and carries messages to and from them.
#pragma once

#include "daemon/supervisor/gpus.h"
#include "proto/wire/link_watch.h"

typedef struct {
    void *context;
    // Receives a `machine` message after each change, `down` when a worker has ended, and each of the workers' reports
    // with the sender's process id added as `worker`. The callback may take the message.
    void (*report)(void *context, Message **message);
    // Called when the workers cannot be started at all.
    void (*gave_up)(void *context, const Error *error);
} SupervisorEvents;

typedef struct {
    SupervisorEvents events;
    const Config *config;
    ChildPool pool;
    Link *link;
    LinkWatch watch;
    cJSON *kernel_sets; // the names of those that the workers can run, best first; NULL until a worker is up
    KnownGpus gpus;
    bool logs_failed_starts;
    bool is_ready; // every configured role has had a worker up
    bool stopping;
} Supervisor;

void supervisor_init(Supervisor *supervisor, uv_loop_t *loop, const char *program, const Config *config,
                     SupervisorEvents events);
// `parcel_host` is where the workers listen for other machines, or NULL.
bool supervisor_start(Supervisor *supervisor, const char *parcel_host, Error *error);

// Applies a change in the config. A worker that is no longer wanted finishes its attempts first.
void supervisor_configure(Supervisor *supervisor);

// Kills and restarts the workers that hold attempts. A node calls this when it has lost its coordinator.
void supervisor_abandon(Supervisor *supervisor);

// Terminates the workers, and kills those that linger.
void supervisor_stop(Supervisor *supervisor);
bool supervisor_has_children(const Supervisor *supervisor);

// Call this after the loop has closed its handles.
void supervisor_release(Supervisor *supervisor);

// Sends to the worker with that process id. If the worker has just died, the message is lost and `down` follows.
void supervisor_send(Supervisor *supervisor, int worker, const Message *message);

// Returns the `machine` message (proto/wire/message_type.h). The caller frees it.
Message *supervisor_describe(const Supervisor *supervisor);
