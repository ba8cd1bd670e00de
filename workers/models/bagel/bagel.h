// BAGEL's roles. `imagine` has no vision role, and `ask` ends at text.
//
//     vision --seen.K, encoded.K--> text --KV caches--> head --latent--> vae
//     vision -----------------start-------------------> head
//     vision -------------clean, kept-----------------> head   with a mask or a strength
//
// A checkpoint is the `ids` of an answer or a thought so far; or else the finished `thought`, if there is one, and once
// the flow has begun its next `step`, its `latent`, and an `estimate` of the clean latent for previews. With
// TaylorSeer it also has `latent.STEP` for the earlier steps that the forecasts depend on.
#pragma once

#include "workers/models/bagel/model.h"
#include "workers/models/common/image/inpainting.h"
#include "workers/models/common/image/preview.h"
#include "workers/models/common/text/answer.h"

#define GENERATION_SUFFIX "_moe_gen"
#define SIGLIP_PREFIX "vit_model.vision_model."
#define LATENT_POSITIONS "latent_pos_embed.pos_embed"
#define PATCH_POSITIONS "vit_pos_embed.pos_embed"

typedef struct {
    double timestep_shift, cfg_image, cfg_renorm_min;
    Numbers cfg_interval;
    Renorm cfg_renorm_type;
    bool taylorseer, think;
    int vae_max_size, vae_min_size, vit_max_size, vit_min_size;
} BagelParams;

static inline const BagelParams *params_of(const Job *job) {
    return job->params;
}

typedef struct {
    Siglip siglip;
    Connector connector;
    Autoencoder encoder;
} Vision;

// The text and head roles both bind all of this, since a flow's markers go through the understanding expert.
typedef struct {
    TextModel text; // the head role keeps no tokenizer
    Mot mot;
    int siglip_patch;
} Backbone;

typedef struct {
    Autoencoder decoder;
    Palette palette;
} Vae;

// weights.c
extern const Component BAGEL_VISION, BAGEL_TEXT, BAGEL_HEAD, BAGEL_VAE;
void bagel_describe_work(const Model *model, cJSON *description);
AutoencoderLayout bagel_vae_layout(Weights *weights, const Model *model);

// pipeline_pictures.c
TaskFunction bagel_encode_for_ask, bagel_encode_for_edit, bagel_decode_latent;
bool bagel_preview(void *self, const Attempt *attempt, const Message *checkpoint, Picture *picture);
// The latent tokens of the picture that `imagine` draws, or the most that `edit` may.
PatchGrid bagel_output_grid(const Job *job);
// A map of latent tokens, as pictures_send_map sent it. One with a side over `max_side` fails the attempt.
FeatureMap bagel_receive_tokens(Attempt *attempt, const char *name, int number, int max_side);

static inline int max_patches(int max_size, int patch) {
    return (max_size / patch) * (max_size / patch);
}

// pipeline_text.c
TaskFunction bagel_answer, bagel_prefill_contexts;
// The tokens of all of a picture's contexts together, for a role that has no tokenizer.
int bagel_estimate_contexts(const Job *job, const Backbone *backbone);
// The tokens of a KV cache that go into one frame, which is a parcel that carries them to another worker.
int bagel_frame_tokens(const KvCache *cache);

// pipeline_flow.c
TaskFunction bagel_sample_flow;
// As upstream counts them, the job's `steps` are the times at the ends of the Euler steps, and so one more than this.
int bagel_step_count(const Job *job);
// From 1 before the first step, or less with a strength, to 0 after the last.
double bagel_time_at(const Job *job, int step);
// The most branches that any step of the job needs.
int bagel_max_branches(const Job *job);
FeatureMap bagel_initial_noise(Attempt *attempt, PatchGrid grid);
