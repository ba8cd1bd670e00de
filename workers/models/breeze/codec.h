// Breeze's codec, Qwen3-TTS-Tokenizer-12Hz. As upstream does, it works in f32 at every precision.
#pragma once

#include "workers/layers/signal.h"
#include "workers/layers/transformer.h"
#include "workers/models/breeze/breeze.h"

enum { MAX_RATES = 8, MAX_CONVS = 9 * MAX_RATES + 3 };

// What both halves have.
typedef struct {
    Ops *ops;
    cJSON *config;
    char *config_path;
    int codebooks;
    Tensor vectors[MAX_CODEBOOKS], usage[MAX_CODEBOOKS]; // until it is loaded, the vectors are sums over that usage
    Linear projections[2];                               // for the first codebook, and for all the others
    Transformer transformer;
    CausalConv convs[MAX_CONVS];
    int conv_count;
    int frame_samples;
} Codec;

// False if the checkpoint is a listing, which leaves the codec out. Release it in either case.
bool codec_begin(Codec *codec, Weights *weights, BreezeSizes sizes);
bool codec_load(Codec *codec, Error *error);
void codec_release(Codec *codec);

// Reads a list of at most MAX_RATES strides, and multiplies `frame_samples` by them. Returns their number.
int codec_read_rates(Codec *codec, Config config, const char *key, int *rates);

// NAME.SUMS and NAME.cluster_usage.
void codec_bind_codebook(Codec *codec, Weights *weights, int number, int codes, const char *name, const char *sums);

// Adds a convolution to the list, and returns its outputs.
int codec_add(Codec *codec, CausalConv conv);

// Checks that the list's last two leave a signal as wide as they find it, and makes them a residual unit.
void codec_make_residual(Codec *codec, Weights *weights, int channels, const char *name);

typedef struct {
    Codec codec;
    CausalConv downsample;
} SoundEncoder;

void sound_encoder_bind(SoundEncoder *encoder, Weights *weights, BreezeSizes sizes);

// The frames of the sound file in a job's field, I32 [frames, codebooks]; and, reading only its header, the bytes
// that takes. Both may fail the attempt.
Tensor sound_encode(const SoundEncoder *encoder, Attempt *attempt, const char *field);
size_t sound_encoding_memory(const SoundEncoder *encoder, Attempt *attempt, const char *field, int most_frames);

// A ConvNeXt block, after its convolution.
typedef struct {
    Norm norm;
    Linear up, down;
    Tensor scale;
} Mixer;

// The convolutions are the one before the transformer, two for each mixer, and then the rest.
typedef struct {
    Codec codec;
    Linear into, out_of; // the transformer
    Mixer mixers[MAX_RATES];
    int mixer_count;
} SoundDecoder;

// What the decoder remembers between frames. A zeroed one is at the start.
typedef struct {
    Tensor histories[MAX_CONVS];
    KvCache cache;
    int frames;
} DecoderState;

void sound_decoder_bind(SoundDecoder *decoder, Weights *weights, BreezeSizes sizes);
size_t sound_decoding_memory(const SoundDecoder *decoder, int frames);
void decoder_state_clear(DecoderState *state);

// The next frames' samples, [frames * frame_samples, 1]. However the frames are grouped, the samples are the same.
Tensor sound_decode_frames(const SoundDecoder *decoder, DecoderState *state, Attempt *attempt, const int32_t *codes,
                           int frames);
