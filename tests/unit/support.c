#include "tests/unit/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/job/device.h"
#include "proto/settings/environment.h"
#include "workers/kernels/cpu/amx_kernels.h"
#include "workers/kernels/cpu/cpu.h"
#include "workers/kernels/random.h"

extern const KernelSet KERNELS_EMULATED, KERNELS_EMULATED_AVXVNNI;
extern const AmxKernels AMX_EMULATED;

double next_uniform(void) {
    static uint32_t counter;
    return random_uniform(2026, 0, counter++);
}

int next_int(int low, int high) {
    return low + (int)(next_uniform() * (high - low + 1));
}

void assert_error(const Error *error, ErrorKind kind, const char *part) {
    if (!strstr(error->text, part)) fail_msg("\"%s\" does not mention \"%s\"", error->text, part);
    assert_int_equal(error->kind, kind);
}

float round_to_bf16(float value) {
    union {
        float value;
        uint32_t bits;
    } power = {value};
    power.bits &= 0x7F800000; // the largest power of two that is no greater than the value's magnitude
    float last_place = power.value / 128;
    return last_place == 0 ? 0 : nearbyintf(value / last_place) * last_place;
}

// Rounds `*value` to F16 and returns its bits.
static uint16_t round_to_f16(float *value) {
    int exponent = max_int(*value == 0 ? -14 : ilogbf(*value), -14);
    int units = (int)nearbyintf(ldexpf(fabsf(*value), 10 - exponent));
    *value = copysignf(ldexpf((float)units, exponent - 10), *value);
    return (uint16_t)((signbit(*value) ? 0x8000 : 0) + ((exponent + 14) << 10) + units);
}

static float *random_values(size_t count, double spread) {
    float *values = must_alloc(count * sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = (float)(spread * (2 * next_uniform() - 1));
    return values;
}

Sample sample_rows(Ops *ops, int rows, int cols, double spread) {
    float *values = random_values((size_t)rows * cols, spread);
    return (Sample){tensor_upload(ops, values, DTYPE_F32, rows, cols), values, NULL};
}

static Sample map_weight(Ops *ops, DType type, int rows, int cols, float *values) {
    size_t count = (size_t)rows * cols, size = dtype_size(type);
    char *stored = must_alloc(1 + count * size);
    for (size_t i = 0; i < count; i++) {
        if (type == DTYPE_BF16) values[i] = round_to_bf16(values[i]);
        uint16_t half = type == DTYPE_F16 ? round_to_f16(&values[i]) : 0;
        memcpy(stored + 1 + i * size, type == DTYPE_F16 ? (char *)&half : (char *)&values[i + 1] - size, size);
    }
    return (Sample){tensor_weight(ops, stored + 1, type, rows, cols), values, stored};
}

Sample sample_weight(Ops *ops, DType type, int rows, int cols, double spread) {
    return map_weight(ops, type, rows, cols, random_values((size_t)rows * cols, spread));
}

Sample sample_coarse_weight(Ops *ops, DType type, int rows, int cols) {
    float *values = random_values((size_t)rows * cols, 32);
    for (int i = 0; i < rows * cols; i++) values[i] = roundf(values[i]) / 128;
    return map_weight(ops, type, rows, cols, values);
}

Tensor sample_quantised(Ops *ops, Tensor weight, int bits, void **blocks) {
    OWNED Tensor out = tensor_new_typed(ops, DTYPE_U8, ceil_div(weight.rows, QUANT_BLOCK_ROWS),
                                        (int)quant_block_bytes(weight.cols, bits));
    op_quantise(ops, out, weight, bits, (ChannelScales){0});
    assert_int_equal(posix_memalign(blocks, 64, (size_t)out.rows * out.cols), 0);
    tensor_download(ops, out, *blocks);
    return tensor_quantised(ops, *blocks, weight.rows, weight.cols, bits);
}

void sample_free(Sample *sample) {
    tensor_free(&sample->tensor);
    free(sample->values);
    free(sample->stored);
}

static float *download(Ops *ops, Tensor tensor) {
    assert_false(ops_failed(ops));
    float *values = must_alloc((size_t)tensor.rows * tensor.cols * sizeof *values);
    tensor_download(ops, tensor, values);
    return values;
}

void assert_close(Ops *ops, Tensor got, const double *expected, double tolerance) {
    float *values = download(ops, got);
    for (int i = 0; i < got.rows * got.cols; i++)
        if (!(fabs(values[i] - expected[i]) <= tolerance * fmax(1, fabs(expected[i]))))
            fail_msg("[%d, %d] of [%d, %d] is %.9g, not %.9g", i / got.cols, i % got.cols, got.rows, got.cols,
                     values[i], expected[i]);
    free(values);
}

void assert_same_bytes(Ops *ops, Tensor a, Tensor b) {
    assert_true(a.rows == b.rows && a.cols == b.cols);
    float *first = download(ops, a), *second = download(ops, b);
    assert_memory_equal(first, second, (size_t)a.rows * a.cols * sizeof(float));
    free(first);
    free(second);
}

static Rig rig;

static int rig_threads(void *context) {
    return ((Rig *)context)->threads;
}

static bool rig_should_stop(void *context) {
    return ((Rig *)context)->stop;
}

static int hand_out_rig(void **state) {
    *state = &rig;
    return 0;
}

Ops *open_portable(void) {
    return ops_open("portable", PRECISION_BF16, rig.ops->host, &(Error){0});
}

static int run_on(Rig chosen, const char *label, const struct CMUnitTest *tests, int count) {
    rig = chosen;
    rig.threads = 3;
    rig.ops->host = (OpsHost){&rig, rig_threads, .should_stop = rig_should_stop};
    int failures = _cmocka_run_group_tests(label, tests, (size_t)count, hand_out_rig, NULL);
    ops_close(&rig.ops);
    return failures;
}

static Rig cpu_rig(const KernelSet *set, Precision precision) {
    bool uses_blas = precision == PRECISION_F32;
    return (Rig){cpu_open(set, precision), .rounds_to_bf16 = set->values_per_word == 2 && !uses_blas, uses_blas,
                 .linear_rounds_to_bf16 = set->amx && !uses_blas};
}

Ops *open_gpu(Precision precision) {
    Error error = {0};
    int device;
    bool is_there = device_parse(environment_setting("LATENT_TEST_DEVICE"), "LATENT_TEST_DEVICE", &device, &error) &&
                    ops_select_device(device, &error);
    Ops *ops = is_there ? ops_open(GPU_KERNELS, precision, (OpsHost){&rig, rig_threads, .should_stop = rig_should_stop},
                                   &error)
                        : NULL;
    if (ops) return ops;
    log_line("%s", error.text);
    exit(EXIT_FAILURE);
}

int run_on_gpu(const struct CMUnitTest *tests, int count) {
    int failures =
        run_on((Rig){open_gpu(PRECISION_BF16), .rounds_to_bf16 = true, .uses_blas = true}, "cuda", tests, count);
    return failures + run_on((Rig){open_gpu(PRECISION_F32), .uses_blas = true}, "cuda-f32", tests, count);
}

KernelSet emulated_amx(void) {
    KernelSet set = *kernel_set_for_f32(kernel_set_available(0));
    set.name = "emulated-amx";
    set.is_untested = true;
    set.block_depth = AMX_BLOCK_DEPTH;
    set.block_width = AMX_BLOCK_WIDTH;
    set.gemv_dot = NULL;
    set.amx = &AMX_EMULATED;
    if (!kernel_set_named("avx2")) set.quant = KERNELS_EMULATED.quant; // the others may take weights as signed
    return set;
}

int run_on_emulated_amx(const struct CMUnitTest *tests, int count) {
    if (environment_setting("LATENT_TEST_DEVICE") || environment_setting("LATENT_TEST_KERNELS")) return 0;
    KernelSet set = emulated_amx();
    return run_on(cpu_rig(&set, PRECISION_BF16), set.name, tests, count);
}

int run_on_emulated_avxvnni(const struct CMUnitTest *tests, int count) {
#ifdef __x86_64__
    if (!environment_setting("LATENT_TEST_DEVICE") && kernel_set_named("avx2") && !kernel_set_named("avxvnni"))
        return run_on(cpu_rig(&KERNELS_EMULATED_AVXVNNI, PRECISION_BF16), "emulated-avxvnni", tests, count);
#endif
    (void)tests, (void)count;
    return 0;
}

static int run_on_named_set(const char *name, const struct CMUnitTest *tests, int count) {
    const KernelSet *set = kernel_set_named(name);
    if (!set) log_line("this machine cannot run the kernel set %s", name);
    return set ? run_on(cpu_rig(set, PRECISION_BF16), name, tests, count) : 1;
}

int run_on_every_kernel_set(const struct CMUnitTest *tests, int count) {
    const char *only = environment_setting("LATENT_TEST_KERNELS");
    if (only) return run_on_named_set(only, tests, count);
    if (environment_setting("LATENT_TEST_DEVICE")) return run_on_gpu(tests, count);
    int failures = run_on(cpu_rig(&KERNELS_EMULATED, PRECISION_BF16), "emulated-avx512bf16", tests, count);
    const KernelSet *set;
    for (int i = 0; (set = kernel_set_available(i)); i++)
        failures += run_on(cpu_rig(set, PRECISION_BF16), set->name, tests, count);
    return failures + run_on(cpu_rig(kernel_set_available(0), PRECISION_F32), "openblas", tests, count);
}
