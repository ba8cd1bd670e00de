// The operation interface: all that model code asks of a machine. Random numbers, the diffusion sampler's update and
// token sampling are operations too, so that a backend can keep a whole step on its device.
//
//     Ops *ops = ops_open(ops_kernel_set(0), PRECISION_BF16, host, error);
//     OWNED Tensor y = tensor_new(ops, x.rows, layer.weight.rows);
//     op_linear(ops, y, x, &layer, (Epilogue){.activation = ACTIVATION_GELU});
//     if (!ops_finish(ops, error)) return false;
//
// Errors are sticky. After memory has run out, or the host has asked to stop, every later call does nothing. So a
// forward pass reads straight through, and its caller checks once. A shape that does not fit is a bug, and aborts.
//
// Activations and outputs are F32, but see ops_gemm_input_type. Weights may be of any float type, and so may other
// inputs where a contract says so. The weights of op_linear, op_gather and op_copy may also be quantised (tensor.h).
//
// Results are batch-invariant: on one kernel set and precision, the bytes of an output row depend on that row's inputs
// alone, and not on the other rows or the number of threads. That is what makes a seed name one result. The Makefile
// therefore forbids the compiler to fuse multiplications and additions on its own. GEMMs through OpenBLAS, at
// PRECISION_F32, are exempt, and so are GEMMs and attention on a GPU.
//
// A fused operation is defined as a sequence of plain ones, which is what runs on a backend without a kernel for it.
#pragma once

#include "proto/job/precision.h"
#include "proto/util/error.h"
#include "workers/kernels/adapter.h"
#include "workers/kernels/quant_blocks.h"

// Callbacks through which the process governs its operations. They are called often, on the operations' calling thread.
typedef struct {
    void *context;
    int (*threads)(void *context);      // how many threads may be used now
    bool (*should_stop)(void *context); // optional; true abandons the work, even inside an operation
    // Optional, and only on the CPU: called before each GEMM, convolution and attention. The host may run other work to
    // its end, even with the same Ops, and must leave them without an error.
    void (*yield)(void *context);
} OpsHost;

// The names of the kernel sets that this machine's CPU can run, best first; NULL past the last.
const char *ops_kernel_set(int index);

// Gives this process a device (proto/job/device.h). For a GPU it loads the backend's module and checks the card.
bool ops_select_device(int device, Error *error);

typedef struct {
    size_t memory;             // the card's, or 0 if no GPU is selected
    double context_bytes;      // what this process takes of it before it holds any tensor
    bool is_exclusive;         // only one process can use the card at a time
    const char *sharing_error; // why processes cannot share its memory, or NULL; this may be found out late
} GpuInfo;

GpuInfo ops_gpu_info(void);

// Opens one of the CPU's kernel sets, or GPU_KERNELS: the selected GPU, or without one the CPU's best set.
Ops *ops_open(const char *kernel_set, Precision precision, OpsHost host, Error *error);
void ops_close(Ops **ops);

bool ops_is_on_gpu(const Ops *ops);

// Gives working memory back to the system.
void ops_trim(Ops *ops);
// Frees a GPU's copies of the weights. Each is uploaded again when it is next used.
void ops_evict_weights(Ops *ops);

bool ops_failed(const Ops *ops);

// Host memory for an upload or a download, zeroed, which the caller frees. NULL means that `ops` has failed.
void *ops_host_alloc(Ops *ops, size_t count, size_t size);

// Waits for the work so far, since a GPU may report a failure late. Returns false if the work has failed.
bool ops_wait(Ops *ops);

// As ops_wait, but moves the sticky error, if any, to `error`, and makes `ops` usable again.
bool ops_finish(Ops *ops, Error *error);

// While this is set, GEMMs run in f32, still on our own kernels, and the KV cache is F32. It is for a part of a model
// that upstream keeps in f32 at every precision.
void ops_keep_f32(Ops *ops, bool keeps);

// While this is set, linear layers may use a GEMV kernel that is faster for decode and slower for prefill. That kernel
// sums in another order, so a caller must not set this by the size of its batch.
void ops_prefer_gemv(Ops *ops, bool prefers);

// While this is set, a GPU does without its fused kernels and its attention for decode, which round otherwise than
// those for prefill. So a short prompt has the same bytes, however few of its rows the prefix cache leaves to compute.
void ops_set_prefill(Ops *ops, bool is_prefill);

// The type of the KV cache: BF16, or F32 at PRECISION_F32 and under ops_keep_f32.
DType ops_cache_type(const Ops *ops);

// The best type for a tensor that only linear layers will read: BF16 if they would round it to that anyway and can take
// it as it is, and otherwise F32. Linear layers, op_norm, attention, op_gather and the elementwise operations can write
// it.
DType ops_gemm_input_type(const Ops *ops);

// The operations between these calls must be independent: none may write what another reads or writes. A GPU runs
// consecutive look-ups, copies, elementwise operations or samplings as one launch. Groups do not nest.
void ops_begin_group(Ops *ops);
void ops_end_group(Ops *ops);

// The FLOP done so far in GEMMs, attention and convolutions.
double ops_flops(const Ops *ops);

// The two limits of the roofline, or 0 where the backend cannot measure them. On a shared machine they drift, so
// measure them beside what they judge. The first is GFLOP/s of independent multiply-adds on registers, for about
// `seconds`. The second is GB/s of reading `size` bytes, which must be a multiple of 1 MB and far more than the caches
// hold.
double ops_peak_gflops(Ops *ops, bool int8, double seconds);
double ops_peak_bandwidth(Ops *ops, const void *bytes, size_t size);

typedef enum { ACTIVATION_NONE, ACTIVATION_SILU, ACTIVATION_GELU, ACTIVATION_TANH_GELU, ACTIVATION_ELU } Activation;

typedef struct {
    Tensor weight; // [outputs, inputs]
    Tensor bias;   // [1, outputs], or absent
} Linear;

// What is fused into a GEMM before its result is stored. Every member is optional.
typedef struct {
    Activation activation;
    const Linear *gate; // a GLU, such as SwiGLU: y = activation(gate(x)) * linear(x), not activation(linear(x))
    Tensor scale;       // then y *= scale (LayerScale, or adaLN's gate); F32, and a single row is broadcast
    Tensor residual;    // then y += residual, which may be `out` itself
} Epilogue;

// A linear layer: out = epilogue(x * weight^T + bias), for x of [rows, inputs]. `out` may not overlap `x`.
void op_linear(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue);

typedef struct {
    Tensor out;
    const Linear *linear;
} Projection;

enum { MAX_PROJECTIONS = 3 };

// Several linear layers on one input, such as Q, K and V. The bytes are op_linear's, but `x` is converted only once and
// the GEMMs may share one round of tasks.
void op_project(Ops *ops, Tensor x, const Projection *projections, int count);

// In the host's memory. Either may be NULL.
typedef struct {
    const float *inputs, *outputs;
} ChannelScales;

// Quantises a weight, which may be MLX's, to 8 or 4 bits (quant_blocks.h), as weight[i, j] * inputs[j] / outputs[i].
// `out` is U8, with one row of quant_block_bytes for each block of 16 rows.
void op_quantise(Ops *ops, Tensor out, Tensor weight, int bits, ChannelScales scales);

typedef struct {
    Tensor weight, bias; // [1, channels]; either may be absent
    float epsilon;
    bool rms; // RMSNorm, and not LayerNorm
    // QK-norm: if set, a row is this many heads, each normalised on its own. Weight and bias then have a head's width,
    // and one row for each equal group of heads.
    int heads;
    bool from_one; // multiply by 1 + weight, as Gemma does
} Norm;

typedef struct {
    Tensor shift, scale; // adaLN's, shaped like x; both or neither
} Modulation;

// LayerNorm or RMSNorm of each row, with optional adaLN: out = norm(x) * (1 + scale) + shift. `out` may be `x`.
void op_norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, Modulation modulation);

typedef struct {
    const Norm *norm;
    Tensor scratch; // shaped like x, and best of ops_gemm_input_type; what it holds afterwards is undefined
} PreNorm;

// Fused: op_norm of `x` into the scratch, and then op_linear or op_project of that.
void op_norm_linear(Ops *ops, Tensor out, Tensor x, PreNorm pre_norm, const Linear *linear, Epilogue epilogue);
void op_norm_project(Ops *ops, Tensor x, PreNorm pre_norm, const Projection *projections, int count);

// GroupNorm of one image, [pixels, channels], and then the activation. `out` may be `x`.
void op_group_norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, int groups, Activation activation);

typedef enum {
    CONV_SAME,   // zero padding of 1 all round
    CONV_HALVE,  // downsampling: stride 2, with one zero row below and one zero column on the right; the sides must be
                 // even
    CONV_DOUBLE, // upsampling: nearest-neighbour by 2, then as CONV_SAME
} ConvMode;

typedef struct {
    int height, width; // of the input
    ConvMode mode;
    // The rest is optional, and only for CONV_SAME.
    Tensor residual;  // added to the result; may be `out` itself
    const Norm *norm; // a fused GroupNorm and SiLU of the input
    int groups;
} ConvOptions;

// A 3 x 3 Conv2d of an image, [height * width, inputs]. The weight is [outputs, inputs * 3 * 3], as PyTorch stores it.
// `out` may not overlap `x`.
void op_conv(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options);

typedef struct {
    int count, dilation, stride;
} Taps;

// The im2col of a Conv1d over time, without padding: out[t, i * count + j] = x[t * stride + j * dilation, i].
void op_unfold(Ops *ops, Tensor out, Tensor x, Taps taps);

// A depthwise Conv1d, without padding: out[t, i] = bias[i] + the sum over j of weight[i, j] * x[t + j, i].
void op_filter_channels(Ops *ops, Tensor out, Tensor x, const Linear *filter);

typedef struct {
    Tensor alpha, beta; // [1, channels]
} Snake;

// The SnakeBeta activation: out = x + sin(x * exp(alpha))^2 / (exp(beta) + 1e-9). `out` may be `x`.
void op_snake(Ops *ops, Tensor out, Tensor x, const Snake *snake);

typedef struct {
    int head_size; // GQA: query head h uses KV head h / (heads / kv_heads)
    bool causal;   // the queries belong to the last keys' tokens, and none sees a later token
    float scale;   // of the scores; 0 means 1 / sqrt(head_size)
    Tensor bias;   // optional, added to the scaled scores, as in T5: [queries, keys * heads]
} AttentionOptions;

// Scaled dot-product attention without a cache: out = softmax(scale * q * k^T + bias) * v, head by head. q and `out`
// are [queries, heads * head_size], and k and v are [keys, kv_heads * head_size]. `out` may not overlap the others.
void op_attention(Ops *ops, Tensor out, Tensor q, Tensor k, Tensor v, AttentionOptions options);

typedef enum { ROPE_HALVES /* channels j and j + size / 2 */, ROPE_INTERLEAVED /* 2j and 2j + 1 */ } RopePairs;

// RoPE, in place, on every head of x. A row of `cos_sin` is that token's head_size / 2 cosines and then their sines.
void op_rope(Ops *ops, Tensor x, Tensor cos_sin, RopePairs pairs);

// What is done to queries or keys before attention. Both parts are optional.
typedef struct {
    const Norm *norm; // QK-norm
    Tensor cos_sin;   // then RoPE
    RopePairs pairs;
} HeadTransform;

// op_norm and op_rope, in place.
void op_transform_heads(Ops *ops, Tensor x, HeadTransform transform);

// A page of a KV cache holds this many tokens of every layer. It is a contiguous tensor of ops_cache_type, [layers * 2
// * kv_heads, KV_PAGE_TOKENS * head_size]: for each layer, a row for each key head and then for each value head. Slots
// that hold no token may be uninitialised, and never affect a result.
enum { KV_PAGE_TOKENS = 64 };

// One sequence of a batch.
typedef struct {
    const Tensor *pages; // the page table, with room for cached + keys tokens
    int cached;          // how many tokens the pages hold already
    int keys;            // its rows of `kv`, which are stored after the cached tokens
    int queries;         // its rows of `q` and `out`, which may be none
    bool causal;         // the queries belong to the last tokens, and none sees a later token
} PagedSequence;

typedef struct {
    int layer, head_size;
    float scale; // of the scores; 0 means 1 / sqrt(head_size)
    int window;  // sliding window: if set, attention is causal, and a query sees this many tokens, itself included
    // Fused: op_transform_heads comes first. What `q` or the keys of `kv` hold afterwards is then undefined.
    HeadTransform queries, keys;
} PagedOptions;

// One layer's attention for a whole batch, prefill and decode alike. It appends each sequence's new keys and values to
// its pages, and then attends to all that those pages hold, with GQA as in op_attention.
//
// The sequences' rows are stacked in `out`, `q` and `kv`. A row of `kv` is a token's keys and then its values.
// Sequences may share pages that none of them writes to, and a value that is not finite stays within its own sequence.
// `sequences` and the page tables must outlast the host's `yield`.
void op_paged_attention(Ops *ops, Tensor out, Tensor q, Tensor kv, const PagedSequence *sequences, int count,
                        PagedOptions options);

// Copies between tensors of the same shape and type, which may be any type.
void op_duplicate(Ops *ops, Tensor out, Tensor x);

// out = x^T, where `out` is F32 or BF16 and may not overlap `x`.
void op_transpose(Ops *ops, Tensor out, Tensor x);

// Elementwise: out = x, factor * x, activation(a + b) and a + factor * b. `x` and `b` may be of any float type, and a
// single row of either is broadcast. `out` may be `a` or `x`.
void op_copy(Ops *ops, Tensor out, Tensor x);
void op_scale(Ops *ops, Tensor out, Tensor x, float factor);
void op_add(Ops *ops, Tensor out, Tensor a, Tensor b, Activation activation);
void op_axpy(Ops *ops, Tensor out, Tensor a, Tensor b, float factor);

// An embedding look-up, out[i] = table[indices[i]], from a table of any float type; and its inverse, table[indices[i]]
// = x[i]. An index outside the table is an error and not a bug, since indices come from other processes.
void op_gather(Ops *ops, Tensor out, Tensor table, Tensor indices);
void op_scatter(Ops *ops, Tensor table, Tensor x, Tensor indices);

// Vector quantisation: indices[i] = the row of the codebook `table` that is nearest to x[i] in L2, or the first of
// several. It runs in f32 at every precision, because near-ties are common.
void op_nearest(Ops *ops, Tensor indices, Tensor x, Tensor table);

// Bilinear interpolation of position embeddings, without antialiasing: from a side x side table of any float type to
// height x width.
void op_resample(Ops *ops, Tensor out, Tensor table, int side, int height, int width);

// Gaussian noise: out[i, j] = random_normal(stream, positions[i], j), from random.h.
void op_normal(Ops *ops, Tensor out, uint64_t stream, Tensor positions);

// A VAE's reparameterisation: out = mean + exp(log variance / 2) * noise. A row of `moments` is the means and then the
// log variances.
void op_sample_gaussian(Ops *ops, Tensor out, Tensor moments, Tensor noise);

// CFG renormalisation, in place: x *= clamp(|reference| / |x|, min_scale, 1), with L2 norms of each row or of the
// whole.
void op_clip_norm(Ops *ops, Tensor x, Tensor reference, bool by_row, float min_scale);

typedef struct {
    float a, b;                   // x = a * x - b * epsilon
    float log_beta, log_beta_low; // the bounds between which v interpolates the log variance
    float guidance, temperature;
} DenoiseStep;

// One DDPM step with learned variance, in place. A row of `prediction` is epsilon and then v. If `negative` is present,
// CFG first overwrites that epsilon with negative + guidance * (epsilon - negative). An absent `noise` adds none.
void op_denoise(Ops *ops, Tensor x, Tensor prediction, Tensor negative, Tensor noise, DenoiseStep step);

typedef struct {
    float temperature; // 0 is greedy
    float repetition_penalty;
    Tensor penalised; // optional: the I32 ids that the repetition penalty applies to, once each
    uint64_t stream;
    int position;
    // The rest is optional. Top-k and top-p both keep ties, and top-p applies to what top-k leaves.
    int top_k;
    float top_p; // a token stays if the likelier tokens' probabilities sum to no more than this
    Tensor mask; // added to the logits: 0 for a token that is allowed, and -infinity for the others
    // The Gumbel-max trick, with a random number for each token, in place of inverting the CDF with one. The
    // distribution is the same, but a small change in the logits seldom changes the token.
    bool uses_gumbel;
    Tensor probabilities; // receives the distribution that is sampled from
    float min_p;          // a token stays if its probability is at least this share of the likeliest one's
    // After the repetition penalty, a token that these I32 ids hold n > 0 times loses presence + n * frequency.
    Tensor generated;
    float presence_penalty, frequency_penalty;
} Sampling;

enum { NO_TOKEN = -1 };

// Samples a token from one row of logits into `id`, I32 [1, 1]. If a logit is not finite, the result is NO_TOKEN. That
// is not an error of `ops`, which would stop the batch's other sequences too.
void op_sample_token(Ops *ops, Tensor id, Tensor logits, Sampling sampling);
