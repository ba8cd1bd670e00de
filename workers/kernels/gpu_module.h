// The CUDA backend is a module beside the programs, so that they run where NVIDIA's libraries are missing.
#pragma once

#include "workers/kernels/ops.h"

// What it exports, as GPU_MODULE.
typedef struct {
    const char *release; // it shares the worker's structures and calls its functions, so both must be of one
    bool (*find)(int device, Error *error);
    Ops *(*open)(int device, Error *error);
} GpuModule;

// Gives this process that GPU, for the kernel set GPU_KERNELS.
bool gpu_choose(int device, Error *error);
bool gpu_is_chosen(void);
Ops *gpu_open(Error *error);
