#include "workers/layers/transformer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

void transformer_release(Transformer *transformer) {
    free(transformer->layers);
    free(transformer->inner_layers);
    *transformer = (Transformer){0};
}

static int key_width(const Transformer *transformer) {
    return transformer->layers[0].key.weight.rows;
}

size_t transformer_memory(const Transformer *transformer, int rows) {
    const TransformerLayer *layer = transformer->layers;
    int widths = 3 * layer->query.weight.cols + 2 * layer->query.weight.rows + 2 * key_width(transformer);
    return sizeof(float) * rows * (widths + layer->up.weight.rows);
}

size_t kv_cache_memory(const Ops *ops, const Transformer *transformer, int capacity) {
    return dtype_size(ops_cache_type(ops)) * transformer->layer_count * capacity * 2 * key_width(transformer);
}

int kv_cache_heads(const Transformer *transformer) {
    return transformer->layer_count * 2 * key_width(transformer) / transformer->head_size;
}

KvCache kv_cache_new(Ops *ops, const Transformer *transformer, int capacity) {
    int cols = capacity * transformer->head_size;
    return (KvCache){tensor_new_typed(ops, ops_cache_type(ops), kv_cache_heads(transformer), cols), 0, capacity};
}

void kv_cache_free(KvCache *cache) {
    tensor_free(&cache->heads);
    *cache = (KvCache){0};
}

Tensor kv_cache_positions(const KvCache *cache, int first, int count) {
    int size = cache->heads.cols / cache->capacity;
    return tensor_cols(cache->heads, first * size, count * size);
}

void kv_cache_extend(Ops *ops, KvCache *to, const KvCache *from, int length) {
    assert(length <= from->length);
    if (length <= to->length) return;
    int count = length - to->length;
    op_duplicate(ops, kv_cache_positions(to, to->length, count), kv_cache_positions(from, to->length, count));
    if (!ops_failed(ops)) to->length = length;
}

void kv_cache_slide(Ops *ops, const Transformer *transformer, KvCache *cache, int kept, int room) {
    KvCache slid = kv_cache_new(ops, transformer, kept + room);
    if (kept > 0)
        op_duplicate(ops, kv_cache_positions(&slid, 0, kept), kv_cache_positions(cache, cache->length - kept, kept));
    slid.length = kept;
    kv_cache_free(cache);
    *cache = slid;
}

// One run. Every buffer has a row for each input row.
typedef struct {
    Ops *ops;
    const Transformer *transformer;
    const Sequence *sequences;
    int count;
    bool is_last;  // of the layers
    bool narrowed; // only the wanted rows are left in `x`, `normed` and `turns`
    bool is_inner; // this is the second expert's share of a pass
    Tensor x, normed, turns;
    Tensor queries, keys_values, attended, hidden;
} Pass;

static float scaled_frequency(float frequency, RopeScaling scaling) {
    if (scaling.factor == 0) return frequency;
    double turns = scaling.context * frequency / (2 * M_PI);
    double kept = scaling.context > 0 ? fmin(fmax((turns - scaling.low) / (scaling.high - scaling.low), 0), 1) : 0;
    return (float)(frequency * (kept + (1 - kept) / scaling.factor));
}

// Angles are rounded to f32, as the published models round them.
static void fill_turns(float *turns, const Transformer *transformer, const Sequence *sequence) {
    RopeGrid grid = sequence->grid;
    int half = transformer->head_size / 2, per_axis = grid.side ? max_int(half / 2, 1) : half;
    int first = (sequence->cache ? sequence->cache->length : sequence->position) - grid.start;
    for (int j = 0; j < half; j++) {
        float frequency = 1 / (float)pow(transformer->rope_base, (float)(j % per_axis) / (float)per_axis);
        frequency = scaled_frequency(frequency, transformer->rope_scaling);
        for (int row = max_int(0, -first); row < sequence->rows; row++) {
            int at = first + (sequence->is_block ? 0 : row);
            int position = !grid.side ? at : j < per_axis ? at / grid.side : at % grid.side;
            double angle = (float)position * frequency;
            turns[(size_t)row * 2 * half + j] = (float)cos(angle);
            turns[(size_t)row * 2 * half + half + j] = (float)sin(angle);
        }
    }
}

static Tensor rope_turns(const Pass *pass) {
    int size = pass->transformer->head_size;
    float *turns = ops_host_alloc(pass->ops, (size_t)pass->x.rows * size, sizeof(float));
    for (int i = 0, row = 0; turns && i < pass->count; row += pass->sequences[i++].rows)
        fill_turns(turns + (size_t)row * size, pass->transformer, &pass->sequences[i]);
    Tensor uploaded = tensor_upload(pass->ops, turns, DTYPE_F32, pass->x.rows, size);
    free(turns);
    return uploaded;
}

// Replaces a buffer with its wanted rows.
static void narrow(const Pass *pass, Tensor *buffer, int wanted) {
    if (!tensor_present(*buffer)) return;
    Tensor narrowed = tensor_new(pass->ops, wanted, buffer->cols);
    for (int i = 0, from = 0, to = 0; i < pass->count; i++) {
        const Sequence *sequence = &pass->sequences[i];
        Tensor all = tensor_rows(*buffer, from, sequence->rows), out = tensor_rows(narrowed, to, sequence->outputs);
        assert(!pass->transformer->causal || !tensor_present(sequence->chosen));
        if (tensor_present(sequence->chosen))
            op_gather(pass->ops, out, all, sequence->chosen);
        else
            op_copy(pass->ops, out, tensor_rows(all, all.rows - out.rows - sequence->is_framed, out.rows));
        from += sequence->rows;
        to += sequence->outputs;
    }
    tensor_replace(buffer, narrowed);
}

static void keep_wanted_rows(Pass *pass) {
    int wanted = 0;
    for (int i = 0; i < pass->count; i++) wanted += pass->sequences[i].outputs;
    narrow(pass, &pass->x, wanted);
    narrow(pass, &pass->normed, wanted);
    narrow(pass, &pass->turns, wanted);
    pass->narrowed = true;
}

// One layer's part of a context, and then `rows`, as a cache of that layer alone would hold them.
static Tensor join_context(const Pass *pass, int layer, const Sequence *sequence, Tensor rows) {
    int size = pass->transformer->head_size, heads = rows.cols / size, cols = rows.rows * size, at = 0;
    const Tensor *pieces = sequence->context, *end = pieces + sequence->context_pieces;
    for (const Tensor *piece = pieces; piece < end; piece++) cols += piece->cols;
    Tensor joined = tensor_new_typed(pass->ops, ops_cache_type(pass->ops), heads, cols);
    for (const Tensor *piece = pieces; piece < end; at += piece++->cols)
        op_duplicate(pass->ops, tensor_cols(joined, at, piece->cols), tensor_rows(*piece, layer * heads, heads));
    op_store_heads(pass->ops, tensor_cols(joined, at, cols - at), rows);
    return joined;
}

// Adds `rows` to one layer's part of a cache, and returns a view of that.
static Tensor join_cache(const Pass *pass, int layer, const KvCache *cache, Tensor rows) {
    int heads = rows.cols / pass->transformer->head_size;
    op_store_heads(pass->ops, tensor_rows(kv_cache_positions(cache, cache->length, rows.rows), layer * heads, heads),
                   rows);
    return tensor_rows(kv_cache_positions(cache, 0, cache->length + rows.rows), layer * heads, heads);
}

static void attend_in_windows(const Pass *pass, Tensor out, Tensor queries, Tensor heads, AttentionOptions options) {
    int size = options.head_size, half = heads.rows / 2;
    for (int row = 0, end = heads.cols / size - queries.rows + 1; row < queries.rows; row++, end++) {
        int count = min_int(end, pass->transformer->window);
        Tensor seen = tensor_cols(heads, (end - count) * size, count * size);
        op_attention(pass->ops, tensor_rows(out, row, 1), tensor_rows(queries, row, 1), tensor_rows(seen, 0, half),
                     tensor_rows(seen, half, half), options);
    }
}

// `rows` has the sequence's keys and then its values.
static void attend(const Pass *pass, int layer, const Sequence *sequence, Tensor rows, Tensor queries, Tensor out) {
    const Transformer *transformer = pass->transformer;
    rows = tensor_rows(rows, 0, rows.rows - sequence->unseen);
    OWNED Tensor heads = sequence->cache     ? join_cache(pass, layer, sequence->cache, rows)
                         : sequence->context ? join_context(pass, layer, sequence, rows)
                                             : (Tensor){0};
    AttentionOptions options = {transformer->head_size, transformer->causal && !sequence->is_block,
                                tensor_present(heads), transformer->score_scale, sequence->bias};
    int half = options.by_head ? heads.rows / 2 : rows.cols / 2;
    if (transformer->window)
        attend_in_windows(pass, out, queries, heads, options);
    else if (options.by_head)
        op_attention(pass->ops, out, queries, tensor_rows(heads, 0, half), tensor_rows(heads, half, half), options);
    else
        op_attention(pass->ops, out, queries, tensor_cols(rows, 0, half), tensor_cols(rows, half, half), options);
}

static int query_rows(const Pass *pass, int sequence) {
    return pass->narrowed ? pass->sequences[sequence].outputs : pass->sequences[sequence].rows;
}

static void attend_all(const Pass *pass, int layer) {
    for (int i = 0, key = 0, query = 0; i < pass->count; key += pass->sequences[i].rows, query += query_rows(pass, i++))
        attend(pass, layer, &pass->sequences[i], tensor_rows(pass->keys_values, key, pass->sequences[i].rows),
               tensor_rows(pass->queries, query, query_rows(pass, i)),
               tensor_rows(pass->attended, query, query_rows(pass, i)));
}

static void fill_probes(const Pass *pass) {
    Tensor keys = tensor_cols(pass->keys_values, 0, key_width(pass->transformer));
    for (int i = 0, key = 0, query = 0; i < pass->count; key += pass->sequences[i].rows, query += query_rows(pass, i++))
        if (pass->sequences[i].probe)
            *pass->sequences[i].probe =
                (Probe){tensor_copy(pass->ops, tensor_rows(pass->queries, query, query_rows(pass, i))),
                        tensor_copy(pass->ops, tensor_rows(keys, key, pass->sequences[i].rows)),
                        tensor_copy(pass->ops, tensor_rows(pass->x, query, query_rows(pass, i)))};
}

// The same pass, with views of the rows that one expert has now. False past the last expert.
static bool share_of(const Pass *pass, int expert, Pass *share) {
    bool has_both = pass->sequences->is_framed && !pass->narrowed;
    *share = *pass;
    share->is_inner = pass->sequences->is_framed && expert == 0;
    Tensor *buffers[] = {&share->x,           &share->normed,   &share->turns, &share->queries,
                         &share->keys_values, &share->attended, &share->hidden};
    for (int i = 0; i < COUNT_OF(buffers); i++) {
        if (!tensor_present(*buffers[i])) continue;
        Tensor all = tensor_rows(*buffers[i], 0, pass->x.rows);
        *buffers[i] = !has_both ? all : share->is_inner ? tensor_rows(all, 1, all.rows - 2) : tensor_ends(all);
    }
    return expert < 1 + has_both;
}

static void turn_heads(const Pass *pass, Tensor heads, const Norm *norm) {
    if (norm->heads) op_norm(pass->ops, heads, heads, norm, (Modulation){0});
    if (tensor_present(pass->turns)) op_rope(pass->ops, heads, pass->turns, pass->transformer->rope_pairs);
}

static void enter_block(const Pass *pass, const Norm *norm) {
    if (pass->transformer->norms_after)
        op_copy(pass->ops, pass->normed, pass->x);
    else
        op_norm(pass->ops, pass->normed, pass->x, norm, (Modulation){0});
}

static void leave_block(const Pass *pass, Tensor inner, const Linear *projection, const Norm *norm, Tensor scale) {
    if (!tensor_present(norm->weight)) {
        op_linear(pass->ops, pass->x, inner, projection, (Epilogue){.scale = scale, .residual = pass->x});
        return;
    }
    op_linear(pass->ops, pass->normed, inner, projection, (Epilogue){0});
    op_norm(pass->ops, pass->normed, pass->normed, norm, (Modulation){0});
    op_add(pass->ops, pass->x, pass->x, pass->normed, ACTIVATION_NONE);
}

static void make_heads(const Pass *pass, const TransformerLayer *layer) {
    int width = key_width(pass->transformer);
    Projection heads[] = {{tensor_cols(pass->keys_values, 0, width), &layer->key},
                          {tensor_cols(pass->keys_values, width, width), &layer->value},
                          {pass->queries, &layer->query}};
    enter_block(pass, &layer->attention_norm);
    op_project(pass->ops, pass->normed, heads, COUNT_OF(heads) - pass->is_last);
    turn_heads(pass, heads->out, &layer->key_norm);
    if (!pass->is_last) turn_heads(pass, pass->queries, &layer->query_norm);
}

static void make_wanted_queries(const Pass *pass, const TransformerLayer *layer) {
    op_linear(pass->ops, pass->queries, pass->normed, &layer->query, (Epilogue){0});
    turn_heads(pass, pass->queries, &layer->query_norm);
}

static void finish_layer(const Pass *pass, const TransformerLayer *layer) {
    bool after = pass->transformer->norms_after;
    leave_block(pass, pass->attended, &layer->output, after ? &layer->attention_norm : &layer->attention_out_norm,
                layer->attention_scale);
    enter_block(pass, &layer->mlp_norm);
    Epilogue activate = {pass->transformer->activation,
                         .gate = tensor_present(layer->gate.weight) ? &layer->gate : NULL};
    op_linear(pass->ops, pass->hidden, pass->normed, &layer->up, activate);
    leave_block(pass, pass->hidden, &layer->down, after ? &layer->mlp_norm : &layer->mlp_out_norm, layer->mlp_scale);
}

static void for_each_expert(const Pass *pass, int index,
                            void (*work)(const Pass *pass, const TransformerLayer *layer)) {
    Pass share;
    for (int expert = 0; share_of(pass, expert, &share); expert++)
        work(&share, (share.is_inner ? pass->transformer->inner_layers : pass->transformer->layers) + index);
}

static void run_layer(Pass *pass, int index) {
    pass->is_last = index == pass->transformer->layer_count - 1;
    for_each_expert(pass, index, make_heads);
    if (pass->is_last) {
        keep_wanted_rows(pass);
        for_each_expert(pass, index, make_wanted_queries);
    }
    attend_all(pass, index);
    for_each_expert(pass, index, finish_layer);
    if (index == 0) fill_probes(pass);
}

Tensor transformer_run(Ops *ops, const Transformer *transformer, Tensor x, const Sequence *sequences, int count) {
    const TransformerLayer *first = &transformer->layers[0];
    assert(!sequences->is_framed || (count == 1 && transformer->inner_layers));
    Pass pass = {
        .ops = ops,
        .transformer = transformer,
        .sequences = sequences,
        .count = count,
        .x = tensor_rows(x, 0, x.rows),
        .normed = tensor_new(ops, x.rows, x.cols),
        .queries = tensor_new(ops, x.rows, first->query.weight.rows),
        .keys_values = tensor_new(ops, x.rows, 2 * key_width(transformer)),
        .attended = tensor_new(ops, x.rows, first->query.weight.rows),
        .hidden = tensor_new(ops, x.rows, first->up.weight.rows),
    };
    if (transformer->rope_base > 0) pass.turns = rope_turns(&pass);
    for (int layer = 0; layer < transformer->layer_count; layer++) run_layer(&pass, layer);
    for (int i = 0; i < count && !ops_failed(ops); i++)
        if (sequences[i].cache) sequences[i].cache->length += sequences[i].rows;
    const Norm *final_norm = sequences->is_framed ? &transformer->inner_final_norm : &transformer->final_norm;
    if (tensor_present(final_norm->weight)) op_norm(ops, pass.x, pass.x, final_norm, (Modulation){0});

    Tensor *buffers[] = {&pass.normed, &pass.turns, &pass.queries, &pass.keys_values, &pass.attended, &pass.hidden};
    for (int i = 0; i < COUNT_OF(buffers); i++) tensor_free(buffers[i]);
    return pass.x;
}
