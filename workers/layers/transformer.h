// The one transformer behind every backbone, encoder and decoder. Families bind it under their own names.
#pragma once

#include "workers/kernels/ops.h"

typedef struct {
    Norm attention_norm, mlp_norm;
    Linear query, key, value, output;
    Norm query_norm, key_norm; // optional, for each head before it is turned
    Linear up, gate, down;     // without a gate, the activation follows `up`
    // Optional, for a block's output before it is added.
    Norm attention_out_norm, mlp_out_norm;
    Tensor attention_scale, mlp_scale; // F32 [1, width]
} TransformerLayer;

// Frequencies that make fewer than `low` turns within `context` positions are divided by `factor`, those that make
// more than `high` are left, and those between are blended. Without a context all are divided, and without a factor
// none.
typedef struct {
    double factor, context, low, high;
} RopeScaling;

typedef struct {
    TransformerLayer *layers; // all of the same sizes
    int layer_count;
    Norm final_norm;                // optional
    TransformerLayer *inner_layers; // optional: a second expert, for framed sequences
    Norm inner_final_norm;
    int head_size;
    bool causal;
    bool norms_after;  // each norm takes its block's output, and not its input
    float score_scale; // if that is not 1 / sqrt(head_size)
    int window;        // if set, a row of a cached sequence sees only so many rows, itself included
    double rope_base;  // 0 for no rotary positions
    RopeScaling rope_scaling;
    RopePairs rope_pairs;
    Activation activation;
} Transformer;

void transformer_release(Transformer *transformer);

// Bytes that a pass over `rows` rows works in, its input and output included, and that a cache takes.
size_t transformer_memory(const Transformer *transformer, int rows);
size_t kv_cache_memory(const Ops *ops, const Transformer *transformer, int capacity);

// One sequence's keys and values so far. Lowering `length` forgets the last rows.
typedef struct {
    Tensor heads; // [layers * (key heads, then value heads), capacity * head size]
    int length, capacity;
} KvCache;

int kv_cache_heads(const Transformer *transformer);
KvCache kv_cache_new(Ops *ops, const Transformer *transformer, int capacity);
void kv_cache_free(KvCache *cache);

// A view of some positions, with a row for each of the cache's.
Tensor kv_cache_positions(const KvCache *cache, int first, int count);

// Extends `to` to `length` with the same positions of `from`.
void kv_cache_extend(Ops *ops, KvCache *to, const KvCache *from, int length);

// Keeps only its last `kept` positions, as its first ones, with room for `room` more.
void kv_cache_slide(Ops *ops, const Transformer *transformer, KvCache *cache, int kept, int room);

// Rows from position `start` lie on a grid: a head's first pairs turn with the grid's row, and the others with its
// column. Earlier rows have their queries and keys turned to zero.
typedef struct {
    int side, start; // a side of 0 means plain positions, counted from `start`
} RopeGrid;

// Copies from the first layer, for a trace. The caller frees them.
typedef struct {
    Tensor queries, keys, outputs;
} Probe;

typedef struct {
    KvCache *cache; // the rows follow its contents and are added to them; NULL for rows on their own
    int rows;
    // The last layer works only for the rows whose outputs are wanted: the last `outputs` rows, or, where attention is
    // not causal, the `outputs` rows that `chosen` lists.
    int outputs;
    Tensor chosen;
    // The rest is optional.
    Tensor bias; // as op_attention takes it; all outputs must be wanted
    Probe *probe;
    RopeGrid grid;
    int unseen;    // so many last rows are no keys; not with a cache
    bool is_block; // its rows all take the first one's position, and see each other
    // All but its first and last row go through the inner layers, and those rows or none are its outputs. It must be
    // the pass's only sequence.
    bool is_framed;
    // In place of a cache: pieces of one, as kv_cache_positions gives them, which its rows see and leave as they are.
    const Tensor *context;
    int context_pieces;
    int position; // of its first row, without a cache
} Sequence;

// Runs several sequences, stacked in `x`, which is overwritten. Returns their wanted outputs, stacked and normalised.
Tensor transformer_run(Ops *ops, const Transformer *transformer, Tensor x, const Sequence *sequences, int count);
