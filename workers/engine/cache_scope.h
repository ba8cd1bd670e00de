// Jobs share what the prefix cache and the encoder cache hold only within one scope.
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint64_t adapter; // the key of the one that it was computed with
    // As vLLM's `cache_salt`, this keeps clients apart. A hit shows in a job's time and FLOPs, so a shared cache would
    // let one client confirm a guess at another's prompt, a token at a time.
    int64_t salt;
} CacheScope;

static inline bool cache_scope_equals(CacheScope a, CacheScope b) {
    return a.adapter == b.adapter && a.salt == b.salt;
}
