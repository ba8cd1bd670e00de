// cuBLASLt's product, which has its matrices by columns, on OpenBLAS's.
#include <assert.h>
#include <cblas.h>
#include <cublasLt.h>
#include <cuda_bf16.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "proto/util/base.h"
#include "tests/gpu/emulation/emulation.h"

typedef struct Layout {
    int type, rows, cols, leading;
} Layout;

typedef struct Description {
    int32_t transposes_a;
    uint32_t epilogue;
    const float *bias; // by the manual's table of types, a product into F32 has a bias of F32
} Description;

enum { DEFAULT_ALIGNMENT = 256 };

cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle) {
    openblas_set_num_threads(1);
    *handle = must_alloc(1);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(void *anything) {
    free(anything);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *product, int compute_type, int scale_type) {
    assert(compute_type == CUBLAS_COMPUTE_32F && scale_type == CUDA_R_32F);
    *product = must_alloc(sizeof **product);
    (*product)->epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, int attribute, const void *value,
                                              size_t size) {
    void *members[] = {&product->transposes_a, &product->epilogue, (void *)&product->bias};
    assert(size == (attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? sizeof(void *) : sizeof(int32_t)));
    memcpy(members[attribute], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *preference) {
    *preference = must_alloc(sizeof **preference);
    for (int i = 0; i < COUNT_OF((*preference)->alignments); i++) (*preference)->alignments[i] = DEFAULT_ALIGNMENT;
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute, const void *value,
                                                    size_t size) {
    bool is_workspace = attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES;
    assert(size == (is_workspace ? sizeof(uint64_t) : sizeof(uint32_t)));
    memcpy(is_workspace ? (void *)&preference->workspace_size : &preference->alignments[attribute], value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, int type, uint64_t rows, uint64_t cols,
                                          int64_t leading) {
    assert(rows > 0 && cols > 0 && leading >= (int64_t)rows);
    *layout = must_alloc(sizeof **layout);
    **layout = (Layout){type, (int)rows, (int)cols, (int)leading};
    return CUBLAS_STATUS_SUCCESS;
}

// Checks the problem against the manual's rules, and returns a hash of it.
static uint64_t problem_of(const Description *product, Layout a, Layout b, Layout c, Layout d) {
    assert(product->transposes_a == CUBLAS_OP_T && (product->epilogue == CUBLASLT_EPILOGUE_BIAS) == !!product->bias);
    assert(a.rows == b.rows && a.cols == d.rows && b.cols == d.cols && c.rows == d.rows && c.cols == d.cols);
    assert(a.type == b.type && c.type == CUDA_R_32F && d.type == CUDA_R_32F);
    return XXH3_64bits_withSeed((Layout[]){a, b, c, d}, 4 * sizeof(Layout),
                                (uintptr_t)product->bias % DEFAULT_ALIGNMENT << 8 | product->epilogue);
}

// The real search may find nothing. This one has no bias for a number of rows that is not a multiple of 4.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t handle, cublasLtMatmulDesc_t product,
                                              cublasLtMatrixLayout_t a_layout, cublasLtMatrixLayout_t b_layout,
                                              cublasLtMatrixLayout_t c_layout, cublasLtMatrixLayout_t d_layout,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t *results, int *found) {
    assert(wanted > 0);
    if (product->bias && d_layout->rows % 4 != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
    *results = (cublasLtMatmulHeuristicResult_t){*preference, CUBLAS_STATUS_SUCCESS};
    results->algo.problem = problem_of(product, *a_layout, *b_layout, *c_layout, *d_layout);
    *found = 1;
    return CUBLAS_STATUS_SUCCESS;
}

typedef struct {
    const void *data;
    Layout layout;
} Side;

typedef struct {
    Side a, b, c, d;
    float alpha, beta;
    const float *bias;
} Multiplication;

static float *widened(Side side) {
    Layout layout = side.layout;
    float *values = must_alloc(sizeof(float) * layout.rows * layout.cols), *next = values;
    for (size_t col = 0; col < (size_t)layout.cols; col++)
        for (size_t at = col * layout.leading; at < col * layout.leading + layout.rows; at++)
            *next++ = layout.type == CUDA_R_32F ? ((const float *)side.data)[at]
                                                : __uint_as_float((uint32_t)((const uint16_t *)side.data)[at] << 16);
    return values;
}

static void run_multiplication(const void *context) {
    const Multiplication *m = context;
    if (!count_launch()) return;
    float *a = widened(m->a), *b = widened(m->b);
    int depth = m->a.layout.rows;
    for (size_t col = 0; col < (size_t)m->d.layout.cols; col++)
        for (int row = 0; row < m->d.layout.rows; row++)
            ((float *)m->d.data)[col * m->d.layout.leading + row] =
                (m->beta != 0 ? m->beta * ((const float *)m->c.data)[col * m->c.layout.leading + row] : 0) +
                (m->bias ? m->bias[row] : 0);
    cblas_sgemm(CblasColMajor, CblasTrans, CblasNoTrans, m->d.layout.rows, m->d.layout.cols, depth, m->alpha, a, depth,
                b, depth, 1, (float *)m->d.data, m->d.layout.leading);
    free(a);
    free(b);
}

// Tensor cores want this much.
static bool is_aligned(Side side) {
    return (uintptr_t)side.data % 16 == 0 && side.layout.leading * (side.layout.type == CUDA_R_32F ? 4 : 2) % 16 == 0;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream) {
    Multiplication m = {{a, *a_layout},        {b, *b_layout},       {c, *c_layout}, {d, *d_layout},
                        *(const float *)alpha, *(const float *)beta, product->bias};
    assert(algorithm && algorithm->problem == problem_of(product, *a_layout, *b_layout, *c_layout, *d_layout));
    assert(c != d || c_layout == d_layout);
    const Side sides[] = {m.a, m.b, m.c, m.d};
    for (int i = 0; i < COUNT_OF(sides); i++)
        assert(is_aligned(sides[i]) && (uintptr_t)sides[i].data % algorithm->alignments[i] == 0);
    assert(workspace_size >= algorithm->workspace_size && (uintptr_t)workspace % DEFAULT_ALIGNMENT == 0);
    m.alpha *= cublas_error_factor();
    enqueue(stream, run_multiplication, &m, sizeof m);
    return CUBLAS_STATUS_SUCCESS;
}
