// Pictures as square grids of codes, for the families that generate them token by token: van den Oord et al., "Neural
// Discrete Representation Learning" (2017).
//
// Picture K travels as the parcel `codes.K`, I32 [side, side], and the vae role is then sent `end`. A checkpoint that
// has the `codes` of a picture so far can be previewed.
#pragma once

#include "workers/models/common/fields.h"
#include "workers/models/common/image/pictures.h"
#include "workers/models/common/image/preview.h"

enum { MAX_CODES_ACROSS = 128 };

typedef struct Vq Vq;

// How a family's VQ autoencoder differs from the others.
typedef struct {
    const char *prefix;
    AutoencoderNames names;
    bool has_unit_codes; // latents and the codebook's rows are L2-normalised
    float byte_offset;   // as pictures_output takes it
    AlphaRule over_white;
    // Makes an input picture a square of that side, as upstream does.
    bool (*crop)(const Vq *encoder, Picture *picture, int side, Error *error);
    // The names in a trace; NULL for what is not traced.
    bool numbers_traces;
    const char *encoder_middle, *encoded, *latent, *decoder_middle;
} VqLayout;

// The encoder or the decoder.
struct Vq {
    const VqLayout *layout;
    Autoencoder network;
    Tensor codebook;  // [codes, channels]
    int patch;        // the pixels across one code
    int default_side; // in pixels, for a job that names none
    PixelScale scale;
};

int vq_patch(const WeightFiles *files, const VqLayout *layout);
int vq_codebook_size(const WeightFiles *files, const VqLayout *layout);

Vq vq_bind_encoder(Weights *weights, const VqLayout *layout, int default_side);
Vq vq_bind_decoder(Weights *weights, const VqLayout *layout, int default_side);

// The job's width or height in pixels. Fails the attempt if they differ.
int vq_side(Attempt *attempt, int default_side);

// For `adapt`: makes a task's width and height multiples of `patch` from `least` to `most`; or any that the
// autoencoder takes, in `encode` and `reconstruct`.
void vq_describe_side(cJSON *description, const char *task, int patch, int least, int most);
void vq_describe_autoencoding(cJSON *description, int patch);

// The vision role, where `self` starts with an encoder. The codes of each input picture, [side, side], go to the text
// role; or those of the only one to the vae role, or into the result's file.
TaskFunction vq_encode_for_text, vq_encode_and_send, vq_encode_to_file;

// The two halves of vq_encode_for_text, before admission and after it.
size_t vq_encoding_memory(Attempt *attempt, const Vq *encoder);
void vq_send_input_codes(Attempt *attempt, const Vq *encoder);

// In the text role: receives the codes of input picture `index`, and appends them. False if the attempt has failed.
bool vq_receive_input_codes(Attempt *attempt, int index, int side, int codebook_size, TokenIds *codes);

// These go to the vae role.
void vq_send_picture(Attempt *attempt, int number, Tensor codes);
void vq_send_end(Attempt *attempt);

// The vae role. Its `self` is a decoder, which the family binds. The first function decodes the pictures that it is
// sent, and the second the job's file.
#define VQ_DECODER(bind_decoder) \
    { ROLE_VAE, sizeof(Vq), .bind = (bind_decoder), .preview = vq_preview }
TaskFunction vq_receive_and_decode, vq_decode_from_file;
bool vq_preview(void *decoder, const Attempt *attempt, const Message *checkpoint, Picture *picture);

// job_sampling for a picture's code.
Sampling vq_sampling(const Job *job, int position);

// The job's speculation for a picture whose `codes` it is about to sample. A trace wants the logits of every code, so
// it has a window of 1.
Speculation vq_speculation(const Attempt *attempt, const TokenIds *codes, int side, int32_t first_id);
extern const Field WINDOW_FIELD;

#define VQ_SIDE(member) JOB(member, INTEGER), .min = 16, .max = MAX_SIDE, .multiple = 16

// The autoencoder's own tasks. A family gives its components, and the fields for encoding.
#define VQ_RECONSTRUCT_TASK(encoder, decoder, fields)                                          \
    "reconstruct", "Pass a picture through the autoencoder and back.", OUTPUT_PICTURE, fields, \
        .parts = {{encoder, vq_encode_and_send}, {decoder, vq_receive_and_decode}}
#define VQ_ENCODE_TASK(encoder, fields) \
    "encode", "Encode a picture as codes.", OUTPUT_TENSORS, fields, .parts = {{encoder, vq_encode_to_file}}
#define VQ_DECODE_TASK(decoder) \
    "decode", "Decode codes to a picture.", OUTPUT_PICTURE, VQ_DECODE_FIELDS, .parts = {{decoder, vq_decode_from_file}}
extern const Field *const VQ_DECODE_FIELDS[];
