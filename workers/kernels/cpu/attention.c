// Attention in blocks of queries, on the product kernels.
//
// Keys and values are packed into panels once. A task then takes a block of queries through scores, softmax and the
// weighted sum without leaving its cache. The softmax sees a query's whole row at once, and hidden keys weigh exactly
// zero, so a query's bytes are the same whether it comes alone, as in decoding, or among others.
//
// A few queries on a cache read it where it lies, with nothing packed, and sum in the same order.
#include <math.h>

#include "workers/kernels/cpu/product.h"

enum { BLOCK_QUERIES = 48, MAX_PACK_KEYS = 256, FEW_QUERIES = 8 };

typedef struct {
    const Cpu *cpu;
    Floats q, out, bias;
    Matrix k, v;
    bool causal, by_head, is_packed;
    float scale;
    int tokens, keys, head_size, key_heads;
    int group;                    // query heads per key head; a *query* is one token's row in one of them
    int head_words, key_words;    // the depths of the two products
    int padded_keys, padded_size; // in whole panels
    Word *packed_keys;            // [key head][panel of keys][head_words][panel width]
    Word *packed_values;          // [key head][panel of channels][key_words][panel width]
    int block_queries, blocks;    // per key head
    int pack_keys;                // in a task
    size_t score_stride;
} Attention;

// One head of some keys or values, as [count, head size].
static Matrix head_rows(const Attention *a, Matrix all, int head, int first, int count) {
    if (!a->by_head) return matrix_at(all, first, head * a->head_size, count, a->head_size);
    Matrix rows = matrix_at(all, head, first * a->head_size, count, a->head_size);
    rows.stride = a->head_size * dtype_size(all.type);
    return rows;
}

static Word *key_panel(const Attention *a, int head, int key) {
    return a->packed_keys + ((size_t)head * a->padded_keys + key) * a->head_words;
}

static Word *value_panel(const Attention *a, int head, int channel, int word) {
    return a->packed_values + ((size_t)head * a->padded_size + channel) * a->key_words +
           (size_t)word * a->cpu->kernels->panel_width;
}

static void pack_some_keys(const void *context, int task, int thread) {
    (void)thread;
    const Attention *a = context;
    const KernelSet *kernels = a->cpu->kernels;
    int head = task % a->key_heads, first = task / a->key_heads * a->pack_keys,
        end = min_int(first + a->pack_keys, a->keys);
    int width = kernels->panel_width;
    for (int key = first; key < end; key += width) {
        int count = min_int(width, end - key);
        kernels->pack_rows(key_panel(a, head, key), head_rows(a, a->k, head, key, count));
        Matrix values = head_rows(a, a->v, head, key, count);
        for (int channel = 0; channel < a->head_size; channel += width)
            kernels->pack_columns(value_panel(a, head, channel, key / kernels->values_per_word),
                                  matrix_at(values, 0, channel, count, min_int(width, a->head_size - channel)));
    }
}

typedef struct {
    int head, first, count; // the key head, and a range of its queries
    Floats scores, mixed;
    Word *queries;
} QueryBlock;

static float *head_of(const Attention *a, Floats rows, const QueryBlock *block, int index) {
    int query = block->first + index;
    return floats_at(rows, query / a->group, (block->head * a->group + query % a->group) * a->head_size).data;
}

static int visible_keys(const Attention *a, const QueryBlock *block, int index) {
    return a->causal ? a->keys - a->tokens + (block->first + index) / a->group + 1 : a->keys;
}

static void compute_scores(const Attention *a, const QueryBlock *block, int keys) {
    const KernelSet *kernels = a->cpu->kernels;
    Tile tile = {.depth = a->head_words, .ahead_step = CACHE_LINE};
    for (int key = 0; key < keys; key += kernels->panel_width) {
        tile.cols = min_int(kernels->panel_width, keys - key);
        tile.panel = key_panel(a, block->head, key);
        tile.ahead = (uintptr_t)key_panel(a, block->head, key + kernels->panel_width);
        for (int i = 0; i < block->count; i += TILE_ROWS) {
            tile.rows = min_int(TILE_ROWS, block->count - i);
            tile.x = (Operand){block->queries + (size_t)i * a->head_words, (size_t)a->head_words};
            tile.sums = floats_at(block->scores, i, key);
            kernels->tile(&tile);
            tile.ahead += tile.ahead_step * a->head_size / TILE_TURN;
        }
    }
}

static void mix_values(const Attention *a, const QueryBlock *block, int keys) {
    const KernelSet *kernels = a->cpu->kernels;
    int words = product_words(a->cpu, keys), depth = PANEL_IN_CACHE_WORDS / kernels->panel_width;
    Operand weights = {(const Word *)block->scores.data, block->scores.stride};
    Tile tile = {.ahead_step = CACHE_LINE};
    for (int channel = 0; channel < a->head_size; channel += kernels->panel_width)
        for (int word = 0; word < words; word += depth) {
            tile.cols = min_int(kernels->panel_width, a->head_size - channel);
            tile.depth = min_int(depth, words - word);
            tile.resume = word > 0;
            tile.panel = value_panel(a, block->head, channel, word);
            tile.ahead = (uintptr_t)value_panel(a, block->head, channel, word + tile.depth);
            for (int i = 0; i < block->count; i += TILE_ROWS) {
                tile.rows = min_int(TILE_ROWS, block->count - i);
                tile.x = operand_at(weights, i, word);
                tile.sums = floats_at(block->mixed, i, channel);
                kernels->tile(&tile);
                tile.ahead += tile.ahead_step * tile.depth * kernels->values_per_word / TILE_TURN;
            }
        }
}

// The last keys are scored with some before them again: the kernel is far slower on a group that is not whole.
static void stream_scores(const Attention *a, const QueryBlock *block, int keys) {
    int whole = keys < MAX_LANES ? keys : keys / MAX_LANES * MAX_LANES, last = keys - MAX_LANES;
    for (int i = 0; i < block->count; i += STREAM_ROWS) {
        Operand queries = {block->queries + (size_t)i * a->head_words, (size_t)a->head_words};
        int rows = min_int(STREAM_ROWS, block->count - i);
        a->cpu->kernels->stream(floats_at(block->scores, i, 0), queries, rows,
                                head_rows(a, a->k, block->head, 0, whole));
        if (whole < keys)
            a->cpu->kernels->stream(floats_at(block->scores, i, last), queries, rows,
                                    head_rows(a, a->k, block->head, last, MAX_LANES));
    }
}

static void stream_values(const Attention *a, const QueryBlock *block, int keys) {
    for (int i = 0; i < block->count; i++)
        a->cpu->kernels->mix(floats_row(block->mixed, i), (const Word *)floats_row(block->scores, i),
                             head_rows(a, a->v, block->head, 0, keys));
}

static void add_bias(const Attention *a, const QueryBlock *block, int index, int keys) {
    int query = block->first + index, heads = a->key_heads * a->group;
    const float *bias = floats_at(a->bias, query / a->group, block->head * a->group + query % a->group).data;
    for (int key = 0; key < keys; key++) floats_row(block->scores, index)[key] += bias[(size_t)key * heads] / a->scale;
}

static void attend_block(const void *context, int task, int thread) {
    const Attention *a = context;
    const KernelSet *kernels = a->cpu->kernels;
    // Last blocks first: under a causal mask they are the longest.
    QueryBlock block = {.head = task / a->blocks, .first = (a->blocks - 1 - task % a->blocks) * a->block_queries};
    block.count = min_int(a->block_queries, a->tokens * a->group - block.first);
    block.scores = (Floats){cpu_thread_scratch(a->cpu, thread), a->score_stride};
    block.mixed = (Floats){floats_row(block.scores, BLOCK_QUERIES), (size_t)a->padded_size};
    block.queries = (Word *)floats_row(block.mixed, BLOCK_QUERIES);

    int keys = visible_keys(a, &block, block.count - 1);
    float totals[BLOCK_QUERIES];
    for (int i = 0; i < block.count; i++)
        prefetch_rows(head_of(a, a->q, &block, i), 0, 1, a->head_size * sizeof(float));
    for (int i = 0; i < block.count; i++)
        kernels->to_words(block.queries + (size_t)i * a->head_words, head_of(a, a->q, &block, i), a->head_size);
    (a->is_packed ? compute_scores : stream_scores)(a, &block, keys);
    for (int i = 0; i < block.count; i++) {
        float *row = floats_row(block.scores, i);
        prefetch_rows(head_of(a, a->out, &block, i), 0, 1, a->head_size * sizeof(float));
        if (a->bias.data) add_bias(a, &block, i, keys);
        totals[i] = kernels->exponentiate(row, visible_keys(a, &block, i), keys, a->scale);
    }
    (a->is_packed ? mix_values : stream_values)(a, &block, keys);
    for (int i = 0; i < block.count; i++)
        kernels->blend(head_of(a, a->out, &block, i), NULL, floats_row(block.mixed, i), 1 / totals[i], ACTIVATION_NONE,
                       a->head_size);
}

void cpu_attention(Ops *ops, Tensor out, Tensor q, Tensor k, Tensor v, AttentionOptions options) {
    Cpu *cpu = cpu_begin(ops);
    int keys = options.by_head ? k.cols / options.head_size : k.rows;
    int key_heads = options.by_head ? k.rows : k.cols / options.head_size;
    Attention a = {
        .cpu = cpu,
        .q = floats_of(q),
        .out = floats_of(out),
        .k = matrix_of(k),
        .v = matrix_of(v),
        .bias = floats_of(options.bias),
        .causal = options.causal,
        .by_head = options.by_head,
        .scale = options.scale > 0 ? options.scale : 1 / sqrtf((float)options.head_size),
        .keys = keys,
        .tokens = q.rows,
        .head_size = options.head_size,
        .key_heads = key_heads,
        .group = q.cols / options.head_size / key_heads,
        .head_words = product_words(cpu, options.head_size),
        .key_words = product_words(cpu, keys),
        .padded_keys = round_up(keys, cpu->kernels->panel_width),
        .padded_size = round_up(options.head_size, cpu->kernels->panel_width),
    };
    int queries = a.tokens * a.group;
    a.is_packed = !options.by_head || queries > FEW_QUERIES;
    a.block_queries = min_int(
        BLOCK_QUERIES, round_up(ceil_div(queries * a.key_heads, (a.is_packed ? 4 : 1) * cpu->threads), TILE_ROWS));
    a.blocks = ceil_div(queries, a.block_queries);
    a.score_stride = (size_t)round_up(a.padded_keys, 32) + 16; // an odd number of lines spreads rows over the cache

    size_t key_words = (size_t)a.key_heads * a.padded_keys * a.head_words;
    size_t value_words = (size_t)a.key_heads * a.padded_size * a.key_words;
    size_t block_words = BLOCK_QUERIES * (a.score_stride + a.padded_size + a.head_words);
    if (!a.is_packed) key_words = value_words = 0;
    if (!cpu_reserve(cpu, (key_words + value_words) * sizeof(Word), block_words * sizeof(Word))) return;
    if (a.is_packed) {
        a.packed_keys = (Word *)cpu->shared.data;
        a.packed_values = a.packed_keys + key_words;
        a.pack_keys = round_up(min_int(MAX_PACK_KEYS, ceil_div(keys, ceil_div(2 * cpu->threads, key_heads))),
                               cpu->kernels->panel_width);
        if (!cpu_run(cpu, a.key_heads * ceil_div(keys, a.pack_keys), pack_some_keys, &a)) return;
    }
    cpu_run(cpu, a.key_heads * a.blocks, attend_block, &a);
}
