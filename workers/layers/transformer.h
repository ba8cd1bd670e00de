// The transformer behind every backbone, encoder and decoder: Vaswani et al., "Attention Is All You Need" (2017). What
// later models have changed is optional here: RMSNorm, GQA, QK-norm, RoPE, SwiGLU, sandwich norms and LayerScale.
#pragma once

#include "workers/layers/rope.h"

typedef struct {
    Norm attention_norm, mlp_norm;         // before each block; absent in a post-norm model
    Linear query, key, value, output;      // [heads * head_size, width], [kv_heads * head_size, width] twice, and back
    Norm query_norm, key_norm;             // optional: QK-norm, for each head
    Linear up, gate, down;                 // [hidden, width] twice, and back; `gate` is optional, and makes a GLU
    Norm attention_out_norm, mlp_out_norm; // optional: after each block, before its residual is added
    Tensor attention_scale, mlp_scale;     // optional: LayerScale, F32 [1, width]
} TransformerLayer;

typedef struct {
    TransformerLayer *layers; // all of the same sizes
    int layer_count, head_size;
    Norm final_norm; // optional
    bool causal;
    int window;        // if set, sliding-window attention over so many tokens; it needs a KV cache
    float score_scale; // if that is not 1 / sqrt(head_size)
    Rope rope;
    Activation activation;
} Transformer;

// kv_heads * head_size.
static inline int transformer_kv_width(const Transformer *transformer) {
    return transformer->layers[0].key.weight.rows;
}

// The working memory of a forward pass over so many rows, in bytes, its input and output included.
size_t transformer_memory(const Transformer *transformer, int rows);

// Copies of the first layer's tensors, for a trace.
typedef struct {
    Tensor queries, keys, outputs;
} LayerTrace;

#define OWNED_LAYER_TRACE __attribute__((cleanup(layer_trace_free)))
void layer_trace_free(LayerTrace *trace);

// One sequence's rows in a forward pass. The last layer works only for the rows whose outputs are wanted.
typedef struct {
    int rows;
    int outputs;         // the last so many rows are wanted,
    Tensor output_rows;  // or those that this lists, where attention is not causal
    Positions positions; // for RoPE

    // Without a KV cache.
    int padding; // key padding: no query sees the last so many rows
    Tensor bias; // optional, as op_attention takes it; all outputs must be wanted

    // With a KV cache, which all of a batch's entries must have if one does. The caller advances the cache's length.
    const Tensor *pages;   // as op_paged_attention takes them
    int cached;            // the tokens in them before these rows
    bool is_bidirectional; // the rows see each other, even in a causal model

    const Adapter *adapter; // with a KV cache; without one, all rows have the adapter that is set
    LayerTrace *trace;      // optional
} BatchEntry;

// Runs the sequences that are stacked in `x`, [rows, width], which is overwritten. Returns their wanted outputs,
// stacked, after the final norm.
Tensor transformer_forward(Ops *ops, const Transformer *transformer, Tensor x, const BatchEntry *batch, int count);

// The same for one sequence without a KV cache, all of whose outputs are wanted.
Tensor transformer_encode(Ops *ops, const Transformer *transformer, Tensor x);

// RoPE's table for a batch, [rows, head_size]. It is absent for a model without RoPE.
Tensor transformer_rope_table(Ops *ops, const Transformer *transformer, const BatchEntry *batch, int count);
