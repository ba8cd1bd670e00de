// The codec's decoder: from frames to samples, as they come.
#include "workers/layers/language_layers.h"
#include "workers/models/breeze/codec.h"

#define DECODER CODEC "decoder."

static int add_after_snake(Codec *codec, Weights *weights, CausalConv conv, int inputs, const char *snake) {
    conv.before = BEFORE_SNAKE;
    conv.snake.alpha = weights_tensor(weights, SHAPE(inputs), "%s.alpha", snake);
    conv.snake.beta = weights_tensor(weights, SHAPE(inputs), "%s.beta", snake);
    return codec_add(codec, conv);
}

static void bind_unit(Codec *codec, Weights *weights, int channels, int dilation, const char *name) {
    for (int i = 1, inputs = channels; i <= 2; i++) {
        OWNED_TEXT char *conv = must_format("%s.conv%d", name, i), *snake = must_format("%s.act%d", name, i);
        inputs = add_after_snake(codec, weights, causal_conv_bind(weights, inputs, i == 1 ? dilation : 1, 1, conv),
                                 inputs, snake);
        if (i == 2) codec_make_residual(codec, weights, channels, conv);
    }
}

// This and the next return their outputs.
static int bind_block(Codec *codec, Weights *weights, int inputs, int rate, int number) {
    OWNED_TEXT char *snake = must_format(DECODER "decoder.%d.block.0", number);
    OWNED_TEXT char *up = must_format(DECODER "decoder.%d.block.1", number);
    int channels =
        add_after_snake(codec, weights, causal_conv_bind_transposed(weights, inputs, rate, up), inputs, snake);
    for (int unit = 2, dilation = 1; unit <= 4; unit++, dilation *= 3) {
        OWNED_TEXT char *name = must_format(DECODER "decoder.%d.block.%d", number, unit);
        bind_unit(codec, weights, channels, dilation, name);
    }
    return channels;
}

static int bind_mixer(Mixer *mixer, Codec *codec, Weights *weights, int inputs, int rate, int number) {
    OWNED_TEXT char *up = must_format(DECODER "upsample.%d.0", number),
                    *name = must_format(DECODER "upsample.%d.1", number);
    OWNED_TEXT char *filter = must_format("%s.dwconv", name);
    int channels = codec_add(codec, causal_conv_bind_transposed(weights, inputs, rate, up));
    CausalConv by_channel = causal_conv_bind(weights, 1, 1, 1, filter);
    by_channel.is_by_channel = true;
    mixer->norm = weights_norm(weights, channels, 1e-6F, "%s.norm", name);
    mixer->up = weights_linear(weights, ANY, channels, "%s.pwconv1", name);
    mixer->down = weights_linear(weights, channels, mixer->up.weight.rows, "%s.pwconv2", name);
    mixer->scale = weights_tensor(weights, SHAPE(channels), "%s.gamma", name);
    if (codec_add(codec, by_channel) != channels || mixer->scale.type != DTYPE_F32)
        refuse(&weights->error, "%s needs a dwconv of %d channels, and its gamma in F32", name, channels);
    return channels;
}

static int bind_quantiser(Codec *codec, Weights *weights, BreezeSizes sizes) {
    static const char *const quantisers[] = {DECODER "quantizer.rvq_first", DECODER "quantizer.rvq_rest"};
    for (int k = 0; k < sizes.codebooks; k++) {
        OWNED_TEXT char *name = must_format("%s.vq.layers.%d._codebook", quantisers[k > 0], max_int(k - 1, 0));
        codec_bind_codebook(codec, weights, k, sizes.codes, name, "embedding_sum");
    }
    for (int i = 0; i < COUNT_OF(quantisers); i++)
        codec->projections[i] = weights_taps(weights, i ? codec->projections[0].weight.rows : ANY,
                                             codec->vectors[0].cols, 1, false, "%s.output_proj", quantisers[i]);
    return codec->projections[0].weight.rows;
}

void sound_decoder_bind(SoundDecoder *decoder, Weights *weights, BreezeSizes sizes) {
    Codec *codec = &decoder->codec;
    if (!codec_begin(codec, weights, sizes)) return;
    OWNED_TEXT char *config_name = NULL;
    Config config = breeze_config(weights, codec->config, codec->config_path, "decoder_config", &config_name);
    int channels =
        codec_add(codec, causal_conv_bind(weights, bind_quantiser(codec, weights, sizes), 1, 1, DECODER "pre_conv"));
    decoder->into = weights_linear(weights, ANY, channels, DECODER "pre_transformer.input_proj");
    int width = decoder->into.weight.rows, rates[MAX_RATES];
    language_layers_bind(&codec->transformer, weights, DECODER "pre_transformer.", config, width,
                         LANGUAGE_SCALED_LLAMA);
    codec->transformer.window = config_size(config, "sliding_window", 0);
    decoder->out_of = weights_linear(weights, channels, width, DECODER "pre_transformer.output_proj");

    decoder->mixer_count = codec_read_rates(codec, config, "upsampling_ratios", rates);
    for (int i = 0; i < decoder->mixer_count; i++)
        channels = bind_mixer(&decoder->mixers[i], codec, weights, channels, rates[i], i);
    channels = codec_add(codec, causal_conv_bind(weights, channels, 1, 1, DECODER "decoder.0"));
    int blocks = codec_read_rates(codec, config, "upsample_rates", rates);
    for (int i = 0; i < blocks; i++) channels = bind_block(codec, weights, channels, rates[i], i + 1);
    OWNED_TEXT char *snake = must_format(DECODER "decoder.%d", blocks + 1),
                    *last = must_format(DECODER "decoder.%d", blocks + 2);
    if (add_after_snake(codec, weights, causal_conv_bind(weights, channels, 1, 1, last), channels, snake) != 1)
        refuse(&weights->error, "tensor %s.conv.weight must have one output", last);
}

size_t sound_decoding_memory(const SoundDecoder *decoder, int frames) {
    const Codec *codec = &decoder->codec;
    size_t map = (size_t)frames * codec->frame_samples * codec->convs[codec->conv_count - 1].snake.alpha.cols;
    return 8 * sizeof(float) * map +
           4 * kv_cache_memory(codec->ops, &codec->transformer, codec->transformer.window + frames);
}

void decoder_state_clear(DecoderState *state) {
    for (int i = 0; i < MAX_CONVS; i++) tensor_free(&state->histories[i]);
    kv_cache_free(&state->cache);
    state->frames = 0;
}

static Tensor embed(const Codec *codec, Ops *ops, Tensor frames) {
    OWNED Tensor sum = tensor_new(ops, frames.rows, codec->vectors[0].cols),
                 vectors = tensor_new(ops, sum.rows, sum.cols);
    op_gather(ops, vectors, codec->vectors[0], tensor_cols(frames, 0, 1));
    Tensor x = linear_apply(ops, vectors, &codec->projections[0], (Epilogue){0});
    for (int k = 1; k < codec->codebooks; k++) {
        op_gather(ops, vectors, codec->vectors[k], tensor_cols(frames, k, 1));
        op_add(ops, sum, k > 1 ? sum : (Tensor){0}, vectors, ACTIVATION_NONE);
    }
    op_linear(ops, x, sum, &codec->projections[1], (Epilogue){.residual = x});
    return x;
}

static Tensor attend(const SoundDecoder *decoder, DecoderState *state, Ops *ops, Tensor x) {
    const Transformer *transformer = &decoder->codec.transformer;
    kv_cache_slide(ops, transformer, &state->cache, min_int(state->cache.length, transformer->window - 1), x.rows);
    Sequence sequence = {&state->cache, x.rows, x.rows, .grid.start = state->cache.length - state->frames};
    OWNED Tensor inputs = linear_apply(ops, x, &decoder->into, (Epilogue){0});
    OWNED Tensor outputs = transformer_run(ops, transformer, inputs, &sequence, 1);
    return linear_apply(ops, outputs, &decoder->out_of, (Epilogue){0});
}

// `convs` are the mixer's own two.
static void mix(const Mixer *mixer, Ops *ops, const CausalConv *convs, Tensor *histories, Tensor *x) {
    causal_convs_run(ops, convs, histories, 1, x);
    OWNED Tensor filtered = tensor_rows(*x, 0, x->rows);
    causal_convs_run(ops, convs + 1, histories + 1, 1, &filtered);
    op_norm(ops, filtered, filtered, &mixer->norm, (Modulation){0});
    OWNED Tensor hidden = linear_apply(ops, filtered, &mixer->up, (Epilogue){.activation = ACTIVATION_GELU});
    op_linear(ops, *x, hidden, &mixer->down, (Epilogue){.scale = mixer->scale, .residual = *x});
}

Tensor sound_decode_frames(const SoundDecoder *decoder, DecoderState *state, Attempt *attempt, const int32_t *codes,
                           int frames) {
    const Codec *codec = &decoder->codec;
    Ops *ops = attempt->ops;
    ops_keep_f32(ops, true);
    OWNED Tensor uploaded = tensor_upload(ops, codes, DTYPE_I32, frames, codec->codebooks);
    attempt_trace_matrix(attempt, "codes", -1, uploaded);
    Tensor x = embed(codec, ops, uploaded);
    attempt_trace_matrix(attempt, "codec_embeds", -1, x);
    causal_convs_run(ops, codec->convs, state->histories, 1, &x);
    tensor_replace(&x, attend(decoder, state, ops, x));
    attempt_trace_matrix(attempt, "codec_hidden", -1, x);
    int done = 1;
    for (int i = 0; i < decoder->mixer_count; i++, done += 2)
        mix(&decoder->mixers[i], ops, codec->convs + done, state->histories + done, &x);
    attempt_trace_matrix(attempt, "codec_upsampled", -1, x);
    causal_convs_run(ops, codec->convs + done, state->histories + done, codec->conv_count - done, &x);
    state->frames += frames;
    ops_keep_f32(ops, false);
    return x;
}
