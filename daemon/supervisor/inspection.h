// One run of `latent-worker` on a model. The daemon itself never parses weight files, so a damaged one costs only that
// short-lived process.
#pragma once

#include <uv.h>

#include "proto/util/json.h"

typedef struct Inspection Inspection;

typedef struct {
    void *context;
    // Called four times a second while the weights are hashed, with the bytes `hashed` and their total `size`.
    void (*progress)(void *context, const cJSON *progress);
    // Called exactly once, from the loop, after the inspection has been freed. It takes the answer, which may hold an
    // `error`.
    void (*done)(void *context, cJSON *answer);
} InspectionEvents;

// latent-worker's arguments, and its standard input. They must outlive the inspection.
typedef struct {
    const char *command, *folder, *more[2]; // the last may be NULL
    uv_buf_t input;
} WorkerCommand;

Inspection *inspection_start(uv_loop_t *loop, const char *program, WorkerCommand command, InspectionEvents events);

// Kills the process. `done` follows, with that error.
void inspection_abandon(Inspection *inspection, const Error *reason);
