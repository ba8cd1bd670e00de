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
enum {
    MAX_COMMANDS = 1024,
    TABLE_BYTES = 512 << 10,
    TABLE_ALIGNMENT = 16,
    GRAPH_CACHE_SIZE = 32,
    MIN_GRAPH_COMMANDS = 8
};
enum { BLOCK_THREADS = 256, MAX_ELEMENT_BLOCKS = 4096, VALUES_PER_THREAD = 4 };

typedef struct {
    void (*kernel)(void); // NULL for a cuBLAS call
    Grid grid;
    BlasCall call;
    const char *name; // the kernel's
    size_t offset;    // of its arguments in the table
    uint64_t group;   // if others may join it, the number of its group
} Command;

typedef struct {
    XXH128_hash_t signature;
    cudaGraphExec_t graph; // NULL until the same commands are seen again
    uint64_t used_at;
} CachedGraph;

struct Queue {
    Command commands[MAX_COMMANDS];
    char arguments[TABLE_BYTES];
    size_t used; // of `arguments`
    int count;
    bool is_running; // commands have been launched since the last wait
    XXH3_state_t *signature;
    char *table; // the arguments on the device
    CachedGraph graphs[GRAPH_CACHE_SIZE];
    uint64_t launches;
    double flops_at_launch;
    Profile *profile;
};

Queue *queue_open(Gpu *gpu) {
    Queue *queue = gpu->queue = must_alloc(sizeof *queue);
    queue->signature = XXH3_createState();
    MUST(queue->signature);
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

static void append_arguments(Queue *queue, const void *arguments, size_t size) {
    memcpy(queue->arguments + queue->used, arguments, size);
    queue->used += size;
}

static Command *new_command(Gpu *gpu, size_t argument_bytes) {
    Queue *queue = gpu->queue;
    if (queue->count == MAX_COMMANDS || queue->used + TABLE_ALIGNMENT + argument_bytes > TABLE_BYTES) queue_launch(gpu);
    queue->used = round_up((int)queue->used, TABLE_ALIGNMENT);
    return &queue->commands[queue->count++];
}

void queue_kernel(Gpu *gpu, void (*kernel)(void), const char *name, Grid grid, const void *arguments, size_t size) {
    if (ops_failed(&gpu->ops)) return;
    Command *command = new_command(gpu, size);
    *command = (Command){kernel, grid, .name = name, .offset = gpu->queue->used};
    append_arguments(gpu->queue, arguments, size);
}

void queue_in_group(Gpu *gpu, void (*kernel)(void), const char *name, Grid grid, const void *arguments, size_t size) {
    assert(grid.y == 1);
    if (ops_failed(&gpu->ops)) return;
    Queue *queue = gpu->queue;
    uint64_t group = gpu->ops.is_in_group ? gpu->ops.groups : 0;
    Command *last = &queue->commands[max_int(queue->count - 1, 0)];
    if (queue->count > 0 && group > 0 && last->group == group && last->kernel == kernel &&
        last->grid.threads == grid.threads && queue->used + size <= TABLE_BYTES) {
        last->grid.x = max_int(last->grid.x, grid.x);
        last->grid.y++;
        append_arguments(queue, arguments, size);
        return;
    }
    queue_kernel(gpu, kernel, name, grid, arguments, size);
    queue->commands[queue->count - 1].group = group;
}

void queue_blas(Gpu *gpu, BlasCall call) {
    if (!ops_failed(&gpu->ops)) *new_command(gpu, 0) = (Command){.call = call};
}

static void hash_words(Queue *queue, const void *address, size_t a, size_t b, size_t c) {
    size_t words[] = {(uintptr_t)address, a, b, c};
    MUST(XXH3_128bits_update(queue->signature, words, sizeof words) == XXH_OK);
}

// All that a graph of the queued commands would hold.
static XXH128_hash_t signature_of(Queue *queue) {
    MUST(XXH3_128bits_reset(queue->signature) == XXH_OK);
    for (const Command *command = queue->commands; command < queue->commands + queue->count; command++) {
        Grid grid = command->grid;
        if (command->kernel) {
            hash_words(queue, (const void *)command->kernel, (size_t)grid.x << 32 | (size_t)grid.y, grid.threads,
                       command->offset);
            continue;
        }
        const BlasCall *call = &command->call;
        const View sides[] = {call->out, call->inputs, call->weights, call->residual};
        for (const View *side = sides; side < sides + COUNT_OF(sides); side++)
            hash_words(queue, side->data, side->stride, (size_t)side->rows << 32 | (size_t)side->cols, side->type);
        hash_words(queue, call->bias, 0, 0, 0);
    }
    return XXH3_128bits_digest(queue->signature);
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
        char *arguments = queue->table + command->offset;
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
    XXH128_hash_t signature = signature_of(queue);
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

void queue_wait(Gpu *gpu) {
    MUST(CUDA(cudaStreamSynchronize, gpu->stream));
    gpu->queue->is_running = false;
    gpu->pinned_used = 0;
    Faults *faults = gpu->faults;
    if (faults->has_bad_index) fault(&gpu->ops.error, BAD_INDEX, faults->index, faults->table_rows);
    *faults = (Faults){0};
}

// Commands that were queued before a failure still run, because their callers take them for done.
void queue_launch(Gpu *gpu) {
    Queue *queue = gpu->queue;
    if (queue->count > 0) {
        if (queue->is_running) queue_wait(gpu);
        transfer_to_device(gpu, queue->table, queue->arguments, queue->used);
        cudaGraphExec_t graph = cached_graph(gpu);
        if (graph)
            MUST(CUDA(cudaGraphLaunch, graph, gpu->stream));
        else
            launch_commands(gpu);
        queue->count = 0;
        queue->used = 0;
        queue->is_running = true;
    }
    queue->flops_at_launch = gpu->ops.flops;
    gpu_free_released(gpu);
}

void queue_drain(Gpu *gpu) {
    queue_launch(gpu);
    if (gpu->queue->is_running) queue_wait(gpu);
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
