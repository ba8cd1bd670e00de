// Harmon's vae role: the VAE decoder. A latent arrives as [grid rows, grid columns * channels].
#include "workers/models/harmon/harmon.h"
#include "workers/models/pictures.h"

typedef struct {
    int channels;
    Coder decoder;
} Vae;

static void step(void *self, Attempt *const *attempts, int count) {
    (void)count;
    const Vae *vae = self;
    Attempt *attempt = attempts[0];
    Ops *ops = attempt->ops;
    OWNED Tensor latent = attempt_take(attempt, "latent", DTYPE_F32, ANY, ANY);
    if (latent.rows == 0 || latent.cols % vae->channels != 0)
        fault(&attempt->error, "another worker sent a latent that is not a grid of tokens");
    if (attempt_failed(attempt)) return;
    attempt_enter(attempt, "picture decoder");

    FeatureMap map = {.height = latent.rows, .width = latent.cols / vae->channels};
    map.values = tensor_new(ops, map.height * map.width, vae->channels);
    op_scale(ops, map.values, tensor_reshape(latent, map.values.rows, vae->channels), 1 / HARMON_LATENT_SCALE);
    coder_run(ops, &vae->decoder, 0, vae->decoder.middle_end, &map);
    pictures_trace(attempt, "vae_dec_mid", -1, map);
    coder_run(ops, &vae->decoder, vae->decoder.middle_end, vae->decoder.count, &map);
    pictures_trace(attempt, "image", 0, map);
    pictures_output(attempt, map);
    tensor_free(&map.values);
    attempt_finish(attempt);
}

static bool is_ready(const Attempt *attempt) {
    return attempt_has(attempt, "latent");
}

static void bind(void *self, Weights *weights, const Model *model) {
    (void)model;
    Vae *vae = self;
    vae->channels = harmon_sizes(weights).channels;
    coder_bind_decoder(&vae->decoder, weights, "vae.", HARMON_VAE_LEVELS, vae->channels);
}

static void release(void *self) {
    coder_release(&((Vae *)self)->decoder);
}

const Stage HARMON_VAE = {
    .role = "vae",
    .self_size = sizeof(Vae),
    .batch = 1,
    .bind = bind,
    .release = release,
    .is_ready = is_ready,
    .step = step,
};
