// This machine's ceilings. On a shared machine they drift, so measure them beside what they judge.
#pragma once

#include "workers/kernels/cpu/pool.h"

// GFLOP/s of independent multiply-adds on registers, for about `seconds`, with the kernel set's own instructions for
// floats or for bytes. 0 for a set that has none of its own.
double arithmetic_ceiling(Pool *pool, int threads, const char *kernel_set, bool of_bytes, double seconds);

// GB/s of reading `size` bytes, a multiple of 1 MB and far more than the caches hold.
double memory_ceiling(Pool *pool, int threads, const void *bytes, size_t size);
