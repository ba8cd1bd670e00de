// Products with quantised weights, for the sets that multiply in f32. Codes are unpacked in registers as they lie, so
// lanes run along the inputs here, and the inputs have been arranged to match (packed.h). Each lane sums its own inputs
// in order and the lanes are then summed in order, for any number of rows.
#pragma once

#include "workers/kernels/cpu/vector.h"

enum { PACKED_OUTPUTS = LANES > 8 ? 4 : 2, PACKED_AHEAD_BYTES = 2048 };

typedef enum { CODES_FP4, CODES_FP8, CODES_NIBBLES, CODES_OTHER } CodeKind;

// Lane i takes lane places[i] of `from`.
ALWAYS_INLINE Vec vec_permute(Vec from, IntVec places);
// values[k] = the mxfp4 value of nibble k of each lane.
ALWAYS_INLINE void vec_unpack_fp4(Vec *values, BitVec codes);

// Read as a normal number, a code whose exponent is 0 is (its value + 2^-6) / 2. That avoids slow subnormals.
ALWAYS_INLINE Vec vec_fp8_at_top(BitVec codes) {
    Vec normal = (Vec)((codes >> 4 & 0x7FU << 20) + (120U << 23));
    Vec size = vec_min(normal, vec_fma(normal, vec_all(2), vec_all(-0x1p-6F)));
    return (Vec)((BitVec)size | (codes & 0x80000000U));
}

ALWAYS_INLINE BitVec load_codes(CodeKind kind, const char *bytes, int bits) {
    if (kind != CODES_OTHER || bits == 8) return (BitVec)vec_load(bytes);
    BitVec codes;
    UNROLL
    for (int lane = 0; lane < LANES; lane++) {
        uint32_t word;
        memcpy(&word, bytes + lane * bits / 2, sizeof word);
        codes[lane] = word >> (lane * bits % 2 * 4);
    }
    return codes;
}

// An mx code's value is left unscaled, as its scale is applied to the lane's sum.
ALWAYS_INLINE void unpack(CodeKind kind, Vec *values, BitVec codes, int bits, Vec scale, Vec bias) {
    if (kind == CODES_FP4) {
        vec_unpack_fp4(values, codes);
        return;
    }
    int count = kind == CODES_NIBBLES ? 8 : 4;
    UNROLL
    for (int k = 0; k < count; k++) {
        IntVec field = (IntVec)(codes >> (k * bits) & ((1U << bits) - 1));
        values[k] = kind == CODES_FP8 ? vec_fp8_at_top(codes << (24 - 8 * k))
                                      : vec_fma(__builtin_convertvector(field, Vec), scale, bias);
    }
}

// One output's share of a packed product.
typedef struct {
    const char *codes;
    float *scales, *biases;
    char last_codes[sizeof(Vec) + sizeof(uint32_t)]; // padded, so that no load passes the row's end
} PackedRow;

ALWAYS_INLINE Vec vec_powers_of_two(const char *exponents, int count) {
    uint8_t bytes[LANES] = {0};
    uint32_t words[LANES];
    memcpy(bytes, exponents, count >= LANES ? LANES : (size_t)count);
    for (int i = 0; i < LANES; i++) words[i] = (uint32_t)bytes[i] << 23;
    return vec_load(words);
}

ALWAYS_INLINE void widen_scales(bool is_mx, float *out, Matrix scales, int row) {
    for (int at = 0; at < scales.cols; at += LANES) {
        const char *from = matrix_at(scales, row, at, 1, 1).data;
        vec_store(out + at, is_mx ? vec_powers_of_two(from, scales.cols - at)
                                  : vec_widen_some(from, scales.type, scales.cols - at));
    }
    vec_store(out + scales.cols, (Vec){0});
}

// Leaves each row's lane sums for PACKED_OUTPUTS outputs in lane_sums[row][output % LANES].
ALWAYS_INLINE void packed_outputs(CodeKind kind, int rows, Vec lane_sums[][LANES], const float *const *x,
                                  const PackedMatrix *weights, int first, float *scratch) {
    bool is_mx = kind == CODES_FP4 || kind == CODES_FP8;
    int bits = kind == CODES_OTHER ? weights->bits : kind == CODES_FP8 ? 8 : 4;
    int per_lane = codes_per_lane(kind == CODES_OTHER ? 8 : bits);
    int group_shift = __builtin_ctz((unsigned)weights->group), step = LANES * per_lane, step_bytes = step * bits / 8;
    size_t stride = weights->codes.stride;
    int whole = (weights->codes.cols - (kind == CODES_OTHER)) / step, steps = ceil_div(weights->codes.cols, step);
    PackedRow outputs[PACKED_OUTPUTS];
    UNROLL
    for (int o = 0; o < PACKED_OUTPUTS; o++) {
        int row = min_int(first + o, weights->codes.rows - 1);
        PackedRow *output = &outputs[o];
        output->codes = weights->codes.data + row * stride;
        output->scales = scratch + (size_t)2 * o * (weights->scales.cols + LANES);
        output->biases = output->scales + weights->scales.cols + LANES;
        widen_scales(is_mx, output->scales, weights->scales, row);
        if (!is_mx) widen_scales(false, output->biases, weights->biases, row);
        if (whole == steps) continue;
        memset(output->last_codes, 0, sizeof output->last_codes);
        memcpy(output->last_codes, output->codes + whole * step_bytes, stride - (size_t)whole * step_bytes);
    }
    static const int32_t numbers[MAX_LANES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    IntVec groups = (IntVec)vec_load(numbers) * per_lane >> group_shift;
    uintptr_t ahead = (uintptr_t)outputs->codes + PACKED_OUTPUTS * stride + PACKED_AHEAD_BYTES;
    Vec totals[STREAM_ROWS][PACKED_OUTPUTS] = {0};
    for (int at = 0; at < steps; at++, ahead += PACKED_OUTPUTS * step_bytes) {
        UNROLL
        for (int line = 0; line < PACKED_OUTPUTS * (int)sizeof(Vec); line += CACHE_LINE) prefetch(ahead + line);
        int group = at * step >> group_shift;
        UNROLL
        for (int o = 0; o < PACKED_OUTPUTS; o++) {
            Vec values[8], scale = vec_permute(vec_load(outputs[o].scales + group), groups);
            Vec bias = is_mx ? scale : vec_permute(vec_load(outputs[o].biases + group), groups);
            const char *codes = at < whole ? outputs[o].codes + at * step_bytes : outputs[o].last_codes;
            unpack(kind, values, load_codes(kind, codes, bits), bits, scale, bias);
            UNROLL
            for (int r = 0; r < rows; r++) {
                const float *inputs = x[r] + at * step;
                Vec sum = values[0] * vec_load(inputs);
                UNROLL
                for (int k = 1; k < per_lane; k++) sum = vec_fma(values[k], vec_load(inputs + k * LANES), sum);
                totals[r][o] = is_mx ? vec_fma(sum, scale, totals[r][o]) : totals[r][o] + sum;
            }
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int o = 0; o < PACKED_OUTPUTS; o++) lane_sums[r][first % LANES + o] = totals[r][o];
    }
}

// Computes `padded` rows, of which an extra one repeats the last.
ALWAYS_INLINE void packed_of(CodeKind kind, int padded, Floats sums, Floats x, int rows, const PackedMatrix *weights,
                             float *scratch) {
    const float *inputs[STREAM_ROWS];
    for (int r = 0; r < padded; r++) inputs[r] = floats_row(x, min_int(r, rows - 1));
    for (int first = 0; first < weights->codes.rows; first += LANES) {
        Vec lane_sums[STREAM_ROWS][LANES];
        for (int o = 0; o < LANES; o += PACKED_OUTPUTS)
            packed_outputs(kind, padded, lane_sums, inputs, weights, first + o, scratch);
        for (int r = 0; r < rows; r++) {
            Vec lanes[LANES], sum = {0};
            vec_transpose(lanes, (const char *)lane_sums[r], sizeof(Vec), DTYPE_F32);
            UNROLL
            for (int i = 0; i < LANES; i++) sum += lanes[i];
            vec_store(floats_row(sums, r) + first, sum);
        }
    }
}

ALWAYS_INLINE void packed_of_kind(CodeKind kind, Floats sums, Floats x, int rows, const PackedMatrix *weights,
                                  float *scratch) {
    switch (rows) {
    case 1: packed_of(kind, 1, sums, x, rows, weights, scratch); break;
    case 2: packed_of(kind, 2, sums, x, rows, weights, scratch); break;
    default: packed_of(kind, STREAM_ROWS, sums, x, rows, weights, scratch);
    }
}

static void stream_packed(Floats sums, Floats x, int rows, const PackedMatrix *weights, float *scratch) {
    if (weights->mode == PACKING_MXFP4)
        packed_of_kind(CODES_FP4, sums, x, rows, weights, scratch);
    else if (weights->mode == PACKING_MXFP8)
        packed_of_kind(CODES_FP8, sums, x, rows, weights, scratch);
    else if (weights->bits == 4)
        packed_of_kind(CODES_NIBBLES, sums, x, rows, weights, scratch);
    else
        packed_of_kind(CODES_OTHER, sums, x, rows, weights, scratch);
}

#define PACKED_KERNELS .lanes = LANES, .stream_packed = stream_packed
