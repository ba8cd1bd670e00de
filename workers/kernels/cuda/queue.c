// Work is queued in a command buffer, and launched a buffer at a time: a token's pass, a sampler's step, or as much as
// fits. Buffers that repeat become CUDA graphs.
//
// A buffer repeats with other addresses, positions and counts of keys. Those are arguments of our kernels, which read
// them from a table on the device. So a buffer is identified by its kernels, grids and cuBLAS calls alone. The second
// time that it is seen it is captured as a graph, and from then on it costs one copy of the table and one launch.
//
// The host fills the next buffer while the device runs one, and gets no further ahead. So a job stops soon after it is
// told to, and a worker whose device hangs stops renewing its lease.
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "workers/kernels/cuda/profile.h"

#define MAX_QUEUED_FLOPS 2e12
enum { MAX_COMMANDS = 1024, ARGUMENT_BYTES = 512, GRAPH_CACHE_SIZE = 32, MIN_GRAPH_COMMANDS = 8 };
enum { BLOCK_THREADS = 256, MAX_ELEMENT_BLOCKS = 4096, VALUES_PER_THREAD = 4 };

typedef struct {
    void (*kernel)(void); // NULL for a cuBLAS call
    Grid grid;
    BlasCall call;
    const char *name; // the kernel's
} Command;

typedef struct {
    XXH128_hash_t signature;
    cudaGraphExec_t graph; // NULL until the same commands are seen again
    uint64_t used_at;
} CachedGraph;

struct Queue {
    Command commands[MAX_COMMANDS];
    char arguments[MAX_COMMANDS * ARGUMENT_BYTES];
    size_t offsets[MAX_COMMANDS + 1]; // of each command's arguments
    int count;
    XXH3_state_t *signature;
    char *table; // the arguments on the device
    CachedGraph graphs[GRAPH_CACHE_SIZE];
    uint64_t launches;
    double flops_at_launch;
    Profile *profile;
};

Queue *queue_open(Gpu *gpu) {
    Queue *queue = gpu->queue = must_alloc(sizeof *queue);
    MUST((queue->signature = XXH3_createState()) && XXH3_128bits_reset(queue->signature) == XXH_OK);
    queue->profile = profile_open(gpu->stream);
    return CUDA(cudaMalloc, (void **)&queue->table, sizeof queue->arguments) ? queue : NULL;
}

static void evict(CachedGraph *cached) {
    if (cached->graph) MUST(CUDA(cudaGraphExecDestroy, cached->graph));
    *cached = (CachedGraph){0};
}

void queue_close(Gpu *gpu) {
    if (!gpu->queue) return;
    for (int i = 0; i < GRAPH_CACHE_SIZE; i++) evict(&gpu->queue->graphs[i]);
    MUST(CUDA(cudaFree, gpu->queue->table));
    profile_close(gpu->queue->profile);
    XXH3_freeState(gpu->queue->signature);
    free(gpu->queue);
}

static void hash_command(Queue *queue, const void *address, size_t a, size_t b, size_t c) {
    size_t words[] = {(uintptr_t)address, a, b, c};
    MUST(XXH3_128bits_update(queue->signature, words, sizeof words) == XXH_OK);
}

static void add(Gpu *gpu, Command command, size_t argument_bytes) {
    Queue *queue = gpu->queue;
    queue->commands[queue->count] = command;
    queue->offsets[queue->count + 1] = queue->offsets[queue->count] + round_up((int)argument_bytes, 16);
    if (++queue->count == MAX_COMMANDS) queue_launch(gpu);
}

void queue_kernel(Gpu *gpu, void (*kernel)(void), const char *name, Grid grid, const void *arguments, size_t size) {
    assert(size <= ARGUMENT_BYTES);
    if (ops_failed(&gpu->ops)) return;
    memcpy(gpu->queue->arguments + gpu->queue->offsets[gpu->queue->count], arguments, size);
    hash_command(gpu->queue, (const void *)kernel, grid.x, grid.y, grid.threads);
    add(gpu, (Command){.kernel = kernel, .grid = grid, .name = name}, size);
}

void queue_blas(Gpu *gpu, BlasCall call) {
    if (ops_failed(&gpu->ops)) return;
    const View sides[] = {call.sums, call.inputs, call.weights};
    for (const View *side = sides; side < sides + COUNT_OF(sides); side++)
        hash_command(gpu->queue, side->data, side->stride, (size_t)side->rows << 32 | (size_t)side->cols, side->type);
    add(gpu, (Command){.call = call}, 0);
}

static void profile_command(Profile *profile, const Command *command) {
    const BlasCall *call = &command->call;
    if (command->kernel)
        profile_launch(profile, command->name, command->grid.x, command->grid.y, command->grid.threads);
    else
        profile_launch(profile, "cublasLtMatmul", call->inputs.rows, call->weights.rows, call->inputs.cols);
}

static void launch_commands(const Gpu *gpu) {
    const Queue *queue = gpu->queue;
    for (int i = 0; i < queue->count; i++) {
        const Command *command = &queue->commands[i];
        char *arguments = queue->table + queue->offsets[i];
        profile_command(queue->profile, command);
        if (command->kernel)
            MUST(CUDA(cudaLaunchKernel, (const void *)command->kernel, (dim3){command->grid.x, command->grid.y, 1},
                      (dim3){command->grid.threads, 1, 1}, (void *[]){&arguments}, 0, gpu->stream));
        else
            blas_multiply(gpu, &command->call);
    }
    profile_write(queue->profile);
}

// Returns NULL if there is no memory for the graph.
static cudaGraphExec_t capture_graph(const Gpu *gpu) {
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    MUST(CUDA(cudaStreamBeginCapture, gpu->stream, cudaStreamCaptureModeThreadLocal));
    launch_commands(gpu);
    MUST(CUDA(cudaStreamEndCapture, gpu->stream, &graph));
    bool is_made = CUDA(cudaGraphInstantiate, &runnable, graph, 0);
    MUST(CUDA(cudaGraphDestroy, graph));
    return is_made ? runnable : NULL;
}

// The graph for the queued commands, or NULL if they are to be launched one by one.
static cudaGraphExec_t cached_graph(const Gpu *gpu) {
    Queue *queue = gpu->queue;
    if (queue->count < MIN_GRAPH_COMMANDS || queue->profile) return NULL;
    XXH128_hash_t signature = XXH3_128bits_digest(queue->signature);
    CachedGraph *lru = queue->graphs;
    for (CachedGraph *known = queue->graphs; known < queue->graphs + GRAPH_CACHE_SIZE; known++) {
        if (known->used_at < lru->used_at) lru = known;
        if (!XXH128_isEqual(known->signature, signature)) continue;
        known->used_at = ++queue->launches;
        if (!known->graph) known->graph = capture_graph(gpu);
        return known->graph;
    }
    evict(lru);
    *lru = (CachedGraph){signature, NULL, ++queue->launches};
    return NULL;
}

static void wait_for_device(Gpu *gpu) {
    MUST(CUDA(cudaStreamSynchronize, gpu->stream));
    Faults *faults = gpu->faults;
    if (faults->has_bad_index) fault(&gpu->ops.error, BAD_INDEX, faults->index, faults->table_rows);
    *faults = (Faults){0};
}

// Commands that were queued before a failure still run, because their callers take them for done.
void queue_launch(Gpu *gpu) {
    Queue *queue = gpu->queue;
    if (queue->count > 0) {
        wait_for_device(gpu);
        // The source is pageable memory, which may be reused as soon as the call returns.
        MUST(CUDA(cudaMemcpyAsync, queue->table, queue->arguments, queue->offsets[queue->count], cudaMemcpyHostToDevice,
                  gpu->stream));
        cudaGraphExec_t graph = cached_graph(gpu);
        if (graph)
            MUST(CUDA(cudaGraphLaunch, graph, gpu->stream));
        else
            launch_commands(gpu);
        queue->count = 0;
        MUST(XXH3_128bits_reset(queue->signature) == XXH_OK);
    }
    queue->flops_at_launch = gpu->ops.flops;
    gpu_free_released(gpu);
}

void queue_drain(Gpu *gpu) {
    queue_launch(gpu);
    wait_for_device(gpu);
}

bool gpu_should_continue(Gpu *gpu) {
    if (gpu->ops.flops - gpu->queue->flops_at_launch > MAX_QUEUED_FLOPS) queue_launch(gpu);
    OpsHost host = gpu->ops.host;
    if (host.should_stop && host.should_stop(host.context)) error_set(&gpu->ops.error, ERROR_INTERRUPTED, "stopped");
    return !ops_failed(&gpu->ops);
}

Grid grid_of_elements(int rows, int cols) {
    size_t blocks = ((size_t)rows * cols + BLOCK_THREADS - 1) / BLOCK_THREADS;
    return (Grid){blocks < MAX_ELEMENT_BLOCKS ? (int)blocks : MAX_ELEMENT_BLOCKS, 1, BLOCK_THREADS};
}

Grid grid_of_blocks(int blocks, int values) {
    return (Grid){blocks, 1, min_int(round_up(ceil_div(values, VALUES_PER_THREAD), WARP), BLOCK_THREADS)};
}
