// The one pre-norm transformer behind every backbone, encoder and decoder. Families bind it under their own names.
#pragma once

#include "workers/kernels/ops.h"

typedef struct {
    Norm attention_norm, mlp_norm;
    Linear query, key, value, output;
    Linear up, gate, down; // without a gate, the activation follows `up`
} TransformerLayer;

typedef struct {
    TransformerLayer *layers; // all of the same sizes
    int layer_count;
    Norm final_norm;
    int head_size;
    bool causal;
    double rope_base; // 0 for no rotary positions
    Activation activation;
} Transformer;

void transformer_release(Transformer *transformer);

// Bytes that a pass over `rows` rows works in, its input and output included, and that a cache takes.
size_t transformer_memory(const Transformer *transformer, int rows);
size_t kv_cache_memory(const Transformer *transformer, int capacity);

// One sequence's keys and values so far. Lowering `length` forgets the last rows.
typedef struct {
    Tensor rows; // [layers * capacity, keys and then values]
    int length, capacity;
} KvCache;

KvCache kv_cache_new(Ops *ops, const Transformer *transformer, int capacity);
void kv_cache_free(KvCache *cache);

// Makes `to` hold what `from` does.
void kv_cache_copy(Ops *ops, KvCache *to, const KvCache *from);

typedef struct {
    int rows;
    KvCache *cache; // the rows follow its contents and are added to them; NULL for rows on their own
    // The last layer works only for the rows whose outputs are wanted: the last `outputs` rows, or, where attention is
    // not causal, the `outputs` rows that `chosen` lists.
    int outputs;
    Tensor chosen;
} Sequence;

// Runs several sequences, stacked in `x`, which is overwritten. Returns their wanted outputs, stacked and normalised.
Tensor transformer_run(Ops *ops, const Transformer *transformer, Tensor x, const Sequence *sequences, int count);
