// The blocked GEMM behind linear layers, for one task's share of the output. The epilogue is fused.
#pragma once

#include "workers/kernels/cpu/gemm_arguments.h"

// A panel of this many words leaves half of L1 to the input rows.
enum { PANEL_IN_CACHE_WORDS = 4096 };

// The same GEMM for `count` of its rows.
Gemm gemm_rows(Gemm gemm, int first, int count);

// How many outputs gemm_compute takes at a time. A task's share is best a multiple of that.
int gemm_block_width(const Cpu *cpu, const Gemm *gemm);

// A task's share of the outputs must start at a multiple of this.
int gemm_granularity(const Cpu *cpu, const Gemm *gemm);

// If so, float inputs come from AmxKernels.to_words, and the rows of `x` must be readable in whole strips of AMX_STRIP.
bool gemm_uses_amx(const Cpu *cpu, const Gemm *gemm);

size_t gemm_scratch_bytes(const Cpu *cpu, int rows);

// Computes `count` outputs of every row, from output `first`.
void gemm_compute(const Cpu *cpu, const Gemm *gemm, int first, int count, void *scratch);

// Whether F32 inputs must be converted to serve as an operand, and how many words `count` of them make.
static inline bool gemm_converts(const Cpu *cpu) {
    return cpu->kernels->values_per_word > 1;
}

static inline int gemm_words(const Cpu *cpu, int count) {
    return ceil_div(count, cpu->kernels->values_per_word);
}
