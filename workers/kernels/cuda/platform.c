// Registers the CUDA backend. This is the one file of the folder that is linked into the programs, with or without
// nvcc.
#include "proto/job/device.h"

const GpuPlatform GPU_PLATFORM = {
    .name = "cuda",
    .if_not_built = "latentd was built without CUDA, for want of nvcc",
    .libraries = "NVIDIA's driver, and the cuBLAS of the release of CUDA that it was built with",
    .if_exclusive = "run NVIDIA's MPS (`nvidia-cuda-mps-control -d`), or change the mode with `nvidia-smi -c DEFAULT`",
};
