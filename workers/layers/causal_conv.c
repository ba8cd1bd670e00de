#include "workers/layers/causal_conv.h"

#include <stdlib.h>

// Patches are made a band of rows at a time.
enum { BAND_VALUES = 1 << 20, MAX_REACH = 4096 };

static int reach_of(const CausalConv *conv) {
    return (conv->taps.count - 1) * conv->taps.dilation + 1 - conv->taps.stride;
}

CausalConv causal_conv_bind(Weights *weights, int inputs, int dilation, int stride, const char *name) {
    OWNED_TEXT char *weight = must_format("%s.conv.weight", name);
    CausalConv conv = {.taps = {weights_size(weights, 2, weight), dilation, stride}};
    bool is_biased = weights_has(weights, "%s.conv.bias", name);
    conv.filter = weights_taps(weights, ANY, inputs, conv.taps.count, is_biased, "%s.conv", name);
    if (reach_of(&conv) < 0 || reach_of(&conv) > MAX_REACH)
        refuse(&weights->error, "tensor %s has %d taps, which do not suit a stride of %d", weight, conv.taps.count,
               stride);
    return conv;
}

CausalConv causal_conv_bind_transposed(Weights *weights, int inputs, int rate, const char *name) {
    OWNED_TEXT char *weight = must_format("%s.conv.weight", name);
    int taps = weights_size(weights, 2, weight) == rate ? 1 : 2;
    CausalConv conv = {.taps = {taps, 1, 1}, .phases = rate};
    conv.filter = weights_taps(weights, inputs, ANY, taps * rate, false, "%s.conv", name);
    conv.filter.bias = weights_tensor(weights, SHAPE(weights_size(weights, 1, weight)), "%s.conv.bias", name);
    weights_mark_rearranged(weights, conv.filter.weight);
    weights_mark_rearranged(weights, conv.filter.bias);
    return conv;
}

int causal_conv_outputs(const CausalConv *conv) {
    return conv->phases ? conv->filter.bias.cols : conv->filter.weight.rows;
}

// It becomes a plain convolution, each of whose output rows is `phases` rows side by side. Its inputs are the rows in
// reach, also side by side.
void causal_conv_load(Ops *ops, CausalConv *conv) {
    if (!conv->phases) return;
    int outputs = causal_conv_outputs(conv), taps = conv->taps.count, count = conv->phases * outputs * taps;
    OWNED Tensor by_output = tensor_transposed(ops, conv->filter.weight);
    int32_t *rows = ops_host_alloc(ops, (size_t)count, sizeof(int32_t));
    for (int i = 0; rows && i < count; i++)
        rows[i] = (i / taps % outputs * taps + taps - 1 - i % taps) * conv->phases + i / taps / outputs;
    OWNED Tensor order = tensor_indices(ops, rows, count);
    free(rows);
    Linear plain = {tensor_new(ops, count / taps, taps * by_output.cols), tensor_new(ops, 1, count / taps)};
    op_gather(ops, tensor_reshape(plain.weight, count, by_output.cols), by_output, order);
    op_copy(ops, tensor_reshape(plain.bias, conv->phases, outputs), conv->filter.bias);
    conv->filter = plain;
}

void causal_conv_release(CausalConv *conv) {
    tensor_free(&conv->filter.weight);
    tensor_free(&conv->filter.bias);
}

static void pad(Ops *ops, const CausalConv *conv, Tensor rows, Tensor nearest) {
    if (rows.rows == 0) return;
    float *zeros = ops_host_alloc(ops, (size_t)rows.cols, sizeof(float));
    OWNED Tensor zero = tensor_upload(ops, zeros, DTYPE_F32, 1, rows.cols);
    free(zeros);
    op_copy(ops, rows, conv->repeats_edges ? nearest : zero);
}

// The rows that the piece's outputs read.
static Tensor extend(Ops *ops, const CausalConv *conv, Tensor *history, Tensor x) {
    int reach = reach_of(conv), whole = round_up(x.rows, conv->taps.stride);
    Tensor padded = tensor_new(ops, reach + whole, x.cols), own = tensor_rows(padded, reach, x.rows);
    if (conv->before == BEFORE_SNAKE)
        op_snake(ops, own, x, &conv->snake);
    else
        op_add(ops, own, (Tensor){0}, x, conv->before == BEFORE_ELU ? ACTIVATION_ELU : ACTIVATION_NONE);
    if (tensor_present(*history))
        op_copy(ops, tensor_rows(padded, 0, reach), *history);
    else
        pad(ops, conv, tensor_rows(padded, 0, reach), tensor_rows(own, 0, 1));
    pad(ops, conv, tensor_rows(padded, reach + x.rows, whole - x.rows), tensor_rows(own, x.rows - 1, 1));
    tensor_replace(history, tensor_copy(ops, tensor_rows(padded, whole, reach)));
    return padded;
}

static Tensor patches_of(Ops *ops, const CausalConv *conv, Tensor padded, int first, int count) {
    Taps taps = conv->taps;
    if (taps.count == 1) return tensor_rows(padded, first, count);
    Tensor patches = tensor_new(ops, count, padded.cols * taps.count);
    if (!conv->phases)
        op_unfold(ops, patches, tensor_rows(padded, first * taps.stride, padded.rows - first * taps.stride), taps);
    for (int tap = 0; conv->phases && tap < taps.count; tap++)
        op_copy(ops, tensor_cols(patches, tap * padded.cols, padded.cols), tensor_rows(padded, first + tap, count));
    return patches;
}

static Tensor convolve(Ops *ops, const CausalConv *conv, Tensor *history, Tensor x, Tensor residual) {
    OWNED Tensor padded = extend(ops, conv, history, x);
    int rows = ceil_div(x.rows, conv->taps.stride), phases = max_int(conv->phases, 1);
    Tensor out = tensor_new(ops, rows * phases, conv->filter.weight.rows / phases);
    if (conv->is_by_channel) {
        op_filter_channels(ops, out, padded, &conv->filter);
        return out;
    }
    int band = ceil_div(rows, ceil_div(rows, ceil_div(BAND_VALUES, conv->filter.weight.cols)));
    for (int first = 0; first < rows; first += band) {
        int count = min_int(band, rows - first);
        OWNED Tensor patches = patches_of(ops, conv, padded, first, count);
        op_linear(ops, tensor_rows(tensor_reshape(out, rows, out.cols * phases), first, count), patches, &conv->filter,
                  (Epilogue){.residual = conv->closes ? tensor_rows(residual, first, count) : (Tensor){0}});
    }
    return out;
}

void causal_convs_run(Ops *ops, const CausalConv *convs, Tensor *histories, int count, Tensor *x) {
    OWNED Tensor residual = {0};
    for (int i = 0; i < count; i++) {
        Tensor out = convolve(ops, &convs[i], &histories[i], *x, residual);
        if (convs[i].opens) tensor_replace(&residual, tensor_move(x));
        tensor_replace(x, out);
    }
}
