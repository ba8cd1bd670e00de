// The operations that are a launch or two of our own kernels, and the backend's table of functions.
#include "workers/kernels/cuda/gpu.h"

#define GPU ((Gpu *)ops)
#define VIEW(tensor) view_of(GPU, tensor)

static Grid grid_for(Tensor tensor) {
    return grid_of_elements(tensor.rows, tensor.cols);
}

static void axpy(Ops *ops, Tensor out, Tensor a, Tensor b, float factor, Activation activation) {
    LAUNCH_IN_GROUP(GPU, kernel_axpy, grid_for(out),
                    (Axpy){VIEW(out), VIEW(a), weight_view_of(GPU, b), factor, activation});
}

void gpu_duplicate(Gpu *gpu, View out, View x) {
    size_t row_size = out.cols * dtype_size(out.type);
    int unit = ((uintptr_t)out.data | (uintptr_t)x.data | out.stride | x.stride | row_size) % 16 ? 1 : 16;
    out.cols = (int)(row_size / unit);
    LAUNCH_IN_GROUP(gpu, kernel_duplicate, grid_of_elements(out.rows, out.cols), (Copy){out, x, unit});
}

static void duplicate(Ops *ops, Tensor out, Tensor x) {
    gpu_duplicate(GPU, VIEW(out), VIEW(x));
}

static void transpose(Ops *ops, Tensor out, Tensor x) {
    LAUNCH(GPU, kernel_transpose, grid_for(out), (Copy){.out = VIEW(out), .x = VIEW(x)});
}

static void rope(Ops *ops, Tensor x, Tensor cos_sin, RopePairs pairs) {
    LAUNCH(GPU, kernel_rope, grid_of_elements(x.rows, x.cols / 2), (Rope){VIEW(x), VIEW(cos_sin), pairs});
}

static void gather(Ops *ops, Tensor out, Tensor table, Tensor indices) {
    LAUNCH_IN_GROUP(GPU, kernel_gather, grid_for(out),
                    (Lookup){VIEW(out), VIEW(indices), weight_view_of(GPU, table), GPU->faults});
}

static void scatter(Ops *ops, Tensor table, Tensor x, Tensor indices) {
    LAUNCH(GPU, kernel_scatter, grid_for(x), (Lookup){VIEW(x), VIEW(indices), weight_view_of(GPU, table), GPU->faults});
}

static void resample(Ops *ops, Tensor out, Tensor table, int side, int height, int width) {
    LAUNCH(GPU, kernel_resample, grid_for(out), (Resample){VIEW(out), VIEW(table), side, height, width});
}

static void unfold(Ops *ops, Tensor out, Tensor x, Taps taps) {
    LAUNCH(GPU, kernel_unfold, grid_for(out), (Unfold){VIEW(out), VIEW(x), taps});
}

static void filter_channels(Ops *ops, Tensor out, Tensor x, const Linear *filter) {
    LAUNCH(GPU, kernel_filter_channels, grid_for(out),
           (ChannelFilter){VIEW(out), VIEW(x), VIEW(filter->weight), VIEW(filter->bias)});
}

static void snake(Ops *ops, Tensor out, Tensor x, const Snake *snake) {
    LAUNCH(GPU, kernel_snake, grid_for(out),
           (ChannelFilter){VIEW(out), VIEW(x), VIEW(snake->alpha), VIEW(snake->beta)});
}

NormView norm_view_of(Gpu *gpu, const Norm *norm) {
    int heads = max_int(norm->heads, 1);
    return (NormView){view_of(gpu, norm->weight),
                      view_of(gpu, norm->bias),
                      heads,
                      heads / max_int(norm->weight.rows, 1),
                      norm->epsilon,
                      norm->rms,
                      norm->from_one};
}

static void norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, Modulation modulation) {
    NormView view = norm_view_of(GPU, norm);
    LAUNCH(GPU, kernel_norm, grid_of_blocks(x.rows * view.heads, x.cols / view.heads),
           (RowNorm){VIEW(out), VIEW(x), VIEW(modulation.shift), VIEW(modulation.scale), view});
}

static void group_norm(Ops *ops, Tensor out, Tensor x, const Norm *norm, int groups, Activation activation) {
    int runs = ceil_div(x.rows, MOMENT_ROWS);
    OWNED Tensor moments = tensor_new(ops, runs, 2 * x.cols), affine = tensor_new(ops, 2, x.cols);
    GroupNorm all = {.out = VIEW(out),
                     .x = VIEW(x),
                     .weight = VIEW(norm->weight),
                     .bias = VIEW(norm->bias),
                     .moments = (float *)VIEW(moments).data,
                     .affine = (float *)VIEW(affine).data,
                     .runs = runs,
                     .group_cols = x.cols / groups,
                     .epsilon = norm->epsilon,
                     .activation = activation};
    LAUNCH(GPU, kernel_group_norm_moments, grid_of_elements(runs, x.cols), all);
    LAUNCH(GPU, kernel_group_norm_affine, grid_of_blocks(groups, runs * all.group_cols), all);
    LAUNCH(GPU, kernel_group_norm_apply, grid_for(x), all);
}

static void normal(Ops *ops, Tensor out, uint64_t stream, Tensor positions) {
    LAUNCH(GPU, kernel_normal, grid_for(out), (Normal){VIEW(out), VIEW(positions), stream});
}

static void sample_gaussian(Ops *ops, Tensor out, Tensor moments, Tensor noise) {
    LAUNCH(GPU, kernel_sample_gaussian, grid_for(out), (Gaussian){VIEW(out), VIEW(moments), VIEW(noise)});
}

static void clip_norm(Ops *ops, Tensor x, Tensor reference, bool by_row, float min_scale) {
    int rows = by_row ? 1 : x.rows;
    LAUNCH(GPU, kernel_clip_norm, grid_of_blocks(x.rows / rows, rows * x.cols),
           (ClipNorm){VIEW(x), VIEW(reference), rows, min_scale});
}

static void denoise(Ops *ops, Tensor x, Tensor prediction, Tensor negative, Tensor noise, DenoiseStep step) {
    LAUNCH(GPU, kernel_denoise, grid_for(x), (Denoise){VIEW(x), VIEW(prediction), VIEW(negative), VIEW(noise), step});
    queue_launch(GPU); // end the command buffer here, so that every step has the same one
}

static void sample_token(Ops *ops, Tensor id, Tensor logits, Sampling sampling) {
    bool counts_tokens = sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
    OWNED Tensor weights = tensor_new(ops, 1, logits.cols), counts = tensor_new(ops, counts_tokens, logits.cols);
    Grid block = {1, 1, min_int(round_up(ceil_div(logits.cols, VEC8), WARP), SAMPLING_THREADS)};
    LAUNCH_IN_GROUP(GPU, kernel_sample_token, block,
                    (SampleToken){VIEW(id), VIEW(logits), VIEW(sampling.penalised), VIEW(sampling.generated),
                                  VIEW(sampling.mask), VIEW(sampling.probabilities), (float *)VIEW(weights).data,
                                  (float *)VIEW(counts).data, sampling.temperature, sampling.repetition_penalty,
                                  sampling.presence_penalty, sampling.frequency_penalty, sampling.top_p, sampling.min_p,
                                  sampling.top_k, sampling.uses_gumbel, sampling.stream, sampling.position});
}

static void nearest(Ops *ops, Tensor indices, Tensor x, Tensor table) {
    LAUNCH(GPU, kernel_nearest, grid_of_blocks(x.rows, table.rows), (Nearest){VIEW(indices), VIEW(x), VIEW(table)});
}

static void wait(Ops *ops) {
    queue_drain(GPU);
}

const Backend GPU_BACKEND = {
    .takes_bf16_inputs = true,
    .transforms_heads = true,
    .close = gpu_close,
    .trim = gpu_trim,
    .evict_weights = gpu_evict_weights,
    .wait = wait,
    .allocate = gpu_allocate,
    .release = gpu_release,
    .adopt = gpu_adopt,
    .upload = gpu_upload,
    .download = gpu_download,
    .lend = gpu_lend,
    .borrow = gpu_borrow,
    .recall = gpu_recall,
    .linear = gpu_linear,
    .project = gpu_project,
    .norm_linear = gpu_norm_linear,
    .norm_project = gpu_norm_project,
    .quantise = gpu_quantise,
    .conv = gpu_conv,
    .unfold = unfold,
    .filter_channels = filter_channels,
    .snake = snake,
    .norm = norm,
    .group_norm = group_norm,
    .attention = gpu_attention,
    .paged_attention = gpu_paged_attention,
    .transpose = transpose,
    .rope = rope,
    .duplicate = duplicate,
    .nearest = nearest,
    .axpy = axpy,
    .gather = gather,
    .scatter = scatter,
    .resample = resample,
    .normal = normal,
    .sample_gaussian = sample_gaussian,
    .clip_norm = clip_norm,
    .denoise = denoise,
    .sample_token = sample_token,
};
