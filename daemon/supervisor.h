// Keeps one worker process alive for each role, and carries messages to and from them.
#pragma once

#include "proto/link_watch.h"

enum { ROLE_COUNT = 4 };

typedef struct Supervisor Supervisor;

typedef enum { WORKER_DOWN, WORKER_STARTING, WORKER_UP } WorkerState;

typedef struct {
    const char *role;
    WorkerState state;
    char *address; // where other workers reach it, while it is up
    Supervisor *supervisor;
    Peer peer;
    uv_process_t process;
    uv_timer_t timer;  // until a restart, or the end of its time to start or to stop
    int failed_starts; // in a row
} Worker;

typedef struct {
    void *context;
    void (*up)(void *context, Worker *worker);
    void (*down)(void *context, Worker *worker, const char *reason);
    void (*message)(void *context, Worker *worker, Message *message);
    void (*gave_up)(void *context, const Error *error); // on a worker that never starts
} SupervisorEvents;

struct Supervisor {
    uv_loop_t *loop;
    SupervisorEvents events;
    const char *program;
    int cores, cores_file;
    Link *link;
    LinkWatch watch;
    Worker workers[ROLE_COUNT];
    cJSON *kernel_sets; // that the workers can run, best first; NULL until one is up
    bool stopping;
};

bool supervisor_start(Supervisor *supervisor, uv_loop_t *loop, const char *program, int cores, SupervisorEvents events,
                      Error *error);

// Ends the workers, by force if they linger. `down` is called for each.
void supervisor_stop(Supervisor *supervisor);

// After the loop has closed its handles. Harmless on a zeroed supervisor.
void supervisor_release(Supervisor *supervisor);

int supervisor_count(const Supervisor *supervisor, WorkerState state);
Worker *supervisor_worker(Supervisor *supervisor, const char *role);

// A message to a worker that has just died is lost, and `down` follows.
bool supervisor_send(Worker *worker, const Message *message, Error *error);

// "was killed by signal 9 (Killed)", and the like. The caller frees it.
char *describe_exit(int64_t status, int signal);
