#include "workers/engine/sequence.h"

#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

Sequence sequence_new(Ops *ops, const LanguageModel *model) {
    return (Sequence){.model = model, .cache = kv_cache_new(ops, &model->transformer)};
}

void sequence_free(Sequence *sequence) {
    token_ids_clear(&sequence->tokens);
    tensor_free(&sequence->embeddings);
    kv_cache_free(&sequence->cache);
    tensor_free(&sequence->output);
    tensor_free(&sequence->logits);
}

size_t sequence_memory(const Ops *ops, const LanguageModel *model, int tokens, int rows) {
    const Transformer *transformer = &model->transformer;
    return kv_cache_memory(ops, transformer, tokens) + transformer_memory(transformer, min_int(rows, tokens));
}

void sequence_append(Sequence *sequence, const int32_t *ids, int count) {
    token_ids_append(&sequence->tokens, ids, count);
}

void sequence_append_token(Sequence *sequence, int32_t id) {
    token_ids_add(&sequence->tokens, id);
}

void sequence_append_embeddings(Sequence *sequence, Tensor embeddings) {
    tensor_append_rows(sequence->cache.ops, &sequence->embeddings, embeddings);
    for (int row = 0; row < embeddings.rows; row++) token_ids_add(&sequence->tokens, UNNAMED_TOKEN);
}

// Each hash covers its row and all the rows before it.
static void name_placeholders(Ops *ops, int32_t *tokens, int count, Tensor embeddings) {
    float *values = ops_host_alloc(ops, (size_t)embeddings.rows * embeddings.cols, sizeof(float));
    if (!values) return;
    tensor_download(ops, embeddings, values);
    uint64_t hash = 0;
    const float *row = values;
    for (int32_t *token = tokens; token < tokens + count; token++) {
        if (*token != PLACEHOLDER_TOKEN) continue;
        hash = XXH3_64bits_withSeed(row, sizeof(float) * embeddings.cols, hash);
        *token = UNNAMED_TOKEN - 1 - (int32_t)(hash % INT32_MAX);
        row += embeddings.cols;
    }
    free(values);
}

void sequence_append_prompt(Sequence *sequence, const TokenIds *ids, Tensor embeddings) {
    TokenIds *tokens = &sequence->tokens;
    int first = tokens->count;
    if (ids) sequence_append(sequence, ids->ids, ids->count);
    for (int row = 0; !ids && row < embeddings.rows; row++) token_ids_add(tokens, PLACEHOLDER_TOKEN);
    if (embeddings.rows == 0) return;
    tensor_append_rows(sequence->cache.ops, &sequence->embeddings, embeddings);
    name_placeholders(sequence->cache.ops, tokens->ids + first, tokens->count - first, embeddings);
}

void sequence_truncate(Sequence *sequence, int count) {
    sequence->tokens.count = count;
    kv_cache_truncate(&sequence->cache, count);
}

static int count_pending_embeddings(const Sequence *sequence) {
    int count = 0;
    for (int i = sequence->cache.length; i < sequence->tokens.count; i++)
        if (sequence->tokens.ids[i] < 0) count++;
    return count;
}

// Fills `out` with the embeddings of the first pending tokens, a run of one kind at a time. `ids` has those tokens.
static void embed(const Sequence *sequence, Tensor out, Tensor ids) {
    Ops *ops = sequence->cache.ops;
    const Adapter *callers = ops_adapter(ops);
    ops_set_adapter(ops, sequence->cache.adapter);
    const int32_t *tokens = sequence->tokens.ids + sequence->cache.length;
    int next_embedding = sequence->embeddings.rows - count_pending_embeddings(sequence);
    for (int first = 0, end = 0; first < out.rows; first = end) {
        bool has_embedding = tokens[first] < 0;
        while (end < out.rows && (tokens[end] < 0) == has_embedding) end++;
        Tensor rows = tensor_rows(out, first, end - first);
        if (has_embedding) {
            op_copy(ops, rows, tensor_rows(sequence->embeddings, next_embedding, rows.rows));
            next_embedding += rows.rows;
        } else {
            op_gather(ops, rows, sequence->model->embeddings, tensor_rows(ids, first, rows.rows));
        }
    }
    ops_set_adapter(ops, callers);
}

// The embeddings of a batch's tokens, [rows, width].
static Tensor embed_batch(Sequence *const *sequences, const BatchEntry *batch, int count) {
    Ops *ops = sequences[0]->cache.ops;
    int rows = 0;
    for (int i = 0; i < count; i++) rows += batch[i].rows;
    int32_t *tokens = ops_host_alloc(ops, (size_t)rows, sizeof(int32_t));
    for (int i = 0, row = 0; tokens && i < count; row += batch[i++].rows)
        memcpy(tokens + row, sequences[i]->tokens.ids + sequences[i]->cache.length, sizeof(int32_t) * batch[i].rows);
    OWNED Tensor ids = tensor_indices(ops, tokens, rows);
    free(tokens);
    Tensor x = tensor_new(ops, rows, sequences[0]->model->embeddings.cols);
    ops_begin_group(ops);
    for (int i = 0, row = 0; i < count; row += batch[i++].rows)
        embed(sequences[i], tensor_rows(x, row, batch[i].rows), tensor_rows(ids, row, batch[i].rows));
    ops_end_group(ops);
    return x;
}

Tensor sequences_forward(Sequence *const *sequences, BatchEntry *batch, int count) {
    Ops *ops = sequences[0]->cache.ops;
    const LanguageModel *model = sequences[0]->model;
    OWNED Tensor x = embed_batch(sequences, batch, count);
    BatchAdapters adapters = {0};
    for (int i = 0; i < count; i++) {
        Sequence *sequence = sequences[i];
        batch[i].pages = kv_cache_reserve(&sequence->cache, batch[i].rows).pages;
        batch[i].cached = sequence->cache.length;
        batch[i].adapter = sequence->cache.adapter;
        batch[i].positions.first = sequence_position(sequence);
        batch[i].positions.grid_side = sequence->grid_side;
        batch_adapters_add(&adapters, batch[i].adapter, batch[i].rows);
    }
    if (tensor_present(model->input_projection.weight))
        tensor_replace(&x, linear_apply_to_batch(ops, x, &model->input_projection, &adapters));

    Tensor outputs = transformer_forward(ops, &model->transformer, x, batch, count);

    ops_begin_group(ops);
    for (int i = 0, end = 0; i < count && !ops_failed(ops); i++) {
        Sequence *sequence = sequences[i];
        sequence->cache.length += batch[i].rows;
        end += batch[i].outputs;
        tensor_free(&sequence->output);
        if (sequence_pending(sequence) > 0) continue;
        tensor_free(&sequence->embeddings);
        if (batch[i].outputs > 0) sequence->output = tensor_copy(ops, tensor_rows(outputs, end - 1, 1));
    }
    ops_end_group(ops);
    return outputs;
}
