// The models that a worker has loaded for its role. One stays loaded for a while after its last attempt.
#pragma once

#include "workers/models/instance.h"
#include "workers/models/model.h"
#include "workers/runtime/adapter_cache.h"

typedef struct Loaded {
    char *key;           // the model's path and hashes, the precision and the kernel set
    cJSON *sources;      // that it was read from
    cJSON *files;        // the regular ones among them
    const char *changed; // a mapped file that has been written to, or NULL
    Model *model;
    Precision precision; // the component's, which a field may set apart from the job's
    size_t added_bytes;  // of its weights, beyond what the daemon counts for the job's precision
    OpsHost host;
    Ops *ops;
    Instance instance;
    AdapterCache adapters;
    bool is_memory_bound;
    int users;
    double acquired_at, idle_since;
    TAILQ_ENTRY(Loaded) in_list;
} Loaded;

// In the order of loading.
typedef TAILQ_HEAD(LoadedList, Loaded) LoadedList;

// The model that an attempt asks for, loaded if need be, with one more user. NULL means that the attempt has failed.
Loaded *loaded_acquire(LoadedList *list, Role role, Attempt *attempt, OpsHost host);
void loaded_release(Loaded *loaded);

// adapter_cache_acquire, with progress while an adapter is hashed.
const Adapter *loaded_acquire_adapter(Loaded *loaded, Attempt *attempt, OpsHost host);

// Call it before anything that was computed with the model leaves the worker. If one of its mapped files has been
// written to, it fails with a retryable error, in place of any that the change may have caused. No later attempt
// gets that model, so the next one loads and checks the files afresh.
bool loaded_check(Loaded *loaded, Error *error);

// As loaded_check, and also hashes the files in memory again. That is slow, so it is not for every message.
bool loaded_verify(Loaded *loaded, Error *error);

// Evicts from the prefix caches until the pages that no sequence holds fit in `bytes`. Models that were used more
// recently keep theirs first.
void loaded_trim_caches(LoadedList *list, size_t bytes);

// Unloads the models that nobody has used for `seconds`, and returns their number.
int loaded_evict(LoadedList *list, double seconds);

// When the model that has been idle for longest became so, or INFINITY.
double loaded_idle_since(const LoadedList *list);
