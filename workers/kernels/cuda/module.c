// The module's entry points: checking a device, and opening and closing the backend on it.
#include <stdlib.h>

#include "workers/kernels/cuda/device.h"
#include "workers/kernels/cuda/pool.h"

static bool set_up(Gpu *gpu) {
    if (!CUDA(cudaStreamCreateWithFlags, &gpu->stream, cudaStreamNonBlocking)) return false;
    gpu->pool = pool_open(gpu->device, gpu->stream);
    return CUDA(cudaHostAlloc, (void **)&gpu->faults, sizeof *gpu->faults, cudaHostAllocMapped) &&
           CUDA(cudaHostAlloc, (void **)&gpu->pinned, PINNED_BYTES, cudaHostAllocDefault) &&
           BLAS(cublasLtCreate, &gpu->blas) && CUDA(cudaMalloc, &gpu->blas_workspace, BLAS_WORKSPACE_BYTES) &&
           queue_open(gpu);
}

static void tear_down(Gpu *gpu) {
    queue_close(gpu);
    if (gpu->blas_workspace) MUST(CUDA(cudaFree, gpu->blas_workspace));
    if (gpu->blas) MUST(BLAS(cublasLtDestroy, gpu->blas));
    free(gpu->blas_plans);
    if (gpu->pinned) MUST(CUDA(cudaFreeHost, gpu->pinned));
    if (gpu->faults) MUST(CUDA(cudaFreeHost, gpu->faults));
    pool_close(gpu->pool);
    if (gpu->stream) MUST(CUDA(cudaStreamDestroy, gpu->stream));
    free(gpu);
    context_release();
}

static Ops *open_on(int device, Error *error) {
    if (!context_acquire(device, error)) return NULL;
    Gpu *gpu = must_alloc(sizeof *gpu);
    *gpu = (Gpu){.ops.backend = &GPU_BACKEND, .device = device};
    if (!set_up(gpu)) {
        gpu_out_of_memory(error, device, BLAS_WORKSPACE_BYTES);
        tear_down(gpu);
        return NULL;
    }
    *gpu->faults = (Faults){0};
    return &gpu->ops;
}

void gpu_close(Ops *ops) {
    gpu_free_weights((Gpu *)ops);
    gpu_trim(ops);
    tear_down((Gpu *)ops);
}

const GpuModule GPU_MODULE = {LATENT_VERSION, device_check, device_info, open_on};
