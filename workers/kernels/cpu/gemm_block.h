// A block of a GEMM's outputs, as gemm.c hands it to one of its paths, and the epilogue that they all end with.
#pragma once

#include "workers/kernels/cpu/gemm_arguments.h"
#include "workers/kernels/cpu/low_rank.h"

// A range of a GEMM's outputs. With a gate, the gate's sums lie `padded` columns to the right of the others.
typedef struct {
    const Gemm *gemm;
    int first, count;
    int padded;              // count, in whole panels
    int sides;               // the weight matrices: the linear layer's is side 0, and a gate's is side 1
    int words, unroll_words; // in a row, and in one unrolled iteration of the microkernel
    void (*multiply)(const Tile *tile);
    Word *packed;
    float *biases;
    Floats sums;
    UpPanels *up_panels; // for each side
} Block;

static inline Matrix side_weights(const Block *block, int side) {
    Matrix weight = side ? block->gemm->gate_weight : block->gemm->weight;
    return matrix_at(weight, block->first, 0, block->count, weight.cols);
}

// How many of the block's outputs come before the GEMM's first.
static inline int skipped_in(const Block *block) {
    return block->first == 0 ? block->gemm->skipped : 0;
}

static inline Floats own_outputs(const Block *block, Floats all, int row) {
    return floats_at(all, row, block->first + skipped_in(block) - block->gemm->skipped);
}

static inline SumsPlace place_of(const Block *block, int row, int rows) {
    const Gemm *gemm = block->gemm;
    return (SumsPlace){gemm->first_row + row, rows, block->first + skipped_in(block) - gemm->skipped,
                       block->count - skipped_in(block)};
}

static inline void store_rows(const Cpu *cpu, const Block *block, Floats sums, int row, int rows) {
    const Gemm *gemm = block->gemm;
    for (int side = 0; gemm->quant_bits && side < block->sides; side++)
        cpu->kernels->quant->dequantise_sums(floats_at(sums, 0, side * block->padded), operand_at(gemm->x, row, 0),
                                             rows, side_weights(block, side));
    sums = floats_at(sums, 0, skipped_in(block));
    SumsPlace place = place_of(block, row, rows);
    for (int side = 0; gemm->updates && side < block->sides; side++)
        low_rank_add(cpu->kernels, floats_at(sums, 0, side * block->padded), place, gemm->updates + side,
                     block->up_panels + side);
    cpu->kernels->epilogue(&(EpilogueBlock){
        .rows = rows,
        .cols = place.cols,
        .sums = sums,
        .gate_sums = block->sides == 2 ? floats_at(sums, 0, block->padded) : (Floats){0},
        .bias = block->biases,
        .gate_bias = block->biases + block->padded,
        .activation = gemm->activation,
        .scale = own_outputs(block, gemm->scale, row),
        .residual = own_outputs(block, gemm->residual, row),
        .out = own_outputs(block, gemm->out, row),
    });
}
