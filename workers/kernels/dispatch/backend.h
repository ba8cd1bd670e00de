// What a backend implements, and how it registers itself. Nothing outside a backend's folder names it.
//
// The Makefile includes each folder's NAME.mk, which says what to build. The backend that runs on the host is linked
// into the worker and defines HOST_MODULE. The GPU backend is a shared library, so that the programs start where its
// vendor's libraries are missing. It exports GPU_MODULE, and gives its name in GPU_PLATFORM (proto/job/device.h). A
// build has one backend of each kind.
//
// operations.c has checked the shapes before it calls an operation, and calls none after a failure or for no work.
#pragma once

#include "workers/kernels/ops.h"

#define BAD_INDEX "row %d is outside a table of %d"

// For some rows of a linear layer: x * up is added to their sums, before the bias. Without `up`, nothing is.
typedef struct {
    int rows;
    Tensor x;  // F32 [rows, rank]
    Tensor up; // BF16 or F32 [rank, outputs]
} LowRankUpdate;

// For all of a layer's rows, in order.
typedef struct {
    int count;
    LowRankUpdate runs[MAX_ADAPTED_RUNS];
} LowRankUpdates;

typedef struct {
    bool takes_bf16_inputs; // see ops_gemm_input_type
    bool transforms_heads;  // `paged_attention` applies its options' transforms; otherwise it is given none

    void (*close)(Ops *ops);
    void (*trim)(Ops *ops);
    void (*evict_weights)(Ops *ops); // optional
    void (*wait)(Ops *ops);          // optional: blocks until the work so far is done, and its failures are known
    double (*peak_gflops)(Ops *ops, bool int8, double seconds);         // optional
    double (*peak_bandwidth)(Ops *ops, const void *bytes, size_t size); // optional

    TensorMemory *(*allocate)(Ops *ops, size_t size); // NULL when memory is short
    void (*release)(Ops *ops, TensorMemory *memory);
    TensorMemory *(*adopt)(Ops *ops, const void *mapped, size_t size); // a weight; lasts until close
    void (*upload)(Ops *ops, Tensor tensor, const void *values);
    void (*download)(Ops *ops, Tensor tensor, void *values);
    // Optional, all three or none. For an unknown ticket, `borrow` returns NULL and sets no error.
    bool (*lend)(Ops *ops, Tensor tensor, const char *ticket, const void *lender);
    TensorMemory *(*borrow)(Ops *ops, const char *ticket, size_t size);
    void (*recall)(Ops *ops, const void *lender);

    // `updates` is NULL, or has those of the layer and then of its gate, or those of each projection.
    void (*linear)(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue,
                   const LowRankUpdates *updates);
    void (*project)(Ops *ops, Tensor x, const Projection *projections, int count, const LowRankUpdates *updates);
    // Optional: the same with a norm of `x` first. They may decline, by doing nothing and returning false.
    bool (*norm_linear)(Ops *ops, Tensor out, Tensor x, const Norm *norm, const Linear *linear, Epilogue epilogue);
    bool (*norm_project)(Ops *ops, Tensor x, const Norm *norm, const Projection *projections, int count);
    void (*quantise)(Ops *ops, Tensor out, Tensor weight, int bits, ChannelScales scales);
    void (*conv)(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options);
    void (*unfold)(Ops *ops, Tensor out, Tensor x, Taps taps);
    void (*filter_channels)(Ops *ops, Tensor out, Tensor x, const Linear *filter);
    void (*snake)(Ops *ops, Tensor out, Tensor x, const Snake *snake);
    void (*norm)(Ops *ops, Tensor out, Tensor x, const Norm *norm, Modulation modulation);
    void (*group_norm)(Ops *ops, Tensor out, Tensor x, const Norm *norm, int groups, Activation activation);
    void (*attention)(Ops *ops, Tensor out, Tensor q, Tensor k, Tensor v, AttentionOptions options);
    void (*paged_attention)(Ops *ops, Tensor out, Tensor q, Tensor kv, const PagedSequence *sequences, int count,
                            PagedOptions options);
    void (*transpose)(Ops *ops, Tensor out, Tensor x);
    void (*rope)(Ops *ops, Tensor x, Tensor cos_sin, RopePairs pairs);
    void (*duplicate)(Ops *ops, Tensor out, Tensor x);
    // out = activation(a + factor * b), where `a` may be absent.
    void (*axpy)(Ops *ops, Tensor out, Tensor a, Tensor b, float factor, Activation activation);
    void (*gather)(Ops *ops, Tensor out, Tensor table, Tensor indices);
    void (*scatter)(Ops *ops, Tensor table, Tensor x, Tensor indices);
    void (*nearest)(Ops *ops, Tensor indices, Tensor x, Tensor table);
    void (*resample)(Ops *ops, Tensor out, Tensor table, int side, int height, int width);
    void (*normal)(Ops *ops, Tensor out, uint64_t stream, Tensor positions);
    void (*sample_gaussian)(Ops *ops, Tensor out, Tensor moments, Tensor noise);
    void (*clip_norm)(Ops *ops, Tensor x, Tensor reference, bool by_row, float min_scale);
    void (*denoise)(Ops *ops, Tensor x, Tensor prediction, Tensor negative, Tensor noise, DenoiseStep step);
    void (*sample_token)(Ops *ops, Tensor id, Tensor logits, Sampling sampling);
} Backend;

// The first member of a backend's own state.
struct Ops {
    const Backend *backend;
    OpsHost host;
    Precision precision;
    bool keeps_f32, prefers_gemv, is_prefill, is_on_gpu;
    const Adapter *adapter;
    const BatchAdapters *batch_adapters; // takes its place while it is set
    uint64_t groups;                     // how many have begun
    bool is_in_group;
    Error error;
    double flops;
};

typedef struct {
    const char *(*kernel_set)(int index); // as ops_kernel_set
    Ops *(*open)(const char *kernel_set, Precision precision, Error *error);
} HostModule;

extern const HostModule HOST_MODULE;

typedef struct {
    const char *release; // must be the worker's, whose structures and functions the module uses
    bool (*check_device)(int device, Error *error);
    GpuInfo (*info)(void);
    Ops *(*open)(int device, Error *error);
} GpuModule;
