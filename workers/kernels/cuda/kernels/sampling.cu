// Token sampling, and the nearest codebook entry for vector quantisation.
#include "workers/kernels/cuda/kernels/common.cuh"
#include "workers/kernels/random.h"

// The smallest `place` among the threads that have the block's largest score.
DEVICE int block_argmax(float score, int place, int none) {
    return block_min(score == block_reduce(score, REDUCE_MAX) ? place : none);
}

// The presence and frequency penalties. Each thread counts only the ids that it owns, so none needs an atomic.
DEVICE void penalise_generated(const SampleToken *c) {
    int count = c->logits.cols;
    for (int id = THREAD; id < count; id += THREADS) c->counts[id] = 0;
    for (int row = 0; row < c->generated.rows; row++) {
        int id = *index_of(c->generated, row);
        if (id >= 0 && id < count && id % THREADS == THREAD) c->counts[id]++;
    }
    for (int id = THREAD; id < count; id += THREADS)
        if (c->counts[id] > 0) c->weights[id] -= c->presence_penalty + c->counts[id] * c->frequency_penalty;
}

// Penalises and masks the logits, and returns their argmax, or NO_TOKEN if a logit is not finite.
DEVICE int adjust_logits(const SampleToken *c) {
    int count = c->logits.cols, argmax = 0, are_finite = 1;
    const float *raw = floats_of(c->logits, 0);
    for (int id = THREAD; id < count; id += THREADS) c->weights[id] = raw[id];
    __syncthreads();
    for (int row = THREAD; row < c->penalised.rows; row += THREADS) {
        int seen = *index_of(c->penalised, row);
        if (seen >= 0 && seen < count)
            c->weights[seen] = raw[seen] > 0 ? raw[seen] / c->repetition_penalty : raw[seen] * c->repetition_penalty;
    }
    __syncthreads();
    if (c->presence_penalty != 0 || c->frequency_penalty != 0) penalise_generated(c);
    float largest = -INFINITY;
    for (int id = THREAD; id < count; id += THREADS) {
        if (!isfinite(c->weights[id])) are_finite = 0;
        c->weights[id] += value_or(c->mask, 0, id, 0);
        if (c->weights[id] > largest) {
            largest = c->weights[id];
            argmax = id;
        }
    }
    if (!block_min(are_finite)) return NO_TOKEN;
    return block_argmax(largest, argmax, count - 1);
}

// An unsigned integer that sorts as the float does.
DEVICE uint32_t radix_key(float value) {
    uint32_t bits = __float_as_uint(value + 0.0F); // adding 0 turns -0 into +0
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

enum { DIGIT_BITS = 4, DIGITS = 1 << DIGIT_BITS };

typedef struct {
    float of_threads[DIGITS][SAMPLING_THREADS + 1]; // padded, so that a warp can read down the digits
    float of_runs[SAMPLING_THREADS / DIGITS][DIGITS], totals[DIGITS];
} Histograms;

// Sums runs of DIGITS threads, and then the runs. It begins and ends with a barrier.
DEVICE void sum_histograms(Histograms *h) {
    int digit = THREAD % DIGITS, run = THREAD / DIGITS;
    float sum = 0, total = 0;
    __syncthreads();
    for (int i = 0; i < DIGITS; i++) sum += h->of_threads[digit][run * DIGITS + i];
    h->of_runs[run][digit] = sum;
    __syncthreads();
    if (run == 0) {
        for (int i = 0; i < THREADS / DIGITS; i++) total += h->of_runs[i][digit];
        h->totals[digit] = total;
    }
    __syncthreads();
}

// The top-k or top-p threshold, as a radix key: the smallest key such that the larger values' count, or their sum, is
// at most `limit`. A radix select finds it a digit at a time. Each thread has a histogram of its own, which needs no
// atomics, and so the sums have one order.
DEVICE uint32_t find_cutoff(const float *values, int count, float limit, bool by_sum) {
    __shared__ Histograms histograms;
    uint32_t cutoff = 0;
    for (int shift = 32 - DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        for (int digit = 0; digit < DIGITS; digit++) histograms.of_threads[digit][THREAD] = 0;
        UNROLL_BY(4)
        for (int id = THREAD; id < count; id += THREADS) {
            uint32_t digit = (radix_key(values[id]) ^ cutoff) >> shift; // too large if an earlier digit differs
            if (digit < DIGITS) histograms.of_threads[digit][THREAD] += by_sum ? values[id] : 1;
        }
        sum_histograms(&histograms);
        uint32_t digit = DIGITS - 1;
        for (; digit > 0 && histograms.totals[digit] <= limit; digit--) limit -= histograms.totals[digit];
        cutoff |= digit << shift;
    }
    return cutoff;
}

// Zeroes the weights whose radix key is below `cutoff`, and returns the sum of the others.
DEVICE float zero_below(float *weights, int count, uint32_t cutoff) {
    float total = 0;
    for (int id = THREAD; id < count; id += THREADS) {
        if (radix_key(weights[id]) < cutoff) weights[id] = 0;
        total += weights[id];
    }
    return block_reduce(total, REDUCE_SUM);
}

// The sum of the earlier threads' values.
DEVICE float exclusive_scan(float value) {
    __shared__ float of_threads[SAMPLING_THREADS], of_warps[SAMPLING_THREADS / WARP];
    float of_warp = warp_sum(value), sum = 0;
    of_threads[THREAD] = value;
    if (LANE == 0) of_warps[THREAD / WARP] = of_warp;
    __syncthreads();
    for (int thread = THREAD - LANE; thread < THREAD; thread++) sum += of_threads[thread];
    for (int warp = 0; warp < THREAD / WARP; warp++) sum += of_warps[warp];
    return sum;
}

// Inverts the CDF: the first id at which the weights' running sum passes `target`, or `count`. Each thread scans a run
// of ids.
DEVICE int id_past(const float *weights, int count, float target) {
    int length = (count + THREADS - 1) / THREADS, id = min(THREAD * length, count), end = min(id + length, count);
    float own = 0;
    for (int i = id; i < end; i++) own += weights[i];
    target -= exclusive_scan(own);
    for (; id < end; id++) {
        target -= weights[id];
        if (target < 0 && weights[id] > 0) break;
    }
    return block_min(id < end ? id : count);
}

// -log(random_uniform). Those near 1 win the race, and a float holds them well only as their distance from it.
DEVICE float exponential_time(const SampleToken *c, int id) {
    const uint64_t one = UINT64_C(1) << 53, uniform = 2 * random_bits(c->stream, c->position, id) + 1;
    bool is_small = uniform < one / 2;
    float distance = (float)(is_small ? uniform : one - uniform) * 0x1p-53F;
    return is_small ? -logf(distance) : -log1pf(-distance);
}

// The Gumbel-max trick, as a race: each token arrives after an exponential time whose rate is its weight.
DEVICE int first_to_arrive(const SampleToken *c) {
    int count = c->logits.cols, first = 0;
    float earliest = INFINITY;
    for (int id = THREAD; id < count; id += THREADS) {
        if (c->weights[id] == 0) continue;
        float time = exponential_time(c, id) / c->weights[id];
        if (time >= earliest) continue;
        earliest = time;
        first = id;
    }
    return block_argmax(-earliest, first, count - 1);
}

DEVICE int sample_from(const SampleToken *c, int argmax) {
    int count = c->logits.cols;
    float *weights = c->weights, largest = weights[argmax];
    uint32_t cutoff = c->top_k > 0 && c->top_k < count ? find_cutoff(weights, count, (float)(c->top_k - 1), false) : 0;
    __syncthreads(); // every thread has read `largest`
    for (int id = THREAD; id < count; id += THREADS)
        weights[id] = radix_key(weights[id]) < cutoff ? 0 : expf((weights[id] - largest) / c->temperature);
    float total = zero_below(weights, count, 0);
    if (c->top_p > 0 && c->top_p < 1)
        total = zero_below(weights, count, find_cutoff(weights, count, c->top_p * total, true));
    if (c->min_p > 0) total = zero_below(weights, count, radix_key(c->min_p)); // the likeliest token's weight is 1
    for (int id = THREAD; c->probabilities.data && id < count; id += THREADS)
        floats_of(c->probabilities, 0)[id] = weights[id] / total;
    if (c->uses_gumbel) return first_to_arrive(c);
    int drawn = id_past(weights, count, total * (float)random_uniform(c->stream, c->position, 0));
    return drawn < count ? drawn : argmax;
}

KERNEL __launch_bounds__(SAMPLING_THREADS) kernel_sample_token(const SampleToken *group) {
    const SampleToken sampling = group[blockIdx.y];
    int id = adjust_logits(&sampling);
    if (id != NO_TOKEN && sampling.temperature > 0) id = sample_from(&sampling, id);
    if (THREAD == 0) *index_of(sampling.id, 0) = id;
}

KERNEL kernel_nearest(const Nearest *nearest) {
    const Nearest n = *nearest;
    const float *x = floats_of(n.x, BLOCK);
    float best_distance = INFINITY;
    int best = 0;
    for (int row = THREAD; row < n.table.rows; row += THREADS) {
        float distance = 0;
        for (int col = 0; col < n.x.cols; col++) {
            float difference = x[col] - value_at(n.table, row, col);
            distance += difference * difference;
        }
        if (distance < best_distance) {
            best_distance = distance;
            best = row;
        }
    }
    best = block_argmax(-best_distance, best, n.table.rows - 1);
    if (THREAD == 0) *index_of(n.indices, BLOCK) = best;
}
