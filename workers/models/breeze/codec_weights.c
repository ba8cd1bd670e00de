// Binds and loads the codec's encoder and decoder. A function that adds convolutions returns their output channels.
#include <math.h>
#include <stdlib.h>

#include "proto/util/file.h"
#include "proto/util/text.h"
#include "workers/models/breeze/model.h"

#define ENCODER CODEC "encoder."
#define DECODER CODEC "decoder."

static const Architecture ENCODER_LAYERS = {NORM_LAYER, .mlp = MLP_GELU, .attention = ATTENTION_SLIDING,
                                            .has_layer_scale = true, .lacks_final_norm = true};
static const Architecture DECODER_LAYERS = {.attention = ATTENTION_SLIDING, .has_layer_scale = true};

// Reads a section of the codec's own config. False if the model is only a listing, which leaves the codec out.
static bool begin_binding(Codec *codec, Weights *weights, const Model *model, const char *key, Config *section) {
    *codec = (Codec){weights->ops, breeze_sizes(weights, model), .frame_samples = 1};
    if (!weight_files_has(weights->files, CODEC)) return false;
    const StoredTensor *first = weights->files->index.tensors;
    while (!text_starts_with(first->name, CODEC)) first++;
    OWNED_TEXT char *folder = folder_of(first->file);
    Config config = config_read(weights, folder, "config.json", CONFIG_REQUIRED);
    if (json_int(config.json, "input_sample_rate", SAMPLE_RATE) != SAMPLE_RATE ||
        json_int(config.json, "output_sample_rate", SAMPLE_RATE) != SAMPLE_RATE)
        refuse(config.error, "%sonly a sample rate of %d is supported", config.name, SAMPLE_RATE);
    *section = config_section(weights, config, key);
    return true;
}

// Reads a list of strides, and multiplies `frame_samples` by them. Returns their number.
static int read_rates(Codec *codec, Config config, const char *key, int rates[MAX_RATES]) {
    const cJSON *list = json_get(config.json, key), *rate;
    int count = 0;
    cJSON_ArrayForEach (rate, list) {
        if (count == MAX_RATES || !json_is_int(rate) || rate->valueint < 1 ||
            rate->valueint > SAMPLE_RATE / codec->frame_samples)
            break;
        rates[count++] = rate->valueint;
        codec->frame_samples *= rate->valueint;
    }
    if (rate || count == 0)
        refuse(config.error, "%s%s must list a few whole numbers that make a frame of at most a second", config.name,
               key);
    return count;
}

// The first codebook is layer 0 of one quantiser, and the others are the layers of a second.
static void bind_codebooks(Codec *codec, Weights *weights, const char *first, const char *rest, const char *module,
                           const char *sums) {
    for (int k = 0, size = codec->sizes.codebook_size; k < codec->sizes.codebooks; k++) {
        const char *name = weights_format(weights, "%s.layers.%d.%s", k > 0 ? rest : first, max_int(k - 1, 0), module);
        codec->codebooks[k] =
            weights_tensor(weights, SHAPE(size, k > 0 ? codec->codebooks[0].cols : ANY), "%s.%s", name, sums);
        codec->usage[k] = weights_tensor(weights, SHAPE(size), "%s.cluster_usage", name);
        weights_mark_rearranged(weights, codec->codebooks[k]);
        weights_mark_rearranged(weights, codec->usage[k]);
    }
}

static int add_conv(Codec *codec, CausalConv conv) {
    codec->convs[codec->conv_count++] = conv;
    return causal_conv_outputs(&conv);
}

static int add_after_elu(Codec *codec, CausalConv conv) {
    conv.before = BEFORE_ELU;
    return add_conv(codec, conv);
}

static int add_after_snake(Codec *codec, Weights *weights, CausalConv conv, int inputs, const char *snake) {
    conv.before = BEFORE_SNAKE;
    conv.snake.alpha = weights_tensor(weights, SHAPE(inputs), "%s.alpha", snake);
    conv.snake.beta = weights_tensor(weights, SHAPE(inputs), "%s.beta", snake);
    return add_conv(codec, conv);
}

// Makes the last two convolutions a residual unit, which must leave the signal as wide as it was.
static void make_residual(Codec *codec, Weights *weights, int channels, const char *last_name) {
    CausalConv *last = &codec->convs[codec->conv_count - 1];
    last[-1].opens = last->closes = true;
    if (causal_conv_outputs(last) != channels)
        refuse(&weights->error, "tensor %s.conv.weight has %d outputs, but the rest of the model needs %d", last_name,
               causal_conv_outputs(last), channels);
}

static int add_encoder_convs(Codec *codec, Weights *weights, Config config) {
    int rates[MAX_RATES], count = read_rates(codec, config, "upsampling_ratios", rates);
    int channels = add_conv(codec, causal_conv_bind(weights, 1, 1, 1, ENCODER "encoder.layers.0"));
    for (int n = 0; n < count; n++) {
        const char *first = weights_format(weights, ENCODER "encoder.layers.%d.block.1", 3 * n + 1);
        const char *second = weights_format(weights, ENCODER "encoder.layers.%d.block.3", 3 * n + 1);
        const char *strided = weights_format(weights, ENCODER "encoder.layers.%d", 3 * n + 3);
        int hidden = add_after_elu(codec, causal_conv_bind(weights, channels, 1, 1, first));
        add_after_elu(codec, causal_conv_bind(weights, hidden, 1, 1, second));
        make_residual(codec, weights, channels, second);
        channels = add_after_elu(codec, causal_conv_bind(weights, channels, 1, rates[count - 1 - n], strided));
    }
    const char *last = weights_format(weights, ENCODER "encoder.layers.%d", 3 * count + 2);
    return add_after_elu(codec, causal_conv_bind(weights, channels, 1, 1, last));
}

static void bind_encoder(void *self, Weights *weights, const Model *model) {
    static const char *const quantisers[] = {ENCODER "quantizer.semantic_residual_vector_quantizer",
                                             ENCODER "quantizer.acoustic_residual_vector_quantizer"};
    Codec *codec = self;
    Config config;
    if (!begin_binding(codec, weights, model, "encoder_config", &config)) return;
    int width = add_encoder_convs(codec, weights, config);
    codec->transformer = language_layers_bind(weights, ENCODER "encoder_transformer.", config, width, ENCODER_LAYERS);
    codec->downsample = causal_conv_bind(weights, width, 1, ENCODER_DOWNSAMPLING, ENCODER "downsample");
    codec->downsample.repeats_edges = true;
    codec->frame_samples *= ENCODER_DOWNSAMPLING;
    bind_codebooks(codec, weights, quantisers[0], quantisers[1], "codebook", "embed_sum");
    for (int i = 0; i < COUNT_OF(quantisers); i++)
        codec->projections[i] = weights_taps(weights, codec->codebooks[0].cols, causal_conv_outputs(&codec->downsample),
                                             1, false, "%s.input_proj", quantisers[i]);
}

static int add_convnext(Codec *codec, Weights *weights, int inputs, int rate, int number) {
    ConvNext *block = &codec->convnexts[number];
    const char *transposed = weights_format(weights, DECODER "upsample.%d.0", number);
    const char *name = weights_format(weights, DECODER "upsample.%d.1", number);
    int channels = add_conv(codec, causal_conv_bind_transposed(weights, inputs, rate, transposed));
    CausalConv depthwise = causal_conv_bind(weights, 1, 1, 1, weights_format(weights, "%s.dwconv", name));
    depthwise.is_by_channel = true;
    block->norm = weights_norm(weights, channels, 1e-6F, "%s.norm", name);
    block->up = weights_linear(weights, ANY, channels, "%s.pwconv1", name);
    block->down = weights_linear(weights, channels, block->up.weight.rows, "%s.pwconv2", name);
    block->scale = weights_tensor(weights, SHAPE(channels), "%s.gamma", name);
    if (add_conv(codec, depthwise) != channels || block->scale.type != DTYPE_F32)
        refuse(&weights->error, "%s needs a dwconv of %d channels, and its gamma in F32", name, channels);
    return channels;
}

// A transposed convolution, and three residual units with dilations of 1, 3 and 9.
static int add_vocoder_block(Codec *codec, Weights *weights, int inputs, int rate, int number) {
    const char *block = weights_format(weights, DECODER "decoder.%d.block", number);
    CausalConv conv = causal_conv_bind_transposed(weights, inputs, rate, weights_format(weights, "%s.1", block));
    int channels = add_after_snake(codec, weights, conv, inputs, weights_format(weights, "%s.0", block));
    for (int unit = 2, dilation = 1; unit <= 4; unit++, dilation *= 3) {
        const char *second = weights_format(weights, "%s.%d.conv2", block, unit);
        conv = causal_conv_bind(weights, channels, dilation, 1, weights_format(weights, "%s.%d.conv1", block, unit));
        int hidden =
            add_after_snake(codec, weights, conv, channels, weights_format(weights, "%s.%d.act1", block, unit));
        conv = causal_conv_bind(weights, hidden, 1, 1, second);
        add_after_snake(codec, weights, conv, hidden, weights_format(weights, "%s.%d.act2", block, unit));
        make_residual(codec, weights, channels, second);
    }
    return channels;
}

static void bind_decoder(void *self, Weights *weights, const Model *model) {
    Codec *codec = self;
    Config config;
    if (!begin_binding(codec, weights, model, "decoder_config", &config)) return;
    bind_codebooks(codec, weights, DECODER "quantizer.rvq_first.vq", DECODER "quantizer.rvq_rest.vq", "_codebook",
                   "embedding_sum");
    int inputs = codec->codebooks[0].cols, rates[MAX_RATES];
    codec->projections[0] = weights_taps(weights, ANY, inputs, 1, false, DECODER "quantizer.rvq_first.output_proj");
    int channels = codec->projections[0].weight.rows;
    codec->projections[1] = weights_taps(weights, channels, inputs, 1, false, DECODER "quantizer.rvq_rest.output_proj");

    channels = add_conv(codec, causal_conv_bind(weights, channels, 1, 1, DECODER "pre_conv"));
    codec->transformer_in = weights_linear(weights, ANY, channels, DECODER "pre_transformer.input_proj");
    int width = codec->transformer_in.weight.rows;
    codec->transformer = language_layers_bind(weights, DECODER "pre_transformer.", config, width, DECODER_LAYERS);
    codec->transformer.window = config_size(config, "sliding_window", 0);
    codec->transformer_out = weights_linear(weights, channels, width, DECODER "pre_transformer.output_proj");

    codec->convnext_count = read_rates(codec, config, "upsampling_ratios", rates);
    for (int i = 0; i < codec->convnext_count; i++) channels = add_convnext(codec, weights, channels, rates[i], i);

    channels = add_conv(codec, causal_conv_bind(weights, channels, 1, 1, DECODER "decoder.0"));
    int blocks = read_rates(codec, config, "upsample_rates", rates);
    for (int i = 0; i < blocks; i++) channels = add_vocoder_block(codec, weights, channels, rates[i], i + 1);
    const char *snake = weights_format(weights, DECODER "decoder.%d", blocks + 1);
    const char *last = weights_format(weights, DECODER "decoder.%d", blocks + 2);
    if (add_after_snake(codec, weights, causal_conv_bind(weights, channels, 1, 1, last), channels, snake) != 1)
        refuse(&weights->error, "tensor %s.conv.weight must have one output", last);
}

static Tensor divide_by_usage(Ops *ops, Tensor sums, Tensor usage) {
    Tensor vectors = tensor_new(ops, sums.rows, sums.cols);
    OWNED Tensor widened = tensor_new(ops, 1, usage.cols);
    op_copy(ops, widened, usage);
    float *counts = ops_host_alloc(ops, (size_t)usage.cols, sizeof(float));
    if (counts) tensor_download(ops, widened, counts);
    for (int row = 0; counts && row < sums.rows; row++)
        op_scale(ops, tensor_rows(vectors, row, 1), tensor_rows(sums, row, 1), 1 / fmaxf(counts[row], 1e-5F));
    free(counts);
    return vectors;
}

static bool load(void *self, const Model *model, Error *error) {
    (void)model;
    Codec *codec = self;
    for (int k = 0; k < codec->sizes.codebooks; k++)
        codec->codebooks[k] = divide_by_usage(codec->ops, codec->codebooks[k], codec->usage[k]);
    for (int i = 0; i < codec->conv_count; i++) causal_conv_load(codec->ops, &codec->convs[i]);
    return ops_finish(codec->ops, error);
}

static void release(void *self) {
    Codec *codec = self;
    for (int k = 0; k < codec->sizes.codebooks; k++) tensor_free(&codec->codebooks[k]);
    for (int i = 0; i < codec->conv_count; i++) causal_conv_release(&codec->convs[i]);
}

const Component BREEZE_CODEC_ENCODER = {ROLE_VISION, sizeof(Codec), .bind = bind_encoder, .load = load,
                                        .release = release};
const Component BREEZE_CODEC_DECODER = {ROLE_VAE, sizeof(Codec), .bind = bind_decoder, .load = load,
                                        .release = release};
