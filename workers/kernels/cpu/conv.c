// 3 x 3 convolutions as products. Each task gathers the patches of one band of pixels, so no whole im2col buffer
// exists.
//
// Doubling and then convolving reads only 2 x 2 distinct pixels for each output. So that mode is four 2 x 2
// convolutions on the small map, one for each phase (the parity of the output's row and column), with the taps summed
// beforehand.
//
// An input that is to be normalised first goes a slab of bands at a time, so no whole normalised map exists either.
#include <string.h>

#include "workers/kernels/cpu/product.h"

enum { BAND_PIXELS = 384, SLAB_BANDS_PER_THREAD = 16 };

typedef struct {
    const Cpu *cpu;
    ConvOptions options;
    Matrix stored; // [outputs, inputs, 3, 3]
    Matrix bias;
    Floats x, out;
    int x_start;    // the pixel in the first row of `x`
    int first_band; // of the tasks in progress
    int inputs, outputs;
    int taps;          // along one side
    int phases;        // 4 when doubling, else 1
    int depth;         // taps * taps * inputs
    float *filters;    // [phases, outputs, taps, taps, inputs]
    int width, pixels; // of one phase's output
    int band_pixels;
    size_t patch_words; // between patches
    size_t patches_bytes, results_bytes;
} Conv;

// Which of a phase's taps the stored tap 0, 1 or 2 lands on.
static int tap_of(const Conv *conv, int stored_tap, int parity) {
    return conv->phases == 1 ? stored_tap : (stored_tap + 1 - parity) / 2;
}

static void arrange_filter(const void *context, int output, int thread) {
    const Conv *conv = context;
    float *stored = cpu_thread_scratch(conv->cpu, thread);
    cpu_widen_row(conv->cpu, stored, conv->stored, output, conv->stored.cols, 0);
    for (int phase = 0; phase < conv->phases; phase++) {
        float *filter = conv->filters + ((size_t)phase * conv->outputs + output) * conv->depth;
        memset(filter, 0, (size_t)conv->depth * sizeof(float));
        for (int tap = 0; tap < 9; tap++) {
            int place = tap_of(conv, tap / 3, phase / 2) * conv->taps + tap_of(conv, tap % 3, phase % 2);
            for (int input = 0; input < conv->inputs; input++)
                filter[place * conv->inputs + input] += stored[9 * input + tap];
        }
    }
}

static void gather_patch(const Conv *conv, Word *words, int pixel, int phase) {
    bool halves = conv->options.mode == CONV_HALVE;
    int row = pixel / conv->width, col = pixel % conv->width;
    int top = halves ? 2 * row : row - 1 + phase / 2, left = halves ? 2 * col : col - 1 + phase % 2;
    size_t size = (size_t)conv->inputs * sizeof(float);
    float *patch = (float *)words;
    for (int y = top; y < top + conv->taps; y++)
        for (int x = left; x < left + conv->taps; x++, patch += conv->inputs) {
            bool inside = y >= 0 && y < conv->options.height && x >= 0 && x < conv->options.width;
            if (inside)
                memcpy(patch, floats_row(conv->x, y * conv->options.width + x - conv->x_start), size);
            else
                memset(patch, 0, size);
        }
    if (product_converts(conv->cpu)) conv->cpu->kernels->to_words(words, (const float *)words, conv->depth);
}

static void spread_phase(const Conv *conv, Floats results, int first, int count, int phase) {
    for (int i = 0; i < count; i++) {
        int row = 2 * ((first + i) / conv->width) + phase / 2, col = 2 * ((first + i) % conv->width) + phase % 2;
        memcpy(floats_row(conv->out, row * 2 * conv->width + col), floats_row(results, i),
               conv->outputs * sizeof(float));
    }
}

static void run_band(const void *context, int task, int thread) {
    const Conv *conv = context;
    int phase = task % conv->phases, first = (conv->first_band + task / conv->phases) * conv->band_pixels;
    int count = min_int(conv->band_pixels, conv->pixels - first);
    char *scratch = cpu_thread_scratch(conv->cpu, thread);
    Word *patches = (Word *)scratch;
    for (int i = 0; i < count; i++) gather_patch(conv, patches + i * conv->patch_words, first + i, phase);

    Floats results = {(float *)(scratch + conv->patches_bytes), (size_t)conv->outputs};
    const float *filters = conv->filters + (size_t)phase * conv->outputs * conv->depth;
    Product product = {
        .x = {patches, conv->patch_words},
        .rows = count,
        .weight = {(const char *)filters, conv->depth * sizeof(float), conv->outputs, conv->depth, DTYPE_F32},
        .bias = conv->bias,
        .residual = floats_at(floats_of(conv->options.residual), first, 0),
        .out = conv->phases == 1 ? floats_at(conv->out, first, 0) : results,
    };
    product.next_block = product_block_width(conv->cpu, &product);
    product_compute(conv->cpu, &product, 0, conv->outputs, scratch + conv->patches_bytes + conv->results_bytes);
    if (conv->phases > 1) spread_phase(conv, results, first, count, phase);
}

// The pixels that a slab reads.
static int slab_reach(const Conv *conv) {
    return SLAB_BANDS_PER_THREAD * conv->cpu->threads * conv->band_pixels + 2 * (conv->width + 1);
}

static void run_in_slabs(Cpu *cpu, Conv *conv, Tensor x, Tensor affine) {
    int bands = ceil_div(conv->pixels, conv->band_pixels), slab = SLAB_BANDS_PER_THREAD * cpu->threads;
    for (; conv->first_band < bands; conv->first_band += slab) {
        conv->x_start = max_int(0, conv->first_band * conv->band_pixels - conv->width - 1);
        Tensor read = tensor_rows(x, conv->x_start, min_int(slab_reach(conv), x.rows - conv->x_start));
        if (!cpu_apply_groups(cpu, conv->x, read, affine, ACTIVATION_SILU) ||
            !cpu_run(cpu, min_int(slab, bands - conv->first_band), run_band, conv))
            return;
    }
}

void cpu_conv(Ops *ops, Tensor out, Tensor x, const Linear *filter, ConvOptions options) {
    Cpu *cpu = cpu_begin(ops);
    OWNED Tensor affine = options.norm ? tensor_new(ops, 2, x.cols) : (Tensor){0};
    if (options.norm && !cpu_measure_groups(cpu, affine, x, options.norm, options.groups)) return;
    bool doubles = options.mode == CONV_DOUBLE;
    Conv conv = {
        .cpu = cpu,
        .options = options,
        .stored = matrix_of(filter->weight),
        .bias = matrix_of(filter->bias),
        .x = floats_of(x),
        .out = floats_of(out),
        .inputs = x.cols,
        .outputs = out.cols,
        .taps = doubles ? 2 : 3,
        .phases = doubles ? 4 : 1,
        .width = options.mode == CONV_HALVE ? options.width / 2 : options.width,
    };
    conv.depth = conv.taps * conv.taps * conv.inputs;
    conv.pixels = out.rows / conv.phases;
    int bands = round_up(ceil_div(conv.pixels, BAND_PIXELS), cpu->threads);
    conv.band_pixels = round_up(ceil_div(conv.pixels, bands), TILE_ROWS);
    // A patch is gathered as floats and converted in place, so the last one needs room for its floats.
    conv.patch_words = whole_lines(product_words(cpu, conv.depth) * sizeof(Word)) / sizeof(Word);
    conv.patches_bytes = whole_lines((conv.band_pixels * conv.patch_words + filter->weight.cols) * sizeof(Word));
    conv.results_bytes = doubles ? whole_lines((size_t)conv.band_pixels * conv.outputs * sizeof(float)) : 0;

    size_t filters_bytes = whole_lines((size_t)conv.phases * conv.outputs * conv.depth * sizeof(float));
    size_t slab_bytes = options.norm ? sizeof(float) * x.cols * min_int(slab_reach(&conv), x.rows) : 0;
    size_t band_bytes = conv.patches_bytes + conv.results_bytes + product_scratch_bytes(cpu, conv.band_pixels);
    if (!cpu_reserve(cpu, filters_bytes + slab_bytes, band_bytes)) return;
    conv.filters = (float *)cpu->shared.data;
    if (!cpu_for_rows(cpu, conv.outputs, conv.depth, arrange_filter, &conv)) return;
    if (options.norm) {
        conv.x = (Floats){(float *)(cpu->shared.data + filters_bytes), (size_t)x.cols};
        run_in_slabs(cpu, &conv, x, affine);
    } else {
        cpu_run(cpu, conv.phases * ceil_div(conv.pixels, conv.band_pixels), run_band, &conv);
    }
}
