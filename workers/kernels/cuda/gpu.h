// The CUDA backend's state, and what its files share. Everything but platform.c is built into one shared library, which
// only a worker with a GPU loads.
//
//   kernels/  the device code
//   ops/      the host code of the operations, which queues kernels and cuBLAS calls (queue.c)
#pragma once

#include <cublasLt.h>
#include <cuda_runtime_api.h>

#include "workers/kernels/cuda/kernels/kernels.h"
#include "workers/kernels/dispatch/backend.h"

// The most values in a slab, the rows of a GEMM that are staged at once. The tests' emulation lowers it.
#ifndef SLAB_VALUES
#define SLAB_VALUES (64 << 20)
#endif

typedef struct BlasPlan BlasPlan;
typedef struct Pool Pool;
typedef struct Queue Queue;

// The buffers of a cuBLAS call, and of decode attention. They are reused so that their addresses, which a captured
// graph holds, stay the same.
typedef enum { SCRATCH_INPUTS, SCRATCH_WEIGHTS, SCRATCH_SUMS, SCRATCH_PARTIALS, SCRATCH_COUNT } Scratch;

// The sequences and page tables of the last paged attention. All layers of a pass have the same, and share one upload.
typedef struct {
    char *on_host;
    Tensor on_device; // U8
    Tensor arrivals;  // the counters of kernel_decode_attention
} BatchTables;

typedef struct {
    Ops ops;
    int device;
    cudaStream_t stream;
    cublasLtHandle_t blas;
    void *blas_workspace;
    BlasPlan *blas_plans;
    void *widened_biases; // the root of tsearch's tree
    char *pinned;         // PINNED_BYTES, through which transfers go
    size_t pinned_used;   // since the last wait
    Faults *faults;
    Queue *queue;
    Pool *pool;
    TensorMemory *scratch[SCRATCH_COUNT];
    TensorMemory *weights, *released; // linked lists
    size_t released_bytes;
    BatchTables batch;
} Gpu;

// status.c. Each check returns false if the device is out of memory. After any other failure the device is of no more
// use to this process, so the process exits and the daemon replaces it.
bool runtime_succeeds(cudaError_t status, const char *call);
bool blas_succeeds(cublasStatus_t status, const char *call);
bool driver_succeeds(int status, const char *call);
const char *driver_reason(int status);
_Noreturn void gpu_fatal(const char *call, const char *reason);
#define CUDA(function, ...) runtime_succeeds(function(__VA_ARGS__), #function)
#define BLAS(function, ...) blas_succeeds(function(__VA_ARGS__), #function)
#define DRIVER(function, ...) driver_succeeds(function(__VA_ARGS__), #function)
// For a call whose lack of memory is fatal too.
#define MUST(succeeds) ((succeeds) ? (void)0 : gpu_fatal(#succeeds, "out of memory"))

// Sets the error for a failed allocation, and returns false.
bool gpu_out_of_memory(Error *error, int device, size_t wanted);

// memory.c
TensorMemory *gpu_allocate(Ops *ops, size_t size);
void gpu_release(Ops *ops, TensorMemory *memory);
TensorMemory *gpu_adopt(Ops *ops, const void *mapped, size_t size);
void gpu_upload(Ops *ops, Tensor tensor, const void *values);
void gpu_download(Ops *ops, Tensor tensor, void *values);
bool gpu_lend(Ops *ops, Tensor tensor, const char *ticket, const void *lender);
TensorMemory *gpu_borrow(Ops *ops, const char *ticket, size_t size);
void gpu_recall(Ops *ops, const void *lender);
void gpu_trim(Ops *ops);
void gpu_evict_weights(Ops *ops);
void gpu_free_released(Gpu *gpu); // only once everything queued has been launched
void gpu_free_weights(Gpu *gpu);

// These two upload a weight when it is first used, which may fail the operation.
View view_of(Gpu *gpu, Tensor tensor);
WeightView weight_view_of(Gpu *gpu, Tensor tensor);
// A weight's host mapping, as the CPU backend takes it. Absent for any other tensor.
Tensor gpu_as_mapped(Tensor tensor);
// A scratch matrix whose rows are padded to a multiple of VEC8. What the scratch held before is lost.
View gpu_scratch(Gpu *gpu, Scratch scratch, DType type, int rows, int cols);

// transfer.c. Neither launches the queue. An upload has read `values` when it returns, and seldom waits.
enum { PINNED_BYTES = 8 << 20 };
void transfer_to_device(Gpu *gpu, char *address, const void *values, size_t size);
void transfer_to_host(Gpu *gpu, void *values, View view);

// blas.c: out = inputs * weights^T + bias + residual, where the last two are optional.
typedef struct {
    View out, inputs, weights, residual; // each address and stride is a multiple of BLAS_ALIGNMENT
    const float *bias;                   // the start of an allocation
    bool has_algorithm;
    cublasLtMatmulAlgo_t algorithm;
} BlasCall;

enum { BLAS_ALIGNMENT = 16, BLAS_WORKSPACE_BYTES = 32 << 20 }; // the workspace is as NVIDIA advises for Hopper
// Fills in the call's algorithm, and returns false if cuBLAS knows none.
bool blas_plan(Gpu *gpu, BlasCall *call);
void blas_multiply(const Gpu *gpu, const BlasCall *call);

// queue.c. Nothing is queued once an operation has failed.
typedef struct {
    int x, y, threads;
} Grid;

Queue *queue_open(Gpu *gpu);
void queue_close(Gpu *gpu);
void queue_kernel(Gpu *gpu, void (*kernel)(void), const char *name, Grid grid, const void *arguments, size_t size);
// For a kernel that takes a group. It joins the last launch, if that is of the same kernel and ops_begin_group.
void queue_in_group(Gpu *gpu, void (*kernel)(void), const char *name, Grid grid, const void *arguments, size_t size);
void queue_blas(Gpu *gpu, BlasCall call);
void queue_launch(Gpu *gpu);
// Waits for all that has been launched, and collects the errors that the kernels have reported.
void queue_wait(Gpu *gpu);
// Launches the queue, and waits if any kernel may still be running.
void queue_drain(Gpu *gpu);

#define QUEUE_WITH(function, gpu, kernel, grid, ...)                                         \
    do {                                                                                     \
        __auto_type arguments = (__VA_ARGS__);                                               \
        void (*fitting)(const __typeof__(arguments) *) = kernel;                             \
        function(gpu, (void (*)(void))fitting, #kernel, grid, &arguments, sizeof arguments); \
    } while (0)
#define LAUNCH(...) QUEUE_WITH(queue_kernel, __VA_ARGS__)
#define LAUNCH_IN_GROUP(...) QUEUE_WITH(queue_in_group, __VA_ARGS__)

// Only the used part of a Gemm's `low_rank` goes to the device.
#define LAUNCH_GEMM(gpu, kernel, grid, gemm)                         \
    queue_kernel(gpu, (void (*)(void))(kernel), #kernel, grid, gemm, \
                 offsetof(Gemm, low_rank) + sizeof(LowRank) * (gemm)->runs)

// A grid for FOR_ELEMENTS, and a grid of `blocks` blocks that each share out `values` values.
Grid grid_of_elements(int rows, int cols);
Grid grid_of_blocks(int blocks, int values);

// Call this before an operation that may be long. If the host wants the work stopped, it sets the error and returns
// false.
bool gpu_should_continue(Gpu *gpu);

// ops/linear.c
void gpu_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue, const LowRankUpdates *updates);
void gpu_project(Ops *ops, Tensor x, const Projection *projections, int count, const LowRankUpdates *updates);
bool gpu_norm_linear(Ops *ops, Tensor out, Tensor x, const Norm *norm, const Linear *linear, Epilogue epilogue);
bool gpu_norm_project(Ops *ops, Tensor x, const Norm *norm, const Projection *projections, int count);
void gpu_quantise(Ops *ops, Tensor out, Tensor weight, int bits, ChannelScales scales);

// ops/large_gemm.c. `biases` has each product's.
void multiply_by_blas(Gpu *gpu, Gemm *gemm, const Tensor *biases, DType type);
void gpu_forget_biases(Gpu *gpu);
void gpu_conv(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options);

// ops/attention.c
void gpu_attention(Ops *ops, Tensor out, Tensor q, Tensor k, Tensor v, AttentionOptions options);
void gpu_paged_attention(Ops *ops, Tensor out, Tensor q, Tensor kv, const PagedSequence *sequences, int count,
                         PagedOptions options);
void gpu_forget_batch(Gpu *gpu);

// ops/operations.c has the other operations.
extern const Backend GPU_BACKEND;
void gpu_close(Ops *ops);
void gpu_duplicate(Gpu *gpu, View out, View x);
NormView norm_view_of(Gpu *gpu, const Norm *norm);
