// Lays out a GEMM's operands for cuBLAS: aligned, of one type, and padded with zeros. For a convolution that is im2col.
#include "workers/kernels/cuda/kernels/weights.cuh"

DEVICE void store_vec8(View out, int row, int number, const float *v) {
    if (out.type == DTYPE_BF16) {
        ((uint4 *)row_of(out, row))[number] = narrow_vec8(v);
    } else {
        float4 *fours = (float4 *)row_of(out, row) + 2 * number;
        fours[0] = make_float4(v[0], v[1], v[2], v[3]);
        fours[1] = make_float4(v[4], v[5], v[6], v[7]);
    }
}

KERNEL kernel_stage(const Staging *staging) {
    const Staging s = *staging;
    int across = s.from.mode == PACKING_BLOCKS ? QUANT_BLOCK_ROWS : 1; // so that the loads coalesce
    FOR_ELEMENTS ((s.out.rows + across - 1) / across, s.out.cols / VEC8 * across) {
        int row = at.row * across + at.col % across, number = at.col / across;
        if (row >= s.out.rows) continue;
        float vec8[VEC8];
        load_weight_vec8(vec8, &s.from, row, number * VEC8);
        store_vec8(s.out, row, number, vec8);
    }
}

KERNEL kernel_stage_filter(const Staging *staging) {
    const Staging s = *staging;
    int inputs = s.from.values.cols / 9, tap_vectors = s.out.cols / 9 / VEC8;
    FOR_ELEMENTS (s.out.rows, s.out.cols / VEC8) {
        int tap = at.col / tap_vectors, first = at.col % tap_vectors * VEC8;
        float vec8[VEC8];
        UNROLL
        for (int i = 0; i < VEC8; i++)
            vec8[i] = first + i < inputs ? value_at(s.from.values, at.row, 9 * (first + i) + tap) : 0;
        store_vec8(s.out, at.row, at.col, vec8);
    }
}

// The input's pixel under a tap, or -1 in the padding.
DEVICE int pixel_under(const Patches *p, int pixel, int tap) {
    int zoom = p->mode == CONV_DOUBLE ? 2 : 1, stride = p->mode == CONV_HALVE ? 2 : 1, padding = 2 - stride;
    int width = p->width * zoom / stride;
    int y = pixel / width * stride - padding + tap / 3, x = pixel % width * stride - padding + tap % 3;
    bool is_inside = y >= 0 && y < p->height * zoom && x >= 0 && x < p->width * zoom;
    return is_inside ? y / zoom * p->width + x / zoom : -1;
}

KERNEL kernel_stage_patches(const Patches *patches) {
    const Patches p = *patches;
    int tap_vectors = p.out.cols / 9 / VEC8;
    FOR_ELEMENTS (p.out.rows, p.out.cols / VEC8) {
        float vec8[VEC8];
        load_vec8(vec8, p.x, pixel_under(&p, p.first_pixel + at.row, at.col / tap_vectors),
                  at.col % tap_vectors * VEC8);
        store_vec8(p.out, at.row, at.col, vec8);
    }
}
