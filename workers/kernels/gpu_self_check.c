// Each check runs on the GPU and on the portable kernels, with the same operands. Those are exact in bf16, so that most
// results differ only in the order of their float sums. An error is the largest difference in any one value, as a share
// of the values' root mean square.
#include "workers/kernels/gpu_self_check.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "proto/job/device.h"
#include "workers/kernels/random.h"

// Another order of summing makes an error of a few millionths, and one missing product about 0.1.
#define EXACT 1e-3
// Attention rounds its probabilities to bf16, and a quantised GEMM may round an input to the other integer. Either
// makes an error of less than 0.01.
#define ROUNDED 0.03

enum { INPUTS = 320, OUTPUTS = QUANT_BLOCK_ROWS, PREFILL_ROWS = 72, HEAD_SIZE = 64, VOCABULARY = 1100 };
enum { OPERAND_VALUES = 1 << 15, MAX_RESULT_VALUES = 1 << 12, MAX_GROUPS = OUTPUTS * INPUTS / 32 };

// What both backends map.
typedef struct {
    float floats[OPERAND_VALUES]; // multiples of 1/64, from -1 to 1
    uint16_t bf16[OUTPUTS * INPUTS];
    uint8_t codes[OUTPUTS * INPUTS], exponents[MAX_GROUPS];
    float scales[MAX_GROUPS], biases[MAX_GROUPS];
    _Alignas(QUANT_LINE_BYTES) char int8[OUTPUTS * (INPUTS + sizeof(float))], int4[OUTPUTS * (INPUTS + sizeof(float))];
} Operands;

typedef struct Check {
    const char *name;
    Tensor (*run)(Ops *ops, const Operands *operands, const struct Check *check);
    double tolerance;
    int rows, bits;
    PackingMode mode;
} Check;

static void quantise(Ops *cpu, const Operands *operands, char *blocks, int bits) {
    OWNED Tensor out = tensor_new_typed(cpu, DTYPE_U8, 1, (int)quant_block_bytes(INPUTS, bits));
    op_quantise(cpu, out, tensor_weight(cpu, operands->bf16, DTYPE_BF16, OUTPUTS, INPUTS), bits, (ChannelScales){0});
    tensor_download(cpu, out, blocks);
}

static void draw_operands(Ops *cpu, Operands *operands) {
    for (int i = 0; i < OPERAND_VALUES; i++) operands->floats[i] = (float)(split_mix(1, i) % 129) / 64 - 1;
    for (int i = 0; i < OUTPUTS * INPUTS; i++) {
        uint32_t bits;
        memcpy(&bits, &operands->floats[OPERAND_VALUES - 1 - i], sizeof bits);
        operands->bf16[i] = bits >> 16;
        operands->codes[i] = split_mix(2, i) & 0xBF; // never fp8's NaN
    }
    for (int i = 0; i < MAX_GROUPS; i++) {
        operands->exponents[i] = 126 + i % 3;
        operands->scales[i] = ldexpf(1, -(i % 3));
        operands->biases[i] = -7 * operands->scales[i];
    }
    quantise(cpu, operands, operands->int8, 8);
    quantise(cpu, operands, operands->int4, 4);
}

// Inputs that start at different places are unrelated.
static Tensor input(Ops *ops, const Operands *operands, int start, int rows, int cols) {
    assert(start + rows * cols <= OPERAND_VALUES);
    return tensor_upload(ops, operands->floats + start, DTYPE_F32, rows, cols);
}

static Tensor weights_for(Ops *ops, const Operands *operands, const Check *check) {
    int bits = check->bits;
    if (check->mode == PACKING_NONE) return tensor_weight(ops, operands->bf16, DTYPE_BF16, OUTPUTS, INPUTS);
    if (check->mode == PACKING_BLOCKS)
        return tensor_quantised(ops, bits == 8 ? operands->int8 : operands->int4, OUTPUTS, INPUTS, bits);
    Tensor codes = tensor_weight(ops, operands->codes, DTYPE_U32, OUTPUTS, INPUTS * bits / 32);
    if (check->mode != PACKING_AFFINE)
        return tensor_packed(codes, tensor_weight(ops, operands->exponents, DTYPE_U8, OUTPUTS, INPUTS / 32),
                             (Tensor){0}, check->mode, bits);
    return tensor_packed(codes, tensor_weight(ops, operands->scales, DTYPE_F32, OUTPUTS, INPUTS / 64),
                         tensor_weight(ops, operands->biases, DTYPE_F32, OUTPUTS, INPUTS / 64), check->mode, bits);
}

static Tensor multiply(Ops *ops, const Operands *operands, const Check *check) {
    OWNED Tensor x = input(ops, operands, 0, check->rows, INPUTS);
    Tensor out = input(ops, operands, 1, check->rows, OUTPUTS);
    Linear linear = {weights_for(ops, operands, check), tensor_weight(ops, operands->bf16, DTYPE_BF16, 1, OUTPUTS)};
    op_linear(ops, out, x, &linear, (Epilogue){.residual = out});
    return out;
}

// Two query heads share one KV head, here and below. The scale spreads the scores enough for each of them to matter.
static Tensor prefill_attention(Ops *ops, const Operands *operands, const Check *check) {
    enum { KEYS = 70 };
    OWNED Tensor q = input(ops, operands, 0, check->rows, 2 * HEAD_SIZE);
    OWNED Tensor k = input(ops, operands, 5000, KEYS, HEAD_SIZE), v = input(ops, operands, 10000, KEYS, HEAD_SIZE);
    Tensor out = tensor_new(ops, q.rows, q.cols);
    op_attention(ops, out, q, k, v, (AttentionOptions){.head_size = HEAD_SIZE, .causal = true, .scale = 0.5F});
    return out;
}

// A token for each of two sequences: one of several pages, and one of part of a page.
static Tensor decode_attention(Ops *ops, const Operands *operands, const Check *check) {
    enum { LONG_PAGES = 3, LONG = LONG_PAGES * KV_PAGE_TOKENS - 9, SHORT = 5 };
    Tensor pages[LONG_PAGES + 1];
    for (int i = 0; i < COUNT_OF(pages); i++)
        pages[i] = tensor_new_typed(ops, ops_cache_type(ops), 2, KV_PAGE_TOKENS * HEAD_SIZE);
    OWNED Tensor kv = input(ops, operands, 0, LONG + SHORT + check->rows, 2 * HEAD_SIZE);
    OWNED Tensor q = input(ops, operands, 30000, check->rows, 2 * HEAD_SIZE);
    Tensor out = tensor_new(ops, q.rows, q.cols);
    PagedSequence prompts[] = {{.pages = pages, .keys = LONG}, {.pages = pages + LONG_PAGES, .keys = SHORT}};
    PagedSequence tokens[] = {{.pages = pages, .cached = LONG, .keys = 1, .queries = 1, .causal = true},
                              {.pages = pages + LONG_PAGES, .cached = SHORT, .keys = 1, .queries = 1, .causal = true}};
    PagedOptions options = {.head_size = HEAD_SIZE, .scale = 0.5F};
    op_paged_attention(ops, out, q, kv, prompts, COUNT_OF(prompts), options);
    op_paged_attention(ops, out, q, tensor_rows(kv, LONG + SHORT, check->rows), tokens, COUNT_OF(tokens), options);
    for (int i = 0; i < COUNT_OF(pages); i++) tensor_free(&pages[i]);
    return out;
}

// The distribution, and then a row of a table that stands for the token.
static Tensor sample(Ops *ops, const Operands *operands, const Check *check) {
    enum { TABLE_COLS = 2 };
    OWNED Tensor logits = input(ops, operands, 0, check->rows, VOCABULARY);
    OWNED Tensor table = input(ops, operands, 5000, VOCABULARY, TABLE_COLS);
    OWNED Tensor id = tensor_new_typed(ops, DTYPE_I32, 1, 1);
    Tensor out = tensor_new(ops, 1, VOCABULARY + TABLE_COLS), probabilities = tensor_cols(out, 0, VOCABULARY);
    op_sample_token(
        ops, id, logits,
        (Sampling){.temperature = 0.3F, .stream = 7, .top_k = 200, .top_p = 0.8F, .probabilities = probabilities});
    op_scale(ops, probabilities, probabilities, VOCABULARY);
    op_gather(ops, tensor_cols(out, VOCABULARY, TABLE_COLS), table, id);
    return out;
}

static const Check CHECKS[] = {
    {"a bf16 GEMV", multiply, EXACT, .rows = 1},
    {"an int8 GEMV", multiply, ROUNDED, .rows = 2, .bits = 8, .mode = PACKING_BLOCKS},
    {"an int4 GEMV", multiply, ROUNDED, .rows = 1, .bits = 4, .mode = PACKING_BLOCKS},
    {"an mxfp4 GEMV", multiply, EXACT, .rows = 2, .bits = 4, .mode = PACKING_MXFP4},
    {"an mxfp8 GEMV", multiply, EXACT, .rows = 1, .bits = 8, .mode = PACKING_MXFP8},
    {"an affine GEMV", multiply, EXACT, .rows = 1, .bits = 4, .mode = PACKING_AFFINE},
    {"a bf16 GEMM for a batch of tokens", multiply, EXACT, .rows = 20},
    {"a bf16 GEMM", multiply, EXACT, .rows = PREFILL_ROWS},
    {"prefill attention", prefill_attention, ROUNDED, .rows = 18},
    {"decode attention", decode_attention, ROUNDED, .rows = 2},
    {"token sampling", sample, EXACT, .rows = 1},
};

// Returns the number of values.
static int run_check(Ops *ops, const Operands *operands, const Check *check, float *values) {
    OWNED Tensor result = check->run(ops, operands, check);
    assert(result.rows * result.cols <= MAX_RESULT_VALUES);
    tensor_download(ops, result, values);
    return result.rows * result.cols;
}

static double error_of(const float *got, const float *expected, int count) {
    double largest = 0, squares = 0;
    for (int i = 0; i < count; i++) {
        largest = isfinite(got[i]) ? fmax(largest, fabsf(got[i] - expected[i])) : INFINITY;
        squares += pow(expected[i], 2);
    }
    return largest / sqrt(squares / count);
}

// A difference goes into `verdict`. Into `error` goes whatever kept a check from running, such as a lack of memory.
static void compare(Ops *gpu, Ops *cpu, const Operands *operands, Error *verdict, Error *error) {
    for (const Check *check = CHECKS; check < CHECKS + COUNT_OF(CHECKS); check++) {
        float got[MAX_RESULT_VALUES], expected[MAX_RESULT_VALUES];
        int count = run_check(cpu, operands, check, expected);
        run_check(gpu, operands, check, got);
        // A lack of memory is retryable. Any other failure, such as a token outside the table, has left zeros in `got`.
        Error failure = {0};
        if (!ops_finish(gpu, &failure) && failure.retryable && error->kind == ERROR_NONE) *error = failure;
        if (!ops_finish(cpu, error) || error->kind != ERROR_NONE) return;
        double off = error_of(got, expected, count);
        if (off <= check->tolerance) continue;
        fault(verdict,
              "the GPU is not used, because %s gives other results there than on the CPU (an error of %.2g, where %g "
              "is allowed); use --device cpu, and please report this with the file that `make check-gpu` writes",
              check->name, off, check->tolerance);
        return;
    }
}

static int one_thread(void *context) {
    (void)context;
    return 1;
}

bool gpu_self_check(Error *error) {
    static bool is_done;
    static Error verdict;
    static Operands operands;
    if (!is_done) {
        OpsHost host = {.threads = one_thread};
        Ops *cpu = ops_open("portable", PRECISION_BF16, host, error);
        Ops *gpu = cpu ? ops_open(GPU_KERNELS, PRECISION_BF16, host, error) : NULL;
        if (gpu) {
            draw_operands(cpu, &operands);
            compare(gpu, cpu, &operands, &verdict, error);
        }
        ops_close(&gpu);
        ops_close(&cpu);
        is_done = error->kind == ERROR_NONE;
    }
    if (verdict.kind != ERROR_NONE) error_forward(error, &verdict);
    return error->kind == ERROR_NONE;
}
