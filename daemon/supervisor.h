// Keeps the wanted number of worker processes alive for each role, and carries messages to and from them.
//
// A worker that holds attempts has a lease, which each of its messages renews; one that lets it run out is killed.
// Leases are counted in this process's own ticks, so they stand still while the machine sleeps or the daemon is held
// up.
#pragma once

#include "proto/config.h"
#include "proto/link_watch.h"

typedef struct Supervisor Supervisor;

typedef enum { WORKER_DOWN, WORKER_STARTING, WORKER_UP } WorkerState;

typedef struct Worker {
    int id;
    const char *role;
    WorkerState state;
    char *address; // where other workers reach it, while it is up
    int attempts;  // that it holds; its users count them through supervisor_hold

    // The rest is the supervisor's.
    Supervisor *supervisor;
    Peer peer;
    uv_process_t process;
    uv_timer_t timer; // until a restart, or the end of its time to stop
    bool retiring, hung;
    int silent_ticks;
    int restarts, quick_deaths, failed_starts;
    double up_since;
    cJSON *beat; // its last
    double beaten_at, load;
    TAILQ_ENTRY(Worker) in_list;
} Worker;

typedef struct {
    void *context;
    void (*up)(void *context);
    // `reason` is NULL if it ended in good order, as on SIGTERM. Let go of the worker: it may be freed.
    void (*down)(void *context, Worker *worker, const char *reason);
    void (*message)(void *context, Worker *worker, Message **message);
    void (*gave_up)(void *context, const Error *error); // on a role that has never once started
} SupervisorEvents;

struct Supervisor {
    uv_loop_t *loop;
    SupervisorEvents events;
    const char *program;
    const Config *config;
    int cores_file;
    Link *link;
    LinkWatch watch;
    uv_timer_t ticker;
    TAILQ_HEAD(, Worker) workers;
    int last_id;
    cJSON *kernel_sets; // that the workers can run, best first; NULL until one is up
    bool stopping;
};

void supervisor_init(Supervisor *supervisor, uv_loop_t *loop, const char *program, const Config *config,
                     SupervisorEvents events);
bool supervisor_start(Supervisor *supervisor, Error *error);

// Follows a change in the config. A worker that is no longer wanted first finishes its attempts.
void supervisor_configure(Supervisor *supervisor);

// Ends the workers, by force if they linger. Their list is empty once they have.
void supervisor_stop(Supervisor *supervisor);

// After the loop has closed its handles.
void supervisor_release(Supervisor *supervisor);

// The role's worker with the fewest attempts, or NULL while none is up.
Worker *supervisor_pick(const Supervisor *supervisor, const char *role);
bool supervisor_has_every_role(const Supervisor *supervisor);

// Adds to the number of attempts that a worker holds.
void supervisor_hold(Worker *worker, int change);

// A message to a worker that has just died is lost, and `down` follows.
void supervisor_send(Worker *worker, const Message *message);

// As docs/protocol.md gives them. The caller frees it.
cJSON *supervisor_list(const Supervisor *supervisor);

// "was killed by signal 9 (Killed)", and the like. The caller frees it.
char *describe_exit(int64_t status, int signal);
