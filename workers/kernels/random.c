#include "workers/kernels/random.h"

#include <math.h>

// SplitMix64: output number `counter` of the generator that starts at `state`.
static uint64_t split_mix(uint64_t state, uint64_t counter) {
    uint64_t bits = state + (counter + 1) * UINT64_C(0x9E3779B97F4A7C15);
    bits = (bits ^ (bits >> 30)) * UINT64_C(0xBF58476D1CE4E5B9);
    bits = (bits ^ (bits >> 27)) * UINT64_C(0x94D049BB133111EB);
    return bits ^ (bits >> 31);
}

uint64_t random_stream(uint64_t seed, DrawPurpose purpose) {
    return split_mix(split_mix(seed, 0), purpose);
}

double random_uniform(uint64_t stream, uint32_t position, uint32_t index) {
    return ((double)(split_mix(split_mix(stream, position), index) >> 12) + 0.5) * 0x1p-52;
}

float random_normal(uint64_t stream, uint32_t position, uint32_t index) {
    double radius = sqrt(-2 * log(random_uniform(stream, position, 2 * index)));
    return (float)(radius * cos(2 * M_PI * random_uniform(stream, position, 2 * index + 1)));
}

void random_permutation(uint64_t stream, int32_t *order, int count) {
    for (int i = 0; i < count; i++) {
        int other = (int)(random_uniform(stream, (uint32_t)i, 0) * (i + 1));
        if (other != i) order[i] = order[other];
        order[other] = i;
    }
}
