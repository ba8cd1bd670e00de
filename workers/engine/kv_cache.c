#include "workers/engine/kv_cache.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

KvCache kv_cache_new(Ops *ops, const Transformer *transformer) {
    return (KvCache){.ops = ops, .transformer = transformer, .adapter = ops_adapter(ops)};
}

KvCache kv_cache_like(const KvCache *cache) {
    return (KvCache){.ops = cache->ops, .transformer = cache->transformer, .adapter = cache->adapter};
}

int kv_cache_heads(const Transformer *transformer) {
    return transformer->layer_count * 2 * transformer_kv_width(transformer) / transformer->head_size;
}

size_t kv_cache_memory(const Ops *ops, const Transformer *transformer, int tokens) {
    size_t token_bytes = dtype_size(ops_cache_type(ops)) * kv_cache_heads(transformer) * transformer->head_size;
    return token_bytes * round_up(tokens, KV_PAGE_TOKENS);
}

void kv_page_free_if_unused(KvPage *page) {
    if (page->users > 0 || page->published > 0) return;
    tensor_free(&page->tokens);
    free(page);
}

static void release_page(KvPage *page) {
    page->users--;
    kv_page_free_if_unused(page);
}

static KvPage *new_page(const KvCache *cache) {
    KvPage *page = must_alloc(sizeof *page);
    page->tokens = tensor_new_typed(cache->ops, ops_cache_type(cache->ops), kv_cache_heads(cache->transformer),
                                    KV_PAGE_TOKENS * cache->transformer->head_size);
    return page;
}

static void append_page(KvCache *cache, KvPage *page) {
    size_t count = (size_t)cache->page_count + 1;
    cache->pages = must_resize(cache->pages, count, sizeof(KvPage *));
    cache->page_table = must_resize(cache->page_table, count, sizeof(Tensor));
    cache->pages[cache->page_count] = page;
    cache->page_table[cache->page_count++] = tensor_rows(page->tokens, 0, page->tokens.rows);
    page->users++;
}

// A view of the tokens from `first` up to `end`, or to the end of the first one's page if that comes sooner.
static Tensor tokens_in_page(const KvCache *cache, int first, int end) {
    int head_size = cache->transformer->head_size, offset = first % KV_PAGE_TOKENS;
    int count = min_int(KV_PAGE_TOKENS - offset, end - first);
    return tensor_cols(cache->page_table[first / KV_PAGE_TOKENS], offset * head_size, count * head_size);
}

void kv_cache_truncate(KvCache *cache, int length) {
    cache->length = min_int(cache->length, length);
    while (cache->page_count > ceil_div(cache->length, KV_PAGE_TOKENS)) release_page(cache->pages[--cache->page_count]);
}

void kv_cache_free(KvCache *cache) {
    kv_cache_truncate(cache, 0);
    free(cache->pages);
    free(cache->page_table);
    *cache = kv_cache_like(cache);
}

// Copy on write, for a last page that is partly filled.
static void own_last_page(KvCache *cache) {
    int filled = cache->length % KV_PAGE_TOKENS;
    if (filled == 0) return;
    KvPage *shared = cache->pages[cache->page_count - 1];
    if (shared->users == 1 && shared->published <= filled) return;
    Tensor tokens = tokens_in_page(cache, cache->length - filled, cache->length);
    KvPage *copy = new_page(cache);
    op_duplicate(cache->ops, tensor_cols(copy->tokens, 0, tokens.cols), tokens);
    cache->page_count--;
    release_page(shared);
    append_page(cache, copy);
}

BatchEntry kv_cache_reserve(KvCache *cache, int rows) {
    kv_cache_truncate(cache, cache->length);
    own_last_page(cache);
    while (cache->page_count * KV_PAGE_TOKENS < cache->length + rows) append_page(cache, new_page(cache));
    return (BatchEntry){.rows = rows,
                        .positions.first = cache->length,
                        .pages = cache->page_table,
                        .cached = cache->length,
                        .adapter = cache->adapter};
}

void kv_cache_slide(KvCache *cache, int window) {
    int passed = (cache->length - window) / KV_PAGE_TOKENS;
    if (passed <= 0) return;
    for (int i = 0; i < passed; i++) release_page(cache->pages[i]);
    cache->page_count -= passed;
    cache->length -= passed * KV_PAGE_TOKENS;
    memmove((void *)cache->pages, (void *)(cache->pages + passed), sizeof(KvPage *) * cache->page_count);
    memmove(cache->page_table, cache->page_table + passed, sizeof(Tensor) * cache->page_count);
}

void kv_cache_share_page(KvCache *cache, KvPage *page, int tokens) {
    assert(cache->length == cache->page_count * KV_PAGE_TOKENS);
    append_page(cache, page);
    cache->length += tokens;
}

KvCache kv_cache_fork(const KvCache *cache) {
    KvCache fork = kv_cache_like(cache);
    for (int i = 0; fork.length < cache->length; i++)
        kv_cache_share_page(&fork, cache->pages[i], min_int(KV_PAGE_TOKENS, cache->length - fork.length));
    return fork;
}

Tensor kv_cache_export(const KvCache *cache, int first, int count) {
    int head_size = cache->transformer->head_size;
    Tensor tokens =
        tensor_new_typed(cache->ops, ops_cache_type(cache->ops), kv_cache_heads(cache->transformer), count * head_size);
    for (int col = 0; col < tokens.cols;) {
        Tensor part = tokens_in_page(cache, first + col / head_size, first + count);
        op_duplicate(cache->ops, tensor_cols(tokens, col, part.cols), part);
        col += part.cols;
    }
    return tokens;
}

void kv_cache_import(KvCache *cache, Tensor tokens) {
    int head_size = cache->transformer->head_size, first = cache->length, count = tokens.cols / head_size;
    kv_cache_reserve(cache, count);
    for (int col = 0; col < tokens.cols;) {
        Tensor part = tokens_in_page(cache, first + col / head_size, first + count);
        op_duplicate(cache->ops, part, tensor_cols(tokens, col, part.cols));
        col += part.cols;
    }
    cache->length += count;
}
