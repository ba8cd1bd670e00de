// Chameleon's components. model.c describes the architecture.
//
//     vision --codes of each input picture--> text --codes of each new picture--> vae
//
// The autoencoder's tasks leave out text, and `ask` and `score` vae. A checkpoint is the `ids` that were sampled so
// far, and for previews the `codes` of the latest picture.
#pragma once

#include "workers/models/common/image/vq.h"
#include "workers/models/common/text/answer.h"

#define VQ "model.vqmodel."

typedef struct {
    Vq encoder;
    int short_side; // that a picture is resized to before its centre is cut out
} ChameleonVision;

typedef struct {
    LanguageModel language;
    Tokenizer *tokenizer;
    int32_t bos, eos, end_of_turn, picture_tag, picture_start, picture_end;
    int32_t first_code; // code c is the id first_code + c
    int codes, side;    // in the codebook, and across a picture
    Linear code_head;   // [codes, width]: the head's rows for codes
    Tensor text_masks;  // [2, vocabulary]: a row that allows text and the end, and one that also allows a picture
    Ops *ops;
} Chameleon;

typedef struct {
    double cfg_image;
    bool end_turn;
} ChameleonParams;

// The pixels across every picture that the transformer takes or generates, and across one code.
int chameleon_resolution(const Model *model);
int chameleon_patch(const Model *model);

extern const Component CHAMELEON_VISION, CHAMELEON_TEXT, CHAMELEON_VAE;
TaskFunction chameleon_imagine, chameleon_ask, chameleon_interleave, chameleon_score;

bool chameleon_crop(const Vq *encoder, Picture *picture, int side, Error *error);
bool chameleon_is_text(const Chameleon *model, int32_t id);
bool chameleon_is_code(const Chameleon *model, int32_t id);

// A picture is guided by the whole sequence, by its pictures alone, and by nothing.
typedef enum { BRANCH_FULL, BRANCH_PICTURES, BRANCH_NONE, BRANCH_COUNT } Branch;

// An interleaved sequence of text and pictures, as each branch sees it.
typedef struct {
    const Chameleon *model;
    Sequence branches[BRANCH_COUNT];
} Interleaved;

#define OWNED_INTERLEAVED __attribute__((cleanup(interleaved_free)))
Interleaved interleaved_new(Ops *ops, const Chameleon *model);
void interleaved_free(Interleaved *sequence);
void interleaved_append(Interleaved *sequence, int32_t id);

// Whether the branch of pictures alone has this token. A placeholder counts as a code.
bool chameleon_belongs_to_pictures(const Chameleon *model, int32_t id);

// For a sequence that ends with picture_start: starts the last branch anew, and gives each branch's weight.
void interleaved_start_picture(Interleaved *sequence, float cfg, float cfg_image, float weights[BRANCH_COUNT]);
