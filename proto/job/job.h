// A job is a JSON object: `task`, and the fields that the model's description lists for that task.
#pragma once

#include "proto/util/json.h"

enum { MAX_BATCH_JOBS = 500000, MAX_BATCH_MODELS = 256, MAX_UPLOAD_FILES = 1000 };
enum { MAX_PRIORITY = 1000, MAX_INPUT_BYTES = 512 << 20, RECORD_VERSION = 1 };
// A user is waiting for `latent run`, so its job goes before submitted ones.
enum { RUN_PRIORITY = 1 };
// The default quality of a JPEG or WebP result. Lower values give smaller, lossier files.
enum { BEST_QUALITY = 100 };

// A field's member in a description: its default for a job that has `messages` and gives no `temperature`.
#define CONVERSATION_DEFAULT "conversation_default"

// Finds the task called `name` in a model's description, or the first task if `name` is NULL.
const cJSON *job_find_task(const cJSON *description, const char *name, Error *error);

// Finds a task's field by its name or by its flag.
const cJSON *job_find_field(const cJSON *task, const char *typed, Error *error);

// Whether the task is an `edit` that follows no instructions, and so needs a mask or a strength. A job with neither
// gets such a model by default only if there is no other, so that its refusal says what to add.
bool task_only_inpaints(const cJSON *task);

// Finds the preset that a job, which may be incomplete, names, or else the model's default preset. Returns NULL if
// there is none.
const cJSON *job_preset(const cJSON *task, const cJSON *job);

// Validates every field, and fills in missing ones from the preset and then from the defaults. A seed that was not
// given stays absent. The caller frees the result.
cJSON *job_resolve(const cJSON *description, const cJSON *job, Error *error);

// Derives the seed of one sample of one row of a batch, both counted from 0. Seeds within a batch are distinct, and the
// first equals the batch's seed. Stored batches depend on this function, so it must never change.
uint64_t sample_seed(uint64_t batch_seed, int row, int sample);

// The file extension for a kind of result: "txt" for text, "md" for a page, "wav" for a sound, "jsonl" for its
// segments, "safetensors" for tensors, and otherwise "png".
const char *result_extension(const char *kind);
