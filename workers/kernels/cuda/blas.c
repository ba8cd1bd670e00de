// GEMMs through cuBLASLt. Its own choice of an algorithm assumes no workspace and 256-byte alignment, so we search for
// one, once for each shape.
#include <string.h>
#include <xxhash.h>

#include "workers/kernels/cuda/gpu.h"

enum { SIDE_A, SIDE_B, SIDE_C, SIDE_D, SIDES, CACHED_PLANS = 256 };

// All that the search depends on.
typedef struct {
    size_t strides[SIDES];
    int rows, outputs, depth, type, has_bias, has_residual;
} Problem;

// An entry of a direct-mapped cache.
struct BlasPlan {
    Problem problem;
    bool has_algorithm;
    cublasLtMatmulAlgo_t algorithm;
};

typedef struct {
    cublasLtMatmulDesc_t matmul;
    cublasLtMatrixLayout_t layouts[SIDES];
} Descriptors;

// The matrix that beta multiplies. Without a residual, beta is 0 and it is not read.
static View addend_of(const BlasCall *call) {
    return call->residual.data ? call->residual : call->out;
}

// cuBLAS is column-major, and so sees each of our matrices transposed.
static cublasLtMatrixLayout_t layout_of(View view) {
    cublasLtMatrixLayout_t layout;
    MUST(BLAS(cublasLtMatrixLayoutCreate, &layout, view.type == DTYPE_BF16 ? CUDA_R_16BF : CUDA_R_32F, view.cols,
              view.rows, view.stride / dtype_size(view.type)));
    return layout;
}

static Descriptors describe(const BlasCall *call) {
    cublasLtMatmulDesc_t matmul;
    const int32_t transposed = CUBLAS_OP_T;
    const uint32_t epilogue = CUBLASLT_EPILOGUE_BIAS;
    MUST(BLAS(cublasLtMatmulDescCreate, &matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    MUST(BLAS(cublasLtMatmulDescSetAttribute, matmul, CUBLASLT_MATMUL_DESC_TRANSA, &transposed, sizeof transposed));
    if (call->bias) {
        MUST(BLAS(cublasLtMatmulDescSetAttribute, matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue, sizeof epilogue));
        MUST(BLAS(cublasLtMatmulDescSetAttribute, matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, (const void *)&call->bias,
                  sizeof call->bias));
    }
    return (Descriptors){
        matmul, {layout_of(call->weights), layout_of(call->inputs), layout_of(addend_of(call)), layout_of(call->out)}};
}

static void destroy(const Descriptors *descriptors) {
    for (int i = 0; i < SIDES; i++) MUST(BLAS(cublasLtMatrixLayoutDestroy, descriptors->layouts[i]));
    MUST(BLAS(cublasLtMatmulDescDestroy, descriptors->matmul));
}

static cublasLtMatmulPreference_t new_preference(void) {
    static const cublasLtMatmulPreferenceAttributes_t ALIGNMENTS[SIDES] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    const uint32_t alignment = BLAS_ALIGNMENT;
    const uint64_t workspace = BLAS_WORKSPACE_BYTES;
    cublasLtMatmulPreference_t preference;
    MUST(BLAS(cublasLtMatmulPreferenceCreate, &preference));
    MUST(BLAS(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace,
              sizeof workspace));
    for (int i = 0; i < SIDES; i++)
        MUST(BLAS(cublasLtMatmulPreferenceSetAttribute, preference, ALIGNMENTS[i], &alignment, sizeof alignment));
    return preference;
}

static bool search(const Gpu *gpu, const BlasCall *call, cublasLtMatmulAlgo_t *algorithm) {
    Descriptors d = describe(call);
    cublasLtMatmulPreference_t preference = new_preference();
    cublasLtMatmulHeuristicResult_t best;
    int count = 0;
    cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(gpu->blas, d.matmul, d.layouts[SIDE_A], d.layouts[SIDE_B], d.layouts[SIDE_C],
                                       d.layouts[SIDE_D], preference, 1, &best, &count);
    MUST(BLAS(cublasLtMatmulPreferenceDestroy, preference));
    destroy(&d);
    if (status != CUBLAS_STATUS_SUCCESS || count == 0 || best.state != CUBLAS_STATUS_SUCCESS) return false;
    *algorithm = best.algo;
    return true;
}

bool blas_plan(Gpu *gpu, BlasCall *call) {
    if (!gpu->blas_plans) gpu->blas_plans = must_alloc(sizeof(BlasPlan) * CACHED_PLANS);
    const Problem problem = {{call->weights.stride, call->inputs.stride, addend_of(call).stride, call->out.stride},
                             call->out.rows,
                             call->out.cols,
                             call->inputs.cols,
                             (int)call->inputs.type,
                             call->bias != NULL,
                             call->residual.data != NULL};
    BlasPlan *plan = &gpu->blas_plans[XXH3_64bits(&problem, sizeof problem) % CACHED_PLANS];
    if (memcmp(&plan->problem, &problem, sizeof problem) != 0) {
        plan->problem = problem;
        plan->has_algorithm = search(gpu, call, &plan->algorithm);
    }
    call->algorithm = plan->algorithm;
    return call->has_algorithm = plan->has_algorithm;
}

// Without an algorithm, cuBLAS makes its own choice or says what is wrong.
void blas_multiply(const Gpu *gpu, const BlasCall *call) {
    Descriptors d = describe(call);
    const float alpha = 1, beta = call->residual.data ? 1 : 0;
    View addend = addend_of(call);
    // In place, the manual asks for one descriptor for both.
    cublasLtMatrixLayout_t addend_layout = d.layouts[addend.data == call->out.data ? SIDE_D : SIDE_C];
    MUST(BLAS(cublasLtMatmul, gpu->blas, d.matmul, &alpha, call->weights.data, d.layouts[SIDE_A], call->inputs.data,
              d.layouts[SIDE_B], &beta, addend.data, addend_layout, call->out.data, d.layouts[SIDE_D],
              call->has_algorithm ? &call->algorithm : NULL, gpu->blas_workspace, BLAS_WORKSPACE_BYTES, gpu->stream));
    destroy(&d);
}
