// The process's GPU: whether it can be used, what the daemon should know of it, and the context on it.
#pragma once

#include "workers/kernels/cuda/gpu.h"

// Call it first. It leaves no context behind.
bool device_check(int device, Error *error);
GpuInfo device_info(void);

// A context takes some hundreds of megabytes of the device, so it lasts only while it has users.
bool context_acquire(int device, Error *error);
void context_release(void);
