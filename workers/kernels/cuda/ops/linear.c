// Linear layers. Few rows are bound by reading the weights, and take one launch of our own kernels: for all of Q, K and
// V, or for a layer and its gate, with the epilogue and, for the fewest rows, the norm before them. More rows go to
// cuBLAS (large_gemm.c).
//
// Quantised blocks take one launch more, which rounds the inputs. Both are then integers that bf16 holds exactly, so
// they can go through the tensor cores too.
#include <stdlib.h>

#include "workers/kernels/cuda/gpu.h"

// The GEMV kernels read the weights again for each group of rows.
enum { MAX_GEMV_ROWS = 4 * GEMV_ROWS };

// Linear layers that take one input: some projections, or a layer and then its gate, which has no output.
typedef struct {
    Tensor x;
    const Norm *norm; // optional
    const Projection *projections;
    int count;
    Epilogue epilogue;
    const LowRankUpdates *updates; // optional: each layer's
} Layers;

static bool is_in_blocks(const Projection *projection) {
    return projection->linear->weight.packing.mode == PACKING_BLOCKS;
}

// Quantised blocks take their inputs in another form than other weights.
static bool share_inputs(const Layers *layers) {
    for (int i = 1; i < layers->count; i++)
        if (is_in_blocks(&layers->projections[i]) != is_in_blocks(layers->projections)) return false;
    return true;
}

static void add_runs(Gpu *gpu, Gemm *gemm, const LowRankUpdates *updates) {
    for (int i = 0, row = 0; i < updates->count; row += updates->runs[i++].rows) {
        const LowRankUpdate *run = &updates->runs[i];
        gemm->low_rank[gemm->runs++] = (LowRank){view_of(gpu, run->x), view_of(gpu, run->up), row, row + run->rows};
    }
}

static void describe(Gpu *gpu, Gemm *gemm, const Layers *layers) {
    Epilogue epilogue = layers->epilogue;
    if (epilogue.scale.rows == 1) epilogue.scale.stride = 0;
    *gemm = (Gemm){.x = view_of(gpu, layers->x),
                   .scale = view_of(gpu, epilogue.scale),
                   .residual = view_of(gpu, epilogue.residual),
                   .count = layers->count,
                   .is_gated = epilogue.gate != NULL,
                   .activation = epilogue.activation};
    if (layers->norm) gemm->norm = (InputNorm){view_of(gpu, layers->norm->weight), layers->norm->epsilon};
    for (int i = 0; i < layers->count; i++) {
        const Projection *each = &layers->projections[i];
        gemm->products[i] = (Product){view_of(gpu, each->out), view_of(gpu, each->linear->bias),
                                      weight_view_of(gpu, each->linear->weight), gemm->runs};
        if (layers->updates) add_runs(gpu, gemm, &layers->updates[i]);
    }
}

static int count_blocks(const Gemm *gemm, int outputs_per_block) {
    int blocks = 0;
    for (int i = 0; i < gemm->count; i++) blocks += ceil_div(gemm->products[i].out.cols, outputs_per_block);
    return blocks;
}

static Grid gemv_grid(const Gemm *gemm, int outputs_per_block, int threads) {
    return (Grid){count_blocks(gemm, outputs_per_block), ceil_div(gemm->x.rows, GEMV_ROWS), threads};
}

static Grid gemm_grid(const Gemm *gemm, int weight_rows) {
    return (Grid){count_blocks(gemm, gemm->is_gated ? weight_rows / 2 : weight_rows), 1, GEMM_WARPS * WARP};
}

static void multiply_as(Gpu *gpu, Gemm *gemm, const Layers *layers, DType type) {
    if (type == DTYPE_BF16 && gemm->x.rows <= NARROW_ROWS) {
        LAUNCH_GEMM(gpu, kernel_gemm_narrow, gemm_grid(gemm, NARROW_WEIGHT_ROWS), gemm);
    } else if (type == DTYPE_BF16 && gemm->x.rows <= WIDE_ROWS) {
        LAUNCH_GEMM(gpu, kernel_gemm_wide, gemm_grid(gemm, WIDE_WEIGHT_ROWS), gemm);
    } else {
        Tensor biases[MAX_PROJECTIONS];
        for (int i = 0; i < layers->count; i++) biases[i] = layers->projections[i].linear->bias;
        multiply_by_blas(gpu, gemm, biases, type);
    }
}

static void multiply_quantised(Gpu *gpu, Gemm *gemm, const Layers *layers) {
    int rows = gemm->x.rows, depth = round_up(gemm->x.cols, CHUNK_INPUTS);
    OWNED Tensor integers = tensor_new(&gpu->ops, rows, depth), scales = tensor_new(&gpu->ops, rows, 1);
    OWNED Tensor words = tensor_new_typed(&gpu->ops, DTYPE_U32, rows, depth / 4);
    gemm->row_scales = (float *)view_of(gpu, scales).data;
    LAUNCH(gpu, kernel_quantise_inputs, grid_of_blocks(rows, depth),
           (QuantiseInputs){gemm->x, gemm->norm, view_of(gpu, integers), view_of(gpu, words), gemm->row_scales});
    gemm->norm = (InputNorm){0};
    gemm->x = view_of(gpu, rows > MAX_GEMV_ROWS ? integers : words);
    if (rows > MAX_GEMV_ROWS)
        multiply_as(gpu, gemm, layers, DTYPE_BF16);
    else
        LAUNCH_GEMM(gpu, kernel_gemv_quantised, gemv_grid(gemm, QUANT_BLOCK_ROWS, DEPTH_SLICES * QUANT_BLOCK_ROWS),
                    gemm);
}

// The layers must share their inputs. MLX's weights are not rounded to bf16 where the GEMV can take them.
static void multiply(Gpu *gpu, const Layers *layers) {
    if (!gpu_should_continue(gpu)) return;
    Gemm gemm;
    describe(gpu, &gemm, layers);
    DType type = ops_cache_type(&gpu->ops);
    if (is_in_blocks(layers->projections))
        multiply_quantised(gpu, &gemm, layers);
    else if (gemm.products->weight.mode ? gemm.x.rows <= MAX_GEMV_ROWS
                                        : type == DTYPE_F32 && gemm.x.rows <= NARROW_ROWS)
        LAUNCH_GEMM(gpu, kernel_gemv, gemv_grid(&gemm, GEMV_WARPS, GEMV_WARPS * WARP), &gemm);
    else
        multiply_as(gpu, &gemm, layers, type);
}

// One of the layers on its own.
static void multiply_one(Gpu *gpu, const Layers *layers, int index, Tensor out, Epilogue epilogue) {
    Projection projection = {out, layers->projections[index].linear};
    multiply(gpu,
             &(Layers){layers->x, NULL, &projection, 1, epilogue, layers->updates ? layers->updates + index : NULL});
}

void gpu_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue,
                const LowRankUpdates *updates) {
    Projection both[] = {{out, linear}, {.linear = epilogue.gate}};
    Layers layers = {x, NULL, both, epilogue.gate ? 2 : 1, epilogue, updates};
    if (share_inputs(&layers)) {
        multiply((Gpu *)ops, &layers);
        return;
    }
    OWNED Tensor gate = tensor_new(ops, out.rows, out.cols);
    multiply_one((Gpu *)ops, &layers, 1, gate, (Epilogue){epilogue.activation, .scale = epilogue.scale});
    multiply_one((Gpu *)ops, &layers, 0, out, (Epilogue){.scale = gate, .residual = epilogue.residual});
}

void gpu_project(Ops *ops, Tensor x, const Projection *projections, int count, const LowRankUpdates *updates) {
    Layers layers = {x, NULL, projections, count, .updates = updates};
    if (share_inputs(&layers))
        multiply((Gpu *)ops, &layers);
    else
        for (int i = 0; i < count; i++) multiply_one((Gpu *)ops, &layers, i, projections[i].out, (Epilogue){0});
}

// Every block of a GEMM repeats the norm, which for more rows would cost more than a launch of its own. Quantised
// inputs have a launch of their own already.
static bool multiply_with_norm(Gpu *gpu, const Layers *layers) {
    const Norm *norm = layers->norm;
    bool is_plain_rms = norm->rms && tensor_present(norm->weight) && !tensor_present(norm->bias) && !norm->from_one;
    bool can_fuse =
        is_plain_rms && share_inputs(layers) && (layers->x.rows <= NARROW_ROWS || is_in_blocks(layers->projections));
    if (can_fuse) multiply(gpu, layers);
    return can_fuse;
}

bool gpu_norm_linear(Ops *ops, Tensor out, Tensor x, const Norm *norm, const Linear *linear, Epilogue epilogue) {
    Projection both[] = {{out, linear}, {.linear = epilogue.gate}};
    return multiply_with_norm((Gpu *)ops, &(Layers){x, norm, both, epilogue.gate ? 2 : 1, .epilogue = epilogue});
}

bool gpu_norm_project(Ops *ops, Tensor x, const Norm *norm, const Projection *projections, int count) {
    return multiply_with_norm((Gpu *)ops, &(Layers){x, norm, projections, .count = count});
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
