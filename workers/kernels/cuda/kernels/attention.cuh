// What the attention kernels share: finding a sequence's rows, its keys, and the keys that each query sees.
#pragma once

#include "workers/kernels/cuda/kernels/common.cuh"

// One head's rows from position `key`, up to the last key or the end of that page.
DEVICE View kv_run(KvHeads heads, int head, int key) {
    View run = heads.rows;
    run.rows -= key;
    if (heads.pages) {
        run.data = heads.pages[key / KV_PAGE_TOKENS] + heads.page_offset;
        key %= KV_PAGE_TOKENS;
        run.rows = min(run.rows, KV_PAGE_TOKENS - key);
    }
    run.data += head * heads.head_stride + key * run.stride;
    return run;
}

DEVICE KvHeads heads_of_sequence(KvHeads heads, const BatchSequence *sequence) {
    heads.pages += sequence->first_page;
    heads.rows.rows = sequence->cached + sequence->keys;
    return heads;
}

// The arguments as they would be for one sequence of the batch alone.
DEVICE Attention attention_of_sequence(const Attention *attention, const BatchSequence *sequence) {
    Attention a = *attention;
    a.q.data = row_of(a.q, sequence->first_query);
    a.out.data = row_of(a.out, sequence->first_query);
    a.q.rows = a.out.rows = sequence->queries;
    a.keys = heads_of_sequence(a.keys, sequence);
    a.values = heads_of_sequence(a.values, sequence);
    a.causal = sequence->causal;
    return a;
}

// The queries of one KV head are numbered token by token, and within a token across the GQA group.
typedef struct {
    int token, head;
    int first_key, end; // the range of keys that the query sees
} Query;

DEVICE Query query_of(const Attention *a, int kv_head, int number) {
    int token = min(number / a->group, a->q.rows - 1), keys = a->keys.rows.rows;
    int end = a->causal ? keys - a->q.rows + token + 1 : keys;
    Query query = {token, kv_head * a->group + number % a->group, a->window ? end - min(end, a->window) : 0, end};
    return query;
}
