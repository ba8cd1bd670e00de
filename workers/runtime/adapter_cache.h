// The adapters that a worker holds for one loaded model. The last few stay after their attempts have ended.
#pragma once

#include <sys/queue.h>

#include "workers/layers/binding/adapter_merge.h"
#include "workers/models/family.h"

typedef struct CachedAdapter CachedAdapter;

typedef struct {
    const Model *model;
    Weights weights;    // the component's binding
    WeightFiles stored; // the model's, with a copy of its index from before the conversion
    Precision precision;
    char *cpu_kernels;
    TAILQ_HEAD(CachedAdapters, CachedAdapter) adapters; // the least recently used first
} AdapterCache;

// Call it before the model's weights are converted, and bind the component with the cache's `weights`.
void adapter_cache_open(AdapterCache *cache, const Model *model, Ops *ops, Precision precision,
                        const char *cpu_kernels);

// Before its ops are closed. A zeroed one is closed.
void adapter_cache_close(AdapterCache *cache);

// The attempt's adapters and the model's own, merged if need be, with one more user. It is NULL if they change nothing
// that the component reads, and after a failure.
const Adapter *adapter_cache_acquire(AdapterCache *cache, Attempt *attempt, OpsHost host, HashWatcher watcher);
void adapter_cache_release(AdapterCache *cache, const Adapter *adapter);
