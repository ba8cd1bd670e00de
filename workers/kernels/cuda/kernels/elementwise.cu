// Kernels with a thread for each value: axpy, copies, RoPE, gather and scatter, interpolation, Conv1d and Snake.
#include "workers/kernels/cuda/kernels/weights.cuh"

KERNEL kernel_axpy(const Axpy *group) {
    const Axpy b = group[blockIdx.y];
    FOR_ELEMENTS (b.out.rows, b.out.cols) {
        float value = b.factor * weight_value(&b.b, b.b.values.rows == 1 ? 0 : at.row, at.col);
        if (b.a.data) value += floats_of(b.a, at.row)[at.col];
        store_value(b.out, at.row, at.col, activate(value, b.activation));
    }
}

KERNEL kernel_duplicate(const Copy *group) {
    const Copy c = group[blockIdx.y];
    FOR_ELEMENTS (c.out.rows, c.out.cols) {
        if (c.unit == sizeof(uint4))
            ((uint4 *)row_of(c.out, at.row))[at.col] = ((const uint4 *)row_of(c.x, at.row))[at.col];
        else
            row_of(c.out, at.row)[at.col] = row_of(c.x, at.row)[at.col];
    }
}

KERNEL kernel_transpose(const Copy *copy) {
    const Copy c = *copy;
    FOR_ELEMENTS (c.out.rows, c.out.cols) store_value(c.out, at.row, at.col, floats_of(c.x, at.col)[at.row]);
}

KERNEL kernel_rope(const Rope *rope) {
    const Rope r = *rope;
    int half = r.cos_sin.cols / 2, distance = r.pairs == ROPE_HALVES ? half : 1;
    FOR_ELEMENTS (r.x.rows, r.x.cols / 2) {
        int j = at.col % half;
        float *pair = floats_of(r.x, at.row) + 2 * (at.col - j) + (r.pairs == ROPE_HALVES ? j : 2 * j);
        float cosine = floats_of(r.cos_sin, at.row)[j], sine = floats_of(r.cos_sin, at.row)[half + j];
        float a = pair[0], b = pair[distance];
        pair[0] = a * cosine - b * sine;
        pair[distance] = b * cosine + a * sine;
    }
}

DEVICE bool check_index(const Lookup *lookup, int index) {
    if (index >= 0 && index < lookup->table.values.rows) return true;
    lookup->faults->has_bad_index = 1;
    lookup->faults->index = index;
    lookup->faults->table_rows = lookup->table.values.rows;
    return false;
}

KERNEL kernel_gather(const Lookup *group) {
    const Lookup l = group[blockIdx.y];
    FOR_ELEMENTS (l.rows.rows, l.rows.cols) {
        int index = *index_of(l.indices, at.row);
        store_value(l.rows, at.row, at.col, check_index(&l, index) ? weight_value(&l.table, index, at.col) : 0);
    }
}

KERNEL kernel_scatter(const Lookup *lookup) {
    const Lookup l = *lookup;
    FOR_ELEMENTS (l.rows.rows, l.rows.cols) {
        int index = *index_of(l.indices, at.row);
        if (check_index(&l, index)) floats_of(l.table.values, index)[at.col] = floats_of(l.rows, at.row)[at.col];
    }
}

// The lower or the upper of the two samples around one of `count` outputs. Multiplies `weight` by that sample's weight.
DEVICE int lerp_index(int output, int count, int side, int is_upper, float *weight) {
    double place = fmax(0.0, (output + 0.5) * side / count - 0.5);
    int below = (int)place;
    *weight *= (float)(is_upper ? place - below : 1 - (place - below));
    return min(below + is_upper, side - 1);
}

KERNEL kernel_resample(const Resample *resample) {
    const Resample r = *resample;
    FOR_ELEMENTS (r.out.rows, r.out.cols) {
        float sum = 0;
        for (int corner = 0; corner < 4; corner++) {
            float weight = 1;
            int y = lerp_index(at.row / r.width, r.height, r.side, corner / 2, &weight);
            int x = lerp_index(at.row % r.width, r.width, r.side, corner % 2, &weight);
            sum += weight * value_at(r.table, y * r.side + x, at.col);
        }
        floats_of(r.out, at.row)[at.col] = sum;
    }
}

KERNEL kernel_unfold(const Unfold *unfold) {
    const Unfold u = *unfold;
    FOR_ELEMENTS (u.out.rows, u.out.cols) {
        int source = at.row * u.taps.stride + at.col % u.taps.count * u.taps.dilation;
        floats_of(u.out, at.row)[at.col] = floats_of(u.x, source)[at.col / u.taps.count];
    }
}

KERNEL kernel_filter_channels(const ChannelFilter *filter) {
    const ChannelFilter f = *filter;
    FOR_ELEMENTS (f.out.rows, f.out.cols) {
        float sum = value_or(f.bias, 0, at.col, 0);
        for (int tap = 0; tap < f.weight.cols; tap++)
            sum += value_at(f.weight, at.col, tap) * floats_of(f.x, at.row + tap)[at.col];
        floats_of(f.out, at.row)[at.col] = sum;
    }
}

KERNEL kernel_snake(const ChannelFilter *filter) {
    const ChannelFilter f = *filter;
    FOR_ELEMENTS (f.out.rows, f.out.cols) {
        float x = floats_of(f.x, at.row)[at.col], wave = sinf(x * expf(value_or(f.weight, 0, at.col, 0)));
        floats_of(f.out, at.row)[at.col] = x + wave * wave / (expf(value_or(f.bias, 0, at.col, 0)) + 1e-9F);
    }
}
