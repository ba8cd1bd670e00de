// LoRA (Hu et al., 2021) at the level of operations. While an adapter is set, every operation sees the model's weights
// as the adapter has changed them, so model code needs no word of it and the base weights stay shared.
//
// A linear layer computes x * W^T + (x * A^T) * B^T. As in S-LoRA (Sheng et al., 2023), the rows of a batch may have
// different adapters: the first product is one GEMM for them all, and each run of rows adds its own second.
#pragma once

#include "workers/kernels/tensor.h"

// What an adapter does to one tensor of the model. Each member may be absent.
typedef struct {
    Tensor replacement; // of any float type
    // Only for the weight of a linear layer. They are BF16 or F32.
    Tensor down; // A, [rank, inputs]
    Tensor up;   // B^T, [rank, outputs], with the adapter's scale in it
} WeightChange;

// All of one job's adapters, merged.
typedef struct {
    uint64_t key;          // names it in caches of what was computed with it; never 0
    WeightChange *changes; // by a tensor's `source`, less one
    // An output head that is tied to the embeddings changes apart from them.
    int tied_source;
    WeightChange tied_head;
} Adapter;

// NULL is the base model, here and below.
void ops_set_adapter(Ops *ops, const Adapter *adapter);
const Adapter *ops_adapter(const Ops *ops);

static inline uint64_t adapter_key(const Adapter *adapter) {
    return adapter ? adapter->key : 0;
}

typedef struct {
    const Adapter *adapter;
    int rows;
} AdaptedRows;

enum { MAX_ADAPTED_RUNS = 64 };

// The adapters of a batch's rows, in order. A zeroed one is empty.
typedef struct {
    AdaptedRows runs[MAX_ADAPTED_RUNS];
    int count;
} BatchAdapters;

void batch_adapters_add(BatchAdapters *batch, const Adapter *adapter, int rows);

// Until this is called with NULL, linear layers and norms take just those rows, each with its own adapter.
void ops_set_batch_adapters(Ops *ops, const BatchAdapters *batch);
