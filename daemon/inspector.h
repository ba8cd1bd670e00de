// Asks what a model folder holds, by running `latent-worker` on it. The daemon itself never reads a
// checkpoint, and a damaged one costs only that short-lived process.
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "proto/json.h"

typedef struct Inspection Inspection;

// The description may hold an `error`. It belongs to the inspector.
typedef void InspectionDone(void *context, cJSON *description);

typedef struct {
    uv_loop_t *loop;
    const char *program;
    TAILQ_HEAD(, Inspection) inspections; // oldest first
    int count, running;
} Inspector;

void inspector_init(Inspector *inspector, uv_loop_t *loop, const char *program);

// `command` is the literal "describe" or "files". Calls `done` exactly once, later.
void inspector_ask(Inspector *inspector, const char *command, const char *folder, InspectionDone *done, void *context);

// Ends every inspection with an error.
void inspector_stop(Inspector *inspector);
