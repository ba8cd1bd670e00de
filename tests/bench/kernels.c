// Times the heavy operations on Harmon 0.5B's shapes: kernels [KERNEL_SET|openblas [NAME_PART]]
// Each line gives a name, GFLOP/s and, where memory sets the pace, GB/s of weights read.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "workers/kernels/ops.h"

#define SECONDS_PER_TRY 0.04
enum { TRIES = 25, WEIGHT_BYTES = 768 << 20 };

typedef enum { LINEAR, GATED, GELU, ATTENTION, CAUSAL, CONV } Kind;

typedef struct {
    const char *name;
    Kind kind;
    int rows, inputs, outputs; // for attention: tokens, query width, key width; for a convolution, rows is the side
    int weight_megabytes;      // cycled through, so that they come from where the job's would
} Case;

static const Case CASES[] = {
    {"text gate and up, 1200 rows", GATED, 1200, 896, 4864, 768},
    {"text down, 1200 rows", LINEAR, 1200, 4864, 896, 768},
    {"text gate and up, 160 rows", GATED, 160, 896, 4864, 768},
    {"text attention, 600 rows", CAUSAL, 600, 896, 128, 0},
    {"decoder qkv, 1088 rows", LINEAR, 1088, 768, 2304, 768},
    {"decoder fc1, 1088 rows", GELU, 1088, 768, 3072, 768},
    {"decoder fc2, 1088 rows", LINEAR, 1088, 3072, 768, 768},
    {"decoder attention, 1088 rows", ATTENTION, 1088, 768, 768, 0},
    {"sampler modulation, 480 rows", LINEAR, 480, 1024, 3072, 42},
    {"sampler mlp, 44 rows", LINEAR, 44, 1024, 1024, 25},
    {"sampler mlp, 16 rows", LINEAR, 16, 1024, 1024, 25},
    {"convolution, 128 channels", CONV, 256, 128, 128, 1},
    {"convolution, 512 channels", CONV, 32, 512, 512, 25},
    {"decoding 896 wide, 1 row", GATED, 1, 896, 4864, 768},
    {"decoding 896 wide, 2 rows", GATED, 2, 896, 4864, 768},
    {"decoding 4096 wide, 1 row", LINEAR, 1, 4096, 4096, 768},
    {"decoding 4096 wide, 2 rows", LINEAR, 2, 4096, 4096, 768},
};

static int all_cores(void *context) {
    (void)context;
    return (int)uv_available_parallelism();
}

static Tensor filled(Ops *ops, const uint16_t *weights, int rows, int cols) {
    Tensor tensor = tensor_new(ops, rows, cols);
    op_copy(ops, tensor, tensor_weight(ops, weights, DTYPE_BF16, rows, cols));
    return tensor;
}

// Returns how many weights it read.
static size_t run_once(Ops *ops, const Case *c, const uint16_t *weights, Tensor out, Tensor x) {
    if (c->kind == ATTENTION || c->kind == CAUSAL) {
        Tensor keys = tensor_cols(x, 0, c->outputs);
        op_attention(ops, out, x, keys, keys, (AttentionOptions){64, c->kind == CAUSAL});
        return 0;
    }
    int depth = c->kind == CONV ? 9 * c->inputs : c->inputs;
    size_t count = (size_t)c->outputs * depth;
    Linear linear = {.weight = tensor_weight(ops, weights, DTYPE_BF16, c->outputs, depth)};
    Linear gate = {.weight = tensor_weight(ops, weights + count, DTYPE_BF16, c->outputs, depth)};
    Activation activation = c->kind == GATED ? ACTIVATION_SILU : c->kind == GELU ? ACTIVATION_GELU : ACTIVATION_NONE;
    if (c->kind == CONV)
        op_conv(ops, out, x, &linear, (ConvOptions){.height = c->rows, .width = c->rows});
    else
        op_linear(ops, out, x, &linear, (Epilogue){.activation = activation, .gate = c->kind == GATED ? &gate : NULL});
    return c->kind == GATED ? 2 * count : count;
}

static void time_case(Ops *ops, const Case *c, const uint16_t *weights) {
    int rows = c->kind == CONV ? c->rows * c->rows : c->rows;
    OWNED Tensor x = filled(ops, weights, rows, c->inputs);
    OWNED Tensor out = tensor_new(ops, rows, c->kind == ATTENTION || c->kind == CAUSAL ? c->inputs : c->outputs);
    double best = 0;
    size_t at = 0;
    for (int try = 0; try < TRIES; try++) {
        double start = now_seconds(), flops = ops_flops(ops);
        while (now_seconds() - start < SECONDS_PER_TRY) {
            size_t count = run_once(ops, c, weights + at, out, x);
            at = (at + 2 * count) * sizeof *weights <= (size_t)c->weight_megabytes << 20 ? at + count : 0;
        }
        double rate = 1e-9 * (ops_flops(ops) - flops) / (now_seconds() - start);
        if (rate > best) best = rate;
    }
    printf("%-32s\t%.1f", c->name, best);
    if (c->rows <= 2) printf("\t%.1f", best / c->rows);
    printf("\n");
}

int main(int argc, char **argv) {
    bool blas = argc > 1 && strcmp(argv[1], "openblas") == 0;
    Error error = {0};
    Ops *ops = ops_open(argc > 1 && !blas ? argv[1] : ops_kernel_set(0), blas ? PRECISION_F32 : PRECISION_BF16,
                        (OpsHost){.threads = all_cores}, &error);
    uint16_t *weights = must_alloc(WEIGHT_BYTES);
    for (uint32_t i = 0; i < WEIGHT_BYTES / sizeof *weights; i++)
        weights[i] = 0x3C00 | ((i * 2654435761U >> 16) & 0x81FF);
    for (int i = 0; ops && i < COUNT_OF(CASES); i++)
        if (argc < 3 || strstr(CASES[i].name, argv[2])) time_case(ops, &CASES[i], weights);
    if (!ops || !ops_finish(ops, &error)) log_line("%s", error.text);
    ops_close(&ops);
    free(weights);
    return error.kind != ERROR_NONE;
}
