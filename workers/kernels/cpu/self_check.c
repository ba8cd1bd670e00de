// The products go through a whole linear layer, at each precision and with enough rows for each of the GEMM's paths.
// Their operands are exact in bf16, so that sets differ only in the order of their float sums.
#include "workers/kernels/cpu/self_check.h"

#include <math.h>
#include <string.h>

#include "workers/kernels/cpu/cpu.h"
#include "workers/kernels/random.h"

enum { ROWS = 130, INPUTS = 128, OUTPUTS = 48 };

// Reordering moves a sum by a few millionths, and a typical product that went missing would move it by a quarter.
#define FLOAT_TOLERANCE 1e-4F

typedef struct {
    float x[ROWS * INPUTS];
    uint16_t weights[OUTPUTS * INPUTS];
    _Alignas(QUANT_LINE_BYTES) char quantised[OUTPUTS * (INPUTS + sizeof(float))];
    float expected[ROWS * OUTPUTS], all[ROWS * OUTPUTS], some[ROWS * OUTPUTS];
} Check;

static int one_thread(void *context) {
    (void)context;
    return 1;
}

static Ops *open_set(const KernelSet *set) {
    Ops *ops = cpu_open(set, PRECISION_BF16);
    ops->host.threads = one_thread;
    return ops;
}

static void draw_operands(Check *check) {
    for (int i = 0; i < COUNT_OF(check->x) + COUNT_OF(check->weights); i++) {
        float value = 2 * (float)random_uniform(0, 0, i) - 1;
        uint32_t bits;
        memcpy(&bits, &value, sizeof bits);
        bits &= 0xFFFF0000;
        if (i < COUNT_OF(check->x))
            memcpy(&check->x[i], &bits, sizeof bits);
        else
            check->weights[i - COUNT_OF(check->x)] = bits >> 16;
    }
}

// A tensor of the CPU's is any memory of the process.
static Tensor floats(Ops *ops, float *values, int rows, int cols) {
    return tensor_weight(ops, values, DTYPE_F32, rows, cols);
}

static Tensor weights_at(Ops *ops, Check *check, int bits) {
    Tensor weights = tensor_weight(ops, check->weights, DTYPE_BF16, OUTPUTS, INPUTS);
    if (bits == 16) return weights;
    int block_bytes = (int)quant_block_bytes(INPUTS, bits);
    cpu_quantise(ops, tensor_weight(ops, check->quantised, DTYPE_U8, OUTPUTS / QUANT_BLOCK_ROWS, block_bytes), weights,
                 bits, (ChannelScales){0});
    return tensor_quantised(ops, check->quantised, OUTPUTS, INPUTS, bits);
}

static void multiply(Ops *ops, float *out, Check *check, int rows, Tensor weights) {
    for (int i = 0; i < rows * OUTPUTS; i++) out[i] = NAN;
    cpu_linear(ops, floats(ops, out, rows, OUTPUTS), floats(ops, check->x, rows, INPUTS), &(Linear){.weight = weights},
               (Epilogue){0}, NULL);
}

static bool are_within(const float *a, const float *b, int rows, float tolerance) {
    for (int i = 0; i < rows * OUTPUTS; i++)
        if (!(fabsf(a[i] - b[i]) <= tolerance)) return false;
    return true;
}

// Integer sums must equal the tested set's, and at any precision a row must not depend on its batch.
static bool agrees_at(Ops *ops, Ops *tested, Check *check, int bits) {
    static const int fewer_rows[] = {1, 20};
    Tensor weights = weights_at(tested, check, bits);
    multiply(tested, check->expected, check, ROWS, weights);
    multiply(ops, check->all, check, ROWS, weights);
    bool agrees = are_within(check->all, check->expected, ROWS, bits == 16 ? FLOAT_TOLERANCE : 0);
    for (int i = 0; agrees && i < COUNT_OF(fewer_rows); i++) {
        multiply(ops, check->some, check, fewer_rows[i], weights);
        agrees = are_within(check->some, check->all, fewer_rows[i], 0);
    }
    return agrees;
}

static bool passes(const KernelSet *set, const KernelSet *tested_set) {
    Check check;
    draw_operands(&check);
    Ops *ops = open_set(set), *tested = open_set(tested_set);
    int bits = 16;
    while (bits >= 4 && agrees_at(ops, tested, &check, bits)) bits /= 2;
    Error error = {0};
    if (!ops_finish(ops, &error) || !ops_finish(tested, &error))
        log_line("the kernel set %s is left out, as it could not be checked: %s", set->name, error.text);
    else if (bits >= 4)
        log_line("the kernel set %s is left out: with %d-bit weights it disagrees with %s; please report this",
                 set->name, bits, tested_set->name);
    ops_close(&ops);
    ops_close(&tested);
    return bits < 4;
}

int self_check_filter(const KernelSet **sets, int count) {
    int kept = 0;
    for (int i = 0; i < count; i++) {
        int tested = i;
        while (sets[tested]->is_untested) tested++;
        if (tested == i || passes(sets[i], sets[tested])) sets[kept++] = sets[i];
    }
    return kept;
}
