#include "workers/engine/encoder_cache.h"

#include <string.h>

// The latest output is kept even if it is larger.
enum { MAX_CACHED_BYTES = 128 << 20 };

// The cache's count if the key is not there.
static int index_of(const EncoderCache *cache, CacheScope scope, Digest key) {
    for (int index = 0; index < cache->count; index++) {
        const EncoderOutput *entry = &cache->entries[index];
        if (cache_scope_equals(entry->scope, scope) && strcmp(entry->key.hex, key.hex) == 0) return index;
    }
    return cache->count;
}

static void move_to_front(EncoderCache *cache, int index) {
    EncoderOutput entry = cache->entries[index];
    memmove(cache->entries + 1, cache->entries, sizeof entry * index);
    cache->entries[0] = entry;
}

Tensor encoder_cache_find(EncoderCache *cache, Ops *ops, CacheScope scope, Digest key, PatchGrid *grid) {
    int index = index_of(cache, scope, key);
    if (index == cache->count) return (Tensor){0};
    move_to_front(cache, index);
    if (grid) *grid = cache->entries[0].grid;
    return tensor_copy(ops, cache->entries[0].output);
}

static void keep_first(EncoderCache *cache, int count) {
    while (cache->count > count) tensor_free(&cache->entries[--cache->count].output);
}

static size_t bytes_of(Tensor tensor) {
    return dtype_size(tensor.type) * tensor.rows * tensor.cols;
}

void encoder_cache_add(EncoderCache *cache, Ops *ops, EncoderOutput entry) {
    if (index_of(cache, entry.scope, entry.key) < cache->count) return;
    OWNED Tensor copy = tensor_copy(ops, entry.output);
    // A GPU may report a failure late, and no other job may be given what a failed one left.
    if (!ops_wait(ops)) return;
    size_t bytes = bytes_of(copy);
    int kept = 0;
    for (; kept < min_int(cache->count, MAX_ENCODER_OUTPUTS - 1); kept++) {
        bytes += bytes_of(cache->entries[kept].output);
        if (bytes > MAX_CACHED_BYTES) break;
    }
    keep_first(cache, kept);
    cache->entries[cache->count++] = (EncoderOutput){entry.key, tensor_move(&copy), entry.grid, entry.scope};
    move_to_front(cache, kept);
}

void encoder_cache_clear(EncoderCache *cache) {
    keep_first(cache, 0);
}
