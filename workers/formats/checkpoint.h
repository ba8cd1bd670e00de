// A model folder's weight files, mapped read-only: the shards that its index names, or else every *.safetensors.
#pragma once

#include "workers/formats/safetensors.h"

enum { MAX_CONFIG_BYTES = 16 << 20 };

typedef struct {
    char *path;
    const char *bytes;
    size_t size;
} MappedFile;

typedef struct {
    char *folder;
    MappedFile *files;
    int file_count;
    TensorIndex index;
} Checkpoint;

Checkpoint *checkpoint_open(const char *folder, Error *error);
void checkpoint_close(Checkpoint **checkpoint);

// The number of values in tensors whose names start with `prefix`.
size_t checkpoint_parameters(const Checkpoint *checkpoint, const char *prefix);

// Names the weights wherever and however they are sharded: a hash of each tensor's name, type and shape, and of the
// first bytes of an evenly spread sample of them. The caller frees it.
char *checkpoint_fingerprint(const Checkpoint *checkpoint);

// Changes when the weights, configs or tokenizer do: a hash of those files' names, sizes and times. The caller frees
// it.
char *folder_revision(const char *folder, Error *error);
