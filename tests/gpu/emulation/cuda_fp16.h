#pragma once

#include <math.h>
#include <stdint.h>

// NOLINTBEGIN(bugprone-reserved-identifier)
#define __ushort_as_half(bits) (bits)

static inline float __half2float(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    float size = exponent ? ldexpf((float)(1024 + fraction), exponent - 25) : ldexpf((float)fraction, -24);
    if (exponent == 31) size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}
// NOLINTEND(bugprone-reserved-identifier)
