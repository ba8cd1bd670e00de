// The second product of a low-rank update, which a GEMM adds to its sums while they are still in the cache.
#pragma once

#include "workers/kernels/cpu/cpu.h"

// The place of a block of sums in its GEMM's output.
typedef struct {
    int first_row, rows, first_col, cols;
} SumsPlace;

enum { RANK_AT_ONCE = 32, UP_COLS_AT_ONCE = 256 };

// The part of B^T that was packed last, which a block's later rows use again. `source` starts as NULL.
typedef struct {
    _Alignas(CACHE_LINE) Word words[RANK_AT_ONCE * UP_COLS_AT_ONCE];
    const void *source;
} UpPanels;

// B^T is read in short pieces of many rows, which the hardware does not foresee.
void low_rank_prefetch(SumsPlace place, const LowRankUpdates *updates);

// It writes in whole panels, as the microkernel does, and adds zeros past the last column.
void low_rank_add(const KernelSet *kernels, Floats sums, SumsPlace place, const LowRankUpdates *updates,
                  UpPanels *panels);
