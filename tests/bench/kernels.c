// Times the heavy operations on the published models' shapes, against the ceiling that bounds each.
//
//     kernels cases [KERNEL_SET|openblas [PART_OF_A_NAME]]   prints name, rate, ceiling and unit, with tabs between
//     kernels split CORES [PART_OF_A_NAME]                   prints name and speed-up on so many simulated cores
//     kernels ceiling|int8-ceiling KERNEL_SET SECONDS        prints the best of five tries, in GFLOP/s
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/simulated_cores.h"
#include "workers/kernels/ops.h"

#define SECONDS_PER_TRY 0.04
enum { TRIES = 21, WEIGHT_BYTES = 768 << 20 };

typedef enum { LINEAR, GATED, GELU, ATTENTION, CAUSAL, PAGED, CONV, MXFP4, MXFP8, AFFINE } Kind;

typedef struct {
    const char *name;
    Kind kind;
    int rows, inputs, outputs; // for attention: tokens, query width, key width; for a convolution, rows is the side
    int weight_megabytes;      // cycled through, so that they come from where the job's would
    int head_size;
    bool prefers_gemv; // as the stage that it stands for
    int quant_bits;
} Case;

static const Case CASES[] = {
    {"text gate and up, 1200 rows", GATED, 1200, 896, 4864, .weight_megabytes = 768},
    {"text down, 1200 rows", LINEAR, 1200, 4864, 896, .weight_megabytes = 768},
    {"text gate and up, 160 rows", GATED, 160, 896, 4864, .weight_megabytes = 768},
    {"text attention, 600 rows", CAUSAL, 600, 896, 128, .head_size = 64},
    {"decoder qkv, 1088 rows", LINEAR, 1088, 768, 2304, .weight_megabytes = 768},
    {"decoder fc1, 1088 rows", GELU, 1088, 768, 3072, .weight_megabytes = 768},
    {"decoder fc2, 1088 rows", LINEAR, 1088, 3072, 768, .weight_megabytes = 768},
    {"decoder attention, 1088 rows", ATTENTION, 1088, 768, 768, .head_size = 64},
    {"sampler modulation, 880 rows", LINEAR, 880, 1024, 3072, .weight_megabytes = 42},
    {"sampler mlp, 44 rows", LINEAR, 44, 1024, 1024, .weight_megabytes = 25},
    {"sampler mlp, 16 rows", LINEAR, 16, 1024, 1024, .weight_megabytes = 25},
    {"convolution, 128 channels", CONV, 256, 128, 128, .weight_megabytes = 1},
    {"convolution, 512 channels", CONV, 32, 512, 512, .weight_megabytes = 25},
    {"convolution, 512 channels, 128 x 128", CONV, 128, 512, 512, .weight_megabytes = 25},
    {"flow gate and up, 1024 rows", GATED, 1024, 3584, 4736, .weight_megabytes = 768},
    {"flow down, 1024 rows", LINEAR, 1024, 18944, 1792, .weight_megabytes = 768},
    {"flow attention, 4096 rows", ATTENTION, 4096, 896, 128, .head_size = 128},
    {"SigLIP attention, 4900 rows", ATTENTION, 4900, 288, 288, .head_size = 72},
    {"decoding 576 wide, 1 row", LINEAR, 1, 576, 576, .weight_megabytes = 768},
    {"decoding 896 wide, 1 row", GATED, 1, 896, 4864, .weight_megabytes = 768},
    {"decoding 896 wide, 2 rows", GATED, 2, 896, 4864, .weight_megabytes = 768},
    {"decoding 1280 wide, 2 rows", GATED, 2, 1280, 3584, .weight_megabytes = 768, .prefers_gemv = true},
    {"decoding 1280 wide, 16 rows", GATED, 16, 1280, 3584, .weight_megabytes = 768, .prefers_gemv = true},
    {"decoding 4096 wide, 1 row", LINEAR, 1, 4096, 4096, .weight_megabytes = 768, .prefers_gemv = true},
    {"decoding 4096 wide, 2 rows", LINEAR, 2, 4096, 4096, .weight_megabytes = 768, .prefers_gemv = true},
    {"decoding 4096 wide, 3 rows", LINEAR, 3, 4096, 4096, .weight_megabytes = 768, .prefers_gemv = true},
    {"decoding's prompt, 4096 wide, 256 rows", LINEAR, 256, 4096, 4096, .weight_megabytes = 768, .prefers_gemv = true},
    {"decoding attention, 16 sequences of 300", PAGED, 16, 1280, 1280, .weight_megabytes = 768, .head_size = 64},
    {"depth decoding up, 1 row", LINEAR, 1, 1024, 8192, .weight_megabytes = 768, .prefers_gemv = true},
    {"depth decoding down, 1 row", LINEAR, 1, 8192, 1024, .weight_megabytes = 768, .prefers_gemv = true},
    {"int8 text gate and up, 1200 rows", GATED, 1200, 896, 4864, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 text down, 1200 rows", LINEAR, 1200, 4864, 896, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 text gate and up, 160 rows", GATED, 160, 896, 4864, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 decoder output, 1088 rows", LINEAR, 1088, 768, 768, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 decoder fc1, 1088 rows", GELU, 1088, 768, 3072, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 decoder fc2, 1088 rows", LINEAR, 1088, 3072, 768, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 sampler mlp, 44 rows", LINEAR, 44, 1024, 1024, .weight_megabytes = 13, .quant_bits = 8},
    {"int8 flow down, 1024 rows", LINEAR, 1024, 18944, 1792, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 decoding 576 wide, 1 row", LINEAR, 1, 576, 576, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 decoding 1280 wide, 2 rows", GATED, 2, 1280, 3584, .weight_megabytes = 768, .quant_bits = 8},
    {"int8 decoding 1280 wide, 16 rows", GATED, 16, 1280, 3584, .weight_megabytes = 768, .quant_bits = 8},
    {"int4 prompt, 4096 wide, 256 rows", LINEAR, 256, 4096, 4096, .weight_megabytes = 768, .quant_bits = 4},
    {"int4 decoding 4096 wide, 1 row", LINEAR, 1, 4096, 4096, .weight_megabytes = 768, .quant_bits = 4},
    {"int4 decoding 4096 wide, 2 rows", LINEAR, 2, 4096, 4096, .weight_megabytes = 768, .quant_bits = 4},
    {"int4 decoding 4096 wide, 3 rows", LINEAR, 3, 4096, 4096, .weight_megabytes = 768, .quant_bits = 4},
    {"int4 decoding 4096 wide, 16 rows", LINEAR, 16, 4096, 4096, .weight_megabytes = 768, .quant_bits = 4},
    {"int4 depth decoding up, 8 rows", GATED, 8, 1024, 8192, .weight_megabytes = 768, .quant_bits = 4},
    {"int4 depth decoding down, 8 rows", LINEAR, 8, 8192, 1024, .weight_megabytes = 768, .quant_bits = 4},
    {"mxfp4 up, 1 row", MXFP4, 1, 1024, 8192, .weight_megabytes = 768},
    {"mxfp4 down, 1 row", MXFP4, 1, 8192, 1024, .weight_megabytes = 768},
    {"mxfp4 up, 2 rows", MXFP4, 2, 1024, 8192, .weight_megabytes = 768},
    {"mxfp4 up, 8 rows", MXFP4, 8, 1024, 8192, .weight_megabytes = 768},
    {"mxfp4 down, 8 rows", MXFP4, 8, 8192, 1024, .weight_megabytes = 768},
    {"mxfp4 prompt, 64 rows", MXFP4, 64, 2048, 2048, .weight_megabytes = 768},
    {"mxfp8 up, 1 row", MXFP8, 1, 1024, 8192, .weight_megabytes = 768},
    {"affine 4-bit up, 1 row", AFFINE, 1, 1024, 8192, .weight_megabytes = 768},
};

static int all_cores(void *context) {
    (void)context;
    return cores_in_use();
}

static Tensor filled(Ops *ops, const uint16_t *weights, int rows, int cols) {
    Tensor tensor = tensor_new(ops, rows, cols);
    op_copy(ops, tensor, tensor_weight(ops, weights, DTYPE_BF16, rows, cols));
    return tensor;
}

// Any bytes will do for codes. As exponents they would make subnormals, which are slow and which no model has.
static size_t run_packed(Ops *ops, const Case *c, const uint16_t *weights, Tensor out, Tensor x) {
    static uint8_t exponents[1 << 20];
    if (!*exponents) memset(exponents, 120, sizeof exponents);
    int bits = c->kind == MXFP8 ? 8 : 4;
    Tensor codes = tensor_weight(ops, weights, DTYPE_U32, c->outputs, c->inputs * bits / 32);
    Tensor scales = c->kind == AFFINE ? tensor_weight(ops, weights, DTYPE_BF16, c->outputs, c->inputs / 64)
                                      : tensor_weight(ops, exponents, DTYPE_U8, c->outputs, c->inputs / 32);
    PackingMode mode = c->kind == AFFINE ? PACKING_AFFINE : c->kind == MXFP8 ? PACKING_MXFP8 : PACKING_MXFP4;
    op_linear(ops, out, x, &(Linear){.weight = tensor_packed(codes, scales, scales, mode, bits)}, (Epilogue){0});
    return (size_t)codes.rows * codes.cols * 2;
}

static Tensor weight_of(Ops *ops, const Case *c, const uint16_t *bytes, int cols) {
    return c->quant_bits ? tensor_quantised(ops, bytes, c->outputs, cols, c->quant_bits)
                         : tensor_weight(ops, bytes, DTYPE_BF16, c->outputs, cols);
}

// The weights stand in for the KV pages, and are only read.
static size_t run_paged(Ops *ops, const Case *c, const uint16_t *weights, Tensor out, Tensor x) {
    enum { MAX_SEQUENCES = 16, KEYS = 300, PAGES = (KEYS + KV_PAGE_TOKENS - 1) / KV_PAGE_TOKENS };
    Tensor pages[MAX_SEQUENCES][PAGES];
    PagedSequence sequences[MAX_SEQUENCES];
    size_t page_values = 2 * (size_t)KV_PAGE_TOKENS * c->outputs;
    for (int i = 0; i < c->rows; i++) {
        for (int page = 0; page < PAGES; page++, weights += page_values)
            pages[i][page] =
                tensor_weight(ops, weights, DTYPE_BF16, 2 * c->outputs / c->head_size, KV_PAGE_TOKENS * c->head_size);
        sequences[i] = (PagedSequence){pages[i], .cached = KEYS, .queries = 1};
    }
    OWNED Tensor no_keys = tensor_new(ops, 0, 2 * c->outputs);
    op_paged_attention(ops, out, x, no_keys, sequences, c->rows, (PagedOptions){.head_size = c->head_size});
    return 2 * (size_t)c->rows * KEYS * c->outputs;
}

// Returns how many pairs of bytes of weights it read.
static size_t run_once(Ops *ops, const Case *c, const uint16_t *weights, Tensor out, Tensor x) {
    if (c->kind >= MXFP4) return run_packed(ops, c, weights, out, x);
    if (c->kind == PAGED) return run_paged(ops, c, weights, out, x);
    if (c->kind == ATTENTION || c->kind == CAUSAL) {
        Tensor keys = tensor_cols(x, 0, c->outputs);
        op_attention(ops, out, x, keys, keys, (AttentionOptions){c->head_size, .causal = c->kind == CAUSAL});
        return 0;
    }
    int depth = c->kind == CONV ? 9 * c->inputs : c->inputs;
    size_t count = c->quant_bits ? c->outputs / QUANT_BLOCK_ROWS * quant_block_bytes(depth, c->quant_bits) / 2
                                 : (size_t)c->outputs * depth;
    Linear linear = {.weight = weight_of(ops, c, weights, depth)};
    Linear gate = {.weight = weight_of(ops, c, weights + count, depth)};
    Activation activation = c->kind == GATED ? ACTIVATION_SILU : c->kind == GELU ? ACTIVATION_GELU : ACTIVATION_NONE;
    if (c->kind == CONV)
        op_conv(ops, out, x, &linear, (ConvOptions){.height = c->rows, .width = c->rows});
    else
        op_linear(ops, out, x, &linear, (Epilogue){.activation = activation, .gate = c->kind == GATED ? &gate : NULL});
    return c->kind == GATED ? 2 * count : count;
}

typedef struct {
    double rate, ceiling;
} Try;

static int compare_shares(const void *first, const void *second) {
    const Try *a = first, *b = second;
    return (a->rate * b->ceiling > b->rate * a->ceiling) - (a->rate * b->ceiling < b->rate * a->ceiling);
}

typedef struct {
    Ops *ops;
    const uint16_t *weights;
    size_t at;
    Tensor x, out;
} Bench;

static bool is_memory_bound(const Case *c) {
    return c->rows <= 3 || c->kind == PAGED;
}

// Returns the bytes of weights that it read.
static double run_next(Bench *bench, const Case *c) {
    size_t count = run_once(bench->ops, c, bench->weights + bench->at, bench->out, bench->x);
    bool fits = (bench->at + 3 * count) * sizeof *bench->weights <= (size_t)c->weight_megabytes << 20;
    bench->at = fits ? bench->at + count : 0;
    return (double)(count * sizeof *bench->weights);
}

// In GB/s or GFLOP/s.
static double rate_of(Bench *bench, const Case *c) {
    double start = now_seconds(), flops = ops_flops(bench->ops), bytes = 0;
    while (now_seconds() - start < SECONDS_PER_TRY) bytes += run_next(bench, c);
    return 1e-9 * (is_memory_bound(c) ? bytes : ops_flops(bench->ops) - flops) / (now_seconds() - start);
}

// Each try measures the ceiling and then the operation. The try with the median share counts.
static void print_share(Bench *bench, const Case *c) {
    Try tries[TRIES];
    for (Try *try = tries; try < tries + TRIES; try++) {
        try->ceiling = is_memory_bound(c) ? ops_peak_bandwidth(bench->ops, bench->weights, WEIGHT_BYTES)
                                          : ops_peak_gflops(bench->ops, c->quant_bits, SECONDS_PER_TRY / 2);
        usleep(1000); // until the pool's threads have stopped spinning
        try->rate = rate_of(bench, c);
        usleep(1000);
    }
    qsort(tries, TRIES, sizeof *tries, compare_shares);
    Try median = tries[TRIES / 2];
    printf("%s\t%.1f\t%.1f\t%s\n", c->name, median.rate, median.ceiling, is_memory_bound(c) ? "GB/s" : "GFLOP/s");
}

// The quickest try counts: one interrupt would lengthen a simulated run by as much as a real one.
static double seconds_on(Bench *bench, const Case *c, int cores) {
    simulate_cores(cores);
    double best = INFINITY;
    for (int try = 0; try < TRIES; try++) {
        double start = simulated_seconds();
        run_next(bench, c);
        best = fmin(best, simulated_seconds() - start);
    }
    return best;
}

static void time_case(Bench bench, const Case *c, int cores) {
    int rows = c->kind == CONV ? c->rows * c->rows : c->rows;
    ops_prefer_gemv(bench.ops, c->prefers_gemv);
    OWNED Tensor x = filled(bench.ops, bench.weights, rows, c->inputs);
    OWNED Tensor out = tensor_new(bench.ops, rows, c->kind == ATTENTION || c->kind == CAUSAL ? c->inputs : c->outputs);
    bench.x = x;
    bench.out = out;
    if (cores)
        printf("%s\t%.1f\n", c->name, seconds_on(&bench, c, 1) / seconds_on(&bench, c, cores));
    else
        print_share(&bench, c);
}

static void time_cases(const char *choice, const char *part, int cores, Error *error) {
    bool blas = strcmp(choice, "openblas") == 0;
    const char *set = blas ? ops_kernel_set(0) : choice;
    Ops *ops = ops_open(set, blas ? PRECISION_F32 : PRECISION_BF16, (OpsHost){.threads = all_cores}, error);
    if (!ops) return;
    char *memory = must_alloc(WEIGHT_BYTES + QUANT_LINE_BYTES);
    uint16_t *weights = (uint16_t *)(memory + -(uintptr_t)memory % QUANT_LINE_BYTES);
    for (uint32_t i = 0; i < WEIGHT_BYTES / sizeof *weights; i++)
        weights[i] = 0x3C00 | ((i * 2654435761U >> 16) & 0x81FF);
    for (int i = 0; i < COUNT_OF(CASES); i++)
        if (strstr(CASES[i].name, part)) time_case((Bench){ops, .weights = weights}, &CASES[i], cores);
    ops_finish(ops, error);
    ops_close(&ops);
    free(memory);
}

static void print_peak_gflops(const char *set, bool int8, double seconds, Error *error) {
    Ops *ops = ops_open(set, PRECISION_BF16, (OpsHost){.threads = all_cores}, error);
    if (!ops) return;
    double best = 0;
    for (int try = 0; try < 5; try++) best = fmax(best, ops_peak_gflops(ops, int8, seconds));
    printf("%.1f\n", best);
    ops_close(&ops);
}

static void print_peak_bandwidth(Error *error) {
    Ops *ops = ops_open(ops_kernel_set(0), PRECISION_BF16, (OpsHost){.threads = all_cores}, error);
    if (!ops) return;
    char *bytes = memset(must_alloc(WEIGHT_BYTES), 1, WEIGHT_BYTES);
    double best = 0;
    for (int try = 0; try < 5; try++) best = fmax(best, ops_peak_bandwidth(ops, bytes, WEIGHT_BYTES));
    printf("%.1f\n", best);
    free(bytes);
    ops_close(&ops);
}

int main(int argc, char **argv) {
    Error error = {0};
    bool int8 = argc == 4 && strcmp(argv[1], "int8-ceiling") == 0;
    if (int8 || (argc == 4 && strcmp(argv[1], "ceiling") == 0))
        print_peak_gflops(argv[2], int8, strtod(argv[3], NULL), &error);
    else if (argc == 2 && strcmp(argv[1], "best") == 0)
        puts(ops_kernel_set(0));
    else if (argc == 2 && strcmp(argv[1], "memory") == 0)
        print_peak_bandwidth(&error);
    else if (argc >= 2 && strcmp(argv[1], "cases") == 0)
        time_cases(argc > 2 ? argv[2] : ops_kernel_set(0), argc > 3 ? argv[3] : "", 0, &error);
    else if (argc >= 3 && strcmp(argv[1], "split") == 0)
        time_cases(ops_kernel_set(0), argc > 3 ? argv[3] : "", (int)strtol(argv[2], NULL, 10), &error);
    else
        refuse(&error,
               "usage: kernels cases [KERNEL_SET|openblas [NAME]], kernels split CORES [NAME], kernels [int8-]ceiling "
               "KERNEL_SET SECONDS, kernels memory, or kernels best");
    if (error.kind != ERROR_NONE) log_line("%s", error.text);
    return (int)error.kind;
}
