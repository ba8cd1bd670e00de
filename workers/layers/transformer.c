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

size_t kv_cache_memory(const Transformer *transformer, int capacity) {
    return sizeof(float) * transformer->layer_count * capacity * 2 * key_width(transformer);
}

KvCache kv_cache_new(Ops *ops, const Transformer *transformer, int capacity) {
    return (KvCache){tensor_new(ops, transformer->layer_count * capacity, 2 * key_width(transformer)), 0, capacity};
}

void kv_cache_free(KvCache *cache) {
    tensor_free(&cache->rows);
    *cache = (KvCache){0};
}

static Tensor cached_rows(const KvCache *cache, int layer, int first, int count) {
    assert(first + count <= cache->capacity);
    return tensor_rows(cache->rows, layer * cache->capacity + first, count);
}

void kv_cache_copy(Ops *ops, KvCache *to, const KvCache *from) {
    for (int layer = 0; layer < from->rows.rows / from->capacity; layer++)
        op_copy(ops, cached_rows(to, layer, 0, from->length), cached_rows(from, layer, 0, from->length));
    to->length = from->length;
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
static Tensor rope_turns(const Pass *pass) {
    int size = pass->transformer->head_size, half = size / 2;
    float *turns = ops_host_alloc(pass->ops, (size_t)pass->x.rows * size, sizeof(float));
    for (int j = 0; turns && j < half; j++) {
        float frequency = 1 / (float)pow(pass->transformer->rope_base, (float)(2 * j) / (float)size), *turn = turns + j;
        for (const Sequence *sequence = pass->sequences; sequence < pass->sequences + pass->count; sequence++)
            for (int row = 0; row < sequence->rows; row++, turn += size) {
                double angle = (float)((sequence->cache ? sequence->cache->length : 0) + row) * frequency;
                turn[0] = (float)cos(angle);
                turn[half] = (float)sin(angle);
            }
    }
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

static void attend(const Pass *pass, int layer) {
    int width = key_width(pass->transformer);
    AttentionOptions options = {pass->transformer->head_size, pass->transformer->causal};
    for (int i = 0, first_key = 0, first_query = 0; i < pass->count; i++) {
        const Sequence *sequence = &pass->sequences[i];
        const KvCache *cache = sequence->cache;
        Tensor seen = tensor_rows(pass->keys_values, first_key, sequence->rows);
        if (cache) {
            op_copy(pass->ops, cached_rows(cache, layer, cache->length, sequence->rows), seen);
            seen = cached_rows(cache, layer, 0, cache->length + sequence->rows);
        }
        int queries = pass->narrowed ? sequence->outputs : sequence->rows;
        op_attention(pass->ops, tensor_rows(pass->attended, first_query, queries),
                     tensor_rows(pass->queries, first_query, queries), tensor_cols(seen, 0, width),
                     tensor_cols(seen, width, width), options);
        first_key += sequence->rows;
        first_query += queries;
    }
}

static void run_layer(Pass *pass, int index) {
    Ops *ops = pass->ops;
    const Transformer *transformer = pass->transformer;
    const TransformerLayer *layer = &transformer->layers[index];
    int width = key_width(transformer);
    bool rotates = tensor_present(pass->turns);

    op_norm(ops, pass->normed, pass->x, &layer->attention_norm, (Modulation){0});
    op_linear(ops, tensor_cols(pass->keys_values, 0, width), pass->normed, &layer->key, (Epilogue){0});
    op_linear(ops, tensor_cols(pass->keys_values, width, width), pass->normed, &layer->value, (Epilogue){0});
    if (rotates) op_rope(ops, tensor_cols(pass->keys_values, 0, width), pass->turns);

    if (index == transformer->layer_count - 1) keep_wanted_rows(pass);
    Tensor x = pass->x, queries = tensor_rows(pass->queries, 0, x.rows), hidden = tensor_rows(pass->hidden, 0, x.rows);
    op_linear(ops, queries, pass->normed, &layer->query, (Epilogue){0});
    if (rotates) op_rope(ops, queries, pass->turns);
    attend(pass, index);
    op_linear(ops, x, tensor_rows(pass->attended, 0, x.rows), &layer->output, (Epilogue){.residual = x});

    op_norm(ops, pass->normed, x, &layer->mlp_norm, (Modulation){0});
    const Linear *gate = tensor_present(layer->gate.weight) ? &layer->gate : NULL;
    op_linear(ops, hidden, pass->normed, &layer->up, (Epilogue){.activation = transformer->activation, .gate = gate});
    op_linear(ops, x, hidden, &layer->down, (Epilogue){.residual = x});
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
    for (int i = 0; i < count; i++)
        if (sequences[i].cache) sequences[i].cache->length += sequences[i].rows;
    op_norm(ops, pass.x, pass.x, &transformer->final_norm, (Modulation){0});

    Tensor *buffers[] = {&pass.normed, &pass.turns, &pass.queries, &pass.keys_values, &pass.attended, &pass.hidden};
    for (int i = 0; i < COUNT_OF(buffers); i++) tensor_free(buffers[i]);
    return pass.x;
}
