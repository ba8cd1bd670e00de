// The kernels and their arguments. Each kernel reads its arguments from device memory, so that a captured graph can be
// replayed with other arguments (queue.c).
//
// A kernel whose argument is called `group` takes an array of them, and the grid's y says which is a block's own.
//
// The kernels are written in what C and CUDA C++ have in common, which lets the tests compile them for the CPU.
#pragma once

#include "workers/kernels/ops.h"

#ifdef __CUDACC__
#define KERNEL extern "C" __global__ void
#else
#define KERNEL void
#endif

enum {
    WARP = 32,
    MAX_BLOCK_THREADS = 1024, // a block is always whole warps
    VEC8 = 8,                 // values in one vectorised load: 16 bytes of bf16
};

// A tensor as a kernel sees it. NULL data means "absent", and a stride of 0 broadcasts one row.
typedef struct {
    char *data;
    size_t stride;
    int rows, cols;
    DType type;
} View;

// A view of a weight that may be quantised.
typedef struct {
    View values; // for quantised blocks, from the start of a block
    PackingMode mode;
    int bits, group;
    View scales, biases;
    int skipped; // rows of the first block that come before the view
} WeightView;

// The errors that kernels report, in memory that the host reads too.
typedef struct {
    int has_bad_index;
    int index, table_rows;
} Faults;

// elementwise.cu. These are grid-stride loops, so any grid will do.

typedef struct {
    View out, a;
    WeightView b;
    float factor;
    Activation activation;
} Axpy;
KERNEL kernel_axpy(const Axpy *group);

typedef struct {
    View out, x;
    int unit; // bytes to a column
} Copy;
KERNEL kernel_duplicate(const Copy *group);
KERNEL kernel_transpose(const Copy *copy);

typedef struct {
    View x, cos_sin;
    RopePairs pairs;
} Rope;
KERNEL kernel_rope(const Rope *rope);

typedef struct {
    View rows, indices;
    WeightView table;
    Faults *faults;
} Lookup;
KERNEL kernel_gather(const Lookup *group);
KERNEL kernel_scatter(const Lookup *lookup);

typedef struct {
    View out, table;
    int side, height, width;
} Resample;
KERNEL kernel_resample(const Resample *resample);

typedef struct {
    View out, x;
    Taps taps;
} Unfold;
KERNEL kernel_unfold(const Unfold *unfold);

typedef struct {
    View out, x, weight, bias; // for Snake, `weight` and `bias` are alpha and beta
} ChannelFilter;
KERNEL kernel_filter_channels(const ChannelFilter *filter);
KERNEL kernel_snake(const ChannelFilter *filter);

// norms.cu

typedef struct {
    View weight, bias;
    int heads, heads_per_group;
    float epsilon;
    bool rms, from_one;
} NormView;

typedef struct {
    View out, x, shift, scale;
    NormView norm;
} RowNorm;
KERNEL kernel_norm(const RowNorm *norm); // a block for each head of each row

enum { MOMENT_ROWS = 256 };

typedef struct {
    View out, x, weight, bias;
    float *moments; // [runs of MOMENT_ROWS][means, squared deviations][cols]
    float *affine;  // [scales, shifts][cols]
    int runs, group_cols;
    float epsilon;
    Activation activation;
} GroupNorm;
KERNEL kernel_group_norm_moments(const GroupNorm *norm);
KERNEL kernel_group_norm_affine(const GroupNorm *norm); // a block for each group
KERNEL kernel_group_norm_apply(const GroupNorm *norm);

// diffusion.cu

typedef struct {
    View out, positions;
    uint64_t stream;
} Normal;
KERNEL kernel_normal(const Normal *normal);

typedef struct {
    View out, moments, noise;
} Gaussian;
KERNEL kernel_sample_gaussian(const Gaussian *gaussian);

typedef struct {
    View x, reference;
    int rows; // that each block takes
    float min_scale;
} ClipNorm;
KERNEL kernel_clip_norm(const ClipNorm *clip);

typedef struct {
    View x, prediction, negative, noise;
    DenoiseStep step;
} Denoise;
KERNEL kernel_denoise(const Denoise *denoise);

// sampling.cu

enum { SAMPLING_THREADS = 512 }; // at most

typedef struct {
    View id, logits, penalised, generated, mask, probabilities;
    float *weights, *counts; // scratch, each as long as the logits
    float temperature, repetition_penalty, presence_penalty, frequency_penalty, top_p, min_p;
    int top_k;
    bool uses_gumbel;
    uint64_t stream;
    int position;
} SampleToken;
KERNEL kernel_sample_token(const SampleToken *group); // one block for each

typedef struct {
    View indices, x, table;
} Nearest;
KERNEL kernel_nearest(const Nearest *nearest); // a block for each row

// staging.cu. These fill `out` for cuBLAS: F32 or BF16, with rows padded to a multiple of VEC8.

typedef struct {
    View out;
    WeightView from; // quantised blocks are staged as their integers, unscaled
} Staging;
KERNEL kernel_stage(const Staging *staging);
KERNEL kernel_stage_filter(const Staging *staging); // [outputs, inputs, 9] as [outputs, 9, padded inputs]

typedef struct {
    View out, x;
    int height, width, first_pixel;
    ConvMode mode;
} Patches;
KERNEL kernel_stage_patches(const Patches *patches);

// gemm.cu and gemv.cu

// For a run of rows: x * up is added to their sums. It has no `up` if they have no LoRA.
typedef struct {
    View x, up;
    int first_row, end_row;
} LowRank;

// One of the linear layers that share an input.
typedef struct {
    View out, bias;
    WeightView weight;
    int first_run; // in `low_rank`
} Product;

// An RMSNorm that is applied to the inputs as they are loaded, but for its division, which is applied to the sums.
typedef struct {
    View weight; // absent if there is no norm
    float epsilon;
} InputNorm;

typedef struct {
    View x, scale, residual;
    InputNorm norm;
    Product products[MAX_PROJECTIONS];
    int count;
    bool is_gated; // there is one output, and the second product is its gate
    Activation activation;
    float *row_scales; // with quantised blocks: the scale of each quantised row of inputs

    // For kernel_epilogue: one product's sums, and then its gate's, for the rows from `first_row` on.
    View sums, gate_sums;
    int product, first_row;

    int runs; // no more of `low_rank` goes to the device
    LowRank low_rank[MAX_PROJECTIONS * MAX_ADAPTED_RUNS];
} Gemm;

// In the next four kernels the grid's x counts blocks of outputs, product after product.

// These two multiply in bf16, on tensor cores. A block takes so many rows of weights, half of them the gate's if there
// is one. Only the first applies a norm.
enum { GEMM_WARPS = 8, NARROW_ROWS = 8, NARROW_WEIGHT_ROWS = 16, WIDE_ROWS = 64, WIDE_WEIGHT_ROWS = 32 };
KERNEL kernel_gemm_narrow(const Gemm *gemm);
KERNEL kernel_gemm_wide(const Gemm *gemm);

// The grid's y counts groups of GEMV_ROWS rows. In kernel_gemv a warp computes an output, in f32. In
// kernel_gemv_quantised a thread block computes QUANT_BLOCK_ROWS outputs, and `x` is words.
enum { GEMV_ROWS = 4, GEMV_WARPS = 4, DEPTH_SLICES = 16 };
KERNEL kernel_gemv(const Gemm *gemm);
KERNEL kernel_gemv_quantised(const Gemm *gemm);

KERNEL kernel_epilogue(const Gemm *gemm); // any grid will do

typedef struct {
    View x;
    InputNorm norm;
    View integers, words; // the rotated and rounded inputs, as floats and packed as in quant_blocks.h
    float *row_scales;
} QuantiseInputs;
KERNEL kernel_quantise_inputs(const QuantiseInputs *arguments); // a block for each row

// attention.cu

enum { TILE_WARPS = 8, TILE_QUERIES = 16 * TILE_WARPS, TILE_CHANNELS = 128, F32_ATTENTION_THREADS = 128 };

// The keys or the values of a sequence.
typedef struct {
    View rows;          // head 0, as [keys, head size]; it has no data if there are pages
    size_t head_stride; // bytes
    char *const *pages; // optional: the page table
    size_t page_offset; // bytes from the start of a page to head 0
} KvHeads;

// One sequence of a paged batch, on the device.
typedef struct {
    int first_page;             // in the batch's page tables, which lie end to end
    int cached, keys, queries;  // as in PagedSequence
    int first_key, first_query; // its rows in the batch
    int first_block, end_block; // its part of the attention grid's x
    int causal;
    int is_decoding; // kernel_decode_attention does all its work, and the other kernels none
} BatchSequence;

typedef struct {
    View out, q, bias;
    KvHeads keys, values;
    const BatchSequence *sequences; // NULL for one sequence without pages
    int kv_heads, group;            // GQA: `group` query heads for each KV head
    bool causal;
    int window;
    float scale;
} Attention;
// The grid's x counts TILE_QUERIES among a KV head's queries, sequence after sequence. Its y counts KV heads times
// slices of TILE_CHANNELS.
KERNEL kernel_attention_bf16(const Attention *attention);
KERNEL kernel_attention_f32(const Attention *attention); // a block for each head of each token

// paged_attention.cu

typedef struct {
    NormView norm; // it has no heads if there is none
    View cos_sin;
    RopePairs pairs;
} HeadTransformView;

typedef struct {
    Attention attention;
    View kv;
    HeadTransformView of_queries, of_keys;

    // Only where kernel_decode_attention splits the keys.
    View partials;      // [sequences * KV heads * max_queries * splits, head size + 1]
    int max_queries;    // of a sequence, for one KV head
    unsigned *arrivals; // for each KV head of each sequence; zero between launches
} PagedAttention;

// Transforms the queries in place, and stores the keys and values. A warp takes a head, and any grid will do.
KERNEL kernel_prepare_heads(const PagedAttention *paged);

// The grid's x counts KV heads, sequence after sequence, and its y the splits of their keys.
enum { DECODE_THREADS = 128, MAX_DECODE_HEAD_SIZE = 128, MAX_DECODE_QUERIES = 16, MAX_SPLITS = WARP };
KERNEL kernel_decode_attention(const PagedAttention *paged);
