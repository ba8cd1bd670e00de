// A machine's GPUs, as its workers report them.
#pragma once

#include "daemon/supervisor/child.h"

typedef struct {
    int device;
    double memory;        // the card's
    double context_bytes; // what each worker takes of it
    bool has_private_copies;
} KnownGpu;

// Starts zeroed. What it knows outlasts the workers' restarts.
typedef struct {
    KnownGpu items[ROLE_COUNT];
    int count;
} KnownGpus;

// Refuses a worker whose GPU takes one process only, unless it is the first on that GPU. `report` is the `gpu` of its
// `hello`, or NULL.
bool gpus_admit(const Child *child, const cJSON *report, Error *error);

// Takes the `gpu` of a worker's `hello` or `beat`, or NULL. Returns true if it changes what jobs can count on.
bool gpus_update(KnownGpus *gpus, const Child *child, const cJSON *report);

// Adds `gpu` to the child's entry in a `machine` message, if it has one.
void gpus_describe(const KnownGpus *gpus, const Child *child, cJSON *entry);
