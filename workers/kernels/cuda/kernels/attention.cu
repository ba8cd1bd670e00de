// Attention in the manner of FlashAttention: the keys go by a tile at a time under an online softmax, so no score
// matrix exists. A tile is one page of 64 keys. One launch serves all the sequences of a paged batch, and each block
// looks up its own sequence. BF16 runs on tensor cores, and F32 has a plain kernel.
#include "workers/kernels/cuda/kernels/attention.cuh"
#include "workers/kernels/cuda/kernels/mma.cuh"

// The arguments as they would be for this block's sequence alone. `block` receives the block's number within it.
DEVICE Attention sequence_of_block(const Attention *attention, int *block) {
    *block = BLOCK;
    const BatchSequence *sequence = attention->sequences;
    if (!sequence) return *attention;
    while (BLOCK >= sequence->end_block) sequence++;
    *block -= sequence->first_block;
    return attention_of_sequence(attention, sequence);
}

DEVICE float score_of(const Attention *a, Query query, int key, float dot) {
    if (key < query.first_key || key >= query.end) return -INFINITY;
    return dot * a->scale + value_or(a->bias, query.token, key * a->kv_heads * a->group + query.head, 0);
}

// The running sums are kept in the output.
KERNEL kernel_attention_f32(const Attention *attention) {
    __shared__ float weights[F32_ATTENTION_THREADS];
    int block;
    const Attention a = sequence_of_block(attention, &block);
    int kv_head = block % a.kv_heads, size = a.keys.rows.cols;
    Query query = query_of(&a, kv_head, block / a.kv_heads);
    const float *q = floats_of(a.q, query.token) + query.head * size;
    float *out = floats_of(a.out, query.token) + query.head * size, max_score = -FLT_MAX, total = 0;
    for (int first = query.first_key; first < query.end; first += THREADS) {
        int count = min(THREADS, query.end - first);
        float dot = 0, last_max = max_score;
        if (THREAD < count) {
            View key = kv_run(a.keys, kv_head, first + THREAD);
            for (int i = 0; i < size; i++) dot += q[i] * value_at(key, 0, i);
        }
        float score = score_of(&a, query, first + THREAD, dot);
        max_score = fmaxf(max_score, block_reduce(score, REDUCE_MAX));
        float rescale = expf(last_max - max_score);
        weights[THREAD] = expf(score - max_score);
        total = total * rescale + block_reduce(weights[THREAD], REDUCE_SUM);
        for (int i = THREAD; i < size; i += THREADS) {
            float sum = first > query.first_key ? out[i] * rescale : 0;
            for (int key = 0; key < count;) {
                View values = kv_run(a.values, kv_head, first + key);
                for (int row = 0; row < values.rows && key < count; row++, key++)
                    sum += weights[key] * value_at(values, row, i);
            }
            out[i] = sum;
        }
    }
    for (int i = THREAD; i < size; i += THREADS) out[i] /= total;
}

enum { TILE_KEYS = KV_PAGE_TOKENS };

// Pairs of bf16. The rows are padded so that the lanes of a warp read different banks.
typedef struct {
    uint32_t keys[TILE_KEYS][TILE_CHANNELS / 2 + 4];   // pairs of channels
    uint32_t values[TILE_KEYS / 2][TILE_CHANNELS + 8]; // pairs of keys
} Tile;

// One lane's fragments for its warp's 16 queries.
typedef struct {
    Query queries[2];
    uint32_t q[TILE_CHANNELS / MMA_K][4];
    float scores[TILE_KEYS / VEC8][4], sums[TILE_CHANNELS / VEC8][4];
    float max_score[2], total[2];
} Fragments;

// The width of the slice of a head that starts at channel `first`, in multiples of MMA_K.
DEVICE int channels_from(int first, int size) {
    return min((size - first + MMA_K - 1) / MMA_K * MMA_K, (int)TILE_CHANNELS);
}

DEVICE void load_keys(Tile *tile, View keys, int first_channel) {
    int vectors = channels_from(first_channel, keys.cols) / VEC8;
    for (int i = THREAD; i < TILE_KEYS * vectors; i += THREADS) {
        float vec8[VEC8];
        load_vec8(vec8, keys, i / vectors, first_channel + i % vectors * VEC8);
        UNROLL
        for (int j = 0; j < VEC8 / 2; j++)
            tile->keys[i / vectors][i % vectors * VEC8 / 2 + j] = bf16_pair(vec8[2 * j], vec8[2 * j + 1]);
    }
}

DEVICE void load_values(Tile *tile, View values, int first_channel) {
    int vectors = channels_from(first_channel, values.cols) / VEC8;
    for (int i = THREAD; i < TILE_KEYS / 2 * vectors; i += THREADS) {
        int pair = i / vectors, col = i % vectors * VEC8;
        float even[VEC8], odd[VEC8];
        load_vec8(even, values, 2 * pair, first_channel + col);
        load_vec8(odd, values, 2 * pair + 1, first_channel + col);
        UNROLL
        for (int j = 0; j < VEC8; j++) tile->values[pair][col + j] = bf16_pair(even[j], odd[j]);
    }
}

DEVICE void load_queries(Fragments *fragments, View q, int size, int first_channel) {
    UNROLL
    for (int i = 0; i < TILE_CHANNELS / MMA_K * 4; i++) {
        const float *head = floats_of(q, fragments->queries[i % 2].token) + fragments->queries[i % 2].head * size;
        int col = first_channel + i / 2 * VEC8 + 2 * THREAD_IN_GROUP;
        fragments->q[i / 4][i % 4] = bf16_pair(col < size ? head[col] : 0, col + 1 < size ? head[col + 1] : 0);
    }
}

DEVICE void add_scores(Fragments *fragments, const Tile *tile, int channels) {
    UNROLL
    for (int step = 0; step < TILE_CHANNELS / MMA_K; step++) {
        if (step * MMA_K >= channels) break;
        UNROLL
        for (int i = 0; i < TILE_KEYS / VEC8; i++) {
            const uint32_t *pairs = &tile->keys[i * VEC8 + GROUP_ID][step * MMA_K / 2 + THREAD_IN_GROUP];
            multiply_fragments(fragments->scores[i], fragments->q[step], pairs[0], pairs[4]);
        }
    }
}

// Converts one row's dot products to softmax weights, and rescales the row's running sums to the new maximum.
DEVICE void online_softmax(Fragments *fragments, const Attention *a, int row, int first_key) {
    float max_score = fragments->max_score[row];
    UNROLL
    for (int i = 0; i < 2 * TILE_KEYS / VEC8; i++) {
        float *score = &fragments->scores[i / 2][2 * row + i % 2];
        *score = score_of(a, fragments->queries[row], first_key + i / 2 * VEC8 + 2 * THREAD_IN_GROUP + i % 2, *score);
        max_score = fmaxf(max_score, *score);
    }
    max_score = fmaxf(max_score, __shfl_xor_sync(ALL_LANES, max_score, 1));
    max_score = fmaxf(max_score, __shfl_xor_sync(ALL_LANES, max_score, 2));
    float rescale = expf(fragments->max_score[row] - max_score);
    fragments->max_score[row] = max_score;
    fragments->total[row] *= rescale;
    UNROLL
    for (int i = 0; i < 2 * TILE_CHANNELS / VEC8; i++) fragments->sums[i / 2][2 * row + i % 2] *= rescale;
    UNROLL
    for (int i = 0; i < 2 * TILE_KEYS / VEC8; i++) {
        float *score = &fragments->scores[i / 2][2 * row + i % 2];
        *score = low_of(bf16_pair(expf(*score - max_score), 0));
        fragments->total[row] += *score;
    }
}

// Two adjacent accumulator fragments have the layout of one `a` fragment, so the weights need no shuffle.
DEVICE void add_values(Fragments *fragments, const Tile *tile, int channels) {
    UNROLL
    for (int step = 0; step < TILE_KEYS / MMA_K; step++) {
        const float *left = fragments->scores[2 * step], *right = fragments->scores[2 * step + 1];
        uint32_t weights[4] = {bf16_pair(left[0], left[1]), bf16_pair(left[2], left[3]), bf16_pair(right[0], right[1]),
                               bf16_pair(right[2], right[3])};
        UNROLL
        for (int i = 0; i < TILE_CHANNELS / VEC8; i++) {
            int pair = step * MMA_K / 2 + THREAD_IN_GROUP, col = i * VEC8 + GROUP_ID;
            if (i * VEC8 < channels)
                multiply_fragments(fragments->sums[i], weights, tile->values[pair][col], tile->values[pair + 4][col]);
        }
    }
}

DEVICE void store_row(const Fragments *fragments, const Attention *a, int row, int first_channel, bool exists) {
    int size = a->keys.rows.cols;
    Query query = fragments->queries[row];
    float total = fragments->total[row] + __shfl_xor_sync(ALL_LANES, fragments->total[row], 1);
    total += __shfl_xor_sync(ALL_LANES, total, 2);
    UNROLL
    for (int i = 0; i < 2 * TILE_CHANNELS / VEC8; i++) {
        int col = first_channel + i / 2 * VEC8 + 2 * THREAD_IN_GROUP + i % 2;
        if (exists && col < size)
            store_value(a->out, query.token, query.head * size + col, fragments->sums[i / 2][2 * row + i % 2] / total);
    }
}

// A head that is wider than a tile has a block for each slice of its output, and each block recomputes the scores.
KERNEL __launch_bounds__(TILE_WARPS *WARP) kernel_attention_bf16(const Attention *attention) {
    __shared__ Tile tile;
    int block;
    const Attention a = sequence_of_block(attention, &block);
    int kv_head = (int)blockIdx.y % a.kv_heads, own_channel = (int)blockIdx.y / a.kv_heads * TILE_CHANNELS;
    int size = a.keys.rows.cols, count = a.q.rows * a.group, first = block * TILE_QUERIES + THREAD / WARP * MMA_K;
    int start = query_of(&a, kv_head, block * TILE_QUERIES).first_key / TILE_KEYS * TILE_KEYS;
    int end = query_of(&a, kv_head, (block + 1) * TILE_QUERIES - 1).end;
    bool has_queries = first < count; // the other warps only help to load
    Fragments fragments = {
        .queries = {query_of(&a, kv_head, first + GROUP_ID), query_of(&a, kv_head, first + GROUP_ID + VEC8)},
        .max_score = {-FLT_MAX, -FLT_MAX}};
    for (int first_key = start; first_key < end; first_key += TILE_KEYS) {
        UNROLL
        for (int i = 0; i < TILE_KEYS / VEC8 * 4; i++) fragments.scores[i / 4][i % 4] = 0;
        for (int channel = 0; channel < size; channel += TILE_CHANNELS) {
            __syncthreads();
            load_keys(&tile, kv_run(a.keys, kv_head, first_key), channel);
            if (channel == 0) load_values(&tile, kv_run(a.values, kv_head, first_key), own_channel);
            if (has_queries && (first_key == start || size > TILE_CHANNELS))
                load_queries(&fragments, a.q, size, channel);
            __syncthreads();
            if (has_queries) add_scores(&fragments, &tile, channels_from(channel, size));
        }
        if (!has_queries) continue;
        online_softmax(&fragments, &a, 0, first_key);
        online_softmax(&fragments, &a, 1, first_key);
        add_values(&fragments, &tile, channels_from(own_channel, size));
    }
    store_row(&fragments, &a, 0, own_channel, first + GROUP_ID < count);
    store_row(&fragments, &a, 1, own_channel, first + GROUP_ID + VEC8 < count);
}
