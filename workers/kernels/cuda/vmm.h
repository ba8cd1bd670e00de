// Device memory that several processes can map, through CUDA's virtual memory management API. An allocation lives until
// its last mapping and its last descriptor are gone.
//
// Virtual GPUs may lack this API, and WSL 2 advertises descriptors that it then refuses, with various codes. So no
// attribute is trusted: any error but a lack of memory is a refusal, after which this process shares nothing new.
#pragma once

#include "workers/kernels/cuda/gpu.h"

// Makes each call once, on the current context, and counts any failure as a refusal.
void vmm_probe(int device);

// The call that the driver refused and its reason, or NULL.
const char *vmm_refusal(void);

// Whether memory of this size can be shared, and is at least the allocation granularity.
bool vmm_can_share(size_t size);

// Each returns NULL if the device is out of memory or the driver refuses. Sizes are rounded up to the granularity.
char *vmm_create(int device, size_t size, int *descriptor);
char *vmm_map(int device, size_t size, int descriptor);

// The device must have finished with the memory.
void vmm_unmap(char *address, size_t size);
