// Attention, plain and paged, against naive loops in doubles, and paged attention against the bytes of plain attention.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support.h"
#include "workers/kernels/dispatch/backend.h"

static bool rounds(const Rig *rig) {
    return rig->rounds_to_bf16 && ops_cache_type(rig->ops) == DTYPE_BF16;
}

// A value as the rig's GEMMs see it.
static double seen(const Rig *rig, float value) {
    return rounds(rig) ? round_to_bf16(value) : value;
}

// Softmax weights rounded to bf16 are each off by up to 2^-8.
static double tolerance(const Rig *rig) {
    return rounds(rig) ? 4e-3 : 2e-5;
}

static void attend_naively(const Rig *rig, double *out, const float *query, const float *keys, const float *values,
                           int visible, int stride, int size, double scale) {
    double total = 0;
    for (int key = 0; key < visible; key++) {
        double score = 0;
        for (int i = 0; i < size; i++) score += seen(rig, query[i]) * seen(rig, keys[key * stride + i]);
        double weight = exp(score * scale);
        total += weight;
        for (int i = 0; i < size; i++) out[i] += weight * seen(rig, values[key * stride + i]);
    }
    for (int i = 0; i < size; i++) out[i] /= total;
}

static void check_attention(Rig *rig, int tokens, int keys, int kv_heads, int group, AttentionOptions options,
                            double spread) {
    int size = options.head_size, heads = kv_heads * group, width = kv_heads * size;
    SAMPLE q = sample_rows(rig->ops, tokens, heads * size, spread);
    SAMPLE kv = sample_rows(rig->ops, keys, 2 * width, 1);
    OWNED Tensor out = tensor_new(rig->ops, tokens, heads * size);
    op_attention(rig->ops, out, q.tensor, tensor_cols(kv.tensor, 0, width), tensor_cols(kv.tensor, width, width),
                 options);
    double *expected = must_alloc(sizeof(double) * tokens * heads * size);
    for (int i = 0; i < tokens * heads; i++) {
        const float *head_keys = kv.values + i % heads / group * size;
        attend_naively(rig, expected + i * size, q.values + i * size, head_keys, head_keys + width,
                       options.causal ? keys - tokens + i / heads + 1 : keys, 2 * width, size, 1 / sqrt(size));
    }
    assert_close(rig->ops, out, expected, tolerance(rig));
    free(expected);
}

static void attention_matches_naive(void **state) {
    for (int i = 0; i < 24; i++) {
        int tokens = next_int(1, 23);
        check_attention(*state, tokens, tokens + next_int(0, 40), next_int(1, 3), next_int(1, 3),
                        (AttentionOptions){next_int(1, 83), .causal = i % 2}, 4);
    }
    check_attention(*state, 53, 601, 1, 2, (AttentionOptions){19, .causal = true}, 4);
    check_attention(*state, 7, 531, 2, 1, (AttentionOptions){.head_size = 81}, 4);
    check_attention(*state, 9, 40, 1, 1, (AttentionOptions){.head_size = 4},
                    150); // scores too far apart for exp in floats
}

static void attention_is_the_same_decoded_or_prefilled(void **state) {
    Rig *rig = *state;
    enum { TOKENS = 277, SIZE = 22 };
    AttentionOptions options = {SIZE, .causal = true};
    SAMPLE q = sample_rows(rig->ops, TOKENS, 6 * SIZE, 3);
    SAMPLE k = sample_rows(rig->ops, TOKENS, 2 * SIZE, 1);
    SAMPLE v = sample_rows(rig->ops, TOKENS, 2 * SIZE, 1);
    OWNED Tensor all = tensor_new(rig->ops, TOKENS, 6 * SIZE);
    op_attention(rig->ops, all, q.tensor, k.tensor, v.tensor, options);
    for (int end = 1; end <= TOKENS; end += 23) {
        rig->threads = 1 + end % 3;
        int count = end % 2 ? 1 : next_int(2, 20);
        OWNED Tensor some = tensor_new(rig->ops, count, 6 * SIZE);
        op_attention(rig->ops, some, tensor_rows(q.tensor, end - count, count), tensor_rows(k.tensor, 0, end),
                     tensor_rows(v.tensor, 0, end), options);
        assert_same_bytes(rig->ops, some, tensor_rows(all, end - count, count));
    }
}

enum { MAX_SEQUENCES = 16, MAX_PAGES = 8, LAYERS = 2 };

// A batch over pages that hold NaN wherever no token has been stored.
typedef struct {
    Rig *rig;
    int kv_heads, group;
    PagedOptions options;
    int count;
    PagedSequence sequences[MAX_SEQUENCES];
    Tensor pages[MAX_SEQUENCES][MAX_PAGES];
    Sample kv[MAX_SEQUENCES]; // all of each sequence's tokens, cached and new
    Sample q;
    Tensor out;
} Batch;

#define BATCH __attribute__((cleanup(batch_free))) Batch

static void batch_free(Batch *batch) {
    for (int i = 0; i < batch->count; i++) {
        for (int j = 0; j < MAX_PAGES; j++) tensor_free(&batch->pages[i][j]);
        sample_free(&batch->kv[i]);
    }
    sample_free(&batch->q);
    tensor_free(&batch->out);
}

static int kv_cols(const Batch *batch) {
    return 2 * batch->kv_heads * batch->options.head_size;
}

static int q_cols(const Batch *batch) {
    return batch->group * batch->kv_heads * batch->options.head_size;
}

static Tensor page_of_nans(const Batch *batch) {
    int rows = LAYERS * 2 * batch->kv_heads, cols = KV_PAGE_TOKENS * batch->options.head_size;
    size_t size = sizeof(float) * rows * cols;
    OWNED_TEXT char *bytes = memset(must_alloc(size), 0xFF, size);
    return tensor_upload(batch->rig->ops, bytes, ops_cache_type(batch->rig->ops), rows, cols);
}

// Adds a sequence, and stores its first `cached` tokens with no queries.
static void batch_add(Batch *batch, int cached, int keys, int queries, bool causal) {
    Ops *ops = batch->rig->ops;
    int i = batch->count++;
    assert_true(i < MAX_SEQUENCES && cached + keys <= MAX_PAGES * KV_PAGE_TOKENS);
    for (int j = 0; j * KV_PAGE_TOKENS < cached + keys; j++) batch->pages[i][j] = page_of_nans(batch);
    batch->kv[i] = sample_rows(ops, cached + keys, kv_cols(batch), 1);
    OWNED Tensor none = tensor_new(ops, 0, q_cols(batch));
    op_paged_attention(ops, none, none, tensor_rows(batch->kv[i].tensor, 0, cached),
                       &(PagedSequence){batch->pages[i], .keys = cached}, 1, batch->options);
    batch->sequences[i] = (PagedSequence){batch->pages[i], cached, keys, queries, causal};
}

static void batch_run(Batch *batch) {
    Ops *ops = batch->rig->ops;
    int keys = 0, queries = 0;
    for (int i = 0; i < batch->count; i++) {
        keys += batch->sequences[i].keys;
        queries += batch->sequences[i].queries;
    }
    OWNED Tensor kv = tensor_new(ops, keys, kv_cols(batch));
    for (int i = 0, row = 0; i < batch->count; row += batch->sequences[i++].keys) {
        PagedSequence sequence = batch->sequences[i];
        op_copy(ops, tensor_rows(kv, row, sequence.keys),
                tensor_rows(batch->kv[i].tensor, sequence.cached, sequence.keys));
    }
    batch->q = sample_rows(ops, queries, q_cols(batch), 3);
    batch->out = tensor_new(ops, queries, q_cols(batch));
    op_paged_attention(ops, batch->out, batch->q.tensor, kv, batch->sequences, batch->count, batch->options);
}

// The keys that query row `token` of a sequence sees are the `*count` that end at the result.
static int visible_end(const Batch *batch, PagedSequence sequence, int token, int *count) {
    int length = sequence.cached + sequence.keys;
    int end = sequence.causal ? length - sequence.queries + token + 1 : length;
    *count = batch->options.window ? min_int(end, batch->options.window) : end;
    return end;
}

// Checks sequence `index`, whose queries start at `row`, against the naive loops. On the CPU each token must also have
// the bytes that plain attention gives for it alone.
static void check_sequence(const Batch *batch, int index, int row) {
    Ops *ops = batch->rig->ops;
    PagedSequence sequence = batch->sequences[index];
    int size = batch->options.head_size, cols = kv_cols(batch), length = sequence.cached + sequence.keys;
    float *kv = batch->kv[index].values;
    if (ops_cache_type(ops) == DTYPE_BF16)
        for (int i = 0; i < length * cols; i++) kv[i] = round_to_bf16(kv[i]);
    OWNED Tensor rounded = tensor_upload(ops, kv, DTYPE_F32, length, cols), plain = tensor_new(ops, 1, q_cols(batch));
    for (int token = 0; token < sequence.queries; token++, row++) {
        int count, first = visible_end(batch, sequence, token, &count);
        first -= count;
        double *expected = must_alloc(sizeof(double) * q_cols(batch));
        for (int head = 0; head < batch->group * batch->kv_heads; head++) {
            const float *keys = kv + first * cols + head / batch->group * size;
            attend_naively(batch->rig, expected + head * size, batch->q.values + row * q_cols(batch) + head * size,
                           keys, keys + cols / 2, count, cols, size,
                           batch->options.scale ? batch->options.scale : 1 / sqrt(size));
        }
        assert_close(ops, tensor_rows(batch->out, row, 1), expected, tolerance(batch->rig));
        free(expected);
        if (ops_is_on_gpu(ops)) continue;
        Tensor visible = tensor_rows(rounded, first, count);
        op_attention(ops, plain, tensor_rows(batch->q.tensor, row, 1), tensor_cols(visible, 0, cols / 2),
                     tensor_cols(visible, cols / 2, cols / 2), (AttentionOptions){size, .scale = batch->options.scale});
        assert_same_bytes(ops, tensor_rows(batch->out, row, 1), plain);
    }
}

static void batch_check(Batch *batch) {
    batch_run(batch);
    for (int i = 0, row = 0; i < batch->count; row += batch->sequences[i++].queries) check_sequence(batch, i, row);
}

static void paged_decode_matches_naive_and_plain(void **state) {
    Rig *rig = *state;
    static const int sizes[] = {64, 22, 7, 136}, lengths[] = {0, 14, 15, 16, 62, 63, 64, 77, 127, 150};
    for (int i = 0; i < 8; i++) {
        ops_keep_f32(rig->ops, i % 3 == 2);
        rig->threads = 1 + i % 3;
        BATCH batch = {rig, 1 + i % 2, i < 4 ? 1 + i % 2 : 7 - i % 4, .options = {i % LAYERS, sizes[i % 4]}};
        for (int j = i / 4; j < COUNT_OF(lengths); j += 2) {
            int rows = 1 + (i + j) % 3;
            batch_add(&batch, lengths[j], rows, rows, true);
        }
        batch_check(&batch);
    }
    ops_keep_f32(rig->ops, false);
}

// A GPU splits the keys among fewer blocks as a batch has more heads: here among many, three, two and one.
static void decode_is_right_however_the_keys_are_split(void **state) {
    Rig *rig = *state;
    if (!ops_is_on_gpu(rig->ops)) skip();
    static const int kv_heads[] = {1, 50, 64, 128};
    for (int i = 0; i < COUNT_OF(kv_heads); i++) {
        BATCH batch = {rig, kv_heads[i], i == 0 ? 7 : 1, .options = {1, i == 0 ? 128 : 8, .window = i == 2 ? 200 : 0}};
        batch_add(&batch, 447, 2, 2, true); // the first query sees none of the last page
        batch_add(&batch, 0, 1, 1, true);
        batch_add(&batch, 250, i == 0 ? 1 : 16, i == 0 ? 1 : 16, true);
        batch_add(&batch, 128, 1, 1, true);
        batch_check(&batch);
    }
}

static void a_batch_mixes_every_kind_of_sequence(void **state) {
    Rig *rig = *state;
    for (int i = 0; i < 3; i++) {
        ops_keep_f32(rig->ops, i == 1);
        rig->threads = i == 2 ? 64 : 1 + i;
        BATCH batch = {rig, 2 - i % 2, 2, .options = {1, 18 + i, .scale = 0.1F * (float)i}};
        batch_add(&batch, 30, 40, 0, true);   // a chunk of a prompt whose outputs are not wanted
        batch_add(&batch, 0, 70, 70, true);   // a prompt
        batch_add(&batch, 300, 1, 1, true);   // decode
        batch_add(&batch, 250, 9, 9, true);   // a later chunk
        batch_add(&batch, 50, 90, 1, true);   // a last layer
        batch_add(&batch, 59, 27, 27, false); // image tokens, which see each other
        batch_add(&batch, 5, 70, 2, false);
        batch_add(&batch, 65, 0, 3, false); // queries alone
        batch_add(&batch, 3, 2, 0, true);
        batch_check(&batch);
    }
    ops_keep_f32(rig->ops, false);
}

// The windows start at odd and even positions, on both sides of a page's end.
static void a_sliding_window_sums_from_its_first_key(void **state) {
    Rig *rig = *state;
    static const int windows[] = {1, 6, 37, 72, 150};
    for (int i = 0; i < 2 * COUNT_OF(windows); i++) {
        ops_keep_f32(rig->ops, i % 2);
        int window = windows[i / 2];
        BATCH batch = {rig, 1 + i % 2, i == 2 ? 49 : 1 + i % 3, .options = {0, i == 6 ? 64 : 10, .window = window}};
        batch_add(&batch, 0, 8, 8, true);
        batch_add(&batch, 60 + window, 6, 6, true);
        batch_add(&batch, 100, 30, 3, true);
        batch_check(&batch);
    }
    ops_keep_f32(rig->ops, false);
}

static void sequences_share_a_prefix_and_no_fault(void **state) {
    Rig *rig = *state;
    BATCH batch = {rig, 2, 3, .options = {0, 16}};
    batch_add(&batch, 70, 5, 5, true);
    batch_add(&batch, 66, 4, 4, true);
    batch_add(&batch, 64, 1, 1, true);
    size_t page_values = (size_t)KV_PAGE_TOKENS * kv_cols(&batch);
    for (int i = 1; i < batch.count; i++) {
        tensor_replace(&batch.pages[i][0], tensor_rows(batch.pages[0][0], 0, batch.pages[0][0].rows));
        memcpy(batch.kv[i].values, batch.kv[0].values, page_values * sizeof(float));
    }
    op_scale(rig->ops, batch.kv[1].tensor, batch.kv[1].tensor, NAN);
    batch_run(&batch);
    check_sequence(&batch, 0, 0);
    check_sequence(&batch, 2, 9);
    float faulty;
    tensor_download(rig->ops, tensor_cols(tensor_rows(batch.out, 8, 1), 0, 1), &faulty);
    assert_true(isnan(faulty));
}

// A page table may name one page many times, which makes long sequences cheap. Their packed keys and values exceed what
// the CPU backend holds at once.
static void long_prompts_give_the_same_bytes_together_or_alone(void **state) {
    Rig *rig = *state;
    Ops *ops = rig->ops;
    if (ops_is_on_gpu(ops) || !rig->uses_blas) skip(); // one kernel set is enough
    enum { COUNT = 3, PAGES = 400, QUERIES = 9, SIZE = 128 };
    rig->threads = 2;
    BATCH batch = {rig, 1, 1, .options = {0, SIZE}};
    batch_add(&batch, KV_PAGE_TOKENS, 0, 0, true);
    static Tensor pages[PAGES];
    for (int i = 0; i < PAGES; i++) pages[i] = tensor_rows(batch.pages[0][0], 0, 2);
    PagedSequence sequences[COUNT];
    for (int i = 0; i < COUNT; i++)
        sequences[i] = (PagedSequence){pages, PAGES * KV_PAGE_TOKENS - 20 * i, 0, QUERIES, true};
    SAMPLE q = sample_rows(ops, COUNT * QUERIES, SIZE, 3);
    OWNED Tensor together = tensor_new(ops, COUNT * QUERIES, SIZE), alone = tensor_new(ops, QUERIES, SIZE);
    Tensor none = tensor_rows(batch.kv[0].tensor, 0, 0);
    op_paged_attention(ops, together, q.tensor, none, sequences, COUNT, batch.options);
    for (int i = 0; i < COUNT; i++) {
        op_paged_attention(ops, alone, tensor_rows(q.tensor, i * QUERIES, QUERIES), none, &sequences[i], 1,
                           batch.options);
        assert_same_bytes(ops, alone, tensor_rows(together, i * QUERIES, QUERIES));
    }
}

static int yields;

static void count_yield(void *context) {
    (void)context;
    yields++;
}

static void a_batch_yields_once_and_counts_the_keys_that_it_sees(void **state) {
    Rig *rig = *state;
    for (int window = 0; window <= 4; window += 4) {
        BATCH batch = {rig, 1, 2, .options = {0, 8, .window = window}};
        batch_add(&batch, 2, 3, 3, true);
        batch_add(&batch, 9, 1, 1, true);
        batch_add(&batch, 0, 5, window ? 0 : 2, false);
        double flops = ops_flops(rig->ops);
        yields = 0;
        rig->ops->host.yield = count_yield;
        batch_run(&batch);
        rig->ops->host.yield = NULL;
        assert_int_equal(yields, ops_is_on_gpu(rig->ops) ? 0 : 1);
        int pairs = window ? 3 + 4 + 4 + 4 : 3 + 4 + 5 + 10 + 2 * 5;
        assert_true(ops_flops(rig->ops) - flops == 4.0 * pairs * q_cols(&batch));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_matches_naive),
        cmocka_unit_test(attention_is_the_same_decoded_or_prefilled),
        cmocka_unit_test(paged_decode_matches_naive_and_plain),
        cmocka_unit_test(decode_is_right_however_the_keys_are_split),
        cmocka_unit_test(a_batch_mixes_every_kind_of_sequence),
        cmocka_unit_test(a_sliding_window_sums_from_its_first_key),
        cmocka_unit_test(sequences_share_a_prefix_and_no_fault),
        cmocka_unit_test(long_prompts_give_the_same_bytes_together_or_alone),
        cmocka_unit_test(a_batch_yields_once_and_counts_the_keys_that_it_sees),
    };
    return run_on_every_kernel_set(tests, COUNT_OF(tests));
}
