#pragma once

#include <cuda_runtime_api.h>

typedef enum { CUBLAS_STATUS_SUCCESS, CUBLAS_STATUS_ALLOC_FAILED } cublasStatus_t;
enum { CUBLAS_OP_N, CUBLAS_OP_T, CUBLAS_COMPUTE_32F, CUBLASLT_MATMUL_DESC_TRANSA, CUDA_R_32F, CUDA_R_16BF };
typedef void *cublasLtHandle_t;
typedef int32_t *cublasLtMatmulDesc_t;
typedef struct Layout *cublasLtMatrixLayout_t;

#define cublasLtGetStatusString(status) "an error"
cublasStatus_t cublasLtCreate(cublasLtHandle_t *handle);
cublasStatus_t cublasLtDestroy(void *anything);
#define cublasLtMatmulDescDestroy cublasLtDestroy
#define cublasLtMatrixLayoutDestroy cublasLtDestroy
cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *product, int compute_type, int scale_type);
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t product, int attribute, const void *value,
                                              size_t size);
cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *layout, int type, uint64_t rows, uint64_t cols,
                                          int64_t leading);
cublasStatus_t cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t product, const void *alpha, const void *a,
                              cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
                              const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
                              cublasLtMatrixLayout_t d_layout, const void *algorithm, void *workspace,
                              size_t workspace_size, cudaStream_t stream);
