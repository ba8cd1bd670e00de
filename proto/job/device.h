// Where a worker computes: on the CPU, or on a GPU, which is known by its number.
#pragma once

#include "proto/util/error.h"

enum { DEVICE_CPU = -1 };

// What every program knows of the GPU backend, even in a build that leaves the backend's module out.
typedef struct {
    const char *name;         // as users type it; also the name of its kernel set and of its module, NAME.so
    const char *if_not_built; // the error when the module is missing
    const char *libraries;    // what the module needs in order to load
    const char *if_exclusive; // the remedy when a GPU takes only one process
} GpuPlatform;

// The backend defines this in its own folder, in a file that its makefile adds to every program.
extern const GpuPlatform GPU_PLATFORM;

// The kernel set of a job whose roles use their GPUs. A role without a GPU runs such a job on its CPU's best set.
#define GPU_KERNELS (GPU_PLATFORM.name)

// Reads auto, cpu, or the GPU platform's name with an optional :N, in any letter case. The error names `setting`.
bool device_parse(const char *text, const char *setting, int *device, Error *error);

// The text that device_parse reads as `device`. The caller frees it.
char *device_name(int device);
