// GEMMs of few rows on tensor cores, which are bound by reading the weights; and the epilogue that follows cuBLAS.
//
// A block computes all rows of a few outputs, and its warps share out the depth. The weights are the `a` fragments and
// the inputs the `b` fragments, and both go straight from global memory to registers. A sum does not care about the
// order of its terms, so a lane takes 8 neighbouring columns of each, in one load, where the fragments' layout would
// scatter them.
#include "workers/kernels/cuda/kernels/gemm.cuh"
#include "workers/kernels/cuda/kernels/mma.cuh"

enum {
    MAX_WEIGHT_TILES = WIDE_WEIGHT_ROWS / MMA_M,
    MAX_ROW_TILES = WIDE_ROWS / MMA_N,
    LOAD_COLS = 4 * VEC8, // that the four lanes of a row load at once
    STEP_LOADS = 2,       // which makes a whole cache line of bf16
    STEP_COLS = STEP_LOADS * LOAD_COLS,
    PARTS = GEMM_WARPS / 2, // the warps add their sums in pairs, to fit 48 kB of shared memory
};

// Each kernel passes these as constants, so that the loops unroll and the arrays are registers.
typedef struct {
    int weight_tiles, row_tiles;
    bool may_norm;
} Tiling;

// How the operands are loaded. The first two have aligned BF16 weights and no branches, so many loads are in flight.
typedef enum { BF16_INPUTS, F32_INPUTS, ANY_OPERANDS } Operands;

// The block's rows of weights are two halves: of the layer and of its gate, or else both of the layer.
typedef struct {
    const Product *products[2];
    int first_outputs[2];
} Halves;

typedef struct {
    float sums[MAX_WEIGHT_TILES][MAX_ROW_TILES][4];
    float squares; // of the inputs that this lane has loaded, if there is a norm
} Accumulators;

DEVICE bool is_aligned_bf16(View view) {
    return view.type == DTYPE_BF16 && is_aligned(view);
}

DEVICE Operands operands_of(const Gemm *p, const Halves *halves) {
    bool are_plain = is_aligned_bf16(halves->products[0]->weight.values) &&
                     is_aligned_bf16(halves->products[1]->weight.values) && is_aligned(p->x) &&
                     p->x.cols % STEP_COLS == 0 && (!p->norm.weight.data || is_aligned_bf16(p->norm.weight));
    if (!are_plain) return ANY_OPERANDS;
    return p->x.type == DTYPE_BF16 ? BF16_INPUTS : F32_INPUTS;
}

// Rows past the end are read as the last, and their sums are dropped.
DEVICE uint4 load_weights(const Halves *halves, int half, int tile, int col, int depth, Operands operands) {
    const WeightView *weight = &halves->products[half]->weight;
    int row = min(halves->first_outputs[half] + tile * MMA_M / 2 + GROUP_ID, weight->values.rows - 1);
    if (operands != ANY_OPERANDS) return ((const uint4 *)row_of(weight->values, row))[col / VEC8];
    float vec8[VEC8] = {0};
    if (col < depth) load_weight_vec8(vec8, weight, row, col);
    return narrow_vec8(vec8);
}

DEVICE uint4 load_inputs(float *squares, const Gemm *p, int tile, int col, Tiling tiling, Operands operands) {
    int row = min(tile * MMA_N + GROUP_ID, p->x.rows - 1);
    if (operands == BF16_INPUTS) return ((const uint4 *)row_of(p->x, row))[col / VEC8];
    float vec8[VEC8], weights[VEC8];
    if (operands == ANY_OPERANDS) {
        load_input_vec8(vec8, squares, p, row, col);
        return narrow_vec8(vec8);
    }
    load_aligned_floats(vec8, floats_of(p->x, row) + col);
    if (tiling.may_norm && p->norm.weight.data) {
        widen_vec8(weights, ((const uint4 *)p->norm.weight.data)[col / VEC8]);
        weigh_inputs(vec8, squares, weights);
    }
    return narrow_vec8(vec8);
}

// `weights` has a lane's 8 columns for the tile's upper rows and for its lower rows.
DEVICE void multiply_vec8(float *sums, const uint4 *weights, uint4 inputs) {
    const uint32_t first[] = {weights[0].x, weights[1].x, weights[0].y, weights[1].y};
    const uint32_t second[] = {weights[0].z, weights[1].z, weights[0].w, weights[1].w};
    multiply_fragments(sums, first, inputs.x, inputs.y);
    multiply_fragments(sums, second, inputs.z, inputs.w);
}

DEVICE void add_step(Accumulators *own, const Gemm *p, const Halves *halves, int first_col, Tiling tiling,
                     Operands operands) {
    uint4 weights[STEP_LOADS][MAX_WEIGHT_TILES][2], inputs[MAX_ROW_TILES];
    int col = first_col + THREAD_IN_GROUP * VEC8;
    UNROLL
    for (int i = 0; i < STEP_LOADS * tiling.weight_tiles * 2; i++) {
        int half = i % 2, tile = i / 2 % tiling.weight_tiles, load = i / 2 / tiling.weight_tiles;
        weights[load][tile][half] = load_weights(halves, half, tile, col + load * LOAD_COLS, p->x.cols, operands);
    }
    UNROLL
    for (int load = 0; load < STEP_LOADS; load++) {
        UNROLL
        for (int tile = 0; tile < tiling.row_tiles; tile++)
            inputs[tile] = load_inputs(&own->squares, p, tile, col + load * LOAD_COLS, tiling, operands);
        UNROLL
        for (int i = 0; i < tiling.row_tiles * tiling.weight_tiles; i++) {
            int rows = i / tiling.weight_tiles, tile = i % tiling.weight_tiles;
            if (rows == 0 || rows * MMA_N < p->x.rows)
                multiply_vec8(own->sums[tile][rows], weights[load][tile], inputs[rows]);
        }
    }
}

DEVICE void add_steps(Accumulators *own, const Gemm *p, const Halves *halves, Tiling tiling, Operands operands) {
    for (int col = THREAD / WARP * STEP_COLS; col < p->x.cols; col += GEMM_WARPS * STEP_COLS)
        add_step(own, p, halves, col, tiling, operands);
}

// A row of a part has the sums of both halves, and then the squares.
DEVICE int part_stride(Tiling tiling) {
    return tiling.weight_tiles * MMA_M + 1;
}

DEVICE void add_to_part(float *part, const Accumulators *own, bool is_first, Tiling tiling) {
    int half_rows = tiling.weight_tiles * MMA_M / 2;
    UNROLL
    for (int i = 0; i < tiling.weight_tiles * tiling.row_tiles * 4; i++) {
        int element = i % 4, rows = i / 4 % tiling.row_tiles, tile = i / 4 / tiling.row_tiles;
        int row = rows * MMA_N + 2 * THREAD_IN_GROUP + element % 2;
        float *sum = part + row * part_stride(tiling) + element / 2 * half_rows + tile * MMA_M / 2 + GROUP_ID;
        *sum = (is_first ? 0 : *sum) + own->sums[tile][rows][element];
    }
    float *squares = part + GROUP_ID * part_stride(tiling) + 2 * half_rows;
    if (tiling.may_norm && THREAD_IN_GROUP == 0) *squares = (is_first ? 0 : *squares) + own->squares;
}

DEVICE float sum_of_parts(const float *parts, int row, int col, Tiling tiling) {
    float sum = 0;
    UNROLL
    for (int part = 0; part < PARTS; part++)
        sum += parts[(part * tiling.row_tiles * MMA_N + row) * part_stride(tiling) + col];
    return sum;
}

// `parts` is shared memory, [PARTS, the tiling's rows, part_stride].
DEVICE void multiply(const Gemm *p, float *parts, Tiling tiling) {
    int half_rows = tiling.weight_tiles * MMA_M / 2, outputs = p->is_gated ? half_rows : 2 * half_rows, first;
    const Product *product = product_of_block(p, outputs, &first);
    const Halves halves = {{product, product + p->is_gated}, {first, first + outputs - half_rows}};
    Accumulators own = {.sums = {{{0}}}};
    switch (operands_of(p, &halves)) {
    case BF16_INPUTS: add_steps(&own, p, &halves, tiling, BF16_INPUTS); break;
    case F32_INPUTS: add_steps(&own, p, &halves, tiling, F32_INPUTS); break;
    default: add_steps(&own, p, &halves, tiling, ANY_OPERANDS);
    }
    bool has_norm = tiling.may_norm && p->norm.weight.data;
    if (has_norm) own.squares = lanes_reduce(own.squares, 4, REDUCE_SUM);

    int warp = THREAD / WARP;
    float *part = parts + warp % PARTS * tiling.row_tiles * MMA_N * part_stride(tiling);
    if (warp < PARTS) add_to_part(part, &own, true, tiling);
    __syncthreads();
    if (warp >= PARTS) add_to_part(part, &own, false, tiling);
    __syncthreads();
    for (int i = THREAD; i < p->x.rows * outputs; i += THREADS) {
        int row = i / outputs, col = i % outputs;
        if (first + col >= product->out.cols) continue;
        float factor = has_norm ? norm_factor(p, sum_of_parts(parts, row, 2 * half_rows, tiling)) : 1;
        float gate_sum = p->is_gated ? sum_of_parts(parts, row, half_rows + col, tiling) : 0;
        apply_epilogue(p, product, row, first + col, factor * sum_of_parts(parts, row, col, tiling), factor * gate_sum);
    }
}

// For a fourth block on each multiprocessor, the compiler would spill registers.
KERNEL __launch_bounds__(GEMM_WARPS *WARP, 3) kernel_gemm_narrow(const Gemm *gemm) {
    __shared__ float parts[PARTS * NARROW_ROWS * (NARROW_WEIGHT_ROWS + 1)];
    const Tiling tiling = {NARROW_WEIGHT_ROWS / MMA_M, NARROW_ROWS / MMA_N, true};
    multiply(gemm, parts, tiling);
}

KERNEL __launch_bounds__(GEMM_WARPS *WARP) kernel_gemm_wide(const Gemm *gemm) {
    __shared__ float parts[PARTS * WIDE_ROWS * (WIDE_WEIGHT_ROWS + 1)];
    const Tiling tiling = {MAX_WEIGHT_TILES, MAX_ROW_TILES, false};
    multiply(gemm, parts, tiling);
}

KERNEL kernel_epilogue(const Gemm *gemm) {
    const View sums = gemm->sums, gate_sums = gemm->gate_sums;
    FOR_ELEMENTS (sums.rows, sums.cols)
        apply_epilogue(gemm, gemm->products + gemm->product, gemm->first_row + at.row, at.col,
                       floats_of(sums, at.row)[at.col], value_or(gate_sums, at.row, at.col, 0));
}
