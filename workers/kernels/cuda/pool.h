// Device memory that is private to a process. It is allocated and freed in the order of the stream, with no wait.
//
// It comes from CUDA's stream-ordered pool. Some virtual GPUs refuse that, and there it comes from cudaMalloc. Freed
// blocks are then kept for reuse, since cudaFree needs a wait for the device and captured graphs hold addresses.
#pragma once

#include "workers/kernels/cuda/gpu.h"

// A NULL address means that the device is out of memory.
typedef struct {
    char *address;
    size_t plain_size; // if it is from cudaMalloc; it may exceed the size that was asked for
} Block;

Pool *pool_open(int device, cudaStream_t stream);
void pool_close(Pool *pool);

Block pool_allocate(Pool *pool, size_t size);
// All the work that uses the block must have been launched.
void pool_free(Pool *pool, Block block);

// Gives the freed memory back to the device.
void pool_trim(Pool *pool);
