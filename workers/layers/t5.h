// The encoder of T5 v1.1 and Flan-T5.
#pragma once

#include "workers/layers/config.h"
#include "workers/layers/transformer.h"
#include "workers/layers/weights.h"

typedef struct {
    Tensor embeddings, position_bias;
    Transformer transformer;
    int max_distance;
} T5;

// Tensor names start with `prefix`.
void t5_bind(T5 *t5, Weights *weights, const char *prefix, Config config);

// A row for each id. With a `padded_length` above their number, one more follows: that of the last of the padding,
// which sees the ids and which nothing sees.
Tensor t5_encode(Ops *ops, const T5 *t5, const int32_t *ids, int count, int padded_length);
