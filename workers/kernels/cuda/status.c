// Checks the status of CUDA calls: a lack of memory fails the operation, and any other error ends the worker.
#include <cuda.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/units.h"
#include "workers/kernels/cuda/gpu.h"

void gpu_fatal(const char *call, const char *reason) {
    log_failure("the GPU has failed in %s: %s", call, reason);
    _exit(EXIT_FAILURE);
}

bool runtime_succeeds(cudaError_t status, const char *call) {
    if (status == cudaSuccess) return true;
    if (status != cudaErrorMemoryAllocation) gpu_fatal(call, cudaGetErrorString(status));
    (void)cudaGetLastError(); // clear the error, or cuBLAS would report it as its own
    return false;
}

bool blas_succeeds(cublasStatus_t status, const char *call) {
    if (status != CUBLAS_STATUS_SUCCESS && status != CUBLAS_STATUS_ALLOC_FAILED)
        gpu_fatal(call, cublasLtGetStatusString(status));
    return status == CUBLAS_STATUS_SUCCESS;
}

const char *driver_reason(int status) {
    const char *reason;
    return cuGetErrorString(status, &reason) == CUDA_SUCCESS ? reason : "an unknown error";
}

bool driver_succeeds(int status, const char *call) {
    if (status == CUDA_SUCCESS || status == CUDA_ERROR_OUT_OF_MEMORY) return status == CUDA_SUCCESS;
    gpu_fatal(call, driver_reason(status));
}

bool gpu_out_of_memory(Error *error, int device, size_t wanted) {
    OWNED_TEXT char *size = size_text((double)wanted);
    if (error->kind == ERROR_NONE) error->retryable = true;
    return fault(error,
                 "cuda:%d has run out of memory, with %s more wanted; try a smaller job, --precision int8 or int4, or "
                 "a role on the CPU",
                 device, size);
}
