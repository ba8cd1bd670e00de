// Random draws, sampler updates and token choice.
#include <math.h>
#include <string.h>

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

static int draw_token(const float *logits, int count, int largest, TokenChoice choice) {
    double total = 0;
    for (int id = 0; id < count; id++) total += expf((logits[id] - logits[largest]) / choice.temperature);
    double left = total * random_uniform(choice.stream, choice.position, 0);
    for (int id = 0; id < count; id++) {
        left -= expf((logits[id] - logits[largest]) / choice.temperature);
        if (left < 0) return id;
    }
    return largest;
}

void cpu_choose_token(Ops *ops, Tensor id, Tensor logits, TokenChoice choice) {
    Cpu *cpu = cpu_begin(ops);
    if (!cpu_reserve(cpu, logits.cols * sizeof(float), 0)) return;
    const float *raw = (const float *)tensor_address(logits);
    float *adjusted = memcpy(cpu->shared.data, raw, logits.cols * sizeof(float));
    for (int row = 0; row < choice.penalised.rows; row++) {
        int seen = *index_at(choice.penalised, row);
        if (seen >= 0 && seen < logits.cols)
            adjusted[seen] =
                raw[seen] > 0 ? raw[seen] / choice.repetition_penalty : raw[seen] * choice.repetition_penalty;
    }
    int largest = 0;
    for (int i = 0; i < logits.cols; i++) {
        if (!isfinite(adjusted[i])) {
            fault(&ops->error, "the model's logits are not finite; the checkpoint may be damaged");
            return;
        }
        if (adjusted[i] > adjusted[largest]) largest = i;
    }
    *index_at(id, 0) = choice.temperature > 0 ? draw_token(adjusted, logits.cols, largest, choice) : largest;
}
