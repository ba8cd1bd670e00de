// manifest.jsonl: a line for each job of the batches that were saved in a folder.
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/json.h"

#define MANIFEST_NAME "manifest.jsonl"

typedef struct {
    char *batch;
    int rows, samples;
    bool *is_listed; // [rows, samples]
    Buffer lines;
    int kept_count; // results that the daemon has removed, whose lines are kept from the old manifest
} Manifest;

Manifest manifest_new(const char *batch, int rows, int samples);
void manifest_release(Manifest *manifest);

// Where a job's results are. The names are NULL for what is not in the folder.
typedef struct {
    const char *file, *sha256, *tensors;
} SavedFiles;

bool manifest_add(Manifest *manifest, const cJSON *job, SavedFiles saved, Error *error);

// Writes the manifest, keeping the old manifest's lines about other jobs. With `may_replace_any`, a file that latent
// did not write is replaced.
bool manifest_save(Manifest *manifest, const char *folder, bool may_replace_any, Error *error);
