// Token sampling and the nearest codebook entry, against their definitions.
#include <math.h>
#include <stdlib.h>

#include "tests/unit/support.h"
#include "workers/kernels/random.h"

enum { IDS = 40 };

static int sample(Ops *ops, const float *values, int count, Sampling sampling) {
    OWNED Tensor logits = tensor_upload(ops, values, DTYPE_F32, 1, count), id = tensor_new_typed(ops, DTYPE_I32, 1, 1);
    op_sample_token(ops, id, logits, sampling);
    int32_t chosen;
    tensor_download(ops, id, &chosen);
    return chosen;
}

static void distribution(double *shares, const float *logits, const float *mask, Sampling sampling) {
    double weights[IDS], total = 0, kept = 0;
    for (int id = 0; id < IDS; id++) {
        int better = 0;
        for (int other = 0; other < IDS; other++) better += mask[other] == 0 && logits[other] > logits[id];
        total += weights[id] = mask[id] == 0 && (sampling.top_k == 0 || better < sampling.top_k)
                                   ? exp((double)logits[id] / sampling.temperature)
                                   : 0;
    }
    for (int id = 0; id < IDS; id++) {
        double better = 0, largest = 0;
        for (int other = 0; other < IDS; other++) {
            better += weights[other] > weights[id] ? weights[other] : 0;
            largest = fmax(largest, weights[other]);
        }
        kept += shares[id] =
            better / total <= sampling.top_p && weights[id] >= sampling.min_p * largest ? weights[id] : 0;
    }
    for (int id = 0; id < IDS; id++) shares[id] /= kept;
}

// Each count must lie within five standard deviations of its expectation, and so be zero for an id that is cut.
static void assert_frequencies(Ops *ops, const float *logits, Sampling sampling, const double *shares) {
    enum { DRAWS = 6000 };
    int counts[IDS] = {0};
    for (sampling.position = 0; sampling.position < DRAWS; sampling.position++)
        counts[sample(ops, logits, IDS, sampling)]++;
    for (int id = 0; id < IDS; id++)
        assert_true(fabs(counts[id] - DRAWS * shares[id]) <=
                    5 * sqrt(DRAWS * shares[id] * (1 - shares[id])) + (shares[id] > 0));
}

static void draws_follow_their_probabilities(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    for (int trial = 0; trial < 120; trial++) {
        float logits[IDS], allowed[IDS];
        for (int id = 0; id < IDS; id++) {
            logits[id] = (float)(trial % 2 ? next_int(-6, 6) / 2.0 : 6 * next_uniform()); // with ties, or without
            allowed[id] = trial % 3 == 0 && id % 4 == 1 ? -INFINITY : 0;
        }
        OWNED Tensor mask = tensor_upload(ops, allowed, DTYPE_F32, 1, IDS), probabilities = tensor_new(ops, 1, IDS);
        Sampling sampling = {(float)next_int(1, 8) / 4,
                             .stream = random_stream(trial, RANDOM_TOKEN),
                             .top_k = trial % 5 ? next_int(1, IDS + 5) : 0,
                             .top_p = trial % 7 ? (float)(0.001 + 0.99 * next_uniform()) : 1,
                             .mask = mask,
                             .uses_gumbel = trial % 4 >= 2,
                             .probabilities = probabilities,
                             .min_p = trial % 11 < 5 ? (float)(trial % 11 + 1) / 5 : 0};
        double shares[IDS];
        distribution(shares, logits, allowed, sampling);
        sample(ops, logits, IDS, sampling);
        assert_close(ops, probabilities, shares, 1e-6);
        if (trial < 8) assert_frequencies(ops, logits, sampling, shares);
    }
}

static void penalties_count_the_generated_tokens(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    enum { MANY_IDS = 700, GENERATED = 300 };
    for (int trial = 0; trial < 4; trial++) {
        float logits[MANY_IDS];
        int32_t ids[GENERATED], counts[MANY_IDS] = {0};
        for (int id = 0; id < MANY_IDS; id++) logits[id] = (float)(2 * next_uniform());
        for (int i = 0; i < GENERATED; i++) counts[ids[i] = 7 * next_int(0, MANY_IDS / 7 - 1)]++;
        OWNED Tensor generated = tensor_indices(ops, ids, GENERATED), probabilities = tensor_new(ops, 1, MANY_IDS);
        Sampling sampling = {1,
                             1.5F,
                             generated,
                             .probabilities = probabilities,
                             .generated = generated,
                             .presence_penalty = trial % 2 ? 0.75F : 0,
                             .frequency_penalty = trial / 2 ? -0.25F : 0};
        double shares[MANY_IDS], total = 0;
        for (int id = 0; id < MANY_IDS; id++)
            total += shares[id] = exp(counts[id] == 0 ? logits[id]
                                                      : logits[id] / 1.5 - sampling.presence_penalty -
                                                            counts[id] * (double)sampling.frequency_penalty);
        for (int id = 0; id < MANY_IDS; id++) shares[id] /= total;
        sample(ops, logits, MANY_IDS, sampling);
        assert_close(ops, probabilities, shares, 1e-6);
    }
}

// Speculation rests on this.
static void a_gumbel_draw_usually_survives_a_small_change_of_the_logits(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    enum { DRAWS = 200, MANY_IDS = 500 };
    float logits[2][MANY_IDS];
    for (int id = 0; id < MANY_IDS; id++) {
        logits[0][id] = (float)next_uniform();
        logits[1][id] = logits[0][id] + (id < MANY_IDS / 2 ? 0.1F : 0);
    }
    int same[2] = {0};
    for (int draw = 0; draw < 2 * DRAWS; draw++) {
        Sampling sampling = {1, .stream = random_stream(1, RANDOM_TOKEN), .position = draw, .uses_gumbel = draw % 2};
        if (sample(ops, logits[0], MANY_IDS, sampling) == sample(ops, logits[1], MANY_IDS, sampling)) same[draw % 2]++;
    }
    assert_true(same[0] < DRAWS / 4 && same[1] > DRAWS * 9 / 10);
}

static void the_likeliest_allowed_token_is_the_first_of_its_ties(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    OWNED Tensor mask = tensor_upload(ops, (float[]){-INFINITY, 0, 0, 0}, DTYPE_F32, 1, 4);
    assert_int_equal(sample(ops, (float[]){9, 1, 5, 5}, 4, (Sampling){.mask = mask}), 2);
}

static double distance(const float *a, const float *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += pow((double)a[i] - b[i], 2);
    return sum;
}

static void the_nearest_row_is_found_in_f32(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    for (int trial = 0; trial < 12; trial++) {
        int32_t found[70];
        int rows = next_int(1, COUNT_OF(found)), cols = next_int(1, 37), codes = next_int(1, 300);
        SAMPLE x = sample_rows(ops, rows, cols, 1);
        SAMPLE table = sample_weight(ops, trial % 3, codes, cols, 1);
        OWNED Tensor indices = tensor_new_typed(ops, DTYPE_I32, rows, 1);
        op_nearest(ops, indices, x.tensor, table.tensor);
        tensor_download(ops, indices, found);
        for (int row = 0; row < rows; row++)
            for (int code = 0; code < codes; code++)
                assert_true(distance(x.values + row * cols, table.values + found[row] * cols, cols) <=
                            distance(x.values + row * cols, table.values + code * cols, cols) + 1e-5);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(draws_follow_their_probabilities),
        cmocka_unit_test(penalties_count_the_generated_tokens),
        cmocka_unit_test(a_gumbel_draw_usually_survives_a_small_change_of_the_logits),
        cmocka_unit_test(the_likeliest_allowed_token_is_the_first_of_its_ties),
        cmocka_unit_test(the_nearest_row_is_found_in_f32),
    };
    return run_on_every_kernel_set(tests, COUNT_OF(tests));
}
