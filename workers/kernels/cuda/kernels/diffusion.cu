// The kernels of diffusion samplers: Gaussian noise, VAE sampling, CFG renormalisation and the DDPM step.
#include "workers/kernels/cuda/kernels/common.cuh"
#include "workers/kernels/random.h"

KERNEL kernel_normal(const Normal *normal) {
    const Normal n = *normal;
    FOR_ELEMENTS (n.out.rows, n.out.cols)
        floats_of(n.out, at.row)[at.col] = random_normal(n.stream, *index_of(n.positions, at.row), at.col);
}

KERNEL kernel_sample_gaussian(const Gaussian *gaussian) {
    const Gaussian g = *gaussian;
    FOR_ELEMENTS (g.out.rows, g.out.cols) {
        const float *mean = floats_of(g.moments, at.row) + at.col;
        floats_of(g.out, at.row)[at.col] = *mean + expf(mean[g.out.cols] / 2) * floats_of(g.noise, at.row)[at.col];
    }
}

DEVICE float *block_element(View x, int rows, int i) {
    return floats_of(x, BLOCK * rows + i / x.cols) + i % x.cols;
}

DEVICE float l2_norm(View x, int rows) {
    float squares = 0;
    for (int i = THREAD; i < rows * x.cols; i += THREADS) {
        float value = *block_element(x, rows, i);
        squares += value * value;
    }
    return sqrtf(block_reduce(squares, REDUCE_SUM));
}

KERNEL kernel_clip_norm(const ClipNorm *clip) {
    const ClipNorm l = *clip;
    float wanted = l2_norm(l.reference, l.rows);
    float factor = fminf(1, fmaxf(l.min_scale, wanted / (l2_norm(l.x, l.rows) + 1e-8F)));
    for (int i = THREAD; i < l.rows * l.x.cols; i += THREADS) *block_element(l.x, l.rows, i) *= factor;
}

KERNEL kernel_denoise(const Denoise *denoise) {
    const Denoise d = *denoise;
    FOR_ELEMENTS (d.x.rows, d.x.cols) {
        float *state = floats_of(d.x, at.row) + at.col, *epsilon = floats_of(d.prediction, at.row) + at.col;
        if (d.negative.data) {
            float unconditional = floats_of(d.negative, at.row)[at.col];
            *epsilon = unconditional + d.step.guidance * (*epsilon - unconditional);
        }
        // In doubles: on the first step this is a small difference of large terms.
        double next = (double)d.step.a * *state - (double)d.step.b * *epsilon, share = (epsilon[d.x.cols] + 1.0) / 2;
        if (d.noise.data && d.step.temperature > 0)
            next += d.step.temperature * exp((share * d.step.log_beta + (1 - share) * d.step.log_beta_low) / 2) *
                    floats_of(d.noise, at.row)[at.col];
        *state = (float)next;
    }
}
