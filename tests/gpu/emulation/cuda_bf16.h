// That header's conversion, and what nvcc gives every kernel unasked.
#pragma once

#include <cuda_runtime_api.h>
#include <math.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static // one block runs at a time

extern __attribute__((visibility("hidden"))) dim3 threadIdx, blockIdx, blockDim, gridDim;

// UBSan checks their alignment, as a GPU would.
typedef struct __attribute__((aligned(16), may_alias)) {
    uint32_t x, y, z, w;
} uint4;

typedef struct __attribute__((aligned(16), may_alias)) {
    float x, y, z, w;
} float4;

#define make_uint4(...) ((uint4){__VA_ARGS__})
#define make_float4(...) ((float4){__VA_ARGS__})
#define min min_int

typedef union {
    uint32_t bits;
    float value;
} FloatBits;

#define __uint_as_float(given) ((FloatBits){.bits = (given)}.value)
#define __float_as_uint(given) ((FloatBits){.value = (given)}.bits)
#define __fmul_rn(a, b) ((a) * (b))
#define __bfloat16_as_ushort(bits) (bits)

static inline uint16_t __float2bfloat16_rn(float value) {
    uint32_t bits = __float_as_uint(value);
    return isnan(value) ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

static inline int __float2int_rn(float value) {
    return isnan(value) ? 0 : (int)lrintf(value);
}

static inline int __dp4a(int a, int b, int sum) {
    for (int shift = 0; shift < 32; shift += 8) sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

void __syncthreads(void);
double exchange_in_warp(double value, int lane_mask);
#define __shfl_xor_sync(lanes, value, lane_mask) ((__typeof__(value))exchange_in_warp(value, lane_mask))
#define __shfl_sync(lanes, value, lane) __shfl_xor_sync(lanes, value, threadIdx.x % 32 ^ (lane))
void __threadfence(void);
unsigned atomicInc(unsigned *address, unsigned limit);
float __ldcg(const float *address);
void multiply_fragments(float *sums, const uint32_t *a, uint32_t b0, uint32_t b1);
// NOLINTEND(bugprone-reserved-identifier)
