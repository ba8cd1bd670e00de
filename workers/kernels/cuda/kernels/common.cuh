// What the kernels share: grid-stride loops, loads and stores through views, activations, and block reductions.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <float.h>
#include <math.h>

#include "workers/kernels/cuda/kernels/kernels.h"

#define DEVICE static __device__ __forceinline__
#define ALL_LANES 0xFFFFFFFFU

#ifdef __CUDACC__
#define PRAGMA(text) _Pragma(#text)
#define UNROLL PRAGMA(unroll)
#define UNROLL_BY(count) PRAGMA(unroll count)
#else
#define UNROLL
#define UNROLL_BY(count)
#endif

#define THREAD ((int)threadIdx.x)
#define THREADS ((int)blockDim.x)
#define LANE (THREAD % WARP)
#define BLOCK ((int)blockIdx.x)

typedef struct {
    size_t index;
    int row, col;
} Element;

DEVICE Element element_at(size_t index, int cols) {
    Element element = {index, (int)(index / cols), (int)(index % cols)};
    return element;
}

// A grid-stride loop over the elements of a matrix. The body sees the element as `at`.
#define FOR_ELEMENTS(rows, cols)                                                                        \
    for (Element at = element_at((size_t)blockIdx.x * blockDim.x + threadIdx.x, cols); at.row < (rows); \
         at = element_at(at.index + (size_t)gridDim.x * blockDim.x, cols))

DEVICE char *row_of(View view, int row) {
    return view.data + (size_t)row * view.stride;
}

DEVICE float *floats_of(View view, int row) {
    return (float *)row_of(view, row);
}

DEVICE int32_t *index_of(View view, int row) {
    return (int32_t *)row_of(view, row);
}

DEVICE float value_at(View view, int row, int col) {
    if (view.type == DTYPE_F32) return floats_of(view, row)[col];
    uint16_t bits = ((const uint16_t *)row_of(view, row))[col];
    return view.type == DTYPE_BF16 ? __uint_as_float((uint32_t)bits << 16) : __half2float(__ushort_as_half(bits));
}

DEVICE float value_or(View view, int row, int col, float absent) {
    return view.data ? value_at(view, row, col) : absent;
}

DEVICE uint32_t bf16_pair(float low, float high) {
    return __bfloat16_as_ushort(__float2bfloat16_rn(low)) | (uint32_t)__bfloat16_as_ushort(__float2bfloat16_rn(high))
                                                                << 16;
}

// Stores into a view of F32 or BF16.
DEVICE void store_value(View view, int row, int col, float value) {
    if (view.type == DTYPE_F32)
        floats_of(view, row)[col] = value;
    else
        ((uint16_t *)row_of(view, row))[col] = (uint16_t)bf16_pair(value, 0);
}

DEVICE float low_of(uint32_t pair) {
    return __uint_as_float(pair << 16);
}

DEVICE float high_of(uint32_t pair) {
    return __uint_as_float(pair & 0xFFFF0000U);
}

DEVICE uint4 narrow_vec8(const float *v) {
    return make_uint4(bf16_pair(v[0], v[1]), bf16_pair(v[2], v[3]), bf16_pair(v[4], v[5]), bf16_pair(v[6], v[7]));
}

DEVICE void widen_vec8(float *vec8, uint4 pairs) {
    const uint32_t words[] = {pairs.x, pairs.y, pairs.z, pairs.w};
    UNROLL
    for (int i = 0; i < VEC8 / 2; i++) {
        vec8[2 * i] = low_of(words[i]);
        vec8[2 * i + 1] = high_of(words[i]);
    }
}

DEVICE bool is_aligned(View view) {
    return ((uintptr_t)view.data | view.stride) % sizeof(uint4) == 0;
}

DEVICE void load_aligned_floats(float *vec8, const float *from) {
    float4 low = ((const float4 *)from)[0], high = ((const float4 *)from)[1];
    const float values[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    UNROLL
    for (int i = 0; i < VEC8; i++) vec8[i] = values[i];
}

// Loads 8 values from a column that is a multiple of VEC8. Values outside the view are zero.
DEVICE void load_vec8(float *vec8, View view, int row, int col) {
    bool has_row = row >= 0 && row < view.rows, is_whole = has_row && col + VEC8 <= view.cols && is_aligned(view);
    if (is_whole && view.type == DTYPE_BF16) {
        widen_vec8(vec8, ((const uint4 *)row_of(view, row))[col / VEC8]);
    } else if (is_whole && view.type == DTYPE_F32) {
        load_aligned_floats(vec8, floats_of(view, row) + col);
    } else {
        UNROLL
        for (int i = 0; i < VEC8; i++) vec8[i] = has_row && col + i < view.cols ? value_at(view, row, col + i) : 0;
    }
}

DEVICE float activate(float x, Activation activation) {
    switch (activation) {
    case ACTIVATION_SILU: return x / (1 + expf(-x));
    case ACTIVATION_GELU: return x / 2 * erfcf(-0.70710678F * x);
    case ACTIVATION_TANH_GELU: return x / (1 + expf(-1.59576912F * (x + 0.044715F * x * x * x)));
    case ACTIVATION_ELU: return x > 0 ? x : expm1f(x);
    default: return x;
    }
}

typedef enum { REDUCE_SUM, REDUCE_MAX } Reduction;

// Reductions are in floats, since GeForce cards run doubles at 1/64 of that rate.
DEVICE float reduce_two(float a, float b, Reduction reduction) {
    return reduction == REDUCE_SUM ? a + b : fmaxf(a, b);
}

// Among each `lanes` neighbouring lanes, a power of two. The whole warp must call this.
DEVICE float lanes_reduce(float value, int lanes, Reduction reduction) {
    UNROLL
    for (int distance = WARP / 2; distance > 0; distance /= 2)
        if (distance < lanes) value = reduce_two(value, __shfl_xor_sync(ALL_LANES, value, distance), reduction);
    return value;
}

DEVICE float warp_sum(float value) {
    return lanes_reduce(value, WARP, REDUCE_SUM);
}

// Every thread of the block must call this, and each gets the result. It is also a barrier.
DEVICE float block_reduce(float value, Reduction reduction) {
    __shared__ float of_warps[MAX_BLOCK_THREADS / WARP];
    value = lanes_reduce(value, WARP, reduction);
    __syncthreads(); // the last call's results have been read
    if (LANE == 0) of_warps[THREAD / WARP] = value;
    __syncthreads();
    value = of_warps[0];
    for (int warp = 1; warp < THREADS / WARP; warp++) value = reduce_two(value, of_warps[warp], reduction);
    return value;
}

// The values must be below 2^24, which floats hold exactly.
DEVICE int block_min(int value) {
    return -(int)block_reduce((float)-value, REDUCE_MAX);
}

// A channel of a head after its norm, given the head's mean and the inverse of its deviation.
DEVICE float normed_value(const NormView *norm, int head, int channel, float x, float mean, float inverse) {
    int group = head / norm->heads_per_group;
    float weight = value_or(norm->weight, group, channel, 1) + (norm->from_one ? 1.0F : 0.0F);
    return (x - mean) * inverse * weight + value_or(norm->bias, group, channel, 0);
}

DEVICE float inverse_rms(float squares, int count, float epsilon) {
    return 1 / sqrtf(squares / (float)count + epsilon);
}
