// Linear layers and convolutions. Up to 4 rows, or 16 with quantised weights, use our own GEMV kernels. For more rows,
// both operands are staged for cuBLASLt, a slab of rows at a time, and a kernel applies the epilogue. A convolution is
// im2col and the same GEMM.
//
// Quantised blocks and their inputs are integers that bf16 holds exactly, so they can go through cuBLASLt too.
#include <stdlib.h>

#include "workers/kernels/cuda/gpu.h"

// Staging quantised weights moves several times their bytes, so the GEMV stays faster up to more rows.
enum { MAX_QUANTISED_GEMV_ROWS = 4 * GEMV_ROWS, BLAS_ALIGNMENT = 256 };

static View rows_of(View view, int first, int count) {
    if (view.data) view.data += first * view.stride;
    view.rows = count;
    return view;
}

static View stage(Gpu *gpu, Scratch scratch, DType type, WeightView from, int depth) {
    View out = gpu_scratch(gpu, scratch, type, from.values.rows, depth);
    LAUNCH(gpu, kernel_stage, grid_of_elements(out.rows, depth / VEC8), (Staging){out, from});
    return out;
}

static bool suits_blas(View weight, DType type) {
    return weight.type == type && weight.cols % VEC8 == 0 && weight.stride % 16 == 0 &&
           (uintptr_t)weight.data % BLAS_ALIGNMENT == 0;
}

// The height of the fewest equal slabs that fit SLAB_VALUES.
static int slab_rows(int rows, int outputs, int depth) {
    return ceil_div(rows, ceil_div(rows, max_int(1, SLAB_VALUES / max_int(outputs, depth))));
}

static void multiply_slab(Gpu *gpu, Gemm gemm, int first, View inputs, View weights) {
    View *by_row[] = {&gemm.out, &gemm.scale, &gemm.residual, &gemm.update};
    for (int i = 0; i < COUNT_OF(by_row); i++) *by_row[i] = rows_of(*by_row[i], first, inputs.rows);
    if (gemm.row_scales) gemm.row_scales += first;
    gemm.sums = gpu_scratch(gpu, SCRATCH_SUMS, DTYPE_F32, inputs.rows, weights.rows);
    queue_blas(gpu, (BlasCall){gemm.sums, inputs, weights});
    LAUNCH(gpu, kernel_epilogue, grid_of_elements(inputs.rows, weights.rows), gemm);
}

static void multiply_by_blas(Gpu *gpu, Gemm gemm, DType type) {
    int depth = round_up(gemm.x.cols, VEC8), rows = gemm.x.rows;
    View weights = suits_blas(gemm.weight.values, type) ? gemm.weight.values
                                                        : stage(gpu, SCRATCH_WEIGHTS, type, gemm.weight, depth);
    for (int first = 0, slab = slab_rows(rows, weights.rows, depth); first < rows; first += slab) {
        WeightView x = {.values = rows_of(gemm.x, first, min_int(slab, rows - first))};
        multiply_slab(gpu, gemm, first, stage(gpu, SCRATCH_INPUTS, type, x, depth), weights);
    }
}

static void multiply_quantised(Gpu *gpu, Gemm gemm) {
    int rows = gemm.x.rows, depth = round_up(gemm.x.cols, CHUNK_INPUTS);
    OWNED Tensor integers = tensor_new(&gpu->ops, rows, depth), scales = tensor_new(&gpu->ops, rows, 1);
    OWNED Tensor words = tensor_new_typed(&gpu->ops, DTYPE_U32, rows, depth / 4);
    gemm.row_scales = (float *)view_of(gpu, scales).data;
    LAUNCH(gpu, kernel_quantise_inputs, grid_of_blocks(rows, depth),
           (QuantiseInputs){gemm.x, view_of(gpu, integers), view_of(gpu, words), gemm.row_scales});
    gemm.x = view_of(gpu, rows > MAX_QUANTISED_GEMV_ROWS ? integers : words);
    Grid blocks = {ceil_div(gemm.weight.skipped + gemm.out.cols, QUANT_BLOCK_ROWS), ceil_div(rows, GEMV_ROWS),
                   DEPTH_SLICES * QUANT_BLOCK_ROWS};
    if (rows > MAX_QUANTISED_GEMV_ROWS)
        multiply_by_blas(gpu, gemm, DTYPE_BF16);
    else
        LAUNCH(gpu, kernel_gemv_quantised, blocks, gemm);
}

static Gemm gemm_of(Gpu *gpu, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue) {
    if (epilogue.scale.rows == 1) epilogue.scale.stride = 0;
    return (Gemm){.out = view_of(gpu, out),
                  .x = view_of(gpu, x),
                  .bias = view_of(gpu, linear->bias),
                  .scale = view_of(gpu, epilogue.scale),
                  .residual = view_of(gpu, epilogue.residual),
                  .weight = weight_view_of(gpu, linear->weight),
                  .activation = epilogue.activation};
}

static Tensor expand_updates(Gpu *gpu, const LowRankUpdates *updates, int rows, int outputs) {
    Tensor expanded = tensor_new(&gpu->ops, rows, outputs);
    for (int i = 0, row = 0; i < updates->count && gpu_should_continue(gpu); row += updates->runs[i++].rows) {
        const LowRankUpdate *run = &updates->runs[i];
        LAUNCH(gpu, kernel_low_rank, grid_of_elements(run->rows, outputs),
               (LowRank){view_of(gpu, tensor_rows(expanded, row, run->rows)), view_of(gpu, run->x),
                         view_of(gpu, run->up)});
    }
    return expanded;
}

static void multiply(Gpu *gpu, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue,
                     const LowRankUpdates *updates) {
    OWNED Tensor update = updates ? expand_updates(gpu, updates, out.rows, out.cols) : (Tensor){0};
    if (!gpu_should_continue(gpu)) return;
    Gemm gemm = gemm_of(gpu, out, x, linear, epilogue);
    gemm.update = view_of(gpu, update);
    PackingMode mode = gemm.weight.mode;
    DType type = ops_cache_type(&gpu->ops);
    gemm.rounds = type == DTYPE_BF16 && !mode;
    Grid outputs = {ceil_div(out.cols, GEMV_WARPS), ceil_div(out.rows, GEMV_ROWS), GEMV_WARPS * WARP};
    if (mode == PACKING_BLOCKS)
        multiply_quantised(gpu, gemm);
    else if (out.rows <= (mode ? MAX_QUANTISED_GEMV_ROWS : GEMV_ROWS))
        LAUNCH(gpu, kernel_gemv, outputs, gemm);
    else
        multiply_by_blas(gpu, gemm, type);
}

void gpu_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue,
                const LowRankUpdates *updates) {
    // The gate's result is kept in `out`, unless `out` may be the residual.
    OWNED Tensor gated = epilogue.gate && tensor_present(epilogue.residual) ? tensor_new(ops, out.rows, out.cols)
                                                                            : tensor_rows(out, 0, out.rows);
    if (epilogue.gate) {
        multiply((Gpu *)ops, gated, x, epilogue.gate, (Epilogue){epilogue.activation, .scale = epilogue.scale},
                 updates ? updates + 1 : NULL);
        epilogue = (Epilogue){.scale = gated, .residual = epilogue.residual};
    }
    multiply((Gpu *)ops, out, x, linear, epilogue, updates);
}

void gpu_project(Ops *ops, Tensor x, const Projection *projections, int count, const LowRankUpdates *updates) {
    for (int i = 0; i < count; i++)
        multiply((Gpu *)ops, projections[i].out, x, projections[i].linear, (Epilogue){0}, updates ? updates + i : NULL);
}

void gpu_conv(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options) {
    Gpu *gpu = (Gpu *)ops;
    OWNED Tensor normed = options.norm ? tensor_new(ops, x.rows, x.cols) : tensor_rows(x, 0, x.rows);
    if (options.norm) op_group_norm(ops, normed, x, options.norm, options.groups, ACTIVATION_SILU);
    if (!gpu_should_continue(gpu)) return;
    Gemm gemm = gemm_of(gpu, out, normed, filter, (Epilogue){.residual = options.residual});
    int depth = 9 * round_up(x.cols, VEC8);
    View weights = gpu_scratch(gpu, SCRATCH_WEIGHTS, ops_cache_type(ops), out.cols, depth);
    LAUNCH(gpu, kernel_stage_filter, grid_of_elements(out.cols, depth / VEC8), (Staging){weights, gemm.weight});
    for (int first = 0, slab = slab_rows(out.rows, out.cols, depth); first < out.rows; first += slab) {
        View patches = gpu_scratch(gpu, SCRATCH_INPUTS, weights.type, min_int(slab, out.rows - first), depth);
        LAUNCH(gpu, kernel_stage_patches, grid_of_elements(patches.rows, depth / VEC8),
               (Patches){patches, gemm.x, options.height, options.width, first, options.mode});
        multiply_slab(gpu, gemm, first, patches, weights);
    }
}

// This runs on the CPU: every backend shares the converted files, and the original weights never go to the device.
void gpu_quantise(Ops *ops, Tensor out, Tensor weight, int bits, ChannelScales scales) {
    Ops *cpu = ops_open(ops_kernel_set(0), PRECISION_BF16, ops->host, &ops->error);
    Tensor source = gpu_as_mapped(weight);
    OWNED_TEXT char *values =
        tensor_present(source) ? NULL : ops_host_alloc(ops, weight.rows, weight.cols * dtype_size(weight.type));
    OWNED_TEXT char *bytes = ops_host_alloc(ops, out.rows, out.cols);
    if (bytes) {
        if (values) tensor_download(ops, weight, values);
        if (values) source = tensor_weight(cpu, values, weight.type, weight.rows, weight.cols);
        OWNED Tensor blocks = tensor_new_typed(cpu, DTYPE_U8, out.rows, out.cols);
        op_quantise(cpu, blocks, source, bits, scales);
        tensor_download(cpu, blocks, bytes);
        ops_finish(cpu, &ops->error);
        OWNED Tensor uploaded = tensor_upload(ops, bytes, DTYPE_U8, out.rows, out.cols);
        op_duplicate(ops, out, uploaded);
    }
    ops_close(&cpu);
}
