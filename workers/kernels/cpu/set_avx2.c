// AVX2 with FMA: f32 arithmetic on weights that are widened as they are packed.
#include <immintrin.h>

#define LANES 8
#define PANEL_VECTORS 2
#define STREAM_CHAINS 2
#define VALUES_PER_WORD 1
#include "workers/kernels/cpu/vector.h"

ALWAYS_INLINE Vec vec_fma(Vec a, Vec b, Vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

ALWAYS_INLINE Vec vec_max(Vec a, Vec b) {
    return _mm256_max_ps(a, b);
}

ALWAYS_INLINE Vec vec_min(Vec a, Vec b) {
    return _mm256_min_ps(a, b);
}

ALWAYS_INLINE __m128i load_half(const char *from) {
    return _mm_loadu_si128((const __m128i_u *)from);
}

ALWAYS_INLINE Vec vec_widen(const char *values, DType type) {
    if (type == DTYPE_BF16) return (Vec)((BitVec)_mm256_cvtepu16_epi32(load_half(values)) << 16);
    return type == DTYPE_F16 ? (Vec)_mm256_cvtph_ps(load_half(values)) : vec_load(values);
}

// Given the intrinsic, GCC moves a tile's twelve sums from register to register and spills some.
ALWAYS_INLINE Vec vec_dot(Vec sums, Vec a, Vec b) {
    __asm__("vfmadd231ps %2, %1, %0" : "+x"(sums) : "x"(a), "x"(b));
    return sums;
}

ALWAYS_INLINE Vec vec_words(const char *values, DType type) {
    return vec_widen(values, type);
}

ALWAYS_INLINE Vec vec_interleave(const Vec *vectors) {
    return vectors[0];
}

ALWAYS_INLINE __m128i load_quarter(const char *from, bool f16) {
    return f16 ? (__m128i)_mm_cvtph_ps(_mm_loadu_si64(from)) : load_half(from);
}

// Transposes four 32-bit columns of eight rows. Rows i and i + 4 share a register, so no shuffle crosses its halves.
ALWAYS_INLINE void transpose_four(Vec *columns, const char *rows, size_t stride, bool f16) {
    __m256i both[4];
    UNROLL
    for (int i = 0; i < 4; i++)
        both[i] = _mm256_set_m128i(load_quarter(rows + (i + 4) * stride, f16), load_quarter(rows + i * stride, f16));
    __m256i low01 = _mm256_unpacklo_epi32(both[0], both[1]), high01 = _mm256_unpackhi_epi32(both[0], both[1]);
    __m256i low23 = _mm256_unpacklo_epi32(both[2], both[3]), high23 = _mm256_unpackhi_epi32(both[2], both[3]);
    columns[0] = (Vec)_mm256_unpacklo_epi64(low01, low23);
    columns[1] = (Vec)_mm256_unpackhi_epi64(low01, low23);
    columns[2] = (Vec)_mm256_unpacklo_epi64(high01, high23);
    columns[3] = (Vec)_mm256_unpackhi_epi64(high01, high23);
}

ALWAYS_INLINE void vec_transpose(Vec *words, const char *rows, size_t stride, DType type) {
    if (type != DTYPE_BF16) {
        transpose_four(words, rows, stride, type == DTYPE_F16);
        transpose_four(words + 4, rows + 4 * dtype_size(type), stride, type == DTYPE_F16);
        return;
    }
    Vec pairs[4];
    transpose_four(pairs, rows, stride, false);
    UNROLL
    for (int i = 0; i < 4; i++) {
        words[2 * i] = (Vec)((BitVec)pairs[i] << 16);
        words[2 * i + 1] = (Vec)((BitVec)pairs[i] & 0xFFFF0000U);
    }
}

#include "workers/kernels/cpu/vector_packed.h"
#include "workers/kernels/cpu/vector_products.h"
#include "workers/kernels/cpu/vector_rows.h"

ALWAYS_INLINE Vec vec_permute(Vec from, IntVec places) {
    return _mm256_permutevar8x32_ps(from, (__m256i)places);
}

// Looks up both bytes of each value as bf16. The codes' bytes are put in the order that interleaving those undoes.
ALWAYS_INLINE void vec_unpack_fp4(Vec *values, BitVec codes) {
    const __m256i order =
        _mm256_setr_epi64x(0x0D0C090805040100, 0x0F0E0B0A07060302, 0x0D0C090805040100, 0x0F0E0B0A07060302);
    const __m256i low_bytes = _mm256_set1_epi64x((int64_t)0xC0804000C0800000);
    const __m256i high_bytes = _mm256_setr_epi64x(0x404040403F3F3F00, (int64_t)0xC0C0C0C0BFBFBF80, 0x404040403F3F3F00,
                                                  (int64_t)0xC0C0C0C0BFBFBF80);
    codes = (BitVec)_mm256_shuffle_epi8((__m256i)codes, order);
    UNROLL
    for (int half = 0; half < 2; half++) {
        __m256i nibbles = (__m256i)(codes >> 4 * half & 0x0F0F0F0FU);
        __m256i low = _mm256_shuffle_epi8(low_bytes, nibbles), high = _mm256_shuffle_epi8(high_bytes, nibbles);
        BitVec pairs[] = {(BitVec)_mm256_unpacklo_epi8(low, high), (BitVec)_mm256_unpackhi_epi8(low, high)};
        UNROLL
        for (int i = 0; i < 2; i++) {
            values[4 * i + half] = (Vec)(pairs[i] << 16);
            values[4 * i + 2 + half] = (Vec)(pairs[i] & 0xFFFF0000U);
        }
    }
}

const KernelSet KERNELS_AVX2 = {
    .name = "avx2", .block_depth = 1024, .block_width = 64, PRODUCT_KERNELS, PACKED_KERNELS, ROW_KERNELS};
