// GEMV kernels, which read each weight once and as it is stored; the quantisation of inputs; and the epilogue that
// follows a cuBLAS GEMM.
#include "workers/kernels/cuda/kernels/weights.cuh"

enum { LOADS_AHEAD = 4, WARP_COLS = WARP * VEC8 };

DEVICE void apply_epilogue(const Gemm *p, int row, int col, float sum) {
    if (p->row_scales) sum = __fmul_rn(sum * row_scale(&p->weight, col), p->row_scales[row]);
    if (p->update.data) sum += floats_of(p->update, row)[col];
    float y = activate(sum + value_or(p->bias, 0, col, 0), p->activation) * value_or(p->scale, row, col, 1);
    floats_of(p->out, row)[col] = y + value_or(p->residual, row, col, 0);
}

KERNEL kernel_epilogue(const Gemm *gemm) {
    const Gemm p = *gemm;
    FOR_ELEMENTS (p.out.rows, p.out.cols) apply_epilogue(&p, at.row, at.col, floats_of(p.sums, at.row)[at.col]);
}

KERNEL kernel_low_rank(const LowRank *product) {
    const LowRank p = *product;
    FOR_ELEMENTS (p.out.rows, p.out.cols) {
        float sum = 0;
        for (int k = 0; k < p.up.rows; k++) sum = fmaf(floats_of(p.x, at.row)[k], value_at(p.up, k, at.col), sum);
        floats_of(p.out, at.row)[at.col] = sum;
    }
}

DEVICE void add_vec8(float *sums, const Gemm *p, int first_row, int col, const float *weights) {
    UNROLL
    for (int row = 0; row < GEMV_ROWS; row++) {
        if (first_row + row >= p->x.rows) break;
        float inputs[VEC8];
        load_vec8(inputs, p->x, first_row + row, col);
        if (p->rounds) round_vec8(inputs);
        UNROLL
        for (int i = 0; i < VEC8; i++) sums[row] = fmaf(inputs[i], weights[i], sums[row]);
    }
}

// The fast path for ordinary weights, with several loads in flight at once.
DEVICE void add_aligned_bf16(float *sums, const Gemm *p, int first_row, int output) {
    const uint4 *vectors = (const uint4 *)row_of(p->weight.values, output);
    int count = p->x.cols / VEC8;
    for (int first = THREAD % WARP; first < count; first += LOADS_AHEAD * WARP) {
        uint4 loaded[LOADS_AHEAD];
        UNROLL
        for (int i = 0; i < LOADS_AHEAD; i++) loaded[i] = vectors[min(first + i * WARP, count - 1)];
        UNROLL
        for (int i = 0; i < LOADS_AHEAD; i++) {
            float weights[VEC8];
            widen_vec8(weights, loaded[i]);
            if (first + i * WARP < count) add_vec8(sums, p, first_row, (first + i * WARP) * VEC8, weights);
        }
    }
}

DEVICE void add_any(float *sums, const Gemm *p, int first_row, int output) {
    for (int col = THREAD % WARP * VEC8; col < p->x.cols; col += WARP_COLS) {
        float weights[VEC8];
        load_weight_vec8(weights, &p->weight, output, col);
        if (p->rounds) round_vec8(weights);
        add_vec8(sums, p, first_row, col, weights);
    }
}

KERNEL kernel_gemv(const Gemm *gemm) {
    const Gemm p = *gemm;
    int output = BLOCK * GEMV_WARPS + THREAD / WARP, first_row = (int)blockIdx.y * GEMV_ROWS;
    if (output >= p.out.cols) return;
    float sums[GEMV_ROWS] = {0};
    if (p.weight.values.type == DTYPE_BF16 && is_aligned(p.weight.values) && p.x.cols % VEC8 == 0)
        add_aligned_bf16(sums, &p, first_row, output);
    else
        add_any(sums, &p, first_row, output);
    UNROLL
    for (int row = 0; row < GEMV_ROWS; row++) {
        if (first_row + row >= p.x.rows) break;
        for (int distance = WARP / 2; distance > 0; distance /= 2)
            sums[row] += __shfl_xor_sync(ALL_LANES, sums[row], distance);
        if (THREAD % WARP == row) apply_epilogue(&p, first_row + row, output, sums[row]);
    }
}

DEVICE void add_quant_chunk(int *sums, const Gemm *p, int first_row, int output, int chunk) {
    uint32_t words[CHUNK_WORDS];
    load_quant_group(words, &p->weight, output, chunk, 0);
    load_quant_group(words + GROUP_WORDS, &p->weight, output, chunk, 1);
    UNROLL
    for (int row = 0; row < GEMV_ROWS; row++) {
        if (first_row + row >= p->x.rows) break;
        const uint4 *inputs = (const uint4 *)row_of(p->x, first_row + row) + chunk * CHUNK_WORDS / 4;
        UNROLL
        for (int i = 0; i < CHUNK_WORDS; i += 4) {
            uint4 four = inputs[i / 4];
            sums[row] = __dp4a((int)words[i], (int)four.x, __dp4a((int)words[i + 1], (int)four.y, sums[row]));
            sums[row] = __dp4a((int)words[i + 2], (int)four.z, __dp4a((int)words[i + 3], (int)four.w, sums[row]));
        }
    }
}

KERNEL kernel_gemv_quantised(const Gemm *gemm) {
    __shared__ int parts[DEPTH_SLICES][GEMV_ROWS][QUANT_BLOCK_ROWS];
    const Gemm p = *gemm;
    int lane = THREAD % QUANT_BLOCK_ROWS, slice = THREAD / QUANT_BLOCK_ROWS, first_row = (int)blockIdx.y * GEMV_ROWS;
    int output = BLOCK * QUANT_BLOCK_ROWS + lane - p.weight.skipped, sums[GEMV_ROWS] = {0};
    for (int chunk = slice; chunk < p.x.cols / CHUNK_WORDS; chunk += DEPTH_SLICES)
        add_quant_chunk(sums, &p, first_row, output, chunk);
    UNROLL
    for (int row = 0; row < GEMV_ROWS; row++) parts[slice][row][lane] = sums[row];
    __syncthreads();
    int row = slice, sum = 0;
    if (row >= GEMV_ROWS || first_row + row >= p.x.rows || output < 0 || output >= p.out.cols) return;
    for (int i = 0; i < DEPTH_SLICES; i++) sum += parts[i][row][lane];
    apply_epilogue(&p, first_row + row, output, (float)sum);
}

DEVICE float hadamard_across_warp(float value) {
    for (int distance = 1; distance < WARP; distance *= 2) {
        float other = __shfl_xor_sync(ALL_LANES, value, distance);
        value = THREAD & distance ? other - value : other + value;
    }
    return value;
}

// The sum of a pair counts towards the range, as it must on the CPU (hadamard_row), so that both backends round alike.
DEVICE float range_of(float value) {
    return fmaxf(fabsf(value), fabsf(value + __shfl_xor_sync(ALL_LANES, value, CHUNK_WORDS)));
}

KERNEL kernel_quantise_inputs(const QuantiseInputs *arguments) {
    const QuantiseInputs r = *arguments;
    const float *x = floats_of(r.x, BLOCK);
    float *integers = floats_of(r.integers, BLOCK), range = QUANT_MIN_RANGE, nan_check = 0;
    for (int col = THREAD / WARP * CHUNK_INPUTS + THREAD % WARP; col < r.integers.cols; col += 2 * THREADS) {
        float low = hadamard_across_warp(col < r.x.cols ? x[col] : 0);
        float high = hadamard_across_warp(col + WARP < r.x.cols ? x[col + WARP] : 0);
        integers[col] = low + high;
        integers[col + WARP] = low - high;
        range = fmaxf(range, range_of(low + high));
        range = fmaxf(range, range_of(low - high));
        nan_check += integers[col] * 0.0F;
    }
    range = (float)block_reduce(range, REDUCE_MAX);
    range += (float)block_reduce(nan_check, REDUCE_SUM);
    float factor = QUANT_MAX / range;
    for (int word = THREAD; word < r.words.cols; word += THREADS) {
        float *four = integers + word / CHUNK_WORDS * CHUNK_INPUTS + word % CHUNK_WORDS;
        uint32_t bytes = 0;
        for (int i = 0; i < 4; i++) {
            int rounded = __float2int_rn(four[i * CHUNK_WORDS] * factor);
            four[i * CHUNK_WORDS] = (float)rounded;
            bytes |= ((uint32_t)rounded & 0xFF) << 8 * i;
        }
        ((uint32_t *)row_of(r.words, BLOCK))[word] = bytes;
    }
    if (THREAD == 0) r.row_scales[BLOCK] = range / QUANT_MAX;
}
