// Fused and grouped operations against the plain ones that define them. The CPU must give the same bytes.
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "tests/unit/support.h"

// With bf16, a fused norm rounds its inputs before their scaling, and a plain one after it.
static double tolerance(const Rig *rig) {
    return rig->rounds_to_bf16 ? 1e-2 : 2e-5;
}

static void assert_near(Ops *ops, Tensor got, Tensor expected, double limit) {
    OWNED Tensor widened = tensor_new(ops, got.rows, got.cols);
    op_copy(ops, widened, got);
    int count = got.rows * got.cols;
    float *values = must_alloc(sizeof(float) * count);
    double *wanted = must_alloc(sizeof(double) * count);
    tensor_download(ops, expected, values);
    for (int i = 0; i < count; i++) wanted[i] = values[i];
    assert_close(ops, widened, wanted, limit);
    free(values);
    free(wanted);
}

static void assert_agree(Ops *ops, Tensor fused, Tensor plain, double limit_on_gpu) {
    if (ops_is_on_gpu(ops))
        assert_near(ops, fused, plain, limit_on_gpu);
    else
        assert_same_bytes(ops, fused, plain);
}

// A linear layer with a bias, whose weight has 8 bits if it is told to.
typedef struct {
    Sample weight, bias;
    void *blocks;
    Linear linear;
} Layer;

#define LAYER __attribute__((cleanup(layer_free))) Layer

static Layer layer_new(Ops *ops, int outputs, int inputs, bool is_quantised) {
    Layer layer = {.weight = sample_weight(ops, DTYPE_BF16, outputs, inputs, 1 / sqrt(inputs))};
    layer.bias = sample_weight(ops, DTYPE_BF16, 1, outputs, 1);
    layer.linear = (Linear){layer.weight.tensor, layer.bias.tensor};
    if (is_quantised) layer.linear.weight = sample_quantised(ops, layer.weight.tensor, 8, &layer.blocks);
    return layer;
}

static void layer_free(Layer *layer) {
    sample_free(&layer->weight);
    sample_free(&layer->bias);
    free(layer->blocks);
}

static void check_pre_norm(const Rig *rig, int rows, int inputs, Norm norm, int quantised_layers) {
    Ops *ops = rig->ops;
    SAMPLE x = sample_rows(ops, rows, inputs, 30);
    SAMPLE gain = sample_weight(ops, rows % 3 ? DTYPE_BF16 : DTYPE_F32, 1, inputs, 1);
    LAYER up = layer_new(ops, 21, inputs, quantised_layers > 0),
          gate = layer_new(ops, 21, inputs, quantised_layers > 1);
    LAYER wide = layer_new(ops, 40, inputs, quantised_layers > 1);
    norm.weight = gain.tensor;
    OWNED Tensor scratch = tensor_new_typed(ops, ops_gemm_input_type(ops), rows, inputs);
    OWNED Tensor normed = tensor_new(ops, rows, inputs), fused = tensor_new(ops, rows, 82),
                 plain = tensor_new(ops, rows, 82);
    OWNED Tensor gated = tensor_new_typed(ops, ops_gemm_input_type(ops), rows, 21);
    double limit = quantised_layers ? 2e-2 : tolerance(rig); // an input may be rounded to the next integer

    Projection all[] = {{tensor_cols(fused, 0, 21), &up.linear},
                        {tensor_cols(fused, 21, 40), &wide.linear},
                        {tensor_cols(fused, 61, 21), &gate.linear}};
    op_norm_project(ops, x.tensor, (PreNorm){&norm, scratch}, all, COUNT_OF(all));
    op_norm(ops, normed, x.tensor, &norm, (Modulation){0});
    for (const Projection *each = all; each < all + COUNT_OF(all); each++)
        op_linear(ops, tensor_cols(plain, tensor_first_col(each->out), each->out.cols), normed, each->linear,
                  (Epilogue){0});
    assert_agree(ops, fused, plain, limit);

    Epilogue swiglu = {ACTIVATION_SILU, .gate = &gate.linear};
    op_norm_linear(ops, gated, x.tensor, (PreNorm){&norm, scratch}, &up.linear, swiglu);
    op_linear(ops, tensor_cols(plain, 0, 21), normed, &up.linear, swiglu);
    assert_agree(ops, gated, tensor_cols(plain, 0, 21), 2 * limit);
}

static void a_norm_before_linear_layers(void **state) {
    static const int ROWS[] = {1, 2, 5, 8, 9, 17, 64, 65}, INPUTS[] = {64, 576, 75};
    for (int i = 0; i < COUNT_OF(ROWS) * COUNT_OF(INPUTS); i++)
        check_pre_norm(*state, ROWS[i / 3], INPUTS[i % 3], (Norm){.epsilon = 100, .rms = true}, 0);
    for (int i = 0; i < COUNT_OF(ROWS); i++)
        check_pre_norm(*state, ROWS[i], INPUTS[i % 3], (Norm){.epsilon = 100, .rms = true}, i == 1 ? 1 : 2);
    check_pre_norm(*state, 2, 64, (Norm){.epsilon = 1e-5F}, 0);
    check_pre_norm(*state, 2, 64, (Norm){.epsilon = 1e-5F, .rms = true, .from_one = true}, 0);
}

// On a GPU many rows go to its vendor's library, which adds the bias and the residual itself where it can.
static void many_rows_agree_with_few(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    enum { ROWS = 290, FEW = 29, INPUTS = 128, STRIDE = 48 };
    for (int i = 0; i < 6; i++) {
        int outputs = i < 4 ? 44 : 42;
        SAMPLE x = sample_rows(ops, ROWS, INPUTS, 1), residual = sample_rows(ops, ROWS, STRIDE, 1);
        LAYER layer = layer_new(ops, outputs, INPUTS, false);
        OWNED Tensor input = tensor_new_typed(ops, ops_gemm_input_type(ops), ROWS, INPUTS);
        OWNED Tensor many = tensor_copy(ops, residual.tensor), few = tensor_copy(ops, residual.tensor);
        op_copy(ops, input, x.tensor);
        Tensor out = tensor_cols(many, 0, outputs), added = tensor_cols(residual.tensor, 0, outputs), absent = {0};
        op_linear(ops, out, input, &layer.linear,
                  (Epilogue){.residual = i % 3 == 0   ? absent
                                         : i % 3 == 1 ? out
                                                      : added});
        for (int row = 0; row < ROWS; row += FEW)
            op_linear(ops, tensor_rows(tensor_cols(few, 0, outputs), row, FEW), tensor_rows(input, row, FEW),
                      &layer.linear, (Epilogue){.residual = i % 3 == 0 ? absent : tensor_rows(added, row, FEW)});
        assert_near(ops, many, few, 2e-5);
    }
}

enum { SEQUENCES = 5, PAGES = 3, KV_HEADS = 2, HEADS = 6 };

// Three passes over the same sequences, so that the later ones read what the earlier ones have stored. Returns their
// outputs.
static Tensor attend_in_passes(Ops *ops, Tensor q, Tensor kv, PagedOptions options, bool fuses) {
    static const int ROWS[][SEQUENCES] = {{63, 1, 5, 126, 2}, {2, 1, 20, 4, 1}, {1, 1, 1, 1, 1}};
    Tensor pages[SEQUENCES * PAGES], out = tensor_new(ops, q.rows, q.cols);
    for (int i = 0; i < COUNT_OF(pages); i++)
        pages[i] = tensor_new_typed(ops, ops_cache_type(ops), 2 * KV_HEADS, KV_PAGE_TOKENS * options.head_size);
    PagedSequence sequences[SEQUENCES] = {0};
    for (int pass = 0, first = 0, rows = 0; pass < COUNT_OF(ROWS); pass++, first += rows) {
        rows = 0;
        for (int i = 0; i < SEQUENCES; rows += ROWS[pass][i++])
            sequences[i] = (PagedSequence){pages + i * PAGES, sequences[i].cached + sequences[i].keys, ROWS[pass][i],
                                           ROWS[pass][i], true};
        OWNED Tensor own_q = tensor_copy(ops, tensor_rows(q, first, rows));
        OWNED Tensor own_kv = tensor_copy(ops, tensor_rows(kv, first, rows));
        PagedOptions own = options;
        if (tensor_present(own.keys.cos_sin))
            own.queries.cos_sin = own.keys.cos_sin = tensor_rows(own.keys.cos_sin, first, rows);
        if (!fuses) {
            op_transform_heads(ops, own_q, own.queries);
            op_transform_heads(ops, tensor_cols(own_kv, 0, kv.cols / 2), own.keys);
            own.queries = own.keys = (HeadTransform){0};
        }
        op_paged_attention(ops, tensor_rows(out, first, rows), own_q, own_kv, sequences, SEQUENCES, own);
    }
    for (int i = 0; i < COUNT_OF(pages); i++) tensor_free(&pages[i]);
    return out;
}

static void qk_norm_and_rope_before_paged_attention(void **state) {
    const Rig *rig = *state;
    Ops *ops = rig->ops;
    enum { ALL_ROWS = 230 };
    static const int SIZES[] = {16, 100, 128, 136};
    for (int i = 0; i < COUNT_OF(SIZES); i++) {
        int size = SIZES[i];
        SAMPLE q = sample_rows(ops, ALL_ROWS, HEADS * size, 2), kv = sample_rows(ops, ALL_ROWS, 2 * KV_HEADS * size, 2);
        SAMPLE gains = sample_weight(ops, DTYPE_BF16, HEADS, size, 2), table = sample_rows(ops, ALL_ROWS, size, 1);
        Tensor two = tensor_rows(gains.tensor, 1, 2), cos_sin = i == 3 ? (Tensor){0} : table.tensor;
        Norm of_queries = {gains.tensor, .epsilon = 0.1F, .rms = true, .heads = HEADS, .from_one = i == 3};
        Norm of_keys = {two, tensor_rows(gains.tensor, 4, 2), 0.1F, .heads = KV_HEADS};
        RopePairs pairs = i % 2 ? ROPE_INTERLEAVED : ROPE_HALVES;
        PagedOptions options = {0, size, .queries = {i == 1 ? NULL : &of_queries, cos_sin, pairs},
                                .keys = {i == 1 ? NULL : &of_keys, cos_sin, pairs}};
        OWNED Tensor fused = attend_in_passes(ops, q.tensor, kv.tensor, options, true);
        OWNED Tensor plain = attend_in_passes(ops, q.tensor, kv.tensor, options, false);
        assert_agree(ops, fused, plain, tolerance(rig));
    }
}

// Each row of the result has a part for a look-up, a sum, a copy and a token's probabilities. Their widths vary.
static Tensor work_on_rows(Ops *ops, Tensor x, Tensor indices, bool in_groups) {
    Tensor out = tensor_new(ops, x.rows, 4 * x.cols);
    OWNED Tensor ids = tensor_new_typed(ops, DTYPE_I32, x.rows, 1);
    for (int part = 0; part < 4; part++) op_copy(ops, tensor_cols(out, part * x.cols, x.cols), x);
    for (int part = 0; part < 4; part++) {
        if (in_groups) ops_begin_group(ops);
        for (int row = 0; row < x.rows; row++) {
            int cols = 1 + row * 37 % x.cols;
            Tensor to = tensor_cols(tensor_rows(out, row, 1), part * x.cols, cols);
            Tensor from = tensor_cols(tensor_rows(out, x.rows - 1 - row, 1), max_int(part - 1, 0) * x.cols, cols);
            if (part == 0) op_gather(ops, to, tensor_cols(x, 0, cols), tensor_rows(indices, row, 1));
            if (part == 1) op_axpy(ops, to, to, from, (float)row);
            if (part == 2) op_duplicate(ops, to, from);
            if (part == 3)
                op_sample_token(ops, tensor_rows(ids, row, 1), from, (Sampling){9, .top_k = row, .probabilities = to});
        }
        if (in_groups) ops_end_group(ops);
    }
    return out;
}

static void a_group_gives_the_bytes_of_its_operations(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    int32_t rows[20];
    for (int i = 0; i < COUNT_OF(rows); i++) rows[i] = next_int(0, COUNT_OF(rows) - 1);
    SAMPLE x = sample_rows(ops, COUNT_OF(rows), 600, 1);
    OWNED Tensor indices = tensor_indices(ops, rows, COUNT_OF(rows));
    OWNED Tensor grouped = work_on_rows(ops, x.tensor, indices, true),
                 plain = work_on_rows(ops, x.tensor, indices, false);
    assert_same_bytes(ops, grouped, plain);
}

// More than a GPU's command buffer holds.
static void a_group_may_be_of_any_size(void **state) {
    Ops *ops = ((Rig *)*state)->ops;
    SAMPLE x = sample_rows(ops, 3000, 1, 1);
    OWNED Tensor out = tensor_new(ops, x.tensor.rows, 1);
    ops_begin_group(ops);
    for (int row = 0; row < out.rows; row++) op_copy(ops, tensor_rows(out, row, 1), tensor_rows(x.tensor, row, 1));
    ops_end_group(ops);
    assert_same_bytes(ops, out, x.tensor);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_norm_before_linear_layers),
        cmocka_unit_test(many_rows_agree_with_few),
        cmocka_unit_test(qk_norm_and_rope_before_paged_attention),
        cmocka_unit_test(a_group_gives_the_bytes_of_its_operations),
        cmocka_unit_test(a_group_may_be_of_any_size),
    };
    return run_on_every_kernel_set(tests, COUNT_OF(tests));
}
