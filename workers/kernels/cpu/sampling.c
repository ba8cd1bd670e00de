// Random draws and sampler updates.
#include <math.h>

#include "workers/kernels/cpu/cpu.h"
#include "workers/kernels/random.h"

void cpu_normal(Ops *ops, Tensor out, uint64_t stream, Tensor positions) {
    (void)ops;
    for (int row = 0; row < out.rows; row++) {
        float *draws = floats_row(floats_of(out), row);
        for (int col = 0; col < out.cols; col++) draws[col] = random_normal(stream, *index_at(positions, row), col);
    }
}

void cpu_denoise(Ops *ops, Tensor x, Tensor prediction, Tensor negative, Tensor noise, DenoiseStep step) {
    (void)ops;
    for (int row = 0; row < x.rows; row++) {
        float *state = floats_row(floats_of(x), row), *epsilon = floats_row(floats_of(prediction), row);
        const float *v = epsilon + x.cols, *draws = floats_row(floats_of(noise), row);
        const float *unguided = floats_row(floats_of(negative), row);
        for (int i = 0; i < x.cols; i++) {
            if (unguided) epsilon[i] = unguided[i] + step.guidance * (epsilon[i] - unguided[i]);
            // In doubles: on the first step this is a small difference of large terms.
            double next = (double)step.a * state[i] - (double)step.b * epsilon[i], share = (v[i] + 1.0) / 2;
            if (draws && step.temperature > 0)
                next +=
                    step.temperature * exp((share * step.log_beta + (1 - share) * step.log_beta_low) / 2) * draws[i];
            state[i] = (float)next;
        }
    }
}
