// What the kernels of linear layers share: finding a block's outputs, the norm of the inputs, and the epilogue.
#pragma once

#include "workers/kernels/cuda/kernels/weights.cuh"

// `first_output` receives the first of the block's outputs in that product.
DEVICE const Product *product_of_block(const Gemm *p, int outputs_per_block, int *first_output) {
    const Product *product = p->products;
    for (*first_output = BLOCK * outputs_per_block; *first_output >= product->out.cols; product++)
        *first_output -= (product->out.cols + outputs_per_block - 1) / outputs_per_block * outputs_per_block;
    return product;
}

DEVICE void weigh_inputs(float *vec8, float *squares, const float *weights) {
    UNROLL
    for (int i = 0; i < VEC8; i++) {
        *squares = fmaf(vec8[i], vec8[i], *squares);
        vec8[i] *= weights[i];
    }
}

// With a norm, this adds the inputs' squares to `squares`, and then multiplies the inputs by its weights.
DEVICE void load_input_vec8(float *vec8, float *squares, const Gemm *p, int row, int col) {
    load_vec8(vec8, p->x, row, col);
    if (!p->norm.weight.data) return;
    float weights[VEC8];
    load_vec8(weights, p->norm.weight, 0, col);
    weigh_inputs(vec8, squares, weights);
}

// What is left of the norm, for a row's sums.
DEVICE float norm_factor(const Gemm *p, float squares) {
    return inverse_rms(squares, p->x.cols, p->norm.epsilon);
}

DEVICE float low_rank_update(const LowRank *run, int row, int col) {
    while (row >= run->end_row) run++;
    float sum = 0;
    for (int k = 0; k < run->up.rows; k++)
        sum = fmaf(floats_of(run->x, row - run->first_row)[k], value_at(run->up, k, col), sum);
    return sum;
}

// A linear layer's output, before any activation.
DEVICE float layer_output(const Gemm *p, const Product *product, int row, int col, float sum) {
    if (p->row_scales) sum = __fmul_rn(sum * row_scale(&product->weight, col), p->row_scales[row]);
    if (p->runs > 0) sum += low_rank_update(p->low_rank + product->first_run, row, col);
    return sum + value_or(product->bias, 0, col, 0);
}

DEVICE void apply_epilogue(const Gemm *p, const Product *product, int row, int col, float sum, float gate_sum) {
    float y = layer_output(p, product, row, col, sum);
    if (p->is_gated)
        y *= activate(layer_output(p, product + 1, row, col, gate_sum), p->activation);
    else
        y = activate(y, p->activation);
    store_value(product->out, row, col, y * value_or(p->scale, row, col, 1) + value_or(p->residual, row, col, 0));
}
