#include "workers/engine/prefix_cache.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// A lookup scans a node's children, so a model with tiny pages is bounded by their number too.
enum { MAX_IDLE_PAGES = 16384 };

struct PrefixNode {
    KvPage *page;
    CacheScope scope;
    int32_t tokens[KV_PAGE_TOKENS]; // the first page->published of them
    PrefixNodes children;           // only a full page has any
    LIST_ENTRY(PrefixNode) among_siblings;
    TAILQ_ENTRY(PrefixNode) by_age;
};

void prefix_cache_init(PrefixCache *prefixes) {
    LIST_INIT(&prefixes->roots);
    TAILQ_INIT(&prefixes->by_age);
}

static int count_named(const int32_t *tokens, int count) {
    int named = 0;
    while (named < count && tokens[named] != UNNAMED_TOKEN) named++;
    return named;
}

// The node that starts with the most of these tokens, and in `*matched` how many. NULL if none starts with the first.
static PrefixNode *best_match(const PrefixNodes *nodes, CacheScope scope, const int32_t *tokens, int count,
                              int *matched) {
    PrefixNode *best = NULL, *node;
    *matched = 0;
    LIST_FOREACH(node, nodes, among_siblings) {
        if (!cache_scope_equals(node->scope, scope)) continue;
        int length = 0, limit = min_int(count, node->page->published);
        while (length < limit && node->tokens[length] == tokens[length]) length++;
        if (length <= *matched) continue;
        best = node;
        *matched = length;
    }
    return best;
}

// Marks a node as just used, but as older than its parent, so that a prefix outlives what follows it.
static void touch(PrefixCache *prefixes, PrefixNode *node, PrefixNode *parent) {
    TAILQ_REMOVE(&prefixes->by_age, node, by_age);
    if (parent)
        TAILQ_INSERT_BEFORE(parent, node, by_age);
    else
        TAILQ_INSERT_TAIL(&prefixes->by_age, node, by_age);
}

void prefix_cache_find(PrefixCache *prefixes, CacheScope scope, const int32_t *tokens, int count, KvCache *cache) {
    OWNED_KV_CACHE KvCache found = kv_cache_like(cache);
    PrefixNode *parent = NULL;
    for (int matched = KV_PAGE_TOKENS; matched == KV_PAGE_TOKENS;) {
        PrefixNode *node = best_match(parent ? &parent->children : &prefixes->roots, scope, tokens + found.length,
                                      count - found.length, &matched);
        if (!node) break;
        touch(prefixes, node, parent);
        kv_cache_share_page(&found, node->page, matched);
        parent = node;
    }
    if (found.length <= cache->length) return;
    KvCache shorter = *cache;
    *cache = found;
    found = shorter;
}

// A token that is not finite spoils the earlier tokens of its forward pass too, since attention multiplies it by zero,
// and those may be a prefix of other jobs. The last token has attended to them all, so it is the one to check.
static bool is_finite(const KvCache *cache) {
    OWNED Tensor last = kv_cache_export(cache, cache->length - 1, 1);
    OWNED Tensor widened = tensor_new(cache->ops, last.rows, last.cols);
    op_copy(cache->ops, widened, last);
    int count = last.rows * last.cols, finite = 0;
    float *values = ops_host_alloc(cache->ops, (size_t)count, sizeof(float));
    if (!values) return false;
    tensor_download(cache->ops, widened, values);
    while (finite < count && isfinite(values[finite])) finite++;
    free(values);
    return finite == count && !ops_failed(cache->ops);
}

// The node that holds these tokens of the page, made or extended if need be. NULL if the page is published elsewhere.
static PrefixNode *publish(PrefixCache *prefixes, PrefixNodes *siblings, CacheScope scope, KvPage *page,
                           const int32_t *tokens, int count) {
    int matched;
    PrefixNode *node = best_match(siblings, scope, tokens, count, &matched);
    if (matched == count) return node;
    LIST_FOREACH(node, siblings, among_siblings)
    if (node->page == page) break;
    if (!node && page->published > 0) return NULL;
    if (!node) {
        node = must_alloc(sizeof *node);
        node->page = page;
        node->scope = scope;
        LIST_INSERT_HEAD(siblings, node, among_siblings);
        TAILQ_INSERT_TAIL(&prefixes->by_age, node, by_age);
    }
    memcpy(node->tokens, tokens, sizeof(int32_t) * count);
    page->published = count;
    return node;
}

void prefix_cache_add(PrefixCache *prefixes, CacheScope scope, const int32_t *tokens, const KvCache *cache) {
    int count = count_named(tokens, cache->length);
    if (count == 0 || !is_finite(cache)) return;
    PrefixNode *parent = NULL;
    for (int first = 0; first < count; first += KV_PAGE_TOKENS) {
        PrefixNode *node =
            publish(prefixes, parent ? &parent->children : &prefixes->roots, scope,
                    cache->pages[first / KV_PAGE_TOKENS], tokens + first, min_int(KV_PAGE_TOKENS, count - first));
        if (!node) return;
        touch(prefixes, node, parent);
        parent = node;
    }
}

static void evict(PrefixCache *prefixes, PrefixNode *node) {
    LIST_REMOVE(node, among_siblings);
    TAILQ_REMOVE(&prefixes->by_age, node, by_age);
    node->page->published = 0;
    kv_page_free_if_unused(node->page);
    free(node);
}

size_t prefix_cache_trim(PrefixCache *prefixes, size_t bytes) {
    if (TAILQ_EMPTY(&prefixes->by_age)) return 0;
    Tensor page = TAILQ_FIRST(&prefixes->by_age)->page->tokens;
    size_t page_bytes = dtype_size(page.type) * page.rows * page.cols, idle = 0;
    size_t allowed = bytes / page_bytes < MAX_IDLE_PAGES ? bytes / page_bytes : MAX_IDLE_PAGES;
    PrefixNode *node, *next;
    TAILQ_FOREACH (node, &prefixes->by_age, by_age)
        if (node->page->users == 0) idle++;
    // A node is older than its parent, so one pass frees a branch from its leaves up.
    for (node = TAILQ_FIRST(&prefixes->by_age); node && idle > allowed; node = next) {
        next = TAILQ_NEXT(node, by_age);
        if (node->page->users > 0 || !LIST_EMPTY(&node->children)) continue;
        evict(prefixes, node);
        idle--;
    }
    return idle * page_bytes;
}
