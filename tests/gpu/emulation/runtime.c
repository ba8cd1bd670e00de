// CUDA's runtime. A stream runs nothing until the host waits for it, so a wait that is missing shows.
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "tests/gpu/emulation/emulation.h"
#include "workers/kernels/cuda/gpu.h"

enum { ALIGNMENT = 256 };

typedef struct {
    void (*run)(const void *context);
    void *context;
    size_t size;
} Call;

// A stream or a graph.
struct Calls {
    Call *calls;
    int count;
    cudaGraph_t capture;
};

void note_call(const char *what, size_t size) {
    const char *path = environment_setting("EMULATED_GPU_LOG");
    FILE *log = path ? fopen(path, "a") : NULL;
    if (!log) return;
    fprintf(log, "%d %s %zu\n", getpid(), what, size);
    fclose(log);
}

bool fits_device(size_t size) {
    const char *limit = environment_setting("EMULATED_GPU_BYTES");
    return size <= (limit ? strtoull(limit, NULL, 10) : 1 << 30);
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device) {
    RETURN_IF_REFUSED(cudaErrorNotSupported);
    static char only_pool;
    *pool = &only_pool;
    return cudaSuccess;
}

cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t pool, int attribute, void *value) {
    return cudaSuccess;
}

cudaError_t cudaMemPoolTrimTo(cudaMemPool_t pool, size_t kept) {
    return cudaSuccess;
}

void enqueue(cudaStream_t stream, void (*run)(const void *context), const void *context, size_t size) {
    struct Calls *to = stream->capture ? stream->capture : stream;
    if ((to->count & (to->count - 1)) == 0) to->calls = must_resize(to->calls, 2 * to->count + 1, sizeof(Call));
    to->calls[to->count++] = (Call){run, memcpy(must_alloc(size), context, size), size};
}

bool is_capturing(cudaStream_t stream) {
    return stream->capture != NULL;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
    assert(has_context());
    *stream = must_alloc(sizeof **stream);
    return cudaSuccess;
}

static size_t launches; // since the last wait

bool count_launch(void) {
    launches++;
    return !environment_setting("EMULATED_GPU_DRY_RUN");
}

// Whoever removes the file in $EMULATED_GPU_FAULT has a device that fails.
cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
    assert(!stream->capture);
    const char *trigger = environment_setting("EMULATED_GPU_FAULT");
    if (stream->count > 0 && trigger && unlink(trigger) == 0) return cudaErrorIllegalAddress;
    for (int i = 0; i < stream->count; i++) {
        stream->calls[i].run(stream->calls[i].context);
        free(stream->calls[i].context);
    }
    stream->count = 0;
    note_call("wait", launches);
    launches = 0;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
    cudaStreamSynchronize(stream);
    return cudaGraphDestroy(stream);
}

// The limit is for tensors, so that a backend opens however low it is.
cudaError_t cudaMalloc(void **address, size_t size) {
    if (size != BLAS_WORKSPACE_BYTES && !fits_device(size)) return cudaErrorMemoryAllocation;
    if (posix_memalign(address, ALIGNMENT, size) != 0) return cudaErrorMemoryAllocation;
    memset(*address, FRESH_BYTE, size);
    return cudaSuccess;
}

cudaError_t cudaFree(void *address) {
    free(address);
    return cudaSuccess;
}

cudaError_t cudaMallocAsync(void **address, size_t size, cudaStream_t stream) {
    assert(!stream->capture);
    RETURN_IF_REFUSED(cudaErrorNotSupported);
    return cudaMalloc(address, size);
}

static void run_free(const void *context) {
    free(*(void *const *)context);
}

cudaError_t cudaFreeAsync(void *address, cudaStream_t stream) {
    assert(!stream->capture);
    enqueue(stream, run_free, &address, sizeof address);
    return cudaSuccess;
}

typedef struct {
    void (*kernel)(const void *arguments);
    dim3 grid, block;
    const void *arguments;
} Launch;

static void run_launch(const void *context) {
    const Launch *launch = context;
    if (count_launch()) run_grid(launch->kernel, launch->grid, launch->block, launch->arguments);
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_bytes,
                             cudaStream_t stream) {
    Launch launch = {(void (*)(const void *))kernel, grid, block, *(const void **)arguments[0]};
    enqueue(stream, run_launch, &launch, sizeof launch);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, int mode) {
    return cudaStreamCreateWithFlags(&stream->capture, 0);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
    *graph = stream->capture;
    stream->capture = NULL;
    return cudaSuccess;
}

static void enqueue_all(cudaStream_t stream, cudaGraph_t graph) {
    for (const Call *call = graph->calls; call < graph->calls + graph->count; call++)
        enqueue(stream, call->run, call->context, call->size);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *runnable, cudaGraph_t graph, unsigned long long flags) {
    note_call("record", graph->count);
    cudaStreamCreateWithFlags(runnable, 0);
    enqueue_all(*runnable, graph);
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
    note_call("replay", graph->count);
    enqueue_all(stream, graph);
    return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
    for (int i = 0; i < graph->count; i++) free(graph->calls[i].context);
    free(graph->calls);
    free(graph);
    return cudaSuccess;
}
