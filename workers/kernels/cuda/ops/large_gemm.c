// Linear layers of many rows, and convolutions, through cuBLAS. A convolution is im2col and the same GEMM.
//
// An operand that cuBLAS cannot take as it is gets staged, the inputs a slab of rows at a time and once for all the
// layers that share them. cuBLAS adds the bias and the residual itself, and writes the output. Only another epilogue
// needs a kernel after it.
#include <assert.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "workers/kernels/cuda/gpu.h"

// cuBLAS wants a bias of its output's type, so each is widened when it is first used, and kept until a trim.
typedef struct {
    struct {
        uintptr_t memory, offset, cols;
    } key;
    Tensor widened;
} WidenedBias;

static int compare_biases(const void *a, const void *b) {
    const WidenedBias *first = a, *second = b;
    return memcmp(&first->key, &second->key, sizeof first->key);
}

static void free_bias(void *bias) {
    tensor_free(&((WidenedBias *)bias)->widened);
    free(bias);
}

void gpu_forget_biases(Gpu *gpu) {
    tdestroy(gpu->widened_biases, free_bias);
    gpu->widened_biases = NULL;
}

// NULL for a bias that is absent, or that is not a weight and so may change.
static const float *widened_bias(Gpu *gpu, Tensor bias) {
    if (!bias.memory || !tensor_present(gpu_as_mapped(bias))) return NULL;
    WidenedBias wanted = {.key = {(uintptr_t)bias.memory, bias.offset, bias.cols}};
    void *node = tfind(&wanted, &gpu->widened_biases, compare_biases);
    if (node) return (const float *)view_of(gpu, (*(WidenedBias **)node)->widened).data;
    OWNED Tensor widened = tensor_new(&gpu->ops, 1, bias.cols);
    Axpy copy = {.out = view_of(gpu, widened), .b = weight_view_of(gpu, bias), .factor = 1};
    LAUNCH(gpu, kernel_axpy, grid_of_elements(1, bias.cols), copy);
    if (ops_failed(&gpu->ops)) return NULL;
    WidenedBias *kept = must_alloc(sizeof *kept);
    *kept = (WidenedBias){wanted.key, tensor_move(&widened)};
    MUST(tsearch(kept, &gpu->widened_biases, compare_biases));
    return (const float *)copy.out.data;
}

static View rows_of(View view, int first, int count) {
    if (view.data) view.data += first * view.stride;
    view.rows = count;
    return view;
}

static bool is_aligned_as(View view, DType type) {
    return view.type == type && ((uintptr_t)view.data | view.stride) % BLAS_ALIGNMENT == 0;
}

static bool is_operand(View view, DType type) {
    return is_aligned_as(view, type) && view.cols % VEC8 == 0;
}

static View stage(Gpu *gpu, View out, WeightView from) {
    LAUNCH(gpu, kernel_stage, grid_of_elements(out.rows, out.cols / VEC8), (Staging){out, from});
    return out;
}

// The height of the fewest equal slabs that fit SLAB_VALUES.
static int slab_rows(int rows, int outputs, int depth) {
    assert(rows > 0 && depth > 0);
    return ceil_div(rows, ceil_div(rows, max_int(1, SLAB_VALUES / max_int(outputs, depth))));
}

// A layer's weights, as cuBLAS takes them.
typedef struct {
    View weights;
    const float *bias; // optional
} BlasLayer;

static bool has_only_additions(const Gemm *gemm) {
    return !gemm->activation && !gemm->is_gated && !gemm->scale.data && !gemm->row_scales && gemm->runs == 0;
}

static BlasLayer blas_layer(Gpu *gpu, const Gemm *gemm, View weights, Tensor bias) {
    return (BlasLayer){weights, has_only_additions(gemm) ? widened_bias(gpu, bias) : NULL};
}

// Returns false, and does nothing, if cuBLAS cannot do the whole epilogue.
static bool multiply_into_output(Gpu *gpu, const Gemm *gemm, View inputs, BlasLayer layer) {
    const Product *product = &gemm->products[gemm->product];
    if (!has_only_additions(gemm) || (product->bias.data && !layer.bias) || !is_aligned_as(product->out, DTYPE_F32) ||
        (gemm->residual.data && !is_aligned_as(gemm->residual, DTYPE_F32)))
        return false;
    BlasCall call = {rows_of(product->out, gemm->first_row, inputs.rows), inputs, layer.weights,
                     rows_of(gemm->residual, gemm->first_row, inputs.rows), .bias = layer.bias};
    if (!blas_plan(gpu, &call)) return false;
    queue_blas(gpu, call);
    return true;
}

static View multiply_into(Gpu *gpu, View sums, View inputs, View weights) {
    BlasCall call = {sums, inputs, .weights = weights};
    blas_plan(gpu, &call);
    queue_blas(gpu, call);
    return sums;
}

// The Gemm's `product` for the rows from its `first_row`. A gate follows its layer in `layers`.
static void multiply_slab(Gpu *gpu, Gemm *gemm, View inputs, const BlasLayer *layers) {
    if (ops_failed(&gpu->ops) || multiply_into_output(gpu, gemm, inputs, *layers)) return;
    int rows = inputs.rows, outputs = layers->weights.rows;
    View sums = gpu_scratch(gpu, SCRATCH_SUMS, DTYPE_F32, gemm->is_gated ? 2 * rows : rows, outputs);
    gemm->sums = multiply_into(gpu, rows_of(sums, 0, rows), inputs, layers->weights);
    if (gemm->is_gated) gemm->gate_sums = multiply_into(gpu, rows_of(sums, rows, rows), inputs, layers[1].weights);
    LAUNCH_GEMM(gpu, kernel_epilogue, grid_of_elements(rows, outputs), gemm);
}

static void prepare_layers(Gpu *gpu, BlasLayer *layers, const Gemm *gemm, const Tensor *biases, DType type) {
    int staged_rows = 0;
    for (const Product *product = gemm->products; product < gemm->products + gemm->count; product++)
        if (!is_operand(product->weight.values, type)) staged_rows += product->weight.values.rows;
    View room =
        staged_rows ? gpu_scratch(gpu, SCRATCH_WEIGHTS, type, staged_rows, round_up(gemm->x.cols, VEC8)) : (View){0};
    for (int i = 0; i < gemm->count; i++) {
        View weights = gemm->products[i].weight.values;
        if (!is_operand(weights, type)) {
            staged_rows -= weights.rows;
            weights = stage(gpu, rows_of(room, staged_rows, weights.rows), gemm->products[i].weight);
        }
        layers[i] = blas_layer(gpu, gemm, weights, biases[i]);
    }
}

void multiply_by_blas(Gpu *gpu, Gemm *gemm, const Tensor *biases, DType type) {
    BlasLayer layers[MAX_PROJECTIONS] = {0};
    prepare_layers(gpu, layers, gemm, biases, type);
    int rows = gemm->x.rows, depth = round_up(gemm->x.cols, VEC8), outputs = 0;
    for (int i = 0; i < gemm->count; i++) outputs += layers[i].weights.rows;
    for (int slab = slab_rows(rows, outputs, depth); gemm->first_row < rows; gemm->first_row += slab) {
        View inputs = rows_of(gemm->x, gemm->first_row, min_int(slab, rows - gemm->first_row));
        if (!is_operand(inputs, type))
            inputs =
                stage(gpu, gpu_scratch(gpu, SCRATCH_INPUTS, type, inputs.rows, depth), (WeightView){.values = inputs});
        for (gemm->product = 0; gemm->product < gemm->count - gemm->is_gated; gemm->product++)
            multiply_slab(gpu, gemm, inputs, &layers[gemm->product]);
    }
}

void gpu_conv(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options) {
    Gpu *gpu = (Gpu *)ops;
    OWNED Tensor normed = options.norm ? tensor_new(ops, x.rows, x.cols) : tensor_rows(x, 0, x.rows);
    if (options.norm) op_group_norm(ops, normed, x, options.norm, options.groups, ACTIVATION_SILU);
    if (!gpu_should_continue(gpu)) return;
    Gemm gemm = {.x = view_of(gpu, normed), .residual = view_of(gpu, options.residual), .count = 1};
    gemm.products[0] =
        (Product){view_of(gpu, out), view_of(gpu, filter->bias), .weight = weight_view_of(gpu, filter->weight)};
    int depth = 9 * round_up(x.cols, VEC8);
    View weights = gpu_scratch(gpu, SCRATCH_WEIGHTS, ops_cache_type(ops), out.cols, depth);
    LAUNCH(gpu, kernel_stage_filter, grid_of_elements(out.cols, depth / VEC8),
           (Staging){weights, gemm.products->weight});
    BlasLayer layer = blas_layer(gpu, &gemm, weights, filter->bias);
    for (int slab = slab_rows(out.rows, out.cols, depth); gemm.first_row < out.rows; gemm.first_row += slab) {
        View patches = gpu_scratch(gpu, SCRATCH_INPUTS, weights.type, min_int(slab, out.rows - gemm.first_row), depth);
        LAUNCH(gpu, kernel_stage_patches, grid_of_elements(patches.rows, depth / VEC8),
               (Patches){patches, gemm.x, options.height, options.width, gemm.first_row, options.mode});
        multiply_slab(gpu, &gemm, patches, &layer);
    }
}
