// Merges a job's adapters into the one that operations take (kernels/adapter.h), for one component's tensors.
//
// The pairs of a linear layer are stacked into one pair, whose rank is the sum of theirs. Any other tensor that changes
// is replaced by a copy: base + the sum of strength * (saved - base), and of strength * scale * B * A. Both follow the
// base's channels where int4 has rescaled those. All of it is copied, so the adapters' files may then be closed.
#pragma once

#include "workers/layers/binding/adapter_targets.h"

typedef struct {
    AdapterTargets targets;
    double strength;
} WeightedAdapter;

// A zeroed one is empty.
typedef struct {
    Adapter adapter;
    int tensor_count;
    size_t bytes; // 0 if it changes nothing
} MergedAdapter;

typedef struct {
    const Weights *stored;        // as the component was bound before any conversion. Its ops are the CPU's
    const TensorIndex *converted; // the same tensors afterwards
    Ops *ops;                     // that will use the adapter
    Precision precision;
} AdapterBase;

// Free it even after a failure. The caller sets its key.
bool adapter_merge(MergedAdapter *merged, const WeightedAdapter *adapters, int count, AdapterBase base, Error *error);
void merged_adapter_free(MergedAdapter *merged);
