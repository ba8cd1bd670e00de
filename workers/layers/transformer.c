#include "workers/layers/transformer.h"

#include <assert.h>
#include <stdlib.h>

// One forward pass. In the last layer all the tensors but `kv` are cut down to the rows whose outputs are wanted.
typedef struct {
    Ops *ops;
    const Transformer *transformer;
    const BatchEntry *batch;
    int count;
    PagedSequence *sequences; // [count]: each entry's rows of `kv` and of `queries`, and its pages
    BatchAdapters adapters;   // of the rows of `x`
    Tensor x;                 // [rows, width], the residual stream
    Tensor normed;            // [rows, width]
    Tensor rope;              // [rows, head_size], or absent
    Tensor queries, attended; // [rows, heads * head_size]
    Tensor kv;                // [rows, 2 * kv_heads * head_size]: keys, then values
    Tensor hidden;            // [rows, hidden]
    bool wants_all_rows, is_traced;
} Pass;

size_t transformer_memory(const Transformer *transformer, int rows) {
    const TransformerLayer *layer = transformer->layers;
    int widths = 3 * layer->query.weight.cols + 2 * layer->query.weight.rows + 2 * transformer_kv_width(transformer);
    return sizeof(float) * rows * (widths + layer->up.weight.rows);
}

void layer_trace_free(LayerTrace *trace) {
    tensor_free(&trace->queries);
    tensor_free(&trace->keys);
    tensor_free(&trace->outputs);
}

Tensor transformer_rope_table(Ops *ops, const Transformer *transformer, const BatchEntry *batch, int count) {
    if (transformer->rope.base == 0) return (Tensor){0};
    int head_size = transformer->head_size, rows = 0;
    for (int i = 0; i < count; i++) rows += batch[i].rows;
    float *values = ops_host_alloc(ops, (size_t)rows * head_size, sizeof(float)), *next = values;
    for (int i = 0; values && i < count; i++) {
        rope_table(next, &transformer->rope, head_size, batch[i].positions, batch[i].rows);
        next += (size_t)batch[i].rows * head_size;
    }
    Tensor table = tensor_upload(ops, values, DTYPE_F32, rows, head_size);
    free(values);
    return table;
}

static void select_output_rows(const Pass *pass, Tensor *tensor, int outputs) {
    Tensor selected = tensor_new_typed(pass->ops, tensor->type, outputs, tensor->cols);
    int from = 0, to = 0;
    for (const BatchEntry *entry = pass->batch; entry < pass->batch + pass->count; entry++) {
        Tensor all = tensor_rows(*tensor, from, entry->rows), out = tensor_rows(selected, to, entry->outputs);
        assert(!pass->transformer->causal || !tensor_present(entry->output_rows));
        if (tensor_present(entry->output_rows))
            op_gather(pass->ops, out, all, entry->output_rows);
        else
            op_copy(pass->ops, out, tensor_rows(all, all.rows - out.rows, out.rows));
        from += entry->rows;
        to += entry->outputs;
    }
    tensor_replace(tensor, selected);
}

static void set_adapters(Pass *pass) {
    if (!pass->batch->pages) return;
    pass->adapters.count = 0;
    for (int i = 0; i < pass->count; i++)
        batch_adapters_add(&pass->adapters, pass->batch[i].adapter, pass->sequences[i].queries);
    ops_set_batch_adapters(pass->ops, &pass->adapters);
}

static void keep_output_rows(Pass *pass) {
    int outputs = 0;
    for (int i = 0; i < pass->count; i++) {
        pass->sequences[i].queries = pass->batch[i].outputs;
        outputs += pass->batch[i].outputs;
    }
    set_adapters(pass);
    ops_begin_group(pass->ops);
    select_output_rows(pass, &pass->x, outputs);
    select_output_rows(pass, &pass->normed, outputs);
    if (tensor_present(pass->rope)) select_output_rows(pass, &pass->rope, outputs);
    ops_end_group(pass->ops);
    pass->queries = tensor_rows(pass->queries, 0, outputs);
    pass->attended = tensor_rows(pass->attended, 0, outputs);
    pass->hidden = tensor_rows(pass->hidden, 0, outputs);
}

static void pre_norm(const Pass *pass, const Norm *norm) {
    if (tensor_present(norm->weight))
        op_norm(pass->ops, pass->normed, pass->x, norm, (Modulation){0});
    else
        op_copy(pass->ops, pass->normed, pass->x);
}

static Tensor keys_of(const Pass *pass) {
    return tensor_cols(pass->kv, 0, transformer_kv_width(pass->transformer));
}

static HeadTransform qk_norm_and_rope(const Pass *pass, const Norm *norm) {
    return (HeadTransform){norm->heads ? norm : NULL, tensor_rows(pass->rope, 0, pass->rope.rows),
                           pass->transformer->rope.pairs};
}

// Norm and QKV. Returns what attention has yet to do to the keys.
static HeadTransform project_qkv(Pass *pass, const TransformerLayer *layer, bool drops_rows) {
    Ops *ops = pass->ops;
    Tensor keys = keys_of(pass), values = tensor_cols(pass->kv, keys.cols, keys.cols);
    Projection kvq[] = {{keys, &layer->key}, {values, &layer->value}, {pass->queries, &layer->query}};
    HeadTransform of_keys = qk_norm_and_rope(pass, &layer->key_norm);
    if (!drops_rows && tensor_present(layer->attention_norm.weight)) {
        op_norm_project(ops, pass->x, (PreNorm){&layer->attention_norm, pass->normed}, kvq, 3);
        return of_keys;
    }
    pre_norm(pass, &layer->attention_norm);
    op_project(ops, pass->normed, kvq, drops_rows ? 2 : 3);
    if (!drops_rows) return of_keys;

    // The last layer needs keys and values for every row, but queries only for the wanted ones.
    op_transform_heads(ops, keys, of_keys);
    keep_output_rows(pass);
    op_linear(ops, pass->queries, pass->normed, &layer->query, (Epilogue){0});
    return (HeadTransform){0};
}

static void attend(const Pass *pass, int layer, HeadTransform of_queries, HeadTransform of_keys) {
    const Transformer *transformer = pass->transformer;
    if (!pass->batch->pages || (layer == 0 && pass->is_traced)) {
        op_transform_heads(pass->ops, keys_of(pass), of_keys);
        op_transform_heads(pass->ops, pass->queries, of_queries);
        of_queries = of_keys = (HeadTransform){0};
    }
    if (pass->batch->pages) {
        PagedOptions options = {
            layer, transformer->head_size, transformer->score_scale, transformer->window, of_queries, of_keys};
        op_paged_attention(pass->ops, pass->attended, pass->queries, pass->kv, pass->sequences, pass->count, options);
        return;
    }
    int width = transformer_kv_width(transformer), query = 0, key = 0;
    for (int i = 0; i < pass->count; i++) {
        PagedSequence rows = pass->sequences[i];
        Tensor kv = tensor_rows(pass->kv, key, rows.keys - pass->batch[i].padding);
        op_attention(pass->ops, tensor_rows(pass->attended, query, rows.queries),
                     tensor_rows(pass->queries, query, rows.queries), tensor_cols(kv, 0, width),
                     tensor_cols(kv, width, width),
                     (AttentionOptions){.head_size = transformer->head_size,
                                        .causal = rows.causal,
                                        .scale = transformer->score_scale,
                                        .bias = pass->batch[i].bias});
        query += rows.queries;
        key += rows.keys;
    }
}

// x += scale * projection(input), or x += norm(projection(input)).
static void add_residual(const Pass *pass, Tensor input, const Linear *projection, const Norm *norm, Tensor scale) {
    if (!tensor_present(norm->weight)) {
        op_linear(pass->ops, pass->x, input, projection, (Epilogue){.scale = scale, .residual = pass->x});
        return;
    }
    op_linear(pass->ops, pass->normed, input, projection, (Epilogue){0});
    op_norm(pass->ops, pass->normed, pass->normed, norm, (Modulation){0});
    op_add(pass->ops, pass->x, pass->x, pass->normed, ACTIVATION_NONE);
}

static void run_layer(Pass *pass, int index) {
    Ops *ops = pass->ops;
    const TransformerLayer *layer = &pass->transformer->layers[index];
    bool is_last = index == pass->transformer->layer_count - 1;

    // Norm, QKV, attention, which also adds to the KV cache, and its residual.
    HeadTransform of_keys = project_qkv(pass, layer, is_last && !pass->wants_all_rows);
    attend(pass, index, qk_norm_and_rope(pass, &layer->query_norm), of_keys);
    add_residual(pass, pass->attended, &layer->output, &layer->attention_out_norm, layer->attention_scale);

    // Norm, MLP and its residual. With a gate and SiLU this is SwiGLU.
    Epilogue mlp = {pass->transformer->activation, .gate = tensor_present(layer->gate.weight) ? &layer->gate : NULL};
    if (tensor_present(layer->mlp_norm.weight))
        op_norm_linear(ops, pass->hidden, pass->x, (PreNorm){&layer->mlp_norm, pass->normed}, &layer->up, mlp);
    else
        op_linear(ops, pass->hidden, pass->x, &layer->up, mlp);
    add_residual(pass, pass->hidden, &layer->down, &layer->mlp_out_norm, layer->mlp_scale);
}

static void copy_traces(const Pass *pass) {
    Tensor keys = keys_of(pass);
    int query = 0, key = 0;
    for (int i = 0; i < pass->count; i++) {
        PagedSequence rows = pass->sequences[i];
        if (pass->batch[i].trace)
            *pass->batch[i].trace = (LayerTrace){
                .queries = tensor_copy(pass->ops, tensor_rows(pass->queries, query, rows.queries)),
                .keys = tensor_copy(pass->ops, tensor_rows(keys, key, rows.keys)),
                .outputs = tensor_copy(pass->ops, tensor_rows(pass->x, query, rows.queries)),
            };
        query += rows.queries;
        key += rows.keys;
    }
}

// The final norm, into a tensor that the caller can own.
static Tensor take_outputs(Pass *pass) {
    const Norm *norm = &pass->transformer->final_norm;
    if (!tensor_present(norm->weight)) return pass->wants_all_rows ? tensor_copy(pass->ops, pass->x) : pass->x;
    Tensor outputs = pass->wants_all_rows ? tensor_new(pass->ops, pass->x.rows, pass->x.cols) : pass->x;
    op_norm(pass->ops, outputs, pass->x, norm, (Modulation){0});
    return outputs;
}

Tensor transformer_forward(Ops *ops, const Transformer *transformer, Tensor x, const BatchEntry *batch, int count) {
    const TransformerLayer *first = transformer->layers;
    DType gemm_input = ops_gemm_input_type(ops);
    bool has_out_norms = tensor_present(first->attention_out_norm.weight) || tensor_present(first->mlp_out_norm.weight);
    OWNED Tensor queries = tensor_new(ops, x.rows, first->query.weight.rows);
    OWNED Tensor attended = tensor_new_typed(ops, gemm_input, x.rows, first->query.weight.rows);
    OWNED Tensor kv = tensor_new(ops, x.rows, 2 * transformer_kv_width(transformer));
    OWNED Tensor hidden = tensor_new_typed(ops, gemm_input, x.rows, first->up.weight.rows);
    Pass pass = {
        .ops = ops,
        .transformer = transformer,
        .batch = batch,
        .count = count,
        .sequences = must_alloc(sizeof(PagedSequence) * count),
        .x = tensor_rows(x, 0, x.rows),
        .normed = tensor_new_typed(ops, has_out_norms ? DTYPE_F32 : gemm_input, x.rows, x.cols),
        .rope = transformer_rope_table(ops, transformer, batch, count),
        .queries = queries,
        .attended = attended,
        .kv = kv,
        .hidden = hidden,
        .wants_all_rows = true,
    };
    for (int i = 0; i < count; i++) {
        pass.sequences[i] = (PagedSequence){batch[i].pages, batch[i].cached, batch[i].rows, batch[i].rows,
                                            .causal = transformer->causal && !batch[i].is_bidirectional};
        if (batch[i].outputs < batch[i].rows || tensor_present(batch[i].output_rows)) pass.wants_all_rows = false;
        if (batch[i].trace) pass.is_traced = true;
    }
    set_adapters(&pass);

    for (int layer = 0; layer < transformer->layer_count; layer++) {
        run_layer(&pass, layer);
        if (layer == 0) copy_traces(&pass);
    }
    Tensor outputs = take_outputs(&pass);

    ops_set_batch_adapters(ops, NULL);
    free(pass.sequences);
    tensor_free(&pass.normed);
    tensor_free(&pass.rope);
    return outputs;
}

Tensor transformer_encode(Ops *ops, const Transformer *transformer, Tensor x) {
    return transformer_forward(ops, transformer, x, &(BatchEntry){.rows = x.rows, .outputs = x.rows}, 1);
}
