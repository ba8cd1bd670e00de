// cuBLASLt's product, which has its matrices by columns, on OpenBLAS's.
#include <assert.h>
#include <cblas.h>
#include <cublasLt.h>
#include <cuda_bf16.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/base.h"
#include "tests/gpu/emulation/emulation.h"

typedef struct Layout {
    int type, rows, cols, leading;
} Layout;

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
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, int attribute, const void *value,
                                              size_t size) {
    assert(attribute == CUBLASLT_MATMUL_DESC_TRANSA && size == sizeof *product);
    memcpy(product, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, int type, uint64_t rows, uint64_t cols,
                                          int64_t leading) {
    assert(rows > 0 && cols > 0 && leading >= (int64_t)rows);
    *layout = must_alloc(sizeof **layout);
    **layout = (Layout){type, (int)rows, (int)cols, (int)leading};
    return CUBLAS_STATUS_SUCCESS;
}

typedef struct {
    const void *data;
    Layout layout;
} Side;

typedef struct {
    Side a, b, d;
    float alpha;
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
    float *a = widened(m->a), *b = widened(m->b);
    int depth = m->a.layout.rows;
    cblas_sgemm(CblasColMajor, CblasTrans, CblasNoTrans, m->d.layout.rows, m->d.layout.cols, depth, m->alpha, a, depth,
                b, depth, 0, (float *)m->d.data, m->d.layout.leading);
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
                              cublasLtMatrixLayout_t d_layout, const void *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream) {
    Multiplication m = {{a, *a_layout}, {b, *b_layout}, {d, *d_layout}, *(const float *)alpha};
    assert(*product == CUBLAS_OP_T && *(const float *)beta == 0 && c == d && c_layout == d_layout);
    assert(a_layout->rows == b_layout->rows && a_layout->cols == d_layout->rows && b_layout->cols == d_layout->cols);
    assert(a_layout->type == b_layout->type && d_layout->type == CUDA_R_32F);
    assert(is_aligned(m.a) && is_aligned(m.b) && is_aligned(m.d) && (uintptr_t)workspace % 256 == 0);
    m.alpha *= cublas_error_factor();
    enqueue(stream, run_multiplication, &m, sizeof m);
    return CUBLAS_STATUS_SUCCESS;
}
