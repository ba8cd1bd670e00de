#include "workers/kernels/cuda/pool.h"

#include <stdlib.h>

enum { MAX_SPARE_BLOCKS = 1024, MAX_SPARE_BYTES = 512 << 20 };

struct Pool {
    cudaStream_t stream;
    cudaMemPool_t native; // NULL if the driver has none
    bool is_refused;
    Block spares[MAX_SPARE_BLOCKS];
    int spare_count;
    size_t spare_bytes;
};

// An error that has ruined the context passes for a refusal here, and the next call reports it again.
static bool is_granted(Pool *pool, cudaError_t status) {
    if (status == cudaSuccess) return true;
    (void)cudaGetLastError(); // clear the error, or cuBLAS would report it as its own
    if (status != cudaErrorMemoryAllocation) pool->is_refused = true;
    return false;
}

Pool *pool_open(int device, cudaStream_t stream) {
    Pool *pool = must_alloc(sizeof *pool);
    pool->stream = stream;
    cudaMemPool_t native;
    uint64_t kept = UINT64_MAX; // all freed memory, until pool_trim
    if (is_granted(pool, cudaDeviceGetDefaultMemPool(&native, device)) &&
        is_granted(pool, cudaMemPoolSetAttribute(native, cudaMemPoolAttrReleaseThreshold, &kept)))
        pool->native = native;
    pool->is_refused = !pool->native;
    return pool;
}

void pool_trim(Pool *pool) {
    MUST(CUDA(cudaStreamSynchronize, pool->stream));
    if (pool->native) (void)is_granted(pool, cudaMemPoolTrimTo(pool->native, 0));
    while (pool->spare_count > 0) MUST(CUDA(cudaFree, pool->spares[--pool->spare_count].address));
    pool->spare_bytes = 0;
}

void pool_close(Pool *pool) {
    if (pool) pool_trim(pool);
    free(pool);
}

// The smallest that holds the size, unless more than a fifth of it would be wasted.
static Block take_spare(Pool *pool, size_t size) {
    Block *best = NULL;
    for (Block *spare = pool->spares; spare < pool->spares + pool->spare_count; spare++)
        if (spare->plain_size >= size && (!best || spare->plain_size < best->plain_size)) best = spare;
    if (!best || best->plain_size > size + size / 4) return (Block){0};
    Block taken = *best;
    *best = pool->spares[--pool->spare_count];
    pool->spare_bytes -= taken.plain_size;
    return taken;
}

Block pool_allocate(Pool *pool, size_t size) {
    void *address;
    if (!pool->is_refused && is_granted(pool, cudaMallocAsync(&address, size, pool->stream)))
        return (Block){.address = address};
    if (!pool->is_refused) return (Block){0};
    Block spare = take_spare(pool, size);
    return spare.address || !CUDA(cudaMalloc, &address, size) ? spare : (Block){address, size};
}

void pool_free(Pool *pool, Block block) {
    if (block.plain_size == 0) {
        MUST(CUDA(cudaFreeAsync, block.address, pool->stream));
        return;
    }
    pool->spares[pool->spare_count++] = block;
    pool->spare_bytes += block.plain_size;
    if (pool->spare_count == MAX_SPARE_BLOCKS || pool->spare_bytes > MAX_SPARE_BYTES) pool_trim(pool);
}
