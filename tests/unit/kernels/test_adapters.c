// Operations under adapters, against naive loops in doubles and against themselves in other batches.
#include <math.h>
#include <stdlib.h>

#include "tests/unit/support.h"

enum { UP = 1, GATE, NORM, SOURCES = NORM, ADAPTERS = 2, SKIPPED = 5 };

// Two adapters of different ranks for a gated layer whose weights are views, from row SKIPPED, of larger ones.
typedef struct {
    Ops *ops;
    int inputs, outputs;
    Sample weights[2], downs[ADAPTERS][2], ups[ADAPTERS][2];
    void *blocks[2];
    Linear layers[2];
    WeightChange changes[ADAPTERS][SOURCES];
    Adapter adapters[ADAPTERS];
} Layer;

static void layer_open(Layer *layer, Ops *ops, int inputs, int outputs, int bits) {
    static const int RANKS[ADAPTERS] = {3, 70};
    *layer = (Layer){ops, inputs, .outputs = outputs};
    for (int side = 0; side < 2; side++) {
        layer->weights[side] = sample_weight(ops, DTYPE_BF16, SKIPPED + outputs, inputs, 1 / sqrt(inputs));
        Tensor weight = layer->weights[side].tensor;
        if (bits) weight = sample_quantised(ops, weight, bits, &layer->blocks[side]);
        weight.source = UP + side;
        layer->layers[side].weight = tensor_rows(weight, SKIPPED, outputs);
        for (int i = 0; i < ADAPTERS; i++) {
            DType type = i ? DTYPE_BF16 : DTYPE_F32;
            layer->downs[i][side] = sample_weight(ops, type, RANKS[i], inputs, 1 / sqrt(inputs));
            layer->ups[i][side] = sample_weight(ops, type, RANKS[i], SKIPPED + outputs, 1 / sqrt(RANKS[i]));
            layer->changes[i][side] =
                (WeightChange){.down = layer->downs[i][side].tensor, .up = layer->ups[i][side].tensor};
            layer->adapters[i] = (Adapter){1 + i, .changes = layer->changes[i]};
        }
    }
}

static void layer_close(Layer *layer) {
    ops_wait(layer->ops);
    for (int side = 0; side < 2; side++) {
        sample_free(&layer->weights[side]);
        free(layer->blocks[side]);
        for (int i = 0; i < ADAPTERS; i++) {
            sample_free(&layer->downs[i][side]);
            sample_free(&layer->ups[i][side]);
        }
    }
}

static Tensor run_gated(const Layer *layer, Tensor x) {
    Tensor out = tensor_new(layer->ops, x.rows, layer->outputs);
    op_linear(layer->ops, out, x, &layer->layers[0], (Epilogue){ACTIVATION_SILU, .gate = &layer->layers[1]});
    return out;
}

static Tensor run_projections(const Layer *layer, Tensor x) {
    Tensor out = tensor_new(layer->ops, x.rows, 2 * layer->outputs);
    Projection both[] = {{tensor_cols(out, 0, layer->outputs), &layer->layers[0]},
                         {tensor_cols(out, layer->outputs, layer->outputs), &layer->layers[1]}};
    op_project(layer->ops, x, both, 2);
    return out;
}

// The base's own product comes from the operation, so that quantised weights can be checked too.
static double *add_updates(const Layer *layer, int adapter, const Sample *x, Tensor base) {
    float *sums = must_alloc(sizeof(float) * base.rows * base.cols);
    double *expected = must_alloc(sizeof(double) * base.rows * base.cols);
    tensor_download(layer->ops, base, sums);
    for (int i = 0; i < base.rows * base.cols; i++) expected[i] = sums[i];
    for (int row = 0; row < base.rows; row++)
        for (int side = 0; side < 2; side++) {
            const Sample *down = &layer->downs[adapter][side], *up = &layer->ups[adapter][side];
            for (int k = 0; k < down->tensor.rows; k++) {
                double reduced = 0;
                for (int j = 0; j < layer->inputs; j++)
                    reduced += (double)x->values[row * layer->inputs + j] * down->values[k * layer->inputs + j];
                for (int j = 0; j < layer->outputs; j++)
                    expected[(row * 2 + side) * layer->outputs + j] +=
                        reduced * up->values[k * up->tensor.cols + SKIPPED + j];
            }
        }
    free(sums);
    return expected;
}

static void check_against_naive(const Rig *rig, const Layer *layer, int adapter, int rows) {
    Ops *ops = layer->ops;
    SAMPLE x = sample_rows(ops, rows, layer->inputs, 1);
    OWNED Tensor base = run_projections(layer, x.tensor);
    double *expected = add_updates(layer, adapter, &x, base);
    ops_set_adapter(ops, &layer->adapters[adapter]);
    OWNED Tensor projected = run_projections(layer, x.tensor), gated = run_gated(layer, x.tensor);
    ops_set_adapter(ops, NULL);
    double tolerance = rig->rounds_to_bf16 || rig->linear_rounds_to_bf16 ? 1e-2 : 2e-5;
    assert_close(ops, projected, expected, tolerance);
    for (int i = 0; i < rows * layer->outputs; i++) {
        const double *up = expected + i / layer->outputs * layer->outputs + i, gate = up[layer->outputs];
        expected[i] = *up * gate / (1 + exp(-gate));
    }
    assert_close(ops, gated, expected, tolerance);
    free(expected);
}

static void a_low_rank_update_is_added_before_the_epilogue(void **state) {
    const Rig *rig = *state;
    static const int ROWS[] = {1, 2, 7, 20, 101};
    for (int i = 0; i < 15; i++) {
        Layer layer;
        layer_open(&layer, rig->ops, i % 2 ? 64 : next_int(1, 70), next_int(1, 150), i % 3 * 4);
        ops_prefer_gemv(rig->ops, i % 2);
        check_against_naive(rig, &layer, i % ADAPTERS, ROWS[i % COUNT_OF(ROWS)]);
        layer_close(&layer);
    }
    ops_prefer_gemv(rig->ops, false);
}

typedef Tensor Operation(const Layer *layer, Tensor x);

static void check_batch(const Rig *rig, const Layer *layer, Operation *operation, const int *rows) {
    Ops *ops = layer->ops;
    const Adapter *adapters[] = {&layer->adapters[0], NULL, &layer->adapters[1], &layer->adapters[0]};
    BatchAdapters batch = {0};
    int total = 0;
    for (int i = 0; i < COUNT_OF(adapters); total += rows[i++]) batch_adapters_add(&batch, adapters[i], rows[i]);
    SAMPLE x = sample_rows(ops, total, layer->inputs, 1);
    ops_set_batch_adapters(ops, &batch);
    OWNED Tensor together = operation(layer, x.tensor);
    ops_set_batch_adapters(ops, NULL);
    for (int i = 0, first = 0; i < COUNT_OF(adapters); first += rows[i++]) {
        ops_set_adapter(ops, adapters[i]);
        OWNED Tensor alone = operation(layer, tensor_rows(x.tensor, first + rows[i] - 1, 1));
        Tensor same = tensor_rows(together, first + rows[i] - 1, 1);
        if (!rig->uses_blas && !ops_is_on_gpu(ops)) {
            assert_same_bytes(ops, same, alone);
            continue;
        }
        float values[512];
        double expected[512];
        tensor_download(ops, alone, values);
        for (int j = 0; j < alone.cols; j++) expected[j] = values[j];
        assert_close(ops, same, expected, rig->rounds_to_bf16 ? 1e-2 : 2e-5);
    }
    ops_set_adapter(ops, NULL);
}

static void rows_with_different_adapters_share_a_gemm(void **state) {
    const Rig *rig = *state;
    static const int ROWS[][4] = {{1, 1, 1, 1}, {4, 2, 9, 1}, {130, 3, 55, 110}};
    for (int i = 0; i < 9; i++) {
        Layer layer;
        layer_open(&layer, rig->ops, 40, next_int(60, 140), i / 3 * 4);
        check_batch(rig, &layer, run_gated, ROWS[i % 3]);
        check_batch(rig, &layer, run_projections, ROWS[i % 3]);
        layer_close(&layer);
    }
}

static Tensor run_norm(const Layer *layer, Tensor x) {
    Tensor out = tensor_new(layer->ops, x.rows, x.cols), weight = tensor_rows(layer->weights[0].tensor, 0, 1);
    weight.source = NORM;
    op_norm(layer->ops, out, x, &(Norm){weight, .epsilon = 1e-5F}, (Modulation){0});
    return out;
}

static void a_replaced_weight_is_seen_by_its_own_rows_alone(void **state) {
    const Rig *rig = *state;
    Ops *ops = rig->ops;
    for (int bits = 0; bits <= 4; bits += 4) {
        Layer layer;
        layer_open(&layer, ops, 40, 50, bits);
        SAMPLE weight = sample_weight(ops, DTYPE_F32, SKIPPED + 50, 40, 0.2),
               scale = sample_weight(ops, DTYPE_F32, 1, 40, 1);
        SAMPLE x = sample_rows(ops, 3, 40, 1);
        layer.changes[1][UP - 1] = (WeightChange){.replacement = weight.tensor};
        layer.changes[1][NORM - 1].replacement = scale.tensor;
        static Operation *const OPERATIONS[] = {run_gated, run_projections, run_norm};
        for (int i = 0; i < COUNT_OF(OPERATIONS); i++) check_batch(rig, &layer, OPERATIONS[i], (int[]){2, 1, 3, 1});

        OWNED Tensor expected = tensor_new(ops, 3, 50), normed = tensor_new(ops, 3, 40);
        op_linear(ops, expected, x.tensor, &(Linear){.weight = tensor_rows(weight.tensor, SKIPPED, 50)}, (Epilogue){0});
        op_norm(ops, normed, x.tensor, &(Norm){scale.tensor, .epsilon = 1e-5F}, (Modulation){0});
        ops_set_adapter(ops, &layer.adapters[1]);
        OWNED Tensor projected = run_projections(&layer, x.tensor), got = run_norm(&layer, x.tensor);
        ops_set_adapter(ops, NULL);
        assert_same_bytes(ops, tensor_cols(projected, 0, 50), expected);
        assert_same_bytes(ops, got, normed);
        layer_close(&layer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_low_rank_update_is_added_before_the_epilogue),
        cmocka_unit_test(rows_with_different_adapters_share_a_gemm),
        cmocka_unit_test(a_replaced_weight_is_seen_by_its_own_rows_alone),
    };
    return run_on_every_kernel_set(tests, COUNT_OF(tests)) + run_on_emulated_amx(tests, COUNT_OF(tests));
}
