// LlamaGen's components. model.c describes the architecture.
//
//     imagine       vision (T5, for a caption) --features--> text --codes--> vae
//     score         vision --features, codes--> text
//     reconstruct   vision --codes--> vae
//
// Tensors go by the names of the AR-GRPO fine-tunes, and the originals' are given those prefixes. A checkpoint of
// `imagine` is its `codes` so far.
#pragma once

#include "workers/formats/text/caption.h"
#include "workers/formats/tokenizer/unigram.h"
#include "workers/layers/t5.h"
#include "workers/models/common/image/vq.h"
#include "workers/models/common/score.h"

#define GPT "gpt_model."
#define VQ "vq_model."
#define T5_PREFIX "t5."
#define T5_FOLDER "t5-ckpt/flan-t5-xl"

typedef struct {
    bool has_transformer, reads_captions;
    bool is_original;  // its captions are padded on the left, and a fine-tune's on the right
    int side;          // in pixels, that it was trained for
    int patch;         // the pixels across one code
    int classes;       // without the null class
    int caption_slots; // with the end token
} LlamaGenConfig;

typedef struct {
    Vq encoder;
    LlamaGenConfig config;
    T5 t5;
    const char *t5_folder; // NULL without one
    Unigram *tokenizer;
    CaptionRules *rules;
} LlamaGenVision;

typedef struct {
    LlamaGenConfig config;
    LanguageModel gpt;
    Tensor class_table;             // [classes + 1, width]
    Tensor null_caption;            // [caption_slots, T5 width]
    Linear caption_in, caption_out; // an MLP from T5's width to the transformer's
} LlamaGen;

typedef struct {
    int class, cfg_interval;
    bool truncate;
} LlamaGenParams;

LlamaGenConfig llamagen_config(const Model *model);

extern const Component LLAMAGEN_VISION, LLAMAGEN_TEXT, LLAMAGEN_VAE;
TaskFunction llamagen_encode_caption, llamagen_generate, llamagen_encode_for_score, llamagen_score;

bool llamagen_crop(const Vq *encoder, Picture *picture, int side, Error *error);

// The input embeddings that come before the codes, for both branches of CFG.
typedef struct {
    Tensor conditional, unconditional; // [rows, width]
    int length;                        // the rows that the codes see. A row after those only predicts the first code
} Conditioning;

void conditioning_free(Conditioning *conditioning);
Conditioning llamagen_embed_class(Ops *ops, const LlamaGen *model, int class);

// `features` is T5's output: `length` rows and, for a caption that is padded on the right, the last slot's.
Conditioning llamagen_embed_caption(Ops *ops, const LlamaGen *model, Tensor features, int length);

// A sequence that starts with those rows, and whose further tokens lie on a square grid of that side.
Sequence llamagen_sequence(Ops *ops, const LlamaGen *model, Tensor prefix, int side);

// Appends a code, after forgetting any row of the prefix beyond `prefix_length`.
void llamagen_append_code(Sequence *sequence, int prefix_length, int32_t code);
