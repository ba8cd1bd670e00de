// The tensor cores' matrix product.
#pragma once

#include "workers/kernels/cuda/kernels/common.cuh"

enum { MMA_M = 16, MMA_N = 8, MMA_K = 16 };

// sums[16, 8] += a[16, 16] * b[16, 8] in bf16, with fragments laid out as the PTX manual gives them
// for mma.m16n8k16. With g = GROUP_ID and t = THREAD_IN_GROUP, lane 4g + t holds
//
//   sums  columns 2t and 2t + 1 of row g, and then of row g + 8
//   a     that pair of columns for each of the two rows, and then the pairs 8 columns further on
//   b     of column g, the pairs of rows that start at 2t and at 2t + 8
#ifdef __CUDACC__
DEVICE void multiply_fragments(float *sums, const uint32_t *a, uint32_t b0, uint32_t b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
                 "{%0, %1, %2, %3};"
                 : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
#endif

#define GROUP_ID (THREAD % WARP / 4)
#define THREAD_IN_GROUP (THREAD % 4)
