#include "workers/runtime/adapter_cache.h"

#include <stdlib.h>
#include <string.h>

#include "proto/job/adapters.h"
#include "proto/settings/sources.h"

enum { MAX_IDLE_ADAPTERS = 8, MAX_IDLE_BYTES = 256 << 20 };

struct CachedAdapter {
    MergedAdapter merged;
    int users;
    TAILQ_ENTRY(CachedAdapter) in_list;
};

void adapter_cache_open(AdapterCache *cache, const Model *model, Ops *ops, Precision precision,
                        const char *cpu_kernels) {
    *cache = (AdapterCache){model, weights_begin(model->files, ops), *model->files, precision,
                            .cpu_kernels = must_copy(cpu_kernels)};
    size_t size = sizeof(StoredTensor) * model->files->index.count;
    cache->stored.index.tensors = memcpy(must_alloc(size), model->files->index.tensors, size);
    TAILQ_INIT(&cache->adapters);
}

static void evict(AdapterCache *cache, CachedAdapter *cached) {
    TAILQ_REMOVE(&cache->adapters, cached, in_list);
    merged_adapter_free(&cached->merged);
    free(cached);
}

void adapter_cache_close(AdapterCache *cache) {
    for (CachedAdapter *cached = TAILQ_FIRST(&cache->adapters), *next; cached; cached = next) {
        next = TAILQ_NEXT(cached, in_list);
        evict(cache, cached);
    }
    weights_end(&cache->weights);
    free(cache->stored.index.tensors);
    free(cache->cpu_kernels);
    *cache = (AdapterCache){0};
}

// The latest stays whatever its size, since a batch's next job most likely wants it.
static void evict_idle(AdapterCache *cache) {
    int count = 0;
    size_t bytes = 0;
    for (CachedAdapter *cached = TAILQ_LAST(&cache->adapters, CachedAdapters), *previous; cached; cached = previous) {
        previous = TAILQ_PREV(cached, CachedAdapters, in_list);
        if (cached->users > 0) continue;
        bytes += cached->merged.bytes;
        if (++count > MAX_IDLE_ADAPTERS || (count > 1 && bytes > MAX_IDLE_BYTES)) evict(cache, cached);
    }
}

// One of a job's adapters, from its entry in `prepare`.
typedef struct {
    cJSON *sources;
    AdapterFile file;
} Opened;

static bool open_adapter(Opened *opened, const cJSON *entry, HashWatcher watcher, Error *error) {
    const char *path = json_text(entry, "path", "");
    opened->sources = cJSON_CreateObject();
    if (!adapter_file_open(&opened->file, path, opened->sources, error)) return false;
    OWNED_TEXT char *fingerprint = adapter_file_fingerprint(&opened->file, watcher, error);
    return fingerprint && (json_text_is(entry, "fingerprint", fingerprint) ||
                           fault(error,
                                 "%s holds another adapter than when the job was accepted; put that back and retry it, "
                                 "or submit it again. `latent models add --copy` keeps an adapter from changing",
                                 path));
}

static void close_adapter(Opened *opened, OpsHost host, Error *error) {
    OWNED_JSON cJSON *files = sources_files(opened->sources);
    const char *changed = sources_find_changed(files);
    if (!changed && opened->file.files)
        changed = weight_files_verify(opened->file.files, host.should_stop, host.context);
    if (changed) fault(error, CHANGED_WHILE_READ, changed);
    adapter_file_close(&opened->file);
    json_free(&opened->sources);
}

static bool merge(AdapterCache *cache, MergedAdapter *merged, const cJSON *entries, OpsHost host, HashWatcher watcher,
                  Error *error) {
    Weights stored = cache->weights;
    stored.files = &cache->stored;
    if (!(stored.ops = ops_open(cache->cpu_kernels, PRECISION_BF16, host, error))) return false;
    Opened opened[MAX_ADAPTERS] = {0};
    WeightedAdapter adapters[MAX_ADAPTERS + 1] = {0};
    int given = 0;
    for (const cJSON *entry = entries ? entries->child : NULL;
         entry && given < MAX_ADAPTERS && error->kind == ERROR_NONE; entry = entry->next, given++) {
        adapters[given].strength = json_number(entry, "strength", 1);
        if (open_adapter(&opened[given], entry, watcher, error))
            adapter_targets_find(&adapters[given].targets, &opened[given].file, &stored, error);
    }
    int count = given;
    if (cache->model->adapter.count > 0) {
        adapters[count].strength = 1;
        adapter_targets_find(&adapters[count++].targets, &cache->model->adapter, &stored, error);
    }
    if (error->kind == ERROR_NONE)
        adapter_merge(merged, adapters, count,
                      (AdapterBase){&stored, &cache->model->files->index, cache->weights.ops, cache->precision}, error);
    for (int i = 0; i < count; i++) adapter_targets_free(&adapters[i].targets);
    for (int i = 0; i < given; i++) close_adapter(&opened[i], host, error);
    ops_close(&stored.ops);
    return error->kind == ERROR_NONE;
}

static uint64_t key_of(const cJSON *entries) {
    uint64_t key = 0;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries) {
        OWNED_TEXT char *text =
            must_format("%s %a", json_text(entry, "fingerprint", ""), json_number(entry, "strength", 1));
        key = XXH3_64bits_withSeed(text, strlen(text), key);
    }
    return key | 1;
}

static CachedAdapter *find(const AdapterCache *cache, uint64_t key) {
    CachedAdapter *cached;
    TAILQ_FOREACH (cached, &cache->adapters, in_list)
        if (cached->merged.adapter.key == key) break;
    return cached;
}

const Adapter *adapter_cache_acquire(AdapterCache *cache, Attempt *attempt, OpsHost host, HashWatcher watcher) {
    const cJSON *entries = json_get(attempt->request->header, "adapters");
    if (cJSON_GetArraySize(entries) == 0 && cache->model->adapter.count == 0) return NULL;
    CachedAdapter *cached = find(cache, key_of(entries));
    if (!cached) {
        cached = must_alloc(sizeof *cached);
        TAILQ_INSERT_TAIL(&cache->adapters, cached, in_list);
        if (!merge(cache, &cached->merged, entries, host, watcher, &attempt->error)) {
            evict(cache, cached);
            return NULL;
        }
        cached->merged.adapter.key = key_of(entries);
    }
    TAILQ_REMOVE(&cache->adapters, cached, in_list);
    TAILQ_INSERT_TAIL(&cache->adapters, cached, in_list);
    attempt->memory += cached->merged.bytes;
    if (cached->merged.bytes > 0) cached->users++;
    evict_idle(cache);
    return cached->merged.bytes > 0 ? &cached->merged.adapter : NULL;
}

void adapter_cache_release(AdapterCache *cache, const Adapter *adapter) {
    if (!adapter) return;
    find(cache, adapter->key)->users--;
    evict_idle(cache);
}
