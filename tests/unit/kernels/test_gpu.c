// The CUDA backend against the CPU's, on shapes that reach its other paths; and what only it does.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support.h"

enum { NOISE_VALUES = 1 << 18, MAX_MADE = 64 };

// Both backends map the same values.
static float noise[NOISE_VALUES];
static uint16_t bf16_noise[NOISE_VALUES];

typedef struct {
    Ops *ops;
    Tensor made[MAX_MADE];
    int count;
} Scene;

static Tensor keep(Scene *s, Tensor tensor) {
    assert_true(s->count < MAX_MADE);
    return s->made[s->count++] = tensor;
}

static Tensor blank(Scene *s, int rows, int cols) {
    return keep(s, tensor_new(s->ops, rows, cols));
}

static Tensor given(Scene *s, int rows, int cols) {
    return keep(s, tensor_upload(s->ops, noise + 97 * s->count, DTYPE_F32, rows, cols));
}

static Tensor weight(Scene *s, int rows, int cols) {
    return keep(s, tensor_weight(s->ops, bf16_noise + 101 * s->count, DTYPE_BF16, rows, cols));
}

static Tensor gemm(Scene *s, int rows, Tensor matrix) {
    Tensor x = given(s, rows, matrix.cols), out = given(s, rows, matrix.rows), scale = given(s, 1, matrix.rows);
    op_linear(s->ops, out, x, &(Linear){matrix, weight(s, 1, matrix.rows)},
              (Epilogue){ACTIVATION_ELU, .scale = scale, .residual = out});
    return out;
}

static Tensor long_rows(Scene *s) {
    return gemm(s, 3, weight(s, 37, 2568));
}

static Tensor slabs_of_rows(Scene *s) {
    return gemm(s, 301, tensor_rows(weight(s, 150, 256), 3, 141));
}

static Tensor packed_prompt(Scene *s) {
    Tensor codes = tensor_weight(s->ops, noise, DTYPE_U32, 45, 30), scales = weight(s, 45, 3);
    return gemm(s, 23, tensor_packed(codes, scales, weight(s, 45, 3), PACKING_AFFINE, 5));
}

static Tensor projections(Scene *s) {
    Tensor x = given(s, 9, 72), out = blank(s, 9, 50), first = weight(s, 20, 72), second = weight(s, 30, 72);
    Linear linears[] = {{.weight = first}, {.weight = second}};
    op_project(s->ops, x, (Projection[]){{tensor_cols(out, 0, 20), linears}, {tensor_cols(out, 20, 30), linears + 1}},
               2);
    return out;
}

static Tensor convolutions(Scene *s) {
    Tensor map = given(s, 18 * 22, 16);
    Norm norm = {.weight = weight(s, 1, 16), .epsilon = 1e-6F};
    op_group_norm(s->ops, map, map, &norm, 4, ACTIVATION_SILU);
    Tensor doubled = blank(s, 36 * 44, 24), out = blank(s, 18 * 22, 3);
    op_conv(s->ops, doubled, map, &(Linear){.weight = weight(s, 24, 9 * 16)},
            (ConvOptions){18, 22, .mode = CONV_DOUBLE});
    op_conv(s->ops, out, doubled, &(Linear){.weight = weight(s, 3, 9 * 24)}, (ConvOptions){36, 44, .mode = CONV_HALVE});
    return out;
}

static Tensor attend(Scene *s, int tokens, int keys, int heads, AttentionOptions options) {
    int size = options.head_size;
    Tensor q = given(s, tokens, heads * size), k = given(s, keys, size), v = given(s, keys, size);
    op_attention(s->ops, blank(s, tokens, q.cols), q, k, v, options);
    return s->made[s->count - 1];
}

static Tensor a_head_wider_than_a_tile(Scene *s) {
    return attend(s, 21, 75, 1, (AttentionOptions){.head_size = 296});
}

static Tensor several_blocks_of_queries(Scene *s) {
    return attend(s, 71, 140, 4, (AttentionOptions){24, .causal = true});
}

static Tensor biased_scores(Scene *s) {
    return attend(s, 19, 70, 2, (AttentionOptions){16, .scale = 0.4F, .bias = given(s, 19, 70 * 2)});
}

static Tensor norms_and_rope(Scene *s) {
    Tensor x = given(s, 5, 2400), shift = given(s, 5, 2400), scale = given(s, 5, 2400);
    op_norm(s->ops, x, x, &(Norm){.bias = weight(s, 1, 2400), .epsilon = 1e-5F}, (Modulation){shift, scale});
    op_norm(s->ops, x, x, &(Norm){weight(s, 2, 300), .rms = true, .heads = 8, .from_one = true}, (Modulation){0});
    op_rope(s->ops, x, given(s, 5, 300), ROPE_HALVES);
    op_rope(s->ops, x, given(s, 5, 100), ROPE_INTERLEAVED);
    op_clip_norm(s->ops, x, shift, true, 0.1F);
    op_scale(s->ops, x, x, 3);
    op_clip_norm(s->ops, x, scale, false, 0);
    return x;
}

static Tensor conv1d(Scene *s) {
    Tensor x = given(s, 90, 33), filtered = blank(s, 84, 33), out = blank(s, 38, 99), alpha = weight(s, 1, 33);
    op_snake(s->ops, x, x, &(Snake){alpha, weight(s, 1, 33)});
    op_filter_channels(s->ops, filtered, x, &(Linear){weight(s, 33, 7), alpha});
    op_unfold(s->ops, out, filtered, (Taps){3, 4, 2});
    return out;
}

static Tensor lookups(Scene *s) {
    Tensor table = blank(s, 50 * 31, 9), x = given(s, 3, 9), found = keep(s, tensor_new_typed(s->ops, DTYPE_I32, 3, 1));
    op_resample(s->ops, table, weight(s, 40 * 40, 9), 40, 50, 31);
    op_nearest(s->ops, found, x, table);
    op_gather(s->ops, x, table, found);
    op_scatter(s->ops, table, x, keep(s, tensor_indices(s->ops, (int32_t[]){7, 1500, 0}, 3)));
    Tensor transposed = blank(s, table.cols, table.rows);
    op_transpose(s->ops, transposed, table);
    return keep(s, tensor_copy(s->ops, tensor_cols(transposed, 1, transposed.cols - 1)));
}

// A prompt and then a token for each of two sequences, through the fused operations. The longer one's keys are split.
static Tensor prefill_and_decode(Scene *s) {
    enum { WIDTH = 64, SIZE = 32, PROMPT = 70 };
    Tensor pages[3], out = blank(s, 2, WIDTH), scratch = blank(s, PROMPT, WIDTH);
    for (int i = 0; i < COUNT_OF(pages); i++)
        pages[i] = keep(s, tensor_new_typed(s->ops, ops_cache_type(s->ops), 2, KV_PAGE_TOKENS * SIZE));
    Linear linears[] = {{.weight = weight(s, WIDTH, WIDTH)}, {.weight = weight(s, 2 * SIZE, WIDTH)}};
    Norm norm = {weight(s, 1, WIDTH), .rms = true}, query_norm = {weight(s, 1, SIZE), .rms = true, .heads = 2};
    Norm key_norm = {weight(s, 1, SIZE), .rms = true, .heads = 1};
    const PagedSequence passes[][2] = {{{pages, .keys = PROMPT - 3}, {pages + 2, .keys = 3}},
                                       {{pages, PROMPT - 3, 1, 1, true}, {pages + 2, 3, 1, 1, true}}};
    for (int pass = 0; pass < COUNT_OF(passes); pass++) {
        int rows = pass == 0 ? PROMPT : 2;
        Tensor x = given(s, rows, WIDTH), q = blank(s, rows, WIDTH), kv = blank(s, rows, 2 * SIZE);
        Tensor cos_sin = given(s, rows, SIZE);
        op_norm_project(s->ops, x, (PreNorm){&norm, tensor_rows(scratch, 0, rows)},
                        (Projection[]){{q, linears}, {kv, linears + 1}}, 2);
        PagedOptions options = {0, SIZE, .queries = {&query_norm, .cos_sin = cos_sin},
                                .keys = {&key_norm, .cos_sin = cos_sin}};
        op_paged_attention(s->ops, pass == 0 ? x : out, q, kv, passes[pass], 2, options);
    }
    return out;
}

static Tensor a_batch_of_tokens(Scene *s) {
    return gemm(s, 43, weight(s, 70, 640));
}

// The steps differ only in their arguments, so all but the first are one graph.
static Tensor sampler_steps(Scene *s) {
    enum { ROWS = 6, STEPS = 5 };
    Tensor x = blank(s, ROWS, 8), draws = blank(s, ROWS, 8 * STEPS), prediction = blank(s, 2 * ROWS, 16);
    op_normal(s->ops, draws, 99, keep(s, tensor_indices(s->ops, (int32_t[]){5, 4, 3, 900, 1, 0}, ROWS)));
    op_sample_gaussian(s->ops, x, given(s, ROWS, 16), tensor_cols(draws, 0, 8));
    Linear halves[] = {{.weight = weight(s, 16, 8)}, {.weight = weight(s, 16, 8)}};
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < 2; i++)
            op_linear(s->ops, tensor_rows(prediction, i * ROWS, ROWS), x, &halves[i], (Epilogue){0});
        op_scale(s->ops, prediction, prediction, 0.05F * (float)(1 + step));
        op_denoise(s->ops, x, tensor_rows(prediction, 0, ROWS), tensor_rows(prediction, ROWS, ROWS),
                   tensor_cols(draws, 8 * step, 8), (DenoiseStep){0.9F, 0.1F * (float)step, -2, -3, 1.5F, 1});
    }
    return x;
}

// The probabilities, and below them the table's row for each id that was drawn.
static Tensor a_large_vocabulary(Scene *s) {
    enum { IDS = 9001, DRAWS = 3 };
    Tensor logits = given(s, 1, IDS), out = given(s, 2, IDS), table = given(s, IDS, 5);
    Tensor id = keep(s, tensor_new_typed(s->ops, DTYPE_I32, 1, 1));
    for (int i = 0; i < DRAWS; i++) {
        op_sample_token(s->ops, id, logits,
                        (Sampling){0.2F, .stream = 7, .position = i, .top_k = 2000 * (i % 2), .top_p = 0.4F * (float)i,
                                   .probabilities = tensor_rows(out, 0, 1)});
        op_gather(s->ops, tensor_cols(tensor_rows(out, 1, 1), 5 * i, 5), table, id);
    }
    op_scale(s->ops, tensor_rows(out, 0, 1), tensor_rows(out, 0, 1), IDS);
    return out;
}

// The caller frees it.
static float *play(Ops *ops, Tensor (*script)(Scene *), size_t *count) {
    Scene scene = {.ops = ops};
    Tensor result = script(&scene);
    *count = (size_t)result.rows * result.cols;
    float *values = must_alloc(sizeof(float) * *count);
    tensor_download(ops, result, values);
    assert_false(ops_failed(ops));
    for (int i = 0; i < scene.count; i++) tensor_free(&scene.made[i]);
    return values;
}

// The portable kernels work in f32. Rounding both operands of a GEMM to bf16 puts it off by 0.0024, and two GEMMs may
// follow each other.
static void every_operation_agrees_with_the_cpu_s(void **state) {
    const Rig *rig = *state;
    Tensor (*const scripts[])(Scene *) = {long_rows,
                                          slabs_of_rows,
                                          packed_prompt,
                                          projections,
                                          convolutions,
                                          a_head_wider_than_a_tile,
                                          biased_scores,
                                          conv1d,
                                          several_blocks_of_queries,
                                          norms_and_rope,
                                          lookups,
                                          sampler_steps,
                                          a_large_vocabulary,
                                          prefill_and_decode,
                                          a_batch_of_tokens};
    Ops *cpu = open_portable();
    ops_keep_f32(cpu, !rig->rounds_to_bf16); // for its KV cache
    for (int i = 0; i < COUNT_OF(scripts); i++) {
        size_t count;
        float *got = play(rig->ops, scripts[i], &count), *expected = play(cpu, scripts[i], &count);
        double errors = 0, squares = 0;
        for (size_t j = 0; j < count; j++) {
            errors += pow(got[j] - expected[j], 2);
            squares += pow(expected[j], 2);
        }
        if (!(sqrt(errors / squares) < (rig->rounds_to_bf16 ? 0.005 : 1e-5)))
            fail_msg("script %d is off by %g", i, sqrt(errors / squares));
        free(got);
        free(expected);
    }
    ops_close(&cpu);
}

enum { LARGE_ROWS = 1030, LARGE_COLS = 1024 }; // more than the granularity of shared memory

static float *large_values(void) {
    float *values = must_alloc(sizeof(float) * LARGE_ROWS * LARGE_COLS);
    for (int i = 0; i < LARGE_ROWS * LARGE_COLS; i++) values[i] = (float)i;
    return values;
}

static void assert_ends_right(Ops *ops, Tensor large) {
    float last;
    tensor_download(ops, tensor_cols(tensor_rows(large, LARGE_ROWS - 1, 1), LARGE_COLS - 1, 1), &last);
    assert_false(ops_failed(ops));
    assert_true(last == LARGE_ROWS * LARGE_COLS - 1);
}

static void skip_without_shared_memory(void) {
    GpuInfo gpu = ops_gpu_info();
    if (gpu.sharing_error || gpu.is_exclusive) skip();
}

// Writing to a weight is for this test alone: it shows whose memory that is.
static void a_weight_is_one_copy_that_outlives_its_maker(void **state) {
    (void)state;
    skip_without_shared_memory();
    float *values = large_values(), first;
    Ops *maker = open_gpu(PRECISION_BF16), *second = open_gpu(PRECISION_BF16), *third = open_gpu(PRECISION_BF16);
    Tensor made = tensor_rows(tensor_weight(maker, values, DTYPE_F32, LARGE_ROWS, LARGE_COLS), 0, 2);
    op_copy(maker, tensor_rows(made, 0, 1), tensor_rows(made, 1, 1));
    assert_ends_right(second, tensor_weight(second, values, DTYPE_F32, LARGE_ROWS, LARGE_COLS));
    ops_close(&maker);
    Tensor found = tensor_weight(third, values, DTYPE_F32, LARGE_ROWS, LARGE_COLS);
    tensor_download(third, tensor_cols(tensor_rows(found, 0, 1), 0, 1), &first);
    assert_true(first == LARGE_COLS);
    ops_close(&second);
    ops_close(&third);
    free(values);
}

static void a_loan_lasts_until_it_is_taken_or_recalled(void **state) {
    skip_without_shared_memory();
    Ops *ops = ((Rig *)*state)->ops, *other = open_gpu(PRECISION_BF16);
    float *values = large_values();
    OWNED Tensor large = tensor_upload(ops, values, DTYPE_F32, LARGE_ROWS, LARGE_COLS);
    assert_false(tensor_lend(ops, tensor_cols(tensor_rows(large, 0, 1), 0, 8), "small", values));
    assert_true(tensor_lend(ops, large, "taken", values) && tensor_lend(ops, large, "recalled", values));
    Tensor borrowed = tensor_borrow(other, "taken", DTYPE_F32, LARGE_ROWS, LARGE_COLS);
    tensor_recall_loans(ops, values);
    assert_ends_right(other, borrowed);
    tensor_free(&borrowed);
    tensor_borrow(other, "recalled", DTYPE_F32, LARGE_ROWS, LARGE_COLS);
    Error error = {0};
    assert_false(ops_finish(other, &error));
    assert_error(&error, ERROR_FAILED, "has gone");
    assert_true(error.retryable);
    ops_close(&other);
    free(values);
}

// Together they are more than the pinned buffer that they go through.
static void an_upload_has_read_its_values_when_it_returns(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    Tensor uploads[3];
    float *values = large_values(), *back = large_values();
    for (int i = 0; i < COUNT_OF(uploads); i++) {
        values[0] = (float)i;
        uploads[i] = tensor_upload(ops, values, DTYPE_F32, LARGE_ROWS, LARGE_COLS);
    }
    for (int i = 0; i < COUNT_OF(uploads); i++) {
        values[0] = (float)i;
        tensor_download(ops, uploads[i], back);
        assert_int_equal(memcmp((void *)back, (void *)values, sizeof(float) * LARGE_ROWS * LARGE_COLS), 0);
        tensor_free(&uploads[i]);
    }
    free(values);
    free(back);
}

static void a_small_upload_is_read_back_before_and_after_it_is_changed(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    OWNED Tensor x = tensor_upload(ops, (float[]){1, 2, 3, 4, 5, 6}, DTYPE_F32, 3, 2);
    assert_close(ops, tensor_cols(tensor_rows(x, 1, 2), 1, 1), (double[]){4, 6}, 0);
    op_scale(ops, tensor_rows(x, 1, 1), tensor_rows(x, 1, 1), 2);
    assert_close(ops, x, (double[]){1, 2, 6, 8, 5, 6}, 0);
}

static void work_before_a_lack_of_memory_is_kept(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    OWNED Tensor x = tensor_upload(ops, (float[]){1, 2}, DTYPE_F32, 1, 2);
    op_scale(ops, x, x, 2);
    OWNED Tensor vast = tensor_new(ops, 1 << 20, 1 << 18);
    op_scale(ops, x, x, 5);
    Error error = {0};
    assert_false(ops_finish(ops, &error));
    assert_error(&error, ERROR_FAILED, "has run out of memory");
    assert_close(ops, x, (double[]){2, 4}, 0);
}

int main(void) {
    for (int i = 0; i < NOISE_VALUES; i++) noise[i] = (float)(2 * next_uniform() - 1);
    narrow_to_bf16(bf16_noise, noise, NOISE_VALUES);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_operation_agrees_with_the_cpu_s),
        cmocka_unit_test(a_weight_is_one_copy_that_outlives_its_maker),
        cmocka_unit_test(a_loan_lasts_until_it_is_taken_or_recalled),
        cmocka_unit_test(an_upload_has_read_its_values_when_it_returns),
        cmocka_unit_test(a_small_upload_is_read_back_before_and_after_it_is_changed),
        cmocka_unit_test(work_before_a_lack_of_memory_is_kept),
    };
    return run_on_gpu(tests, COUNT_OF(tests));
}
