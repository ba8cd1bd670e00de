// Launches attention. All the sequences of a paged batch that have few queries take one launch, and all its others two:
// one stores their keys and values, and one attends. The kernels read the sequences and their page tables from the
// device's memory, so a decode step's launches stay the same as its sequences grow, and are replayed as a graph.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "workers/kernels/cuda/gpu.h"

// Decode attention splits the keys until it has about so many blocks, a few for each multiprocessor of a large card.
enum { DECODE_BLOCKS = 512 };

// The arguments that do not depend on where the keys and values are.
static Attention attention_of(Gpu *gpu, Tensor out, Tensor q, int head_size, int kv_heads, float scale) {
    return (Attention){.out = view_of(gpu, out),
                       .q = view_of(gpu, q),
                       .kv_heads = kv_heads,
                       .group = q.cols / head_size / kv_heads,
                       .scale = scale ? scale : 1 / sqrtf((float)head_size)};
}

// The share of the grid's x that a sequence takes for `tokens` rows of q.
static int blocks_for(const Gpu *gpu, const Attention *attention, int tokens) {
    int queries = tokens * attention->group;
    return ops_cache_type(&gpu->ops) == DTYPE_BF16 ? ceil_div(queries, TILE_QUERIES) : queries * attention->kv_heads;
}

static void launch_attention(Gpu *gpu, Attention attention, int blocks) {
    int size = attention.keys.rows.cols;
    if (ops_cache_type(&gpu->ops) == DTYPE_BF16) {
        Grid grid = {blocks, attention.kv_heads * ceil_div(size, TILE_CHANNELS), TILE_WARPS * WARP};
        LAUNCH(gpu, kernel_attention_bf16, grid, attention);
    } else {
        Grid grid = {blocks, 1, min_int(round_up(size, WARP), F32_ATTENTION_THREADS)};
        LAUNCH(gpu, kernel_attention_f32, grid, attention);
    }
}

static KvHeads plain_heads(View rows, int head_size) {
    rows.cols = head_size;
    return (KvHeads){rows, .head_stride = head_size * sizeof(float)};
}

void gpu_attention(Ops *ops, Tensor out, Tensor q, Tensor k, Tensor v, AttentionOptions options) {
    Gpu *gpu = (Gpu *)ops;
    if (!gpu_should_continue(gpu)) return;
    int size = options.head_size;
    Attention attention = attention_of(gpu, out, q, size, k.cols / size, options.scale);
    attention.bias = view_of(gpu, options.bias);
    attention.keys = plain_heads(view_of(gpu, k), size);
    attention.values = plain_heads(view_of(gpu, v), size);
    attention.causal = options.causal;
    launch_attention(gpu, attention, blocks_for(gpu, &attention, q.rows));
}

void gpu_forget_batch(Gpu *gpu) {
    free(gpu->batch.on_host);
    gpu->batch.on_host = NULL;
    tensor_free(&gpu->batch.on_device);
    tensor_free(&gpu->batch.arrivals);
}

// Takes over `tables`, and returns their address on the device, or NULL if the operation has failed.
static char *upload_batch(Gpu *gpu, char *tables, int size) {
    BatchTables *batch = &gpu->batch;
    if (batch->on_device.memory && batch->on_device.cols == size && memcmp(batch->on_host, tables, size) == 0) {
        free(tables);
    } else {
        free(batch->on_host);
        batch->on_host = tables;
        tensor_replace(&batch->on_device, tensor_upload(&gpu->ops, tables, DTYPE_U8, 1, size));
    }
    return view_of(gpu, batch->on_device).data;
}

static int page_count(const PagedSequence *sequence) {
    return ceil_div(sequence->cached + sequence->keys, KV_PAGE_TOKENS);
}

typedef struct {
    char *const *pages; // NULL if the operation has failed
    const BatchSequence *sequences;
    int blocks;         // that the sequences which are not decoding need
    int decode_queries; // the most that a decoding sequence has for one KV head
    bool has_prefill;
} DeviceBatch;

static bool is_decoding(const Attention *attention, const PagedSequence *sequence) {
    return sequence->queries > 0 && sequence->queries * attention->group <= MAX_DECODE_QUERIES &&
           sequence->keys <= MAX_DECODE_QUERIES && attention->keys.rows.cols <= MAX_DECODE_HEAD_SIZE;
}

// The tables are one piece of memory: the addresses of all the pages, and then the sequences.
static DeviceBatch put_batch_on_device(Gpu *gpu, const Attention *attention, const PagedSequence *sequences, int count,
                                       bool all_causal) {
    size_t page_bytes = 0;
    for (int i = 0; i < count; i++) page_bytes += page_count(&sequences[i]) * sizeof(char *);
    size_t size = page_bytes + count * sizeof(BatchSequence);
    char *tables = ops_host_alloc(&gpu->ops, 1, size);
    if (!tables) return (DeviceBatch){0};
    char **pages = (char **)tables;
    BatchSequence *entries = (BatchSequence *)(tables + page_bytes);
    DeviceBatch batch = {0};
    int page = 0, key = 0, query = 0;
    for (int i = 0; i < count; i++) {
        const PagedSequence *sequence = &sequences[i];
        bool decodes = !gpu->ops.is_prefill && is_decoding(attention, sequence);
        int blocks = decodes ? 0 : blocks_for(gpu, attention, sequence->queries);
        entries[i] = (BatchSequence){.first_page = page,
                                     .cached = sequence->cached,
                                     .keys = sequence->keys,
                                     .queries = sequence->queries,
                                     .first_key = key,
                                     .first_query = query,
                                     .first_block = batch.blocks,
                                     .end_block = batch.blocks + blocks,
                                     .causal = sequence->causal || all_causal,
                                     .is_decoding = decodes};
        for (int j = 0; j < page_count(sequence); j++) pages[page++] = view_of(gpu, sequence->pages[j]).data;
        key += sequence->keys;
        query += sequence->queries;
        batch.blocks += blocks;
        batch.has_prefill |= !decodes;
        if (decodes) batch.decode_queries = max_int(batch.decode_queries, sequence->queries * attention->group);
    }
    char *address = upload_batch(gpu, tables, (int)size);
    if (!address) return (DeviceBatch){0};
    batch.pages = (char *const *)address;
    batch.sequences = (const BatchSequence *)(address + page_bytes);
    return batch;
}

static HeadTransformView transform_view_of(Gpu *gpu, HeadTransform transform) {
    HeadTransformView view = {.cos_sin = view_of(gpu, transform.cos_sin), .pairs = transform.pairs};
    if (transform.norm) view.norm = norm_view_of(gpu, transform.norm);
    return view;
}

// The splits do not depend on the sequences' lengths, which would change the grid. Blocks without keys end at once.
static void launch_decode(Gpu *gpu, PagedAttention paged, int count) {
    int heads = count * paged.attention.kv_heads, splits = min_int(ceil_div(DECODE_BLOCKS, heads), MAX_SPLITS);
    if (splits > 1) {
        static const uint32_t ZEROS[DECODE_BLOCKS];
        Tensor *arrivals = &gpu->batch.arrivals;
        if (!arrivals->memory) *arrivals = tensor_upload(&gpu->ops, ZEROS, DTYPE_U32, 1, DECODE_BLOCKS);
        paged.arrivals = (unsigned *)view_of(gpu, *arrivals).data;
        paged.partials = gpu_scratch(gpu, SCRATCH_PARTIALS, DTYPE_F32, heads * paged.max_queries * splits,
                                     paged.attention.keys.rows.cols + 1);
    }
    Grid grid = {heads, splits, DECODE_THREADS};
    LAUNCH(gpu, kernel_decode_attention, grid, paged);
}

void gpu_paged_attention(Ops *ops, Tensor out, Tensor q, Tensor kv, const PagedSequence *sequences, int count,
                         PagedOptions options) {
    Gpu *gpu = (Gpu *)ops;
    if (!gpu_should_continue(gpu)) return;
    int size = options.head_size, kv_heads = kv.cols / size / 2;
    DType type = ops_cache_type(ops);
    size_t token_bytes = size * dtype_size(type), head_bytes = KV_PAGE_TOKENS * token_bytes;
    Attention attention = attention_of(gpu, out, q, size, kv_heads, options.scale);
    attention.window = options.window;
    attention.keys = (KvHeads){.rows = {.stride = token_bytes, .cols = size, .type = type},
                               .head_stride = head_bytes,
                               .page_offset = head_bytes * options.layer * 2 * kv_heads};
    DeviceBatch batch = put_batch_on_device(gpu, &attention, sequences, count, options.window > 0);
    if (!batch.pages) return;
    attention.sequences = batch.sequences;
    attention.keys.pages = batch.pages;
    attention.values = attention.keys;
    attention.values.page_offset += head_bytes * kv_heads;

    PagedAttention paged = {attention, view_of(gpu, kv), transform_view_of(gpu, options.queries),
                            transform_view_of(gpu, options.keys), .max_queries = batch.decode_queries};
    int most_heads = max_int(kv.rows * (kv.cols / size), q.rows * (q.cols / size));
    if (batch.has_prefill) LAUNCH(gpu, kernel_prepare_heads, grid_of_elements(most_heads, WARP), paged);
    if (batch.blocks > 0) launch_attention(gpu, attention, batch.blocks);
    if (batch.decode_queries > 0) launch_decode(gpu, paged, count);
}
