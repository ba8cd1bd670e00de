// Copies between the host and the device, by "API synchronization behavior" in the manual of CUDA's runtime. A copy to
// or from pageable memory may block the host, so it is logged as a wait. The manual promises neither that it blocks nor
// that it does not, so the host's memory is always touched as late as may be.
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "proto/util/base.h"
#include "tests/gpu/emulation/emulation.h"

typedef struct Pinned {
    char *start;
    size_t size;
    LIST_ENTRY(Pinned) among_all;
} Pinned;

static LIST_HEAD(, Pinned) all_pinned;

static Pinned *find_pinned(const char *address) {
    Pinned *pinned;
    LIST_FOREACH(pinned, &all_pinned, among_all)
    if (address >= pinned->start && address < pinned->start + pinned->size) break;
    return pinned;
}

cudaError_t cudaHostAlloc(void **address, size_t size, unsigned flags) {
    *address = malloc(size);
    if (!*address) return cudaErrorMemoryAllocation;
    Pinned *pinned = must_alloc(sizeof *pinned);
    *pinned = (Pinned){*address, .size = size};
    LIST_INSERT_HEAD(&all_pinned, pinned, among_all);
    return cudaSuccess;
}

cudaError_t cudaFreeHost(void *address) {
    Pinned *pinned = find_pinned(address);
    assert(pinned && pinned->start == address);
    LIST_REMOVE(pinned, among_all);
    free(pinned);
    free(address);
    return cudaSuccess;
}

typedef struct {
    char *to;
    const char *from;
    size_t to_stride, stride, width, height;
} Transfer;

static void run_transfer(const void *context) {
    const Transfer *t = context;
    for (size_t row = 0; row < t->height; row++)
        memcpy(t->to + row * t->to_stride, t->from + row * t->stride, t->width);
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
    return cudaMemcpy2DAsync(to, size, from, size, size, 1, kind, stream);
}

cudaError_t cudaMemcpy2DAsync(void *to, size_t to_stride, const void *from, size_t stride, size_t width, size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
    assert(!is_capturing(stream) && width <= stride && width <= to_stride);
    bool is_download = kind == cudaMemcpyDeviceToHost;
    if (is_download) note_call("download", width * height);
    if (!find_pinned(is_download ? to : from)) note_call("wait", 0);
    enqueue(stream, run_transfer, &(Transfer){to, from, to_stride, stride, width, height}, sizeof(Transfer));
    return cudaSuccess;
}
