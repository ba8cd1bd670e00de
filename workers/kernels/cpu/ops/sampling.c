// Token sampling, and the nearest codebook entry for vector quantisation.
#include <assert.h>
#include <math.h>
#include <string.h>

#include "workers/kernels/cpu/cpu.h"
#include "workers/kernels/random.h"

static void swap(float *a, float *b) {
    float held = *a;
    *a = *b;
    *b = held;
}

// The top-k or top-p threshold: the smallest value such that the larger values' count, or their sum, is at most
// `limit`. It uses quickselect, which reorders the values: sorting a vocabulary would take longer than a small model's
// pass.
static float find_cutoff(float *values, int count, double limit, bool by_sum) {
    float cutoff = INFINITY;
    while (count > 0) {
        float pivot = values[count / 2];
        int larger = 0, smaller = count;
        double above = 0;
        for (int at = 0; at < smaller;) {
            if (values[at] > pivot) {
                above += by_sum ? values[at] : 1;
                swap(&values[at++], &values[larger++]);
            } else if (values[at] < pivot) {
                swap(&values[at], &values[--smaller]);
            } else {
                at++;
            }
        }
        if (above > limit) {
            count = larger;
            continue;
        }
        cutoff = pivot;
        limit -= above + (smaller - larger) * (by_sum ? (double)pivot : 1);
        values += smaller;
        count = limit < 0 ? 0 : count - smaller;
    }
    return cutoff;
}

// Zeroes the weights below `cutoff`, and returns the sum of the others.
static double zero_below(float *weights, int count, float cutoff) {
    double total = 0;
    for (int id = 0; id < count; id++) {
        if (weights[id] < cutoff) weights[id] = 0;
        total += weights[id];
    }
    return total;
}

// The Gumbel-max trick, as a race: each token arrives after an exponential time whose rate is its weight.
static int first_to_arrive(const float *weights, int count, Sampling sampling) {
    double earliest = INFINITY;
    int first = 0;
    for (int id = 0; id < count; id++) {
        if (weights[id] == 0) continue;
        double uniform = random_uniform(sampling.stream, sampling.position, id);
        if (1 - uniform > earliest * weights[id]) continue; // -log(u) is at least 1 - u, and takes longer to compute
        double time = -log(uniform) / weights[id];
        if (time >= earliest) continue;
        earliest = time;
        first = id;
    }
    return first;
}

// Overwrites `logits` with unnormalised probabilities. `spare` has room for `count` floats.
static int sample_from(float *logits, float *spare, int count, int argmax, Sampling sampling) {
    size_t bytes = count * sizeof(float);
    float largest = logits[argmax], *weights = logits;
    bool has_top_k = sampling.top_k > 0 && sampling.top_k < count;
    float cutoff = has_top_k ? find_cutoff(memcpy(spare, logits, bytes), count, sampling.top_k - 1, false) : -INFINITY;
    for (int id = 0; id < count; id++)
        weights[id] = logits[id] < cutoff ? 0 : expf((logits[id] - largest) / sampling.temperature);
    double total = zero_below(weights, count, 0);
    if (sampling.top_p > 0 && sampling.top_p < 1)
        total =
            zero_below(weights, count, find_cutoff(memcpy(spare, weights, bytes), count, sampling.top_p * total, true));
    if (sampling.min_p > 0) total = zero_below(weights, count, sampling.min_p); // the likeliest token's weight is 1
    float *probabilities = floats_of(sampling.probabilities).data;
    for (int id = 0; probabilities && id < count; id++) probabilities[id] = (float)(weights[id] / total);
    if (sampling.uses_gumbel) return first_to_arrive(weights, count, sampling);
    double left = total * random_uniform(sampling.stream, sampling.position, 0);
    for (int id = 0; id < count; id++) {
        left -= weights[id];
        if (left < 0) return id;
    }
    return argmax;
}

// The presence and frequency penalties. `counts` is scratch, as long as the logits.
static void penalise_generated(float *logits, float *counts, int count, Sampling sampling) {
    memset(counts, 0, count * sizeof(float));
    for (int row = 0; row < sampling.generated.rows; row++) {
        int id = *index_at(sampling.generated, row);
        if (id >= 0 && id < count) counts[id]++;
    }
    for (int id = 0; id < count; id++)
        if (counts[id] > 0) logits[id] -= sampling.presence_penalty + counts[id] * sampling.frequency_penalty;
}

void cpu_sample_token(Ops *ops, Tensor id, Tensor logits, Sampling sampling) {
    Cpu *cpu = cpu_begin(ops);
    if (!cpu_reserve(cpu, 2 * sizeof(float) * logits.cols, 0)) return;
    const float *raw = floats_of(logits).data, *mask = floats_of(sampling.mask).data;
    assert(raw);
    float *adjusted = memcpy(cpu->shared.data, raw, logits.cols * sizeof(float));
    for (int row = 0; row < sampling.penalised.rows; row++) {
        int seen = *index_at(sampling.penalised, row);
        if (seen >= 0 && seen < logits.cols)
            adjusted[seen] =
                raw[seen] > 0 ? raw[seen] / sampling.repetition_penalty : raw[seen] * sampling.repetition_penalty;
    }
    if (sampling.presence_penalty != 0 || sampling.frequency_penalty != 0)
        penalise_generated(adjusted, adjusted + logits.cols, logits.cols, sampling);
    int argmax = 0;
    for (int i = 0; i < logits.cols; i++) {
        if (!isfinite(adjusted[i])) {
            *index_at(id, 0) = NO_TOKEN;
            return;
        }
        if (mask) adjusted[i] += mask[i];
        if (adjusted[i] > adjusted[argmax]) argmax = i;
    }
    *index_at(id, 0) = sampling.temperature > 0
                           ? sample_from(adjusted, adjusted + logits.cols, logits.cols, argmax, sampling)
                           : argmax;
}

typedef struct {
    const Cpu *cpu;
    Tensor indices, x;
    Matrix table;
    float *half_squares; // |e|^2 / 2 for each row e of the table
} NearestTasks;

static void half_square_norm(const void *context, int row, int thread) {
    const NearestTasks *tasks = context;
    float *values = cpu_thread_scratch(tasks->cpu, thread);
    cpu_widen_row(tasks->cpu, values, tasks->table, row, tasks->table.cols, 0);
    double square = 0;
    for (int i = 0; i < tasks->table.cols; i++) square += (double)values[i] * values[i];
    tasks->half_squares[row] = (float)(square / 2);
}

// The nearest row e has the largest x . e - |e|^2 / 2.
static void find_nearest(const void *context, int task, int thread) {
    const NearestTasks *tasks = context;
    int first = task * GEMV_ROWS, rows = min_int(GEMV_ROWS, tasks->x.rows - first);
    Floats x = floats_at(floats_of(tasks->x), first, 0);
    Floats dots = {cpu_thread_scratch(tasks->cpu, thread), (size_t)round_up(tasks->table.rows, MAX_LANES)};
    kernel_set_for_f32(tasks->cpu->kernels)
        ->gemv(dots, (Operand){(const Word *)x.data, x.stride}, rows, tasks->table,
               (uintptr_t)tasks->table.data + MAX_LANES * tasks->table.stride);
    for (int row = 0; row < rows; row++) {
        const float *dot = floats_row(dots, row), *half = tasks->half_squares;
        int best = 0;
        for (int i = 1; i < tasks->table.rows; i++)
            if (dot[i] - half[i] > dot[best] - half[best]) best = i;
        *index_at(tasks->indices, first + row) = best;
    }
}

void cpu_nearest(Ops *ops, Tensor indices, Tensor x, Tensor table) {
    Cpu *cpu = cpu_begin(ops);
    size_t thread_floats = (size_t)GEMV_ROWS * round_up(table.rows, MAX_LANES) + table.cols;
    if (!cpu_reserve(cpu, table.rows * sizeof(float), thread_floats * sizeof(float))) return;
    NearestTasks tasks = {cpu, indices, x, matrix_of(table), (float *)cpu->shared.data};
    if (cpu_for_rows(cpu, table.rows, table.cols, half_square_norm, &tasks))
        cpu_run(cpu, ceil_div(x.rows, GEMV_ROWS), find_nearest, &tasks);
}
