// LayerNorm and RMSNorm of each row, and GroupNorm of a whole image.
#include "workers/kernels/cuda/kernels/common.cuh"

KERNEL kernel_norm(const RowNorm *norm) {
    const RowNorm n = *norm;
    int row = BLOCK / n.norm.heads, head = BLOCK % n.norm.heads, size = n.x.cols / n.norm.heads;
    const float *x = floats_of(n.x, row) + head * size;
    float mean = 0, squares = 0;
    if (!n.norm.rms) {
        for (int i = THREAD; i < size; i += THREADS) mean += x[i];
        mean = block_reduce(mean, REDUCE_SUM) / (float)size;
    }
    for (int i = THREAD; i < size; i += THREADS) squares += (x[i] - mean) * (x[i] - mean);
    float inverse = inverse_rms(block_reduce(squares, REDUCE_SUM), size, n.norm.epsilon);
    for (int i = THREAD; i < size; i += THREADS) {
        float y = normed_value(&n.norm, head, i, x[i], mean, inverse);
        store_value(n.out, row, head * size + i, y * (1 + value_or(n.scale, row, i, 0)) + value_or(n.shift, row, i, 0));
    }
}

// GroupNorm keeps a mean and a sum of squared deviations for each run of a channel, and pools those as Chan et al. do
// ("Updating Formulae and a Pairwise Algorithm for Computing Sample Variances", 1979). No large sums are subtracted, so
// floats are enough.
DEVICE int rows_of_run(View x, int run) {
    return min((int)MOMENT_ROWS, x.rows - run * MOMENT_ROWS);
}

KERNEL kernel_group_norm_moments(const GroupNorm *norm) {
    const GroupNorm n = *norm;
    FOR_ELEMENTS (n.runs, n.x.cols) {
        int first = at.row * MOMENT_ROWS, rows = rows_of_run(n.x, at.row);
        float origin = floats_of(n.x, first)[at.col], sum = 0, squares = 0;
        for (int row = first; row < first + rows; row++) {
            float offset = floats_of(n.x, row)[at.col] - origin;
            sum += offset;
            squares += offset * offset;
        }
        float *moments = n.moments + (size_t)at.row * 2 * n.x.cols + at.col;
        moments[0] = origin + sum / (float)rows;
        moments[n.x.cols] = fmaxf(squares - sum * sum / (float)rows, 0);
    }
}

// Number `i` among the runs of the block's channels.
DEVICE const float *moments_in_group(const GroupNorm *n, int i) {
    return n->moments + (size_t)(i / n->group_cols) * 2 * n->x.cols + BLOCK * n->group_cols + i % n->group_cols;
}

KERNEL kernel_group_norm_affine(const GroupNorm *norm) {
    const GroupNorm n = *norm;
    int first = BLOCK * n.group_cols;
    float sum = 0, squares = 0, count = (float)n.x.rows * (float)n.group_cols;
    for (int i = THREAD; i < n.runs * n.group_cols; i += THREADS)
        sum += *moments_in_group(&n, i) * (float)rows_of_run(n.x, i / n.group_cols);
    float mean = block_reduce(sum, REDUCE_SUM) / count;
    for (int i = THREAD; i < n.runs * n.group_cols; i += THREADS) {
        const float *moments = moments_in_group(&n, i);
        float offset = moments[0] - mean;
        squares += moments[n.x.cols] + offset * offset * (float)rows_of_run(n.x, i / n.group_cols);
    }
    float inverse = 1 / sqrtf(block_reduce(squares, REDUCE_SUM) / count + n.epsilon);
    for (int col = first + THREAD; col < first + n.group_cols; col += THREADS) {
        float scale = n.affine[col] = value_or(n.weight, 0, col, 1) * inverse;
        n.affine[n.x.cols + col] = fmaf(-mean, scale, value_or(n.bias, 0, col, 0));
    }
}

KERNEL kernel_group_norm_apply(const GroupNorm *norm) {
    const GroupNorm n = *norm;
    FOR_ELEMENTS (n.x.rows, n.x.cols) {
        float y = fmaf(floats_of(n.x, at.row)[at.col], n.affine[at.col], n.affine[n.x.cols + at.col]);
        floats_of(n.out, at.row)[at.col] = activate(y, n.activation);
    }
}
