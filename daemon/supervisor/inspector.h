// Inspects model folders, and caches the answers. An answer is reused while the files that it came from are unchanged,
// which is checked for every request. Concurrent requests for the same thing share one inspection.
#pragma once

#include <sys/queue.h>
#include <uv.h>

#include "proto/util/json.h"

// The description may hold an `error`. It belongs to the inspector, and must not be changed.
typedef void InspectionDone(void *context, cJSON *description);
// Called while the weights are being hashed, with the bytes `hashed` and their total `size`.
typedef void InspectionProgress(void *context, const cJSON *progress);

typedef struct {
    uv_loop_t *loop;
    const char *program;
    uv_idle_t idle;
    TAILQ_HEAD(EntryList, Entry) entries; // the cache, most recently used first
    TAILQ_HEAD(, Entry) due;              // the entries that have waiters and no inspection, oldest first
    int count;                            // of the waiters
    int entry_count;
    int reading, checking; // running inspections: of models, and of batches' rows
    bool is_stopped;
} Inspector;

void inspector_init(Inspector *inspector, uv_loop_t *loop, const char *program);

// `command` is the literal "describe", "outline", "files" or "adapter". These call `done` exactly once, from the loop,
// with an answer that reflects the files as they were at this call or later.
void inspector_ask(Inspector *inspector, const char *command, const char *folder, InspectionDone *done, void *context);
void inspector_ask_with_progress(Inspector *inspector, const char *command, const char *folder, InspectionDone *done,
                                 InspectionProgress *progress, void *context);

// As "adapter", and checks that it fits the model.
void inspector_check_adapter(Inspector *inspector, const char *adapter, const char *model, InspectionDone *done,
                             InspectionProgress *progress, void *context);

// Checks the rows of a batch against the model, with their files in the folder `inputs`. The answer is empty, or holds
// an `error`. The rows and `inputs` must stay until `done` is called.
void inspector_check_rows(Inspector *inspector, const char *folder, const char *inputs, uv_buf_t rows,
                          InspectionDone *done, void *context);

// Whether an answer that was received at `answered_at`, by now_seconds, is still current.
bool inspector_is_current(Inspector *inspector, const char *command, const char *folder, double answered_at);

// Answers every waiter with an error.
void inspector_stop(Inspector *inspector);
