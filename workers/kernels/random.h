// Counter-based random draws: each is a pure function of seed, purpose, position and index, so it does not matter
// who makes it, or when. Changing anything here changes the picture that a seed names.
#pragma once

#include <stdint.h>

typedef enum { DRAW_ORDER = 1, DRAW_NOISE = 2, DRAW_TOKEN = 3, DRAW_ENCODING = 4 } DrawPurpose;

uint64_t random_stream(uint64_t seed, DrawPurpose purpose);

// Uniform in (0, 1).
double random_uniform(uint64_t stream, uint32_t position, uint32_t index);
float random_normal(uint64_t stream, uint32_t position, uint32_t index);
void random_permutation(uint64_t stream, int32_t *order, int count);
