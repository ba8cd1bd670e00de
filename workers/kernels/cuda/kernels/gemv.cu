// GEMV kernels for what is not rounded to bf16, which read each weight once and as it is stored; and the quantisation
// of inputs.
#include "workers/kernels/cuda/kernels/gemm.cuh"

enum { WARP_COLS = WARP * VEC8 };

typedef struct {
    float sums[GEMV_ROWS], gate_sums[GEMV_ROWS], squares[GEMV_ROWS];
} RowSums;

DEVICE void add_vec8(RowSums *own, const Gemm *p, const Product *product, int first_row, int output, int col) {
    float weights[VEC8], gates[VEC8] = {0};
    load_weight_vec8(weights, &product->weight, output, col);
    if (p->is_gated) load_weight_vec8(gates, &product[1].weight, output, col);
    UNROLL
    for (int row = 0; row < GEMV_ROWS; row++) {
        if (first_row + row >= p->x.rows) break;
        float inputs[VEC8];
        load_input_vec8(inputs, &own->squares[row], p, first_row + row, col);
        UNROLL
        for (int i = 0; i < VEC8; i++) {
            own->sums[row] = fmaf(inputs[i], weights[i], own->sums[row]);
            own->gate_sums[row] = fmaf(inputs[i], gates[i], own->gate_sums[row]);
        }
    }
}

KERNEL kernel_gemv(const Gemm *gemm) {
    int output, first_row = (int)blockIdx.y * GEMV_ROWS;
    const Product *product = product_of_block(gemm, GEMV_WARPS, &output);
    output += THREAD / WARP;
    if (output >= product->out.cols) return;
    RowSums own = {.sums = {0}};
    for (int col = LANE * VEC8; col < gemm->x.cols; col += WARP_COLS)
        add_vec8(&own, gemm, product, first_row, output, col);
    float sum = 0, gate_sum = 0; // lane r takes row r's
    UNROLL
    for (int row = 0; row < GEMV_ROWS; row++) {
        if (first_row + row >= gemm->x.rows) break;
        float factor = gemm->norm.weight.data ? norm_factor(gemm, warp_sum(own.squares[row])) : 1;
        float total = warp_sum(own.sums[row]), gate_total = gemm->is_gated ? warp_sum(own.gate_sums[row]) : 0;
        if (LANE != row) continue;
        sum = factor * total;
        gate_sum = factor * gate_total;
    }
    if (LANE < GEMV_ROWS && first_row + LANE < gemm->x.rows)
        apply_epilogue(gemm, product, first_row + LANE, output, sum, gate_sum);
}

DEVICE void add_quant_chunk(int *sums, View x, const WeightView *weight, int first_row, int output, int chunk) {
    uint32_t words[CHUNK_WORDS];
    load_quant_group(words, weight, output, chunk, 0);
    load_quant_group(words + GROUP_WORDS, weight, output, chunk, 1);
    UNROLL
    for (int row = 0; row < GEMV_ROWS; row++) {
        if (first_row + row >= x.rows) break;
        const uint4 *inputs = (const uint4 *)row_of(x, first_row + row) + chunk * CHUNK_WORDS / 4;
        UNROLL
        for (int i = 0; i < CHUNK_WORDS; i += 4) {
            uint4 four = inputs[i / 4];
            sums[row] = __dp4a((int)words[i], (int)four.x, __dp4a((int)words[i + 1], (int)four.y, sums[row]));
            sums[row] = __dp4a((int)words[i + 2], (int)four.z, __dp4a((int)words[i + 3], (int)four.w, sums[row]));
        }
    }
}

KERNEL kernel_gemv_quantised(const Gemm *gemm) {
    __shared__ int parts[2][DEPTH_SLICES][GEMV_ROWS][QUANT_BLOCK_ROWS]; // the layer's, and its gate's
    const View x = gemm->x;
    int lane = THREAD % QUANT_BLOCK_ROWS, slice = THREAD / QUANT_BLOCK_ROWS, first_row = (int)blockIdx.y * GEMV_ROWS;
    int output;
    const Product *product = product_of_block(gemm, QUANT_BLOCK_ROWS, &output);
    output += lane;
    bool has_output = output < product->out.cols;
    for (int side = 0; has_output && side <= gemm->is_gated; side++) {
        const WeightView weight = product[side].weight;
        int sums[GEMV_ROWS] = {0};
        for (int chunk = slice; chunk < x.cols / CHUNK_WORDS; chunk += DEPTH_SLICES)
            add_quant_chunk(sums, x, &weight, first_row, output, chunk);
        UNROLL
        for (int row = 0; row < GEMV_ROWS; row++) parts[side][slice][row][lane] = sums[row];
    }
    __syncthreads();
    int row = slice, sum = 0, gate_sum = 0;
    if (row >= GEMV_ROWS || first_row + row >= x.rows || !has_output) return;
    for (int i = 0; i < DEPTH_SLICES; i++) {
        sum += parts[0][i][row][lane];
        if (gemm->is_gated) gate_sum += parts[1][i][row][lane];
    }
    apply_epilogue(gemm, product, first_row + row, output, (float)sum, (float)gate_sum);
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

DEVICE float weighted_input(const QuantiseInputs *r, int col, float *squares) {
    if (col >= r->x.cols) return 0;
    float x = value_at(r->x, BLOCK, col);
    *squares += x * x;
    return x * value_or(r->norm.weight, 0, col, 1);
}

KERNEL kernel_quantise_inputs(const QuantiseInputs *arguments) {
    const QuantiseInputs r = *arguments;
    float *integers = floats_of(r.integers, BLOCK), range = QUANT_MIN_RANGE, nan_check = 0, squares = 0;
    for (int col = THREAD / WARP * CHUNK_INPUTS + THREAD % WARP; col < r.integers.cols; col += 2 * THREADS) {
        float low = hadamard_across_warp(weighted_input(&r, col, &squares));
        float high = hadamard_across_warp(weighted_input(&r, col + WARP, &squares));
        integers[col] = low + high;
        integers[col + WARP] = low - high;
        range = fmaxf(range, range_of(low + high));
        range = fmaxf(range, range_of(low - high));
        nan_check += integers[col] * 0.0F;
    }
    range = block_reduce(range, REDUCE_MAX);
    range += block_reduce(nan_check, REDUCE_SUM);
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
    if (r.norm.weight.data) range *= inverse_rms(block_reduce(squares, REDUCE_SUM), r.x.cols, r.norm.epsilon);
    if (THREAD == 0) r.row_scales[BLOCK] = range / QUANT_MAX;
}
