// AVX-512 with BF16: both sides of a product are rounded to bf16, and vdpbf16ps sums them in f32.
#include <immintrin.h>

#define LANES 16
#define PANEL_VECTORS 4
#define STREAM_CHAINS 1
#define VALUES_PER_WORD 2
#include "workers/kernels/cpu/vector.h"

ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

ALWAYS_INLINE Vec vec_max(Vec a, Vec b) {
    return _mm512_max_ps(a, b);
}

ALWAYS_INLINE Vec vec_min(Vec a, Vec b) {
    return _mm512_min_ps(a, b);
}

ALWAYS_INLINE Vec vec_widen(const char *values, DType type) {
    if (type == DTYPE_F32) return vec_load(values);
    __m256i halves;
    memcpy(&halves, values, sizeof halves);
    return type == DTYPE_F16 ? (Vec)_mm512_cvtph_ps(halves) : (Vec)((BitVec)_mm512_cvtepu16_epi32(halves) << 16);
}

ALWAYS_INLINE Vec vec_dot(Vec sums, Vec a, Vec b) {
    return _mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

ALWAYS_INLINE Vec vec_words(const char *values, DType type) {
    if (type == DTYPE_BF16) return vec_load(values);
    return (Vec)_mm512_cvtne2ps_pbh(vec_widen(values + LANES * dtype_size(type), type), vec_widen(values, type));
}

ALWAYS_INLINE Vec vec_interleave(const Vec *vectors) {
    static const uint16_t alternate[2 * LANES] = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                                                  8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
    __m512i rounded = (__m512i)_mm512_cvtne2ps_pbh(vectors[1], vectors[0]);
    return (Vec)_mm512_permutexvar_epi16((__m512i)vec_load(alternate), rounded);
}

// Transposes 4 x 4 words inside every 128-bit quarter, and then the quarters themselves.
ALWAYS_INLINE void vec_transpose(Vec *words, const char *rows, size_t stride, DType type) {
    enum { EVEN_QUARTERS = 0x88, ODD_QUARTERS = 0xDD };
    __m512i turned[4][4];
    UNROLL
    for (int group = 0; group < 4; group++) {
        __m512i row[4];
        UNROLL
        for (int i = 0; i < 4; i++) row[i] = (__m512i)vec_words(rows + (4 * group + i) * stride, type);
        __m512i low01 = _mm512_unpacklo_epi32(row[0], row[1]), high01 = _mm512_unpackhi_epi32(row[0], row[1]);
        __m512i low23 = _mm512_unpacklo_epi32(row[2], row[3]), high23 = _mm512_unpackhi_epi32(row[2], row[3]);
        turned[0][group] = _mm512_unpacklo_epi64(low01, low23);
        turned[1][group] = _mm512_unpackhi_epi64(low01, low23);
        turned[2][group] = _mm512_unpacklo_epi64(high01, high23);
        turned[3][group] = _mm512_unpackhi_epi64(high01, high23);
    }
    UNROLL
    for (int i = 0; i < 4; i++) {
        __m512i even01 = _mm512_shuffle_i32x4(turned[i][0], turned[i][1], EVEN_QUARTERS);
        __m512i odd01 = _mm512_shuffle_i32x4(turned[i][0], turned[i][1], ODD_QUARTERS);
        __m512i even23 = _mm512_shuffle_i32x4(turned[i][2], turned[i][3], EVEN_QUARTERS);
        __m512i odd23 = _mm512_shuffle_i32x4(turned[i][2], turned[i][3], ODD_QUARTERS);
        words[i] = (Vec)_mm512_shuffle_i32x4(even01, even23, EVEN_QUARTERS);
        words[i + 4] = (Vec)_mm512_shuffle_i32x4(odd01, odd23, EVEN_QUARTERS);
        words[i + 8] = (Vec)_mm512_shuffle_i32x4(even01, even23, ODD_QUARTERS);
        words[i + 12] = (Vec)_mm512_shuffle_i32x4(odd01, odd23, ODD_QUARTERS);
    }
}

#include "workers/kernels/cpu/vector_products.h"
#include "workers/kernels/cpu/vector_rows.h"

const KernelSet KERNELS_AVX512BF16 = {
    .name = "avx512bf16", .block_depth = 512, .block_width = 256, PRODUCT_KERNELS, ROW_KERNELS};
