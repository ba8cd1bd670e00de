// The KV pages that a model has computed, found by their scope and the tokens that lead to them. As in SGLang's
// RadixAttention (Zheng et al., 2023) they form a tree, here with a page at each node. A sequence takes the pages of
// its longest known prefix, whether their first owner is still running or has ended. That changes none of its bytes.
#pragma once

#include <sys/queue.h>

#include "workers/engine/cache_scope.h"
#include "workers/engine/kv_cache.h"

// Stands for a token that has an embedding of its own and no name, so that nothing from it on can be shared.
enum { UNNAMED_TOKEN = -1 };

typedef struct PrefixNode PrefixNode;
typedef LIST_HEAD(, PrefixNode) PrefixNodes;

typedef struct {
    PrefixNodes roots;
    TAILQ_HEAD(, PrefixNode) by_age; // the least recently used first
} PrefixCache;

void prefix_cache_init(PrefixCache *prefixes);

// Gives `cache` the pages of the longest known prefix of these tokens, if that is longer than what it holds.
void prefix_cache_find(PrefixCache *prefixes, CacheScope scope, const int32_t *tokens, int count, KvCache *cache);

// Publishes the cache's pages, which hold the keys and values of the first so many of `tokens`.
void prefix_cache_add(PrefixCache *prefixes, CacheScope scope, const int32_t *tokens, const KvCache *cache);

// Evicts the least recently used pages that no sequence holds, until the others of that kind fit in `bytes`. Returns
// the bytes that those take.
size_t prefix_cache_trim(PrefixCache *prefixes, size_t bytes);
