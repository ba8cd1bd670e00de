// The outputs of a loaded model's encoders, kept so that a follow-up question does not encode its pictures again, nor
// the next sentence its voice. The least recently used go first.
#pragma once

#include "proto/util/digest.h"
#include "workers/engine/cache_scope.h"
#include "workers/layers/patches.h"

enum { MAX_ENCODER_OUTPUTS = 64 };

typedef struct {
    Digest key; // of the input, and of every setting on which the output depends
    Tensor output;
    PatchGrid grid; // for an output whose shape does not show it
    CacheScope scope;
} EncoderOutput;

// A zeroed one is empty.
typedef struct {
    EncoderOutput entries[MAX_ENCODER_OUTPUTS]; // the latest first
    int count;
} EncoderCache;

// A copy of the output, which is absent if the cache has none. `grid` may be NULL.
Tensor encoder_cache_find(EncoderCache *cache, Ops *ops, CacheScope scope, Digest key, PatchGrid *grid);

// Keeps a copy, unless `ops` has failed.
void encoder_cache_add(EncoderCache *cache, Ops *ops, EncoderOutput entry);

void encoder_cache_clear(EncoderCache *cache);
