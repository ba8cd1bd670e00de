// What the unit tests share.
#pragma once

// cmocka needs these first.
// clang-format off
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <cmocka.h>
// clang-format on

#include "workers/kernels/cpu/kernel_set.h"

// A seeded stream of numbers, the same in every run.
double next_uniform(void);
int next_int(int low, int high);

void assert_error(const Error *error, ErrorKind kind, const char *part);

// A matrix of random values on the host and its copy in a backend. The values are exact in the matrix's type.
typedef struct {
    Tensor tensor;
    float *values;
    void *stored;
} Sample;

// F32 samples are uploaded. Weights are mapped from an odd address.
Sample sample_rows(Ops *ops, int rows, int cols, double spread);
Sample sample_weight(Ops *ops, DType type, int rows, int cols, double spread);
// So few bits that the sum of any four is exact in bf16.
Sample sample_coarse_weight(Ops *ops, DType type, int rows, int cols);
// The weight in blocks of 8 or 4 bits, over host memory that the caller frees.
Tensor sample_quantised(Ops *ops, Tensor weight, int bits, void **blocks);
void sample_free(Sample *sample);
#define SAMPLE __attribute__((cleanup(sample_free))) Sample

float round_to_bf16(float value);

// Fails unless each value is within `tolerance` times the larger of 1 and the expected one.
void assert_close(Ops *ops, Tensor got, const double *expected, double tolerance);
void assert_same_bytes(Ops *ops, Tensor a, Tensor b);

// Runs the tests once for each kernel set of this CPU, the emulated AVX-512 set, and OpenBLAS; `*state` is a Rig.
// $LATENT_TEST_KERNELS names one set to run instead.
typedef struct {
    Ops *ops;
    int threads;
    bool rounds_to_bf16; // the inputs of products
    bool uses_blas;
    bool linear_rounds_to_bf16; // even if attention and convolutions do not
    bool stop;
} Rig;

int run_on_every_kernel_set(const struct CMUnitTest *tests, int count);

// These sets differ from others only in their linear layers, so only the tests of those run on them.
int run_on_emulated_amx(const struct CMUnitTest *tests, int count);
int run_on_emulated_avxvnni(const struct CMUnitTest *tests, int count);

// This CPU's best f32 set, with AMX's kernels in C.
KernelSet emulated_amx(void);

// On the one in $LATENT_TEST_DEVICE, in bf16 and in f32. When that is set, the above runs this instead.
int run_on_gpu(const struct CMUnitTest *tests, int count);
Ops *open_gpu(Precision precision);

// Another backend, on the running test's threads.
Ops *open_portable(void);
