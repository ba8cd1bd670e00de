// Implements ops.h: checks each operation's contract once for all backends, counts its FLOP, and calls the backend.
#include "workers/kernels/ops.h"

#include <assert.h>
#include <stdlib.h>

#include "workers/kernels/dispatch/adapters.h"

void ops_close(Ops **ops) {
    if (*ops) (*ops)->backend->close(*ops);
    *ops = NULL;
}

bool ops_is_on_gpu(const Ops *ops) {
    return ops->is_on_gpu;
}

void ops_trim(Ops *ops) {
    ops->backend->trim(ops);
}

void ops_evict_weights(Ops *ops) {
    if (ops->backend->evict_weights) ops->backend->evict_weights(ops);
}

bool ops_failed(const Ops *ops) {
    return ops->error.kind != ERROR_NONE;
}

void *ops_host_alloc(Ops *ops, size_t count, size_t size) {
    if (ops_failed(ops)) return NULL;
    void *block = calloc(count ? count : 1, size);
    if (!block) error_out_of_memory(&ops->error, "a buffer", count * size);
    return block;
}

bool ops_wait(Ops *ops) {
    if (ops->backend->wait) ops->backend->wait(ops);
    return !ops_failed(ops);
}

bool ops_finish(Ops *ops, Error *error) {
    if (ops_wait(ops)) return true;
    if (error->kind == ERROR_NONE) *error = ops->error;
    ops->error = (Error){0};
    return false;
}

void ops_keep_f32(Ops *ops, bool keeps) {
    ops->keeps_f32 = keeps;
}

void ops_prefer_gemv(Ops *ops, bool prefers) {
    ops->prefers_gemv = prefers;
}

void ops_set_prefill(Ops *ops, bool is_prefill) {
    ops->is_prefill = is_prefill;
}

DType ops_cache_type(const Ops *ops) {
    return ops->precision == PRECISION_F32 || ops->keeps_f32 ? DTYPE_F32 : DTYPE_BF16;
}

DType ops_gemm_input_type(const Ops *ops) {
    return ops->backend->takes_bf16_inputs && ops->precision == PRECISION_BF16 ? ops_cache_type(ops) : DTYPE_F32;
}

void ops_begin_group(Ops *ops) {
    assert(!ops->is_in_group);
    ops->is_in_group = true;
    ops->groups++;
}

void ops_end_group(Ops *ops) {
    ops->is_in_group = false;
}

double ops_flops(const Ops *ops) {
    return ops->flops;
}

double ops_peak_gflops(Ops *ops, bool int8, double seconds) {
    return ops->backend->peak_gflops ? ops->backend->peak_gflops(ops, int8, seconds) : 0;
}

double ops_peak_bandwidth(Ops *ops, const void *bytes, size_t size) {
    return ops->backend->peak_bandwidth ? ops->backend->peak_bandwidth(ops, bytes, size) : 0;
}

static bool is_f32(Tensor tensor, int rows, int cols) {
    return tensor.type == DTYPE_F32 && tensor.rows == rows && tensor.cols == cols;
}

static bool absent_or_like(Tensor tensor, Tensor out) {
    return !tensor_present(tensor) || is_f32(tensor, out.rows, out.cols);
}

static bool absent_or_row(Tensor tensor, int cols) {
    return !tensor_present(tensor) || (dtype_is_float(tensor.type) && tensor.rows == 1 && tensor.cols == cols);
}

static bool holds_floats(Tensor tensor) {
    return dtype_is_float(tensor.type) || (tensor.packing.mode && tensor.packing.mode != PACKING_BLOCKS);
}

static bool linear_fits(const Linear *linear, int inputs, int outputs) {
    return (holds_floats(linear->weight) || linear->weight.packing.mode) && linear->weight.rows == outputs &&
           linear->weight.cols == inputs && absent_or_row(linear->bias, outputs);
}

static bool is_index_column(Tensor indices, int rows) {
    return indices.type == DTYPE_I32 && indices.rows == rows && indices.cols == 1;
}

static bool should_run(const Ops *ops, Tensor out) {
    assert(out.type == DTYPE_F32);
    return out.rows > 0 && !ops_failed(ops);
}

static bool is_gemm_input(const Ops *ops, Tensor tensor) {
    return tensor.type == DTYPE_F32 || tensor.type == ops_gemm_input_type(ops);
}

// As should_run, for an operation that can write the input of a GEMM.
static bool should_write(const Ops *ops, Tensor out) {
    assert(is_gemm_input(ops, out));
    return out.rows > 0 && !ops_failed(ops);
}

// Lets the host run other work. A GPU never yields: its steps are short, and yielding would split its graphs.
static void yield(Ops *ops) {
    if (!ops->host.yield || ops->is_on_gpu) return;
    bool keeps_f32 = ops->keeps_f32;
    const Adapter *adapter = ops->adapter;
    const BatchAdapters *batch_adapters = ops->batch_adapters;
    double flops = ops->flops;
    ops->keeps_f32 = false;
    ops->adapter = NULL;
    ops->batch_adapters = NULL;
    ops->host.yield(ops->host.context);
    ops->keeps_f32 = keeps_f32;
    ops->adapter = adapter;
    ops->batch_adapters = batch_adapters;
    ops->flops = flops;
}

// These two check their operation's contract, and return its FLOP.
static double check_linear(const Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue) {
    assert(is_gemm_input(ops, x) && x.rows == out.rows && linear_fits(linear, x.cols, out.cols));
    assert(!epilogue.gate || linear_fits(epilogue.gate, x.cols, out.cols));
    assert((absent_or_like(epilogue.scale, out) || is_f32(epilogue.scale, 1, out.cols)) &&
           absent_or_like(epilogue.residual, out));
    return (epilogue.gate ? 4.0 : 2.0) * out.rows * out.cols * x.cols;
}

static double check_projections(Tensor x, const Projection *projections, int count) {
    assert(count > 0 && count <= MAX_PROJECTIONS);
    double flops = 0;
    for (const Projection *each = projections; each < projections + count; each++) {
        assert(is_f32(each->out, x.rows, each->out.cols) && linear_fits(each->linear, x.cols, each->out.cols));
        flops += 2.0 * x.rows * each->out.cols * x.cols;
    }
    return flops;
}

void op_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue) {
    double flops = check_linear(ops, out, x, linear, epilogue);
    if (!should_write(ops, out)) return;
    ops->flops += flops;
    yield(ops);
    if (has_adapters(ops))
        linear_with_adapters(ops, out, x, linear, epilogue);
    else
        ops->backend->linear(ops, out, x, linear, epilogue, NULL);
}

void op_project(Ops *ops, Tensor x, const Projection *projections, int count) {
    double flops = check_projections(x, projections, count);
    if (!should_write(ops, x)) return;
    ops->flops += flops;
    yield(ops);
    if (has_adapters(ops))
        project_with_adapters(ops, x, projections, count);
    else
        ops->backend->project(ops, x, projections, count, NULL);
}

// LoRA's own products need the normed rows.
static bool may_fuse_norm(const Ops *ops, Tensor x, const Norm *norm) {
    assert(!norm->heads && absent_or_row(norm->weight, x.cols) && absent_or_row(norm->bias, x.cols));
    return should_run(ops, x) && !ops->is_prefill && !has_adapters(ops);
}

void op_norm_linear(Ops *ops, Tensor out, Tensor x, PreNorm pre_norm, const Linear *linear, Epilogue epilogue) {
    if (ops->backend->norm_linear && may_fuse_norm(ops, x, pre_norm.norm) && should_write(ops, out)) {
        double flops = check_linear(ops, out, x, linear, epilogue);
        if (ops->backend->norm_linear(ops, out, x, pre_norm.norm, linear, epilogue)) {
            ops->flops += flops;
            return;
        }
    }
    op_norm(ops, pre_norm.scratch, x, pre_norm.norm, (Modulation){0});
    op_linear(ops, out, pre_norm.scratch, linear, epilogue);
}

void op_norm_project(Ops *ops, Tensor x, PreNorm pre_norm, const Projection *projections, int count) {
    if (ops->backend->norm_project && may_fuse_norm(ops, x, pre_norm.norm)) {
        double flops = check_projections(x, projections, count);
        if (ops->backend->norm_project(ops, x, pre_norm.norm, projections, count)) {
            ops->flops += flops;
            return;
        }
    }
    op_norm(ops, pre_norm.scratch, x, pre_norm.norm, (Modulation){0});
    op_project(ops, pre_norm.scratch, projections, count);
}

void op_quantise(Ops *ops, Tensor out, Tensor weight, int bits, ChannelScales scales) {
    assert(holds_floats(weight) && weight.cols <= MAX_PACKED_COLS && (bits == 8 || bits == 4));
    assert(out.type == DTYPE_U8 && out.rows == ceil_div(weight.rows, QUANT_BLOCK_ROWS) &&
           (size_t)out.cols == quant_block_bytes(weight.cols, bits));
    if (out.rows > 0 && !ops_failed(ops)) ops->backend->quantise(ops, out, weight, bits, scales);
}

static bool suits_groups(const Norm *norm, int groups, Tensor x) {
    return absent_or_row(norm->weight, x.cols) && absent_or_row(norm->bias, x.cols) && x.cols % groups == 0 &&
           !norm->rms;
}

void op_conv(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options) {
    ConvMode mode = options.mode;
    assert(is_f32(x, options.height * options.width, x.cols) && linear_fits(filter, 9 * x.cols, out.cols));
    assert(!filter->weight.packing.mode);
    assert(out.rows == (mode == CONV_SAME ? x.rows : mode == CONV_DOUBLE ? 4 * x.rows : x.rows / 4));
    assert(mode != CONV_HALVE || (options.height % 2 == 0 && options.width % 2 == 0));
    assert(absent_or_like(options.residual, out) && (mode == CONV_SAME || !tensor_present(options.residual)));
    assert(!options.norm || (mode == CONV_SAME && suits_groups(options.norm, options.groups, x)));
    if (!should_run(ops, out)) return;
    ops->flops += (mode == CONV_DOUBLE ? 8.0 : 18.0) * out.rows * out.cols * x.cols;
    yield(ops);
    Linear own = adapted_filter(ops, filter);
    Norm norm = options.norm ? adapted_norm(ops, options.norm) : (Norm){0};
    if (options.norm) options.norm = &norm;
    ops->backend->conv(ops, out, x, &own, options);
}

void op_unfold(Ops *ops, Tensor out, Tensor x, Taps taps) {
    assert(x.type == DTYPE_F32 && out.cols == x.cols * taps.count);
    assert(out.rows == 0 || (out.rows - 1) * taps.stride + (taps.count - 1) * taps.dilation < x.rows);
    if (should_run(ops, out)) ops->backend->unfold(ops, out, x, taps);
}

void op_filter_channels(Ops *ops, Tensor out, Tensor x, const Linear *filter) {
    assert(is_f32(x, out.rows + filter->weight.cols - 1, out.cols) &&
           linear_fits(filter, filter->weight.cols, out.cols));
    Linear own = adapted_filter(ops, filter);
    if (should_run(ops, out)) ops->backend->filter_channels(ops, out, x, &own);
}

void op_snake(Ops *ops, Tensor out, Tensor x, const Snake *snake) {
    assert(is_f32(x, out.rows, out.cols) && absent_or_row(snake->alpha, x.cols) && absent_or_row(snake->beta, x.cols));
    Snake own = {adapted(ops, snake->alpha), adapted(ops, snake->beta)};
    if (should_run(ops, out)) ops->backend->snake(ops, out, x, &own);
}

static bool suits_heads(Tensor parameters, const Norm *norm, Tensor x) {
    if (!norm->heads || !tensor_present(parameters)) return absent_or_row(parameters, x.cols);
    return parameters.cols * norm->heads == x.cols && parameters.rows == norm->weight.rows &&
           norm->heads % parameters.rows == 0;
}

void op_norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, Modulation modulation) {
    assert(is_f32(x, out.rows, out.cols) && suits_heads(norm->weight, norm, x) && suits_heads(norm->bias, norm, x));
    assert(!norm->heads || !tensor_present(modulation.shift));
    assert(absent_or_like(modulation.shift, out) && absent_or_like(modulation.scale, out));
    assert(tensor_present(modulation.shift) == tensor_present(modulation.scale));
    if (should_write(ops, out)) norm_with_adapters(ops, out, x, norm, modulation);
}

void op_group_norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, int groups, Activation activation) {
    assert(is_f32(x, out.rows, out.cols) && suits_groups(norm, groups, x));
    Norm own = adapted_norm(ops, norm);
    if (should_run(ops, out)) ops->backend->group_norm(ops, out, x, &own, groups, activation);
}

// How many pairs of a query and a visible key one head has.
static double attended_pairs(int queries, int keys, bool causal, int window) {
    if (!window) return queries * (causal ? keys - (queries - 1) / 2.0 : keys);
    double pairs = 0;
    for (int end = keys - queries + 1; end <= keys; end++) pairs += min_int(end, window);
    return pairs;
}

void op_attention(Ops *ops, Tensor out, Tensor q, Tensor k, Tensor v, AttentionOptions options) {
    int size = options.head_size, keys = k.rows;
    assert(is_f32(q, out.rows, out.cols) && k.type == DTYPE_F32 && is_f32(v, keys, k.cols));
    assert(k.cols % size == 0 && q.cols % k.cols == 0 && keys >= (options.causal ? q.rows : 1));
    assert(!tensor_present(options.bias) || is_f32(options.bias, q.rows, keys * (q.cols / size)));
    if (!should_write(ops, out)) return;
    ops->flops += 4.0 * q.cols * attended_pairs(q.rows, keys, options.causal, 0);
    yield(ops);
    ops->backend->attention(ops, out, q, k, v, options);
}

static bool has_pages(const Ops *ops, const PagedSequence *sequence, int layer_rows, PagedOptions options) {
    DType type = ops_cache_type(ops);
    int cols = KV_PAGE_TOKENS * options.head_size;
    size_t stride = cols * dtype_size(type);
    const Tensor *end = sequence->pages + ceil_div(sequence->cached + sequence->keys, KV_PAGE_TOKENS);
    for (const Tensor *page = sequence->pages; page < end; page++)
        if (page->type != type || page->cols != cols || page->stride != stride ||
            page->rows < (options.layer + 1) * layer_rows)
            return false;
    return true;
}

void op_transform_heads(Ops *ops, Tensor x, HeadTransform transform) {
    if (transform.norm) op_norm(ops, x, x, transform.norm, (Modulation){0});
    if (tensor_present(transform.cos_sin)) op_rope(ops, x, transform.cos_sin, transform.pairs);
}

// Applies the transform if the backend cannot. Returns what is left for it to do.
static HeadTransform transform_or_defer(Ops *ops, Tensor x, HeadTransform transform, int head_size) {
    const Norm *norm = transform.norm;
    assert(!norm || (norm->heads * head_size == x.cols && suits_heads(norm->weight, norm, x) &&
                     suits_heads(norm->bias, norm, x)));
    assert(!tensor_present(transform.cos_sin) || (is_f32(transform.cos_sin, x.rows, head_size) && head_size % 2 == 0));
    if (ops->backend->transforms_heads && !ops->is_prefill && !adapters_change_norm(ops, norm)) return transform;
    op_transform_heads(ops, x, transform);
    return (HeadTransform){0};
}

void op_paged_attention(Ops *ops, Tensor out, Tensor q, Tensor kv, const PagedSequence *sequences, int count,
                        PagedOptions options) {
    if (ops_failed(ops)) return; // the pages may be missing
    assert(is_f32(q, out.rows, out.cols) && is_gemm_input(ops, out) && kv.type == DTYPE_F32);
    assert(kv.cols % (2 * options.head_size) == 0 && q.cols % (kv.cols / 2) == 0);
    int queries = 0, keys = 0;
    for (const PagedSequence *sequence = sequences; sequence < sequences + count; sequence++) {
        int length = sequence->cached + sequence->keys;
        assert(has_pages(ops, sequence, kv.cols / options.head_size, options));
        assert(length >= (sequence->causal || options.window ? sequence->queries : min_int(sequence->queries, 1)));
        ops->flops += 4.0 * q.cols * attended_pairs(sequence->queries, length, sequence->causal, options.window);
        queries += sequence->queries;
        keys += sequence->keys;
    }
    assert(queries <= q.rows && keys <= kv.rows);
    options.keys = transform_or_defer(ops, tensor_cols(kv, 0, kv.cols / 2), options.keys, options.head_size);
    options.queries = transform_or_defer(ops, q, options.queries, options.head_size);
    if ((queries == 0 && keys == 0) || ops_failed(ops)) return;
    yield(ops);
    ops->backend->paged_attention(ops, tensor_rows(out, 0, queries), tensor_rows(q, 0, queries),
                                  tensor_rows(kv, 0, keys), sequences, count, options);
}

void op_rope(Ops *ops, Tensor x, Tensor cos_sin, RopePairs pairs) {
    assert(is_f32(cos_sin, x.rows, cos_sin.cols) && cos_sin.cols % 2 == 0 && x.cols % cos_sin.cols == 0);
    if (should_run(ops, x)) ops->backend->rope(ops, x, cos_sin, pairs);
}

void op_duplicate(Ops *ops, Tensor out, Tensor x) {
    assert(out.type == x.type && out.rows == x.rows && out.cols == x.cols);
    if (out.rows > 0 && !ops_failed(ops)) ops->backend->duplicate(ops, out, x);
}

void op_transpose(Ops *ops, Tensor out, Tensor x) {
    assert((out.type == DTYPE_F32 || out.type == DTYPE_BF16) && out.rows == x.cols && out.cols == x.rows);
    if (should_run(ops, x)) ops->backend->transpose(ops, out, x);
}

static void axpy(Ops *ops, Tensor out, Tensor a, Tensor b, float factor, Activation activation) {
    assert(absent_or_like(a, out) && holds_floats(b) && b.cols == out.cols);
    assert(b.rows == out.rows || b.rows == 1);
    if (should_write(ops, out)) ops->backend->axpy(ops, out, adapted(ops, a), adapted(ops, b), factor, activation);
}

void op_copy(Ops *ops, Tensor out, Tensor x) {
    axpy(ops, out, (Tensor){0}, x, 1, ACTIVATION_NONE);
}

void op_scale(Ops *ops, Tensor out, Tensor x, float factor) {
    axpy(ops, out, (Tensor){0}, x, factor, ACTIVATION_NONE);
}

void op_add(Ops *ops, Tensor out, Tensor a, Tensor b, Activation activation) {
    axpy(ops, out, a, b, 1, activation);
}

void op_axpy(Ops *ops, Tensor out, Tensor a, Tensor b, float factor) {
    axpy(ops, out, a, b, factor, ACTIVATION_NONE);
}

void op_gather(Ops *ops, Tensor out, Tensor table, Tensor indices) {
    assert(is_index_column(indices, out.rows) && holds_floats(table) && table.cols == out.cols);
    if (should_write(ops, out)) ops->backend->gather(ops, out, adapted(ops, table), indices);
}

void op_scatter(Ops *ops, Tensor table, Tensor x, Tensor indices) {
    assert(is_index_column(indices, x.rows) && is_f32(table, table.rows, x.cols));
    if (should_run(ops, x)) ops->backend->scatter(ops, table, x, indices);
}

void op_nearest(Ops *ops, Tensor indices, Tensor x, Tensor table) {
    assert(is_index_column(indices, x.rows) && dtype_is_float(table.type) && table.cols == x.cols);
    if (!should_run(ops, x)) return;
    ops->flops += 2.0 * x.rows * x.cols * table.rows;
    ops->backend->nearest(ops, indices, x, adapted(ops, table));
}

void op_resample(Ops *ops, Tensor out, Tensor table, int side, int height, int width) {
    assert(dtype_is_float(table.type) && table.rows == side * side && is_f32(out, height * width, table.cols));
    if (should_run(ops, out)) ops->backend->resample(ops, out, adapted(ops, table), side, height, width);
}

void op_normal(Ops *ops, Tensor out, uint64_t stream, Tensor positions) {
    assert(is_index_column(positions, out.rows));
    if (should_run(ops, out)) ops->backend->normal(ops, out, stream, positions);
}

void op_sample_gaussian(Ops *ops, Tensor out, Tensor moments, Tensor noise) {
    assert(is_f32(moments, out.rows, 2 * out.cols) && is_f32(noise, out.rows, out.cols));
    if (should_run(ops, out)) ops->backend->sample_gaussian(ops, out, moments, noise);
}

void op_clip_norm(Ops *ops, Tensor x, Tensor reference, bool by_row, float min_scale) {
    assert(is_f32(reference, x.rows, x.cols));
    if (should_run(ops, x)) ops->backend->clip_norm(ops, x, reference, by_row, min_scale);
}

void op_denoise(Ops *ops, Tensor x, Tensor prediction, Tensor negative, Tensor noise, DenoiseStep step) {
    assert(is_f32(prediction, x.rows, 2 * x.cols) && absent_or_like(negative, prediction) && absent_or_like(noise, x));
    if (should_run(ops, x)) ops->backend->denoise(ops, x, prediction, negative, noise, step);
}

void op_sample_token(Ops *ops, Tensor id, Tensor logits, Sampling sampling) {
    assert(is_index_column(id, 1) && logits.rows == 1);
    assert(!tensor_present(sampling.penalised) || is_index_column(sampling.penalised, sampling.penalised.rows));
    assert(!tensor_present(sampling.generated) || is_index_column(sampling.generated, sampling.generated.rows));
    assert(absent_or_like(sampling.mask, logits) && absent_or_like(sampling.probabilities, logits));
    if (should_run(ops, logits)) ops->backend->sample_token(ops, id, logits, sampling);
}
