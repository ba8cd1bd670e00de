#include "workers/layers/transformer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

void transformer_release(Transformer *transformer) {
    free(transformer->layers);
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

KvCache kv_cache_new(Ops *ops, const Transformer *transformer, int capacity) {
    int size = transformer->head_size, heads = transformer->layer_count * 2 * key_width(transformer) / size;
    return (KvCache){tensor_new_typed(ops, ops_cache_type(ops), heads, capacity * size), 0, capacity};
}

void kv_cache_free(KvCache *cache) {
    tensor_free(&cache->heads);
    *cache = (KvCache){0};
}

static Tensor cached_positions(const KvCache *cache, int first, int count) {
    int size = cache->heads.cols / cache->capacity;
    return tensor_cols(cache->heads, first * size, count * size);
}

void kv_cache_extend(Ops *ops, KvCache *to, const KvCache *from, int length) {
    assert(length <= from->length);
    if (length <= to->length) return;
    int count = length - to->length;
    op_duplicate(ops, cached_positions(to, to->length, count), cached_positions(from, to->length, count));
    if (!ops_failed(ops)) to->length = length;
}

// One run. Every buffer has a row for each input row.
typedef struct {
    Ops *ops;
    const Transformer *transformer;
    const Sequence *sequences;
    int count;
    bool narrowed; // only the wanted rows are left in `x`, `normed` and `turns`
    Tensor x, normed, turns;
    Tensor queries, keys_values, attended, hidden;
} Pass;

// Angles are rounded to f32, as the published models round them.
static void fill_turns(float *turns, const Transformer *transformer, const Sequence *sequence) {
    RopeGrid grid = sequence->grid;
    int half = transformer->head_size / 2, per_axis = grid.side ? max_int(half / 2, 1) : half;
    int first = (sequence->cache ? sequence->cache->length : 0) - grid.start;
    for (int j = 0; j < half; j++) {
        float frequency = 1 / (float)pow(transformer->rope_base, (float)(j % per_axis) / (float)per_axis);
        for (int row = max_int(0, -first); row < sequence->rows; row++) {
            int at = first + row, position = !grid.side ? at : j < per_axis ? at / grid.side : at % grid.side;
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
            op_copy(pass->ops, out, tensor_rows(all, all.rows - out.rows, out.rows));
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

// `rows` has the sequence's keys and then its values.
static void attend(const Pass *pass, int layer, const Sequence *sequence, Tensor rows, Tensor queries, Tensor out) {
    const Transformer *transformer = pass->transformer;
    const KvCache *cache = sequence->cache;
    int width = key_width(transformer), heads = width / transformer->head_size;
    AttentionOptions options = {transformer->head_size, transformer->causal, cache != NULL,
                                transformer->unscaled_scores, sequence->bias};
    rows = tensor_rows(rows, 0, rows.rows - sequence->unseen);
    Tensor keys = tensor_cols(rows, 0, width), values = tensor_cols(rows, width, width);
    if (cache) {
        int first = layer * 2 * heads;
        op_store_heads(pass->ops, tensor_rows(cached_positions(cache, cache->length, rows.rows), first, 2 * heads),
                       rows);
        keys = tensor_rows(cached_positions(cache, 0, cache->length + rows.rows), first, heads);
        values = tensor_rows(cached_positions(cache, 0, cache->length + rows.rows), first + heads, heads);
    }
    op_attention(pass->ops, out, queries, keys, values, options);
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

static void project_heads(const Pass *pass, Tensor out, const Linear *projection, const Norm *norm) {
    op_linear(pass->ops, out, pass->normed, projection, (Epilogue){0});
    if (norm->heads) op_norm(pass->ops, out, out, norm, (Modulation){0});
    if (tensor_present(pass->turns)) op_rope(pass->ops, out, pass->turns, pass->transformer->rope_pairs);
}

static void enter_block(const Pass *pass, const Norm *norm) {
    if (pass->transformer->norms_after)
        op_copy(pass->ops, pass->normed, pass->x);
    else
        op_norm(pass->ops, pass->normed, pass->x, norm, (Modulation){0});
}

static void leave_block(const Pass *pass, Tensor inner, const Linear *projection, const Norm *norm) {
    if (!pass->transformer->norms_after) {
        op_linear(pass->ops, pass->x, inner, projection, (Epilogue){.residual = pass->x});
        return;
    }
    op_linear(pass->ops, pass->normed, inner, projection, (Epilogue){0});
    op_norm(pass->ops, pass->normed, pass->normed, norm, (Modulation){0});
    op_add(pass->ops, pass->x, pass->x, pass->normed, ACTIVATION_NONE);
}

static void run_layer(Pass *pass, int index) {
    const Transformer *transformer = pass->transformer;
    const TransformerLayer *layer = &transformer->layers[index];
    int width = key_width(transformer);

    enter_block(pass, &layer->attention_norm);
    project_heads(pass, tensor_cols(pass->keys_values, 0, width), &layer->key, &layer->key_norm);
    op_linear(pass->ops, tensor_cols(pass->keys_values, width, width), pass->normed, &layer->value, (Epilogue){0});
    if (index == transformer->layer_count - 1) keep_wanted_rows(pass);
    int rows = pass->x.rows;
    project_heads(pass, tensor_rows(pass->queries, 0, rows), &layer->query, &layer->query_norm);
    attend_all(pass, index);
    leave_block(pass, tensor_rows(pass->attended, 0, rows), &layer->output, &layer->attention_norm);

    enter_block(pass, &layer->mlp_norm);
    Epilogue activate = {transformer->activation, .gate = tensor_present(layer->gate.weight) ? &layer->gate : NULL};
    op_linear(pass->ops, tensor_rows(pass->hidden, 0, rows), pass->normed, &layer->up, activate);
    leave_block(pass, tensor_rows(pass->hidden, 0, rows), &layer->down, &layer->mlp_norm);
    if (index == 0) fill_probes(pass);
}

Tensor transformer_run(Ops *ops, const Transformer *transformer, Tensor x, const Sequence *sequences, int count) {
    const TransformerLayer *first = &transformer->layers[0];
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
    op_norm(ops, pass.x, pass.x, &transformer->final_norm, (Modulation){0});

    Tensor *buffers[] = {&pass.normed, &pass.turns, &pass.queries, &pass.keys_values, &pass.attended, &pass.hidden};
    for (int i = 0; i < COUNT_OF(buffers); i++) tensor_free(buffers[i]);
    return pass.x;
}
