// A counter-based random number generator. Each number is a pure function of seed, purpose, position and index, so it
// does not matter which worker computes it, or when. Changing anything here changes the result that a seed names.
#pragma once

#include <math.h>
#include <stdint.h>

// A GPU backend's makefile defines this, to have the functions below compiled for its device too.
#ifndef HOST_DEVICE
#define HOST_DEVICE
#endif

typedef enum { RANDOM_ORDER = 1, RANDOM_NOISE = 2, RANDOM_TOKEN = 3, RANDOM_ENCODING = 4 } RandomPurpose;

uint64_t random_stream(uint64_t seed, RandomPurpose purpose);
void random_permutation(uint64_t stream, int32_t *order, int count);

// SplitMix64: output number `counter` of the generator that starts at `state`.
static inline HOST_DEVICE uint64_t split_mix(uint64_t state, uint64_t counter) {
    uint64_t bits = state + (counter + 1) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

// A whole number below 2^52.
static inline HOST_DEVICE uint64_t random_bits(uint64_t stream, uint32_t position, uint32_t index) {
    return split_mix(split_mix(stream, position), index) >> 12;
}

// Uniform in (0, 1).
static inline HOST_DEVICE double random_uniform(uint64_t stream, uint32_t position, uint32_t index) {
    return ((double)random_bits(stream, position, index) + 0.5) * 0x1p-52;
}

static inline HOST_DEVICE float random_normal(uint64_t stream, uint32_t position, uint32_t index) {
    double radius = sqrt(-2 * log(random_uniform(stream, position, 2 * index)));
    return (float)(radius * cos(2 * M_PI * random_uniform(stream, position, 2 * index + 1)));
}
