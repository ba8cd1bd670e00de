#include "workers/models/common/image/latents.h"

#include <math.h>

#include "workers/formats/image/resize.h"
#include "workers/models/common/image/pictures.h"
#include "workers/models/common/tensor_file.h"

const Field *const LATENT_ENCODE_FIELDS[] = {
    &ONE_PICTURE_FIELD,
    FIELD(JOB(width, INTEGER), .min = 1, .max = MAX_SIDE,
          .help = "in pixels; if not given, it keeps the picture's size or aspect ratio, rounded down"),
    FIELD(JOB(height, INTEGER), .min = 1, .max = MAX_SIDE, .help = "the same"),
    &ALPHA_FIELD,
    NULL,
};

const Field *const LATENT_DECODE_FIELDS[] = {TENSOR_FILE_FIELD("vae", "`latent`, [channels, height, width]"), NULL};

// The encoder or the decoder.
typedef struct {
    Autoencoder network;
    int channels; // of the latent
    int stride;   // the pixels across one position of it
} HalfVae;

// The size at which a picture is encoded. It may be past the limit, or 0.
static PictureSize encoded_size(const HalfVae *encoder, const Job *job, PictureSize own) {
    int width = job->width, height = job->height, stride = encoder->stride;
    double scale = 1;
    if (height) scale = (double)height / own.height;
    if (width) scale = (double)width / own.width;
    return (PictureSize){width ? width : (int)lround(scale * own.width) / stride * stride,
                         height ? height : (int)lround(scale * own.height) / stride * stride};
}

static bool resize(const HalfVae *encoder, Attempt *attempt, Picture *picture) {
    PictureSize size = encoded_size(encoder, attempt->job, (PictureSize){picture->width, picture->height});
    if (min_int(size.width, size.height) == 0)
        return refuse(&attempt->error, "the picture would be under %d pixels across; give --width and --height",
                      encoder->stride);
    if (max_int(size.width, size.height) > MAX_SIDE)
        return refuse(&attempt->error,
                      "the picture would be %d x %d, past the limit of %d a side; give --%s %d or less", size.width,
                      size.height, MAX_SIDE, size.width >= size.height ? "width" : "height", MAX_SIDE);
    return picture_resize(picture, size.width, size.height, FILTER_BICUBIC, &attempt->error);
}

// The bytes that encoding takes, with so many copies of the encoder's maps. It refuses a size that does not fit.
static size_t encoding_memory(const HalfVae *encoder, Attempt *attempt, int copies) {
    if (attempt->job->width % encoder->stride != 0)
        refuse(&attempt->error, "width must be a multiple of %d for this model", encoder->stride);
    if (attempt->job->height % encoder->stride != 0)
        refuse(&attempt->error, "height must be a multiple of %d for this model", encoder->stride);
    PictureSize own;
    if (!pictures_size(attempt, 0, &own.width, &own.height)) return 0;
    // A file states its size before any rotation, so the larger of the two orientations counts.
    size_t pixels = 0;
    for (int is_rotated = 0; is_rotated < 2; is_rotated++) {
        PictureSize size = encoded_size(encoder, attempt->job, is_rotated ? (PictureSize){own.height, own.width} : own);
        if (max_int(size.width, size.height) <= MAX_SIDE && (size_t)size.width * size.height > pixels)
            pixels = (size_t)size.width * size.height;
    }
    return (size_t)4 * own.width * own.height + copies * autoencoder_memory(&encoder->network, pixels, 3);
}

static bool encode(Attempt *attempt, const HalfVae *encoder, FeatureMap *latent) {
    attempt_enter(attempt, "picture encoder");
    OWNED_PICTURE Picture picture = {0};
    if (!pictures_read(attempt, 0, ALPHA_OVER_WHITE, &picture) || !resize(encoder, attempt, &picture)) return false;
    *latent = pictures_upload(attempt->ops, &picture, PLAIN_PIXELS);
    pictures_trace(attempt, "pixels", 0, *latent);
    pictures_autoencode(attempt, &encoder->network, latent, NULL, 0);
    pictures_trace(attempt, "latent", 0, *latent);
    return !attempt_failed(attempt);
}

void latents_encode_to_file(Attempt *attempt, void *self) {
    OWNED_MAP FeatureMap latent = {0};
    if (attempt_admit(attempt, encoding_memory(self, attempt, 1)) && encode(attempt, self, &latent))
        tensor_file_output_latent(attempt, latent);
}

// The decoder cannot know the size in time, so its memory is asked for here.
void latents_encode_and_send(Attempt *attempt, void *self) {
    OWNED_MAP FeatureMap latent = {0};
    if (attempt_admit(attempt, encoding_memory(self, attempt, 2)) && encode(attempt, self, &latent))
        pictures_send_map(attempt, ROLE_VAE, "latent", UNNUMBERED, latent);
}

static void decode(Attempt *attempt, const HalfVae *decoder, FeatureMap *map) {
    if (attempt_failed(attempt)) return;
    attempt_enter(attempt, "picture decoder");
    pictures_autoencode(attempt, &decoder->network, map, NULL, 0);
    pictures_trace(attempt, "image", 0, *map);
    pictures_output(attempt, *map, ROUNDED_BYTES);
    attempt_finish(attempt);
}

void latents_decode_from_file(Attempt *attempt, void *self) {
    const HalfVae *decoder = self;
    int channels = decoder->channels, side = MAX_SIDE / decoder->stride;
    TensorFileLayout layout = {"[channels, height, width]", SHAPE(channels, 1, 1), .most = SHAPE(channels, side, side)};
    Shape shape = tensor_file_check(attempt, layout);
    if (!attempt_admit(attempt,
                       autoencoder_memory(&decoder->network, (size_t)shape.sizes[1] * shape.sizes[2], channels)))
        return;
    OWNED_MAP FeatureMap latent = tensor_file_read_latent(attempt, layout);
    decode(attempt, decoder, &latent);
}

void latents_receive_and_decode(Attempt *attempt, void *self) {
    const HalfVae *decoder = self;
    if (!attempt_admit(attempt, 0)) return;
    OWNED_MAP FeatureMap latent = pictures_receive_map(attempt, "latent", UNNUMBERED, decoder->channels);
    decode(attempt, decoder, &latent);
}

static AutoencoderLayout read_layout(HalfVae *half, Weights *weights, const Model *model) {
    AutoencoderLayout layout = model->family->vae_layout(weights, model);
    half->channels = layout.latent_channels;
    half->stride = 1 << (layout.levels - 1);
    return layout;
}

static void bind_encoder(void *self, Weights *weights, const Model *model) {
    HalfVae *encoder = self;
    autoencoder_bind_encoder(&encoder->network, weights, read_layout(encoder, weights, model));
}

static void bind_decoder(void *self, Weights *weights, const Model *model) {
    HalfVae *decoder = self;
    autoencoder_bind_decoder(&decoder->network, weights, read_layout(decoder, weights, model));
}

const Component LATENT_ENCODER = {ROLE_VISION, sizeof(HalfVae), .bind = bind_encoder};
const Component LATENT_DECODER = {ROLE_VAE, sizeof(HalfVae), .bind = bind_decoder};
