// Products of many rows, by cuBLASLt.
#include "workers/kernels/cuda/gpu.h"

// cuBLAS has its matrices by columns, and so sees each of ours transposed.
static cublasLtMatrixLayout_t layout_of(View view) {
    cublasLtMatrixLayout_t layout;
    MUST(BLAS(cublasLtMatrixLayoutCreate, &layout, view.type == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F, view.cols,
              view.rows, view.stride / dtype_size(view.type)));
    return layout;
}

void blas_multiply(const Gpu *gpu, const Gemm *gemm) {
    cublasLtMatmulDesc_t product;
    int32_t transposed = CUBLAS_OP_T;
    MUST(BLAS(cublasLtMatmulDescCreate, &product, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    MUST(BLAS(cublasLtMatmulDescSetAttribute, product, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
    cublasLtMatrixLayout_t layouts[] = {layout_of(gemm->weights), layout_of(gemm->inputs), layout_of(gemm->sums)};
    const float one = 1, zero = 0;
    MUST(BLAS(cublasLtMatmul, gpu->blas, product, &one, gemm->weights.data, layouts[0], gemm->inputs.data, layouts[1],
              &zero, gemm->sums.data, layouts[2], gemm->sums.data, layouts[2], NULL, gpu->blas_workspace,
              BLAS_WORKSPACE_BYTES, gpu->stream));
    for (int i = 0; i < COUNT_OF(layouts); i++) MUST(BLAS(cublasLtMatrixLayoutDestroy, layouts[i]));
    MUST(BLAS(cublasLtMatmulDescDestroy, product));
}
