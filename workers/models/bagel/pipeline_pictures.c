// The vision role, which encodes a job's pictures, and the vae role, which decodes its latent.
#include <math.h>
#include <stdlib.h>

#include "workers/formats/image/resize.h"
#include "workers/models/bagel/bagel.h"
#include "workers/models/common/image/pictures.h"
#include "workers/models/common/noise.h"

#define MAX_PIXELS 1806336.0

// Each picture's noise takes this many positions of the random stream, which is more than any latent has.
enum { NOISE_PER_PICTURE = 1 << 20 };

PatchGrid bagel_output_grid(const Job *job) {
    int max_size = params_of(job)->vae_max_size;
    if (job->images.count > 0) return (PatchGrid){max_size / TOKEN_PIXELS, max_size / TOKEN_PIXELS};
    return (PatchGrid){job->height / TOKEN_PIXELS, job->width / TOKEN_PIXELS};
}

FeatureMap bagel_receive_tokens(Attempt *attempt, const char *name, int number, int max_side) {
    OWNED Tensor parcel = attempt_receive(attempt, name, number, DTYPE_F32, ANY, ANY);
    OWNED_TEXT char *full_name = numbered_name(name, number);
    int height = parcel.rows, width = parcel.cols / TOKEN_VALUES;
    if (attempt_failed(attempt)) return (FeatureMap){0};
    if (height > 0 && parcel.cols % TOKEN_VALUES == 0 && max_int(height, width) <= max_side)
        return (FeatureMap){tensor_copy(attempt->ops, tensor_reshape(parcel, height * width, TOKEN_VALUES)), height,
                            width};
    fault(&attempt->error, "another worker sent tensor %s, which is not a grid of this job's", full_name);
    return (FeatureMap){0};
}

// Both roundings are half to even.
static void scale_to_patches(double sides[2], double scale, int patch) {
    for (int i = 0; i < 2; i++) sides[i] = fmax(patch, patch * rint(rint(sides[i] * scale) / patch));
}

// The size, in whole patches, that a picture is resized to.
static PictureSize fit(int width, int height, int patch, double min_size, double max_size) {
    double sides[] = {width, height};
    scale_to_patches(sides, fmax(fmin(max_size / max_int(width, height), 1), min_size / min_int(width, height)), patch);
    // Upstream takes no square root here, and its models were trained so.
    if (sides[0] * sides[1] > MAX_PIXELS) scale_to_patches(sides, MAX_PIXELS / (sides[0] * sides[1]), patch);
    if (fmax(sides[0], sides[1]) > max_size) scale_to_patches(sides, max_size / fmax(sides[0], sides[1]), patch);
    return (PictureSize){(int)sides[0], (int)sides[1]};
}

static bool resize(Attempt *attempt, Picture *picture, int patch, int min_size, int max_size) {
    PictureSize size = fit(picture->width, picture->height, patch, min_size, max_size);
    return picture_resize(picture, size.width, size.height, FILTER_BICUBIC, &attempt->error);
}

// The same as read_picture, for the picture that a mask or a strength applies to.
static bool begin_inpainting(Attempt *attempt, Picture *picture) {
    const BagelParams *params = attempt->job->params;
    if (!pictures_read(attempt, 0, ALPHA_OVER_WHITE, picture)) return false;
    PictureSize size = fit(picture->width, picture->height, TOKEN_PIXELS, params->vae_min_size, params->vae_max_size);
    PatchGrid grid = {size.height / TOKEN_PIXELS, size.width / TOKEN_PIXELS};
    return inpainting_begin(attempt, picture, size, grid, FRAMING_STRETCHED);
}

// At the VAE's size. SigLIP's picture is resized from that one, even where the VAE does not run.
static bool read_picture(Attempt *attempt, int index, Picture *picture) {
    const BagelParams *params = attempt->job->params;
    return pictures_read(attempt, index, ALPHA_OVER_WHITE, picture) &&
           resize(attempt, picture, TOKEN_PIXELS, params->vae_min_size, params->vae_max_size);
}

typedef struct {
    const Vision *vision;
    Picture *picture; // empty, unless it has been read for the VAE already
} SiglipInput;

static Tensor encode_patches(Attempt *attempt, const void *context, int index, PatchGrid *grid) {
    const BagelParams *params = attempt->job->params;
    const Vision *vision = ((const SiglipInput *)context)->vision;
    Picture *picture = ((const SiglipInput *)context)->picture;
    int patch = vision->siglip.patch;
    if (!picture->rgb && !read_picture(attempt, index, picture)) return (Tensor){0};
    if (attempt_is_traced(attempt)) {
        OWNED_MAP FeatureMap pixels = pictures_upload(attempt->ops, picture, PLAIN_PIXELS);
        pictures_trace(attempt, "vae_pixels", index, pixels);
    }
    if (!resize(attempt, picture, patch, params->vit_min_size, params->vit_max_size)) return (Tensor){0};
    OWNED_MAP FeatureMap pixels = pictures_upload(attempt->ops, picture, PLAIN_PIXELS);
    OWNED_TEXT char *size_name = numbered_name("vit_size", index);
    pictures_trace(attempt, "vit_pixels", index, pixels);
    trace_ids(attempt, size_name, (int32_t[]){pixels.height, pixels.width}, 2);
    OWNED Tensor outputs = siglip_encode(attempt->ops, &vision->siglip, pixels, 1);
    trace_matrix(attempt, "vit_out", index, outputs);
    *grid = (PatchGrid){pixels.height / patch, pixels.width / patch};
    Tensor rows = bagel_connect(attempt->ops, &vision->connector, outputs, *grid);
    trace_matrix(attempt, "vit_embeds", index, rows);
    return rows;
}

// Reads the picture and sends its latent tokens. Those are sampled anew for each seed, so they are not cached.
static bool send_latent(Attempt *attempt, const Vision *vision, int index, Picture *picture) {
    Ops *ops = attempt->ops;
    attempt_enter(attempt, "picture encoder");
    bool inpaints = index == 0 && job_inpaints(attempt->job);
    if (!(inpaints ? begin_inpainting(attempt, picture) : read_picture(attempt, index, picture))) return false;
    OWNED_MAP FeatureMap map = pictures_upload(ops, picture, PLAIN_PIXELS);
    pictures_autoencode(attempt, &vision->encoder, &map, NULL, index);
    pictures_trace(attempt, "vae_moments", index, map);
    OWNED_TEXT char *noise_name = numbered_name("vae_noise", index);
    OWNED Tensor noise = noise_normal(attempt, noise_name, SHAPE(map.height, map.width, LATENT_CHANNELS),
                                      RANDOM_ENCODING, index * NOISE_PER_PICTURE);
    tensor_replace(&map.values, bagel_sample_latent(ops, map.values, noise));
    pictures_trace(attempt, "vae_latent", index, map);
    OWNED_MAP FeatureMap tokens = {grid_cut(ops, map, TOKEN_SIDE), map.height / TOKEN_SIDE, map.width / TOKEN_SIDE};
    pictures_send_map(attempt, ROLE_TEXT, "encoded", index, tokens);
    if (inpaints) pictures_send_map(attempt, ROLE_HEAD, "clean", UNNUMBERED, tokens);
    if (index == (job_inpaints(attempt->job) ? 0 : attempt->job->images.count - 1)) {
        // The flow has this picture's size. This role has the job's file of noise, so it makes the flow's too.
        OWNED_MAP FeatureMap start = bagel_initial_noise(attempt, (PatchGrid){tokens.height, tokens.width});
        pictures_send_map(attempt, ROLE_HEAD, "start", UNNUMBERED, start);
    }
    return !attempt_failed(attempt);
}

// For the picture that needs the most.
static size_t encoding_memory(const Attempt *attempt, const Vision *vision, bool is_edit) {
    const Siglip *siglip = &vision->siglip;
    const BagelParams *params = attempt->job->params;
    size_t for_siglip = transformer_memory(&siglip->transformer, max_patches(params->vit_max_size, siglip->patch));
    size_t most = 0;
    for (int index = 0, width, height; index < attempt->job->images.count; index++) {
        if (!pictures_size(attempt, index, &width, &height)) continue;
        PictureSize size = fit(width, height, TOKEN_PIXELS, params->vae_min_size, params->vae_max_size);
        size_t for_vae = is_edit ? autoencoder_memory(&vision->encoder, (size_t)size.width * size.height, 3) : 0;
        size_t needed = (size_t)4 * width * height + (for_vae > for_siglip ? for_vae : for_siglip);
        if (needed > most) most = needed;
    }
    return most;
}

// A picture takes a step, so that the text role can prefill it while the next is encoded.
static void encode_pictures(Attempt *attempt, const Vision *vision, bool is_edit) {
    const BagelParams *params = attempt->job->params;
    OWNED_TEXT char *settings = must_format("%d %d %d %d", params->vae_min_size, params->vae_max_size,
                                            params->vit_min_size, params->vit_max_size);
    int count = attempt->job->images.count;
    size_t memory = encoding_memory(attempt, vision, is_edit);
    if (!(job_inpaints(attempt->job) ? inpainting_admit(attempt, memory) : attempt_admit(attempt, memory))) return;
    for (int index = 0; index < count && attempt_yield(attempt); index++) {
        attempt_progress(attempt, "picture", index + 1, count, UNKNOWN_FRACTION);
        OWNED_PICTURE Picture picture = {0};
        if (is_edit && !send_latent(attempt, vision, index, &picture)) return;
        OWNED Tensor rows =
            pictures_encode_cached(attempt, encode_patches, &(SiglipInput){vision, &picture}, index, settings, NULL);
        attempt_send(attempt, ROLE_TEXT, index, TENSORS({"seen", rows}));
    }
}

void bagel_encode_for_ask(Attempt *attempt, void *self) {
    encode_pictures(attempt, self, false);
}

void bagel_encode_for_edit(Attempt *attempt, void *self) {
    encode_pictures(attempt, self, true);
}

void bagel_decode_latent(Attempt *attempt, void *self) {
    const Vae *vae = self;
    size_t positions = (size_t)grid_count(bagel_output_grid(attempt->job)) * TOKEN_SIDE * TOKEN_SIDE;
    if (!attempt_admit(attempt, autoencoder_memory(&vae->decoder, positions, LATENT_CHANNELS))) return;
    OWNED_MAP FeatureMap tokens = bagel_receive_tokens(attempt, "latent", UNNUMBERED, MAX_SIDE / TOKEN_PIXELS);
    if (attempt_failed(attempt)) return;
    attempt_enter(attempt, "picture decoder");
    OWNED_MAP FeatureMap map =
        grid_join(attempt->ops, tokens.values, (PatchGrid){tokens.height, tokens.width}, TOKEN_SIDE);
    pictures_trace(attempt, "latent", 0, map);
    bagel_unscale_latent(attempt->ops, map.values);
    pictures_autoencode(attempt, &vae->decoder, &map, NULL, 0);
    pictures_trace(attempt, "image", 0, map);
    if (job_inpaints(attempt->job))
        inpainting_output(attempt, map, TRUNCATED_BYTES, FRAMING_STRETCHED);
    else
        pictures_output(attempt, map, TRUNCATED_BYTES);
    attempt_finish(attempt);
}

bool bagel_preview(void *self, const Attempt *attempt, const Message *checkpoint, Picture *picture) {
    Vae *vae = self;
    Ops *ops = attempt->ops;
    const Blob *estimate = checkpoint_tensor(checkpoint, "estimate", DTYPE_F32, ANY, ANY);
    if (!estimate) return false;
    PatchGrid grid = {estimate->shape.sizes[0], estimate->shape.sizes[1] / TOKEN_VALUES};
    if (grid_count(grid) == 0) return false;
    if (!vae->palette.colours &&
        !palette_measure(&vae->palette, ops, &vae->decoder, LATENT_CHANNELS, 1, 1 / LATENT_SCALE))
        return false;
    OWNED Tensor tokens = tensor_upload(ops, estimate->data, DTYPE_F32, grid_count(grid), TOKEN_VALUES);
    OWNED_MAP FeatureMap map = grid_join(ops, tokens, grid, TOKEN_SIDE);
    float *values = ops_host_alloc(ops, (size_t)map.values.rows * LATENT_CHANNELS, sizeof(float));
    bool has_room = values && picture_allocate(picture, map.width, map.height, &(Error){0});
    if (has_room) {
        tensor_download(ops, map.values, values);
        palette_paint_in_order(&vae->palette, picture, values, map.values.rows);
    }
    free(values);
    return has_room;
}
