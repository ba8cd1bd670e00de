// A paged KV cache: Kwon et al., "Efficient Memory Management for Large Language Model Serving with PagedAttention"
// (2023). A sequence's keys and values are in pages of KV_PAGE_TOKENS tokens, which are allocated as it grows.
// Sequences with a common prefix hold the same pages, and a shared page is copied on write.
#pragma once

#include "workers/layers/transformer.h"

typedef struct {
    Tensor tokens; // as op_paged_attention lays a page out
    int users;     // the sequences that hold it
    int published; // its first so many tokens are in the prefix cache, and must stay as they are
} KvPage;

// One sequence's pages.
typedef struct {
    Ops *ops;
    const Transformer *transformer;
    const Adapter *adapter; // that its keys and values are computed with
    int length;             // in tokens
    KvPage **pages;
    Tensor *page_table; // a view of each page
    int page_count;
} KvCache;

#define OWNED_KV_CACHE __attribute__((cleanup(kv_cache_free)))

// An empty one, for the adapter that is set or for that of another cache.
KvCache kv_cache_new(Ops *ops, const Transformer *transformer);
KvCache kv_cache_like(const KvCache *cache);
void kv_cache_free(KvCache *cache);

// The bytes of the pages that so many tokens take.
size_t kv_cache_memory(const Ops *ops, const Transformer *transformer, int tokens);

// The rows of a page: layers * 2 * kv_heads.
int kv_cache_heads(const Transformer *transformer);

// Makes room for `rows` more tokens, in pages that nobody else reads there. Returns a batch entry for them, whose
// positions follow from the cache's length. After the forward pass the caller adds them to `length`.
BatchEntry kv_cache_reserve(KvCache *cache, int rows);

// Keeps only its first `length` tokens.
void kv_cache_truncate(KvCache *cache, int length);

// For sliding-window attention: frees the first pages, as far as the last `window` tokens allow. `length` shrinks.
void kv_cache_slide(KvCache *cache, int window);

// Appends the first `tokens` of a page, and shares it. The cache must end at the end of a page.
void kv_cache_share_page(KvCache *cache, KvPage *page, int tokens);

// A cache with the same tokens, in the same pages.
KvCache kv_cache_fork(const KvCache *cache);

// Some tokens of every layer as one tensor, [kv_cache_heads, tokens * head_size]; and appending such a tensor.
Tensor kv_cache_export(const KvCache *cache, int first, int count);
void kv_cache_import(KvCache *cache, Tensor tokens);

// For the prefix cache: frees a page if no sequence holds it and it is not published.
void kv_page_free_if_unused(KvPage *page);
