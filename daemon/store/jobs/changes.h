// What users do to jobs: cancelling, retrying, pausing, collecting, removing and the like. Each is an operation.
//
// A crash may leave a change to many jobs half made. It has not been answered then, and can be repeated.
#pragma once

#include "daemon/store/jobs/removal.h"

typedef enum {
    CHANGE_CANCEL,
    CHANGE_INTERRUPT,   // cancels, but repeating the same `run` resumes the jobs
    CHANGE_RETRY,       // failed and cancelled jobs, and those whose results are lost
    CHANGE_RETRY_FRESH, // without their checkpoints
    CHANGE_PAUSE,
    CHANGE_RESUME,
    CHANGE_PRIORITISE,
    CHANGE_COLLECT,
    CHANGE_REMOVE,
} ChangeKind;

typedef struct {
    int64_t changed; // the jobs that were in a state that the change applies to
    double bytes;    // this and the next are those of a Removal
    int64_t uncollected;
} ChangeTotals;

typedef struct {
    ChangeKind kind;
    const cJSON *ids; // these must stay until `done`; all are looked up before any job is changed
    int64_t owner;    // the owner that those jobs must have, or 0 for any
    Selection jobs;   // used if `ids` is NULL
    int priority;
    // Narrows a removal, which without `ids` is then of all the owner's jobs. It must stay until `done`.
    const RemovalFilter *filter;
    bool spares_running; // a removal skips running jobs, and is not refused because of them

    // Called once, from the loop.
    void (*done)(void *context, ChangeTotals totals, Error *error);
    void *context;
} Change;

void change_start(Store *store, Change change);
