// BF16 copies of a checkpoint's F32 matrices, for a role that reads every weight for every token.
//
// They are made once, kept under the user's cache folder and mapped. Where that cannot be written they live in memory,
// with the same values.
#pragma once

#include "workers/formats/checkpoint.h"

typedef struct {
    const char *revision; // changes when the weights do
    void (*keep_alive)(void *context);
    void *context;
} Narrowing;

// Replaces those that `wanted` marks, by their place in the index, for as long as the checkpoint is open.
bool checkpoint_narrow(Checkpoint *checkpoint, const bool *wanted, Narrowing narrowing, Error *error);

// Whether it is one that checkpoint_narrow would convert.
bool tensor_can_narrow(const StoredTensor *tensor);
