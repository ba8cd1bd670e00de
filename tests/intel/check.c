// Runs in Bochs. It multiplies on amx and avxvnni, and prints a line for each comparison with an older set.
#include <immintrin.h>
#include <string.h>

#include "workers/kernels/cpu/amx_kernels.h"
#include "workers/kernels/cpu/cpu.h"
#include "workers/kernels/cpu/self_check.h"
#include "workers/kernels/random.h"

void start(void) __attribute__((section(".text.start")));

// Bochs 3.0 takes tdpbsud's signed bytes as unsigned, so that a negative one counts 256 too many.
static bool takes_bytes_as_unsigned(void) {
    static _Alignas(CACHE_LINE) Word a[AMX_TILE_WORDS] = {0xFF}, b[AMX_TILE_WORDS] = {1}, sums[AMX_TILE_WORDS];
    AMX_KERNELS.configure();
    AMX_KERNELS.multiply(
        &(AmxProduct){1, 1, 1, (const char *)a, CACHE_LINE, {b, 0}, {(float *)sums, AMX_SIDE}, .is_int8 = true});
    return sums[0] == 255;
}

static void multiply_and_correct(const AmxProduct *product) {
    AMX_KERNELS.multiply(product);
    for (int row = 0; product->is_int8 && row < product->rows; row++)
        for (int col = 0; col < product->cols; col += AMX_SIDE) {
            const Word *a = (const Word *)(product->a + row * product->a_stride);
            const Word *b = product->b.tiles + col / AMX_SIDE * product->b.distance;
            __m512i excess = _mm512_setzero_si512();
            for (int word = 0; word < product->steps * AMX_SIDE; word++)
                excess = _mm512_dpbusd_epi32(excess, _mm512_loadu_si512(b + word * AMX_SIDE),
                                             _mm512_set1_epi32((int)(a[word] >> 7 & 0x01010101)));
            float *sums = product->sums.data + row * product->sums.stride + col;
            _mm512_storeu_si512(sums, _mm512_sub_epi32(_mm512_loadu_si512(sums), _mm512_slli_epi32(excess, 8)));
        }
}

// Bochs 3.0 also takes both halves of vcvtne2ps2bf16's result from one operand.
static bool repeats_half_a_conversion(void) {
    static float values[AMX_STEP_VALUES] = {1};
    Word words[AMX_SIDE];
    AMX_KERNELS.to_words(words, values, AMX_STEP_VALUES);
    return words[AMX_SIDE / 2] != 0;
}

// The values here are exact in bf16, so they need no rounding.
static void truncate_to_words(Word *words, const float *values, int count) {
    memset(words, 0, sizeof(Word) * AMX_SIDE * amx_steps(count));
    for (int i = 0; i < count; i++) words[i / 2] |= ((const Word *)values)[i] >> 16 << i % 2 * 16;
}

static int two_threads(void *context) {
    (void)context;
    return 2;
}

static Ops *open_set(const KernelSet *set) {
    Ops *ops = cpu_open(set, PRECISION_BF16);
    ops->host.threads = two_threads;
    return ops;
}

// The values are below 1 in magnitude, and exact in bf16.
static Tensor random_matrix(Ops *ops, DType type, int rows, int cols) {
    static uint32_t stream;
    uint16_t *halves = must_alloc((size_t)rows * cols * dtype_size(type));
    stream++;
    for (int i = 0; i < rows * cols; i++)
        halves[type == DTYPE_F32 ? 2 * i + 1 : i] = 0x3C00 + (split_mix(stream, i) & 0x837F);
    return tensor_weight(ops, halves, type, rows, cols);
}

static Tensor random_weights(Ops *ops, int bits, int rows, int cols) {
    Tensor weights = random_matrix(ops, DTYPE_BF16, rows, cols);
    if (bits == 16) return weights;
    int blocks = ceil_div(rows, QUANT_BLOCK_ROWS), block_bytes = (int)quant_block_bytes(cols, bits);
    void *bytes = must_alloc((size_t)blocks * block_bytes);
    cpu_quantise(ops, tensor_weight(ops, bytes, DTYPE_U8, blocks, block_bytes), weights, bits, (ChannelScales){0});
    return tensor_quantised(ops, bytes, rows, cols, bits);
}

static const float *multiply(Ops *ops, Tensor x, int rows, Tensor weights) {
    float *out = must_alloc(sizeof(float) * rows * weights.rows);
    x.rows = rows;
    cpu_linear(ops, tensor_weight(ops, out, DTYPE_F32, rows, weights.rows), x, &(Linear){.weight = weights},
               (Epilogue){0}, NULL);
    return out;
}

static const float *multiply_in_doubles(Tensor x, Tensor weights) {
    float *out = must_alloc(sizeof(float) * x.rows * weights.rows);
    for (int i = 0; i < x.rows * weights.rows; i++) {
        const float *inputs = floats_row(floats_of(x), i / weights.rows);
        const uint16_t *halves = (const uint16_t *)tensor_address(weights) + i % weights.rows * weights.cols;
        double sum = 0;
        for (int col = 0; col < x.cols; col++)
            sum += (double)inputs[col] * ((__m128)(__v4su){(uint32_t)halves[col] << 16})[0];
        out[i] = (float)sum;
    }
    return out;
}

// AMX sums bf16 products in an order of its own. All else must equal `older`'s results to the bit.
static void compare(Ops *ops, Ops *older, int bits, int rows, int inputs, int outputs) {
    const KernelSet *set = ((Cpu *)ops)->chosen_kernels;
    Tensor x = random_matrix(older, DTYPE_F32, rows, inputs), weights = random_weights(older, bits, outputs, inputs);
    bool has_own_order = set->amx && bits == 16;
    const float *expected = has_own_order ? multiply_in_doubles(x, weights) : multiply(older, x, rows, weights);
    const float *all = multiply(ops, x, rows, weights);
    float tolerance = has_own_order ? 5e-5F : 0;
    bool is_right = expected[0] != 0;
    for (int i = 0; i < rows * outputs; i++) is_right &= __builtin_fabsf(all[i] - expected[i]) <= tolerance;
    for (int fewer = 1; fewer < rows; fewer *= 6)
        is_right &= memcmp(multiply(ops, x, fewer, weights), all, sizeof(float) * fewer * outputs) == 0;
    log_line("%s: %s, %d bits, %d x %d x %d", is_right ? "right" : "wrong", set->name, bits, rows, inputs, outputs);
}

static void check_set(const KernelSet *set, const KernelSet *older_set) {
    static const int shapes[][3] = {{5, 7, 3}, {20, 75, 45}, {40, 1088, 48}, {150, 96, 272}, {131, 4200, 17}};
    Ops *ops = open_set(set), *older = open_set(older_set);
    for (int bits = 16; bits >= 4; bits /= 2)
        for (int i = 0; i < COUNT_OF(shapes); i++) compare(ops, older, bits, shapes[i][0], shapes[i][1], shapes[i][2]);
    const KernelSet *both[] = {set, older_set};
    log_line("%s: %s, the worker's check", self_check_filter(both, 2) == 2 ? "right" : "wrong", set->name);
    const double one_task = 0.75e-4;
    log_line("ceilings: %s, %d and %d million operations a task", set->name,
             (int)(1e3 * cpu_peak_gflops(ops, false, one_task)), (int)(1e3 * cpu_peak_gflops(ops, true, one_task)));
}

void start(void) {
    for (int i = 0; kernel_set_available(i); i++) log_line("offered: %s", kernel_set_available(i)->name);
    KernelSet amx = KERNELS_AMX;
    AmxKernels corrected = AMX_KERNELS;
    amx.amx = &corrected;
    if (takes_bytes_as_unsigned()) corrected.multiply = multiply_and_correct;
    if (repeats_half_a_conversion()) corrected.to_words = truncate_to_words;
    if (memcmp(&corrected, &AMX_KERNELS, sizeof corrected) != 0) log_line("corrected: faults of Bochs");
    check_set(&amx, &KERNELS_AVX512VNNI);
    check_set(&KERNELS_AVXVNNI, &KERNELS_AVX2);
    log_line("done: all");
}
