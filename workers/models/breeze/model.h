// Breeze's networks. model.c and codec.c explain them, and weights.c and codec_weights.c bind them.
#pragma once

#include "workers/layers/causal_conv.h"
#include "workers/models/family.h"

#define CODEC "audio_tokenizer."
#define DEPTH_HEADS "depth_decoder.codebooks_head.weight"
#define TEXT_PROJECTION "text_encoder_proj"

enum { BREEZE_CONTEXT = 2047, MAX_CODEBOOKS = 64 };

typedef struct {
    int codebooks, codebook_size;
    int vocabulary; // the embeddings of each codebook, some of them unused. As a first code, this is the end of speech
    int width;      // the backbone's
} BreezeSizes;

BreezeSizes breeze_sizes(Weights *weights, const Model *model);

typedef enum { LAYER_SLIDING, LAYER_FULL, LAYER_TYPES } LayerType;

typedef struct {
    Tensor embeddings, end_of_image; // [tokens, encoder's width], and one token's row that is stored apart
    int end_of_image_id, window;
    Transformer transformer;
    LayerType *layer_types; // [layers]
    Rope ropes[LAYER_TYPES];
    Linear projection; // [backbone's width, encoder's width]
} TextEncoder;

// [count, encoder's width], before the projection.
Tensor text_encoder_forward(Ops *ops, const TextEncoder *encoder, const int32_t *ids, int count);

typedef struct {
    BreezeSizes sizes;
    LanguageModel language; // its embeddings are the codes', [codebooks * vocabulary, width]
    int32_t eos_code;       // every code of the frame that follows a voice
} Backbone;

// The embeddings of frames, [frames, width], from their codes, [frames, codebooks].
Tensor backbone_embed_frames(Ops *ops, const Backbone *backbone, const int32_t *codes, int frames);

typedef struct {
    Ops *ops;
    BreezeSizes sizes;
    LanguageModel language;      // with the backbone's embeddings, and without a head
    Tensor stored_heads;         // [(codebooks - 1) * decoder's width, vocabulary]
    Linear heads[MAX_CODEBOOKS]; // [vocabulary, decoder's width], for each codebook but the first
} DepthDecoder;

// A Sampling.mask for that head, which hides the ids that are neither codes nor the end of speech.
Tensor unused_codes_mask(Ops *ops, BreezeSizes sizes, const Linear *head);

enum { SAMPLE_RATE = 24000, MAX_RATES = 8, MAX_CONVS = 9 * MAX_RATES + 3, ENCODER_DOWNSAMPLING = 2 };

// A ConvNeXt block, after its depthwise convolution.
typedef struct {
    Norm norm;
    Linear up, down;
    Tensor scale;
} ConvNext;

// The codec's encoder or its decoder. Run either with ops_keep_f32 on, since upstream runs them in F32.
typedef struct {
    Ops *ops;
    BreezeSizes sizes;
    int frame_samples;
    Tensor codebooks[MAX_CODEBOOKS]; // [codebook_size, channels]; until loading, each row is a sum over its usage
    Tensor usage[MAX_CODEBOOKS];     // [1, codebook_size]
    Linear projections[2];           // for the first codebook, and for all the others
    Transformer transformer;
    CausalConv convs[MAX_CONVS]; // in the decoder: one before the transformer, two for each ConvNeXt, and the rest
    int conv_count;

    CausalConv downsample; // only in the encoder

    Linear transformer_in, transformer_out; // these are only in the decoder
    ConvNext convnexts[MAX_RATES];
    int convnext_count;
} Codec;

// The stages of encoding, in order.
Tensor encoder_convolve(Ops *ops, const Codec *codec, const float *samples, int count); // [2 * frames, width]
Tensor encoder_latent(Ops *ops, const Codec *codec, Tensor x);        // [frames, width]; `x` is overwritten
Tensor encoder_quantise(Ops *ops, const Codec *codec, Tensor latent); // I32 [frames, codebooks]
size_t encoder_memory(const Codec *codec, int frames);

// What the decoder remembers between chunks. However the frames are cut into chunks, the samples are the same.
typedef struct {
    KvCache cache;
    Tensor histories[MAX_CONVS];
    int frames; // so far
} DecoderState;

#define OWNED_DECODER_STATE __attribute__((cleanup(decoder_state_free)))
void decoder_state_free(DecoderState *state);

// The stages of decoding a chunk, in order. `x` goes from [frames, channels] to [frames * frame_samples, 1].
Tensor decoder_dequantise(Ops *ops, const Codec *codec, Tensor codes);
void decoder_attend(Ops *ops, const Codec *codec, DecoderState *state, Tensor *x);
void decoder_upsample(Ops *ops, const Codec *codec, DecoderState *state, Tensor *x);
void decoder_vocode(Ops *ops, const Codec *codec, DecoderState *state, Tensor *x);
size_t decoder_memory(const Codec *codec, int frames);

// All that the vision role needs for `speak`.
typedef struct {
    Codec codec;
    TextEncoder text;
    Tokenizer *tokenizer;
    int32_t bos_id;
    int32_t audio_id, audio_eos_id; // these stand for a reference's frames in a trace
} PromptEncoder;

// Each component's `self` is the struct that it is named for.
extern const Component BREEZE_PROMPT_ENCODER, BREEZE_BACKBONE, BREEZE_DEPTH_DECODER;
void breeze_describe_work(const Model *model, cJSON *description);
extern const Component BREEZE_CODEC_ENCODER, BREEZE_CODEC_DECODER;
