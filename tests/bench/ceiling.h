// This machine's ceilings, on all its cores. On a shared machine they drift, so measure them beside what they judge.
#pragma once

#include "workers/kernels/cpu/pool.h"

// GFLOP/s of independent multiply-adds on registers, for about `seconds`: with the kernel set's own instruction,
// and AVX2's for the portable one. 0 on a machine without AVX2.
double arithmetic_ceiling(Pool *pool, const char *kernel_set, double seconds);

// GB/s of reading `size` bytes, a multiple of 1 MB and far more than the caches hold.
double memory_ceiling(Pool *pool, const void *bytes, size_t size);
