// An attempt as the runtime holds it, with the coroutines in which its task's function runs. This header is private to
// executor.c, which takes the messages, steps.c, which schedules the steps, and run.c.
#pragma once

#include "workers/runtime/coroutine.h"
#include "workers/runtime/executor_host.h"
#include "workers/runtime/loaded.h"

typedef struct Executor Executor;

typedef enum { RUN_PREPARED, RUN_STARTED, RUN_OVER } RunState;

// ACTIVE is in the step or the loading that runs now, and PAUSED in the step that this has interrupted.
typedef enum { WAITING, ACTIVE, PAUSED } Activity;

// What the daemon is told when it drops the attempt.
typedef struct {
    cJSON *stages; // {stage: {seconds, flops}}
    size_t parcel_bytes;
    bool is_reported;
} RunTotals;

typedef struct Run {
    Attempt attempt; // first, so that the functions of its host can find the rest
    Executor *executor;
    Message *request;
    Loaded *loaded;         // NULL if the model failed to load
    const Adapter *adapter; // NULL for the base model
    const Task *task;       // NULL if either failed to load, and then there is no job
    Job job;
    Arena arena; // the job's
    RunState state;
    Activity activity;
    bool was_idle;            // at the last probe, and it has had no step or parcel since
    double checkpoint_due_at; // earlier checkpoints are dropped
    int parcels_sent[ROLE_COUNT], parcels_received[ROLE_COUNT];
    RunTotals totals;
    TAILQ_ENTRY(Run) in_list;
} Run;

// One coroutine of a run: its task's function, or a call that attempt_in_parallel has made.
typedef struct Fiber {
    Run *run;
    Coroutine *coroutine;
    Wait wait; // while it is suspended
    ParallelFunction *function;
    void *context;
    int index;
    struct Fiber *parent;
    int children; // that have yet to return
    TAILQ_ENTRY(Fiber) in_queue;
} Fiber;

// The time and the arithmetic of an interval that has yet to be booked to a stage.
typedef struct {
    double since, flops_before;
} Meter;

typedef struct {
    Loaded *loaded;
    Fiber *fibers[MAX_BATCH_SEQUENCES];
    int count;
    bool is_batch; // the fibers have requests for the engine. Such a step is short, and others can join the next
    Meter meter;
} Step;

struct Executor {
    Role role;
    ExecutorHost host;
    LoadedList models;
    size_t cache_limit; // for the prefix caches of all the models together, in bytes
    TAILQ_HEAD(, Run) runs;
    TAILQ_HEAD(FiberQueue, Fiber) fibers; // whichever has just had a step goes to the back
    Fiber *running;
    bool is_working;     // on a step, or on loading a model
    Step *step, *paused; // either may be NULL
};

// Takes the daemon's `prepare`, loads the model, and runs the task's function until it asks for admission.
Run *run_prepare(Executor *executor, Message **prepare);

// Makes its functions return, and frees it.
void run_free(Run *run);

// Sends the daemon a message about the attempt, and frees the message.
void run_tell_daemon(const Run *run, Message *message);

// Reports the attempt's failure, if it has had one.
void run_settle(Run *run);

// The name of the role that the worker at `address` plays on the attempt's route or as its leader, or NULL.
const char *run_role_at(const Run *run, const char *address);

// Runs a fiber until it is suspended. If its function returns, the fiber is freed.
void fiber_resume(Fiber *fiber);

// Adds to what one of its stages has taken.
void run_book(Run *run, const char *stage, double seconds, double flops);

// Books what the meter has counted to the current stages of these fibers' runs, in equal shares, and restarts it.
void meter_book(Meter *meter, const Ops *ops, Fiber *const *fibers, int count);

// Whether any of the run's fibers could go on, or is only held back for the sake of another attempt's batch.
bool run_has_work(const Run *run);
