// Copies between the host and the device, through a buffer of pinned memory. With pageable memory CUDA may wait for the
// stream, and does not say when it has read the source. The buffer fills from its start, and each wait empties it.
#include <string.h>

#include "workers/kernels/cuda/gpu.h"

// A large upload goes in pieces, so that the device takes one while the host copies the next.
enum { PIECE_BYTES = 1 << 20, PIECE_ALIGNMENT = 64 };

static char *reserve_pinned(Gpu *gpu, size_t size) {
    if (gpu->pinned_used + size > PINNED_BYTES) queue_wait(gpu);
    char *piece = gpu->pinned + gpu->pinned_used;
    gpu->pinned_used += round_up((int)size, PIECE_ALIGNMENT);
    return piece;
}

void transfer_to_device(Gpu *gpu, char *address, const void *values, size_t size) {
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        size_t part = size - done < PIECE_BYTES ? size - done : PIECE_BYTES;
        const char *piece = memcpy(reserve_pinned(gpu, part), (const char *)values + done, part);
        MUST(CUDA(cudaMemcpyAsync, address + done, piece, part, cudaMemcpyHostToDevice, gpu->stream));
    }
}

// A large download must wait anyway, and goes straight to `values`.
void transfer_to_host(Gpu *gpu, void *values, View view) {
    size_t row_size = view.cols * dtype_size(view.type), size = view.rows * row_size;
    void *to = size <= PIECE_BYTES ? reserve_pinned(gpu, size) : values;
    if (view.rows == 1 || view.stride == row_size)
        MUST(CUDA(cudaMemcpyAsync, to, view.data, size, cudaMemcpyDeviceToHost, gpu->stream));
    else
        MUST(CUDA(cudaMemcpy2DAsync, to, row_size, view.data, view.stride, row_size, view.rows, cudaMemcpyDeviceToHost,
                  gpu->stream));
    queue_wait(gpu);
    if (to != values) memcpy(values, to, size);
}
