// What only attention over a paged KV cache needs: storing new tokens, and decoding.
//
// A decoding sequence has too few queries to fill the device, so its keys are split among blocks, as in Flash-Decoding
// (Dao et al., 2023). Each block attends to its own keys, and the last to finish merges their results, always in one
// order. No block waits for another. A block also stores the new tokens that fall among its keys, since no other reads
// them, so QK-norm, RoPE, the cache's write and attention are one launch for a whole batch.
#include "workers/kernels/cuda/kernels/attention.cuh"

// A warp stores one head of row `row` as the first row of `out`, which may be where it is. `transform` may be NULL.
DEVICE void store_head(View out, const float *x, const HeadTransformView *transform, int row, int head) {
    int size = out.cols, half = (size + 1) / 2;
    bool has_norm = transform && transform->norm.heads > 0, has_rope = transform && transform->cos_sin.data;
    float mean = 0, squares = 0, inverse = 1;
    if (has_norm) {
        for (int i = LANE; i < size; i += WARP) mean += x[i];
        mean = transform->norm.rms ? 0 : warp_sum(mean) / (float)size;
        for (int i = LANE; i < size; i += WARP) squares += (x[i] - mean) * (x[i] - mean);
        inverse = inverse_rms(warp_sum(squares), size, transform->norm.epsilon);
    }
    bool is_interleaved = has_rope && transform->pairs == ROPE_INTERLEAVED;
    for (int pair = LANE; pair < half; pair += WARP) {
        int first = is_interleaved ? 2 * pair : pair, second = min(is_interleaved ? first + 1 : first + half, size - 1);
        float a = x[first], b = x[second], cosine = 1, sine = 0;
        if (has_norm) {
            a = normed_value(&transform->norm, head, first, a, mean, inverse);
            b = normed_value(&transform->norm, head, second, b, mean, inverse);
        }
        if (has_rope) {
            cosine = floats_of(transform->cos_sin, row)[pair];
            sine = floats_of(transform->cos_sin, row)[half + pair];
        }
        store_value(out, 0, first, a * cosine - b * sine);
        if (2 * pair + 1 < size) store_value(out, 0, second, b * cosine + a * sine); // an odd size leaves one alone
    }
}

// Stores the key or the value of one KV head, for a sequence's new token number `token`.
DEVICE void store_in_cache(const PagedAttention *p, const BatchSequence *sequence, int token, int head, bool is_value) {
    const Attention *a = &p->attention;
    int row = sequence->first_key + token;
    View slot = kv_run(heads_of_sequence(is_value ? a->values : a->keys, sequence), head, sequence->cached + token);
    const float *x = floats_of(p->kv, row) + (is_value ? a->kv_heads + head : head) * slot.cols;
    store_head(slot, x, is_value ? NULL : &p->of_keys, row, head);
}

DEVICE View floats_view(float *values, int count) {
    View view = {(char *)values, 0, 1, count, DTYPE_F32};
    return view;
}

KERNEL kernel_prepare_heads(const PagedAttention *paged) {
    const Attention *a = &paged->attention;
    int size = a->keys.rows.cols, warps = (int)gridDim.x * THREADS / WARP, warp = (BLOCK * THREADS + THREAD) / WARP;
    const BatchSequence *sequence = a->sequences;
    for (int i = warp, heads = 2 * a->kv_heads; i < paged->kv.rows * heads; i += warps) {
        while (i / heads >= sequence->first_key + sequence->keys) sequence++;
        if (sequence->is_decoding) continue;
        store_in_cache(paged, sequence, i / heads - sequence->first_key, i % a->kv_heads, i % heads >= a->kv_heads);
    }
    if (paged->of_queries.norm.heads == 0 && !paged->of_queries.cos_sin.data) return;
    sequence = a->sequences;
    for (int i = warp, heads = a->kv_heads * a->group; i < a->q.rows * heads; i += warps) {
        while (i / heads >= sequence->first_query + sequence->queries) sequence++;
        float *q = floats_of(a->q, i / heads) + i % heads * size;
        if (!sequence->is_decoding) store_head(floats_view(q, size), q, &paged->of_queries, i / heads, i % heads);
    }
}

// A *team* of neighbouring lanes takes a key at a time, with VEC8 channels in each lane, and keeps an online softmax of
// its own for a few queries.
enum { DECODE_WARPS = DECODE_THREADS / WARP, QUERIES_AT_ONCE = 4, KEYS_AHEAD = 4, MIN_TEAM = 8 };
enum { MAX_TEAMS = DECODE_THREADS / MIN_TEAM };

typedef struct {
    float sums[VEC8], max_score, total;
} Softmax;

// One block's work.
typedef struct {
    Attention a; // for its sequence alone
    int kv_head, queries;
    int team;       // how many lanes a team has
    int start, end; // its keys
    int splits;     // how many blocks have keys
} Split;

// What the teams have found.
typedef struct {
    float sums[QUERIES_AT_ONCE][DECODE_THREADS * VEC8];
    float max_scores[QUERIES_AT_ONCE][MAX_TEAMS], totals[QUERIES_AT_ONCE][MAX_TEAMS];
} TeamResults;

DEVICE Split split_of_block(const PagedAttention *p, const BatchSequence *sequence) {
    Split s = {.a = attention_of_sequence(&p->attention, sequence)};
    s.kv_head = BLOCK % s.a.kv_heads;
    s.queries = sequence->queries * s.a.group;
    s.team = s.a.keys.rows.cols > MIN_TEAM * VEC8 ? 2 * MIN_TEAM : MIN_TEAM;
    int first = query_of(&s.a, 0, 0).first_key, length = s.a.keys.rows.rows;
    int pages = (length - first + KV_PAGE_TOKENS - 1) / KV_PAGE_TOKENS;
    int pages_each = (pages + (int)gridDim.y - 1) / (int)gridDim.y;
    s.splits = (pages + pages_each - 1) / pages_each;
    s.start = first + (int)blockIdx.y * pages_each * KV_PAGE_TOKENS;
    s.end = min(s.start + pages_each * KV_PAGE_TOKENS, length);
    return s;
}

// The first block also stores any new tokens that lie before a sliding window.
DEVICE void store_new_tokens(const PagedAttention *p, const BatchSequence *sequence, const Split *s) {
    int first = blockIdx.y > 0 && s->start > sequence->cached ? s->start - sequence->cached : 0;
    for (int i = 2 * first + THREAD / WARP; i < 2 * (s->end - sequence->cached); i += DECODE_WARPS)
        store_in_cache(p, sequence, i / 2, s->kv_head, i % 2);
}

// A lane's channels of a team's next keys and values. Keys past the end are read as the last.
DEVICE void load_ahead(float (*keys)[VEC8], float (*values)[VEC8], const Split *s, int first_key) {
    int col = THREAD % s->team * VEC8, size = s->a.keys.rows.cols;
    View rows[2 * KEYS_AHEAD];
    UNROLL
    for (int i = 0; i < KEYS_AHEAD; i++) {
        rows[i] = rows[KEYS_AHEAD + i] = kv_run(s->a.keys, s->kv_head, min(first_key + i, s->end - 1));
        rows[KEYS_AHEAD + i].data += s->a.values.page_offset - s->a.keys.page_offset;
    }
    if (s->a.keys.rows.type == DTYPE_BF16 && size % VEC8 == 0) {
        uint4 loaded[2 * KEYS_AHEAD]; // with no branch between them, the loads are in flight together
        UNROLL
        for (int i = 0; i < 2 * KEYS_AHEAD; i++) loaded[i] = ((const uint4 *)rows[i].data)[min(col, size - 1) / VEC8];
        UNROLL
        for (int i = 0; i < KEYS_AHEAD; i++) {
            widen_vec8(keys[i], loaded[i]);
            widen_vec8(values[i], loaded[KEYS_AHEAD + i]);
        }
        return;
    }
    UNROLL
    for (int i = 0; i < KEYS_AHEAD; i++) {
        load_vec8(keys[i], rows[i], 0, col);
        load_vec8(values[i], rows[KEYS_AHEAD + i], 0, col);
    }
}

// Turns a query's scores for the next keys into softmax weights, and rescales its sums to the new maximum.
DEVICE void weigh_keys(float *weights, Softmax *softmax, const Split *s, Query query, const float *q,
                       float (*keys)[VEC8], int first_key) {
    float max_score = softmax->max_score;
    UNROLL
    for (int i = 0; i < KEYS_AHEAD; i++) {
        float dot = 0;
        UNROLL
        for (int j = 0; j < VEC8; j++) dot = fmaf(q[j], keys[i][j], dot);
        dot = lanes_reduce(dot, s->team, REDUCE_SUM);
        bool is_seen = first_key + i >= query.first_key && first_key + i < min(query.end, s->end);
        weights[i] = is_seen ? dot * s->a.scale : -INFINITY;
        max_score = fmaxf(max_score, weights[i]);
    }
    float rescale = expf(softmax->max_score - max_score);
    softmax->max_score = max_score;
    softmax->total *= rescale;
    UNROLL
    for (int j = 0; j < VEC8; j++) softmax->sums[j] *= rescale;
    UNROLL
    for (int i = 0; i < KEYS_AHEAD; i++) {
        weights[i] = expf(weights[i] - max_score);
        softmax->total += weights[i];
    }
}

// A lane's channels of a query, rounded as the keys are, and zero past the head's end.
DEVICE void load_query(float *vec8, const Split *s, float *query) {
    load_vec8(vec8, floats_view(query, s->a.keys.rows.cols), 0, THREAD % s->team * VEC8);
    if (s->a.keys.rows.type == DTYPE_BF16) widen_vec8(vec8, narrow_vec8(vec8));
}

DEVICE void store_team_result(TeamResults *results, const Softmax *softmax, int query, int team) {
    UNROLL
    for (int j = 0; j < VEC8; j++) results->sums[query][THREAD * VEC8 + j] = softmax->sums[j];
    if (THREAD % team != 0) return;
    results->max_scores[query][THREAD / team] = softmax->max_score;
    results->totals[query][THREAD / team] = softmax->total;
}

// Attends to the block's keys for `count` queries, from number `first` on.
DEVICE void attend(TeamResults *results, const Split *s, float (*all_queries)[MAX_DECODE_HEAD_SIZE], int first,
                   int count) {
    float q[QUERIES_AT_ONCE][VEC8];
    Query queries[QUERIES_AT_ONCE];
    Softmax softmaxes[QUERIES_AT_ONCE];
    UNROLL
    for (int n = 0; n < QUERIES_AT_ONCE; n++) {
        const Softmax empty = {{0}, -FLT_MAX, 0};
        softmaxes[n] = empty;
        queries[n] = query_of(&s->a, s->kv_head, first + n);
        load_query(q[n], s, all_queries[first + min(n, count - 1)]);
    }
    int teams = DECODE_THREADS / s->team, warp_keys = WARP / s->team * KEYS_AHEAD;
    for (int of_warp = s->start + THREAD / WARP * warp_keys; of_warp < s->end; of_warp += teams * KEYS_AHEAD) {
        int first_key = of_warp + LANE / s->team * KEYS_AHEAD;
        float keys[KEYS_AHEAD][VEC8], values[KEYS_AHEAD][VEC8], weights[KEYS_AHEAD];
        load_ahead(keys, values, s, first_key);
        UNROLL
        for (int n = 0; n < QUERIES_AT_ONCE; n++) {
            if (n >= count) break;
            weigh_keys(weights, &softmaxes[n], s, queries[n], q[n], keys, first_key);
            UNROLL
            for (int i = 0; i < KEYS_AHEAD * VEC8; i++)
                softmaxes[n].sums[i % VEC8] += weights[i / VEC8] * values[i / VEC8][i % VEC8];
        }
    }
    UNROLL
    for (int n = 0; n < QUERIES_AT_ONCE; n++) store_team_result(results, &softmaxes[n], n, s->team);
}

DEVICE void store_output(const Split *s, int number, int channel, float value) {
    Query query = query_of(&s->a, s->kv_head, number);
    store_value(s->a.out, query.token, query.head * s->a.keys.rows.cols + channel, value);
}

// One split's result for a query: its output, and then the log of its softmax's denominator.
DEVICE float *partial_of(const PagedAttention *p, int query, int split) {
    return floats_of(p->partials, (BLOCK * p->max_queries + query) * (int)gridDim.y + split);
}

DEVICE void merge_teams(const PagedAttention *p, const TeamResults *results, const Split *s, int first, int count) {
    int size = s->a.keys.rows.cols, teams = DECODE_THREADS / s->team;
    for (int i = THREAD; i < count * size; i += THREADS) {
        int n = i / size, channel = i % size;
        float max_score = -FLT_MAX, total = 0, sum = 0;
        for (int team = 0; team < teams; team++) max_score = fmaxf(max_score, results->max_scores[n][team]);
        for (int team = 0; team < teams; team++) {
            float rescale = expf(results->max_scores[n][team] - max_score);
            total += rescale * results->totals[n][team];
            sum += rescale * results->sums[n][team * s->team * VEC8 + channel];
        }
        if (s->splits == 1) {
            store_output(s, first + n, channel, sum / total);
            continue;
        }
        float *partial = partial_of(p, first + n, (int)blockIdx.y);
        partial[channel] = total == 0 ? 0 : sum / total; // the query may see none of these keys
        if (channel == 0) partial[size] = max_score + logf(total);
    }
}

// As under "Memory Fence Functions" in CUDA's programming guide. The first fence puts a block's partials before its
// count, and the second puts the count before the reading of the others'. The last count wraps round to zero.
DEVICE bool is_last_to_finish(unsigned *arrivals, int blocks) {
    __shared__ bool is_last;
    __threadfence();
    __syncthreads();
    if (THREAD == 0) is_last = atomicInc(arrivals, (unsigned)blocks - 1) == (unsigned)blocks - 1;
    __syncthreads();
    __threadfence();
    return is_last;
}

// A warp takes a query. Other blocks wrote the partials, so the loads go past this multiprocessor's own cache.
DEVICE void merge_splits(const PagedAttention *p, const Split *s) {
    enum { LANE_CHANNELS = MAX_DECODE_HEAD_SIZE / WARP };
    int size = s->a.keys.rows.cols;
    for (int query = THREAD / WARP; query < s->queries; query += DECODE_WARPS) {
        float log_total = LANE < s->splits ? __ldcg(partial_of(p, query, LANE) + size) : -INFINITY;
        float share = expf(log_total - lanes_reduce(log_total, WARP, REDUCE_MAX)), sums[LANE_CHANNELS] = {0};
        share /= warp_sum(share);
        UNROLL_BY(4)
        for (int split = 0; split < s->splits; split++) {
            float weight = __shfl_sync(ALL_LANES, share, split);
            UNROLL
            for (int i = 0; i < LANE_CHANNELS; i++)
                sums[i] += weight * __ldcg(partial_of(p, query, split) + min(i * WARP + LANE, size - 1));
        }
        UNROLL
        for (int i = 0; i < LANE_CHANNELS; i++)
            if (i * WARP + LANE < size) store_output(s, query, i * WARP + LANE, sums[i]);
    }
}

KERNEL __launch_bounds__(DECODE_THREADS) kernel_decode_attention(const PagedAttention *paged) {
    __shared__ float queries[MAX_DECODE_QUERIES][MAX_DECODE_HEAD_SIZE];
    __shared__ TeamResults results;
    const BatchSequence *sequence = paged->attention.sequences + BLOCK / paged->attention.kv_heads;
    if (!sequence->is_decoding) return;
    const Split s = split_of_block(paged, sequence);
    if ((int)blockIdx.y >= s.splits) return;

    store_new_tokens(paged, sequence, &s);
    for (int number = THREAD / WARP, size = s.a.keys.rows.cols; number < s.queries; number += DECODE_WARPS) {
        Query query = query_of(&s.a, s.kv_head, number);
        store_head(floats_view(queries[number], size), floats_of(s.a.q, query.token) + query.head * size,
                   &paged->of_queries, sequence->first_query + query.token, query.head);
    }
    for (int first = 0; first < s.queries; first += QUERIES_AT_ONCE) {
        int count = min(s.queries - first, (int)QUERIES_AT_ONCE);
        __syncthreads(); // the tokens and the queries are stored, and the last results have been read
        attend(&results, &s, queries, first, count);
        __syncthreads();
        merge_teams(paged, &results, &s, first, count);
    }
    if (s.splits > 1 && is_last_to_finish(paged->arrivals + BLOCK, s.splits)) merge_splits(paged, &s);
}
