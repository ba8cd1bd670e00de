// What one GEMM of a linear layer multiplies, and where its results go.
#pragma once

#include "workers/kernels/cpu/mlx_quant.h"

typedef struct {
    Operand x; // [rows, words]
    int rows;
    Matrix weight, bias;
    Matrix gate_weight, gate_bias; // absent without a gate
    MlxMatrix mlx;                 // if present, there is no gate, and `x` comes from mlx_prepare_inputs
    int quant_bits;                // if set, the weights are quantised blocks, and `x` comes from quantise_inputs
    int skipped;                   // rows of the first quantised block that come before the GEMM's first output
    bool uses_dot_gemv;            // if set, `x` comes from deinterleave
    const LowRankUpdates *updates; // optional: the layer's, and after them the gate's
    int first_row;                 // among the rows that those are for
    Activation activation;
    Floats scale, residual, out;
    int next_block; // a guess, for prefetching: how many outputs further on this thread's next block starts
} Gemm;
