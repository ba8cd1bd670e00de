// The CPU backend: its state, and what its files share. Each blocked algorithm is written once, over a kernel set that
// is chosen at run time (kernel_set.h).
//
//   ops/   the operations, which cut their work into tasks for the thread pool
//   sets/  a kernel set for each instruction set: about a hundred lines of vector primitives
//   simd/  the inner loops, which each set compiles with its own primitives
#pragma once

#include "workers/kernels/cpu/kernel_set.h"
#include "workers/kernels/cpu/pool.h"
#include "workers/kernels/dispatch/backend.h"

typedef struct {
    char *data;
    size_t size;
} Scratch;

typedef struct {
    Ops ops;
    const KernelSet *chosen_kernels, *kernels; // as opened, and as the operation in progress uses them
    bool use_blas;                             // linear layers go through OpenBLAS
    Pool *pool;
    int threads;        // for the operation in progress
    Scratch shared;     // one operation's data for all threads
    Scratch per_thread; // `threads` pieces of `thread_bytes`
    size_t thread_bytes;
} Cpu;

Ops *cpu_open(const KernelSet *kernels, Precision precision);

// Starts an operation: asks the host how many threads it may use.
Cpu *cpu_begin(Ops *ops);

// Makes room in the scratch areas, whose contents are then undefined. False means that the operation has failed.
bool cpu_reserve(Cpu *cpu, size_t shared_bytes, size_t thread_bytes);

static inline void *cpu_thread_scratch(const Cpu *cpu, int thread) {
    return cpu->per_thread.data + (size_t)thread * cpu->thread_bytes;
}

// Runs `count` tasks on the operation's threads. False means that the operation has failed or was stopped.
bool cpu_run(Cpu *cpu, int count, void (*run)(const void *context, int task, int thread), const void *context);

// Calls `run` for every row. Rows of `cols` values are grouped into tasks that are large enough to repay a thread.
bool cpu_for_rows(Cpu *cpu, int rows, int cols, void (*run)(const void *context, int row, int thread),
                  const void *context);

// Sizes of pieces of scratch are rounded so that each starts on a cache line.
static inline size_t round_to_cache_lines(size_t bytes) {
    return (bytes + 63) / 64 * 64;
}

static inline char *tensor_address(Tensor tensor) {
    return tensor.memory ? (char *)tensor.memory + tensor.offset : NULL;
}

static inline Matrix matrix_of(Tensor tensor) {
    return (Matrix){tensor_address(tensor), tensor.stride, tensor.rows, tensor.cols, tensor.type};
}

static inline Floats floats_of(Tensor tensor) {
    return (Floats){(float *)tensor_address(tensor), tensor.stride / sizeof(float)};
}

static inline int32_t *index_at(Tensor indices, int row) {
    return (int32_t *)(tensor_address(indices) + (size_t)row * indices.stride);
}

// One row of a matrix as F32, or `fill` throughout if the matrix is absent.
void cpu_widen_row(const Cpu *cpu, float *out, Matrix matrix, int row, int count, float fill);

// The first half of GroupNorm: fills `affine`, [2, x.cols], with a scale and then a shift for each channel. It uses the
// scratch areas. False means that the operation has failed.
bool cpu_group_norm_affine(Cpu *cpu, Tensor affine, Tensor x, const Norm *norm, int groups);

static inline void prefetch_rows(const void *first, size_t stride, int rows, size_t bytes) {
    for (int row = 0; row < rows; row++)
        for (size_t at = 0; at < bytes; at += CACHE_LINE) prefetch((uintptr_t)first + row * stride + at);
}

// The Backend's functions, from roofline.c and ops/.
double cpu_peak_gflops(Ops *ops, bool int8, double seconds);
double cpu_peak_bandwidth(Ops *ops, const void *bytes, size_t size);
void cpu_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue, const LowRankUpdates *updates);
void cpu_project(Ops *ops, Tensor x, const Projection *projections, int count, const LowRankUpdates *updates);
void cpu_quantise(Ops *ops, Tensor out, Tensor weight, int bits, ChannelScales scales);
void cpu_conv(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options);
void cpu_unfold(Ops *ops, Tensor out, Tensor x, Taps taps);
void cpu_filter_channels(Ops *ops, Tensor out, Tensor x, const Linear *filter);
void cpu_snake(Ops *ops, Tensor out, Tensor x, const Snake *snake);
void cpu_attention(Ops *ops, Tensor out, Tensor q, Tensor k, Tensor v, AttentionOptions options);
void cpu_paged_attention(Ops *ops, Tensor out, Tensor q, Tensor kv, const PagedSequence *sequences, int count,
                         PagedOptions options);
void cpu_norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, Modulation modulation);
void cpu_group_norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, int groups, Activation activation);
void cpu_transpose(Ops *ops, Tensor out, Tensor x);
void cpu_rope(Ops *ops, Tensor x, Tensor cos_sin, RopePairs pairs);
void cpu_duplicate(Ops *ops, Tensor out, Tensor x);
void cpu_nearest(Ops *ops, Tensor indices, Tensor x, Tensor table);
void cpu_axpy(Ops *ops, Tensor out, Tensor a, Tensor b, float factor, Activation activation);
void cpu_gather(Ops *ops, Tensor out, Tensor table, Tensor indices);
void cpu_scatter(Ops *ops, Tensor table, Tensor x, Tensor indices);
void cpu_resample(Ops *ops, Tensor out, Tensor table, int side, int height, int width);
void cpu_normal(Ops *ops, Tensor out, uint64_t stream, Tensor positions);
void cpu_sample_gaussian(Ops *ops, Tensor out, Tensor moments, Tensor noise);
void cpu_clip_norm(Ops *ops, Tensor x, Tensor reference, bool by_row, float min_scale);
void cpu_denoise(Ops *ops, Tensor x, Tensor prediction, Tensor negative, Tensor noise, DenoiseStep step);
void cpu_sample_token(Ops *ops, Tensor id, Tensor logits, Sampling sampling);
