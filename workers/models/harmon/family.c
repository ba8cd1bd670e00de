// Harmon's tasks and their fields, with upstream's defaults.
#include <string.h>

#include "workers/models/harmon/harmon.h"

#define FIELD(...) (&(const Field){__VA_ARGS__})
#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

#define TEXT .type = "text", .max = 256 << 10
#define SIDE .type = "integer", .min = HARMON_PATCH, .max = HARMON_MAX_SIDE, .multiple = HARMON_PATCH
#define IMAGES .name = "images", .type = "pictures", .flag = "image", .role = "vision"

static const Field SEED = {.name = "seed", .type = "seed", .help = "names the result; drawn at random if not given"};
static const Field ALPHA = {.name = "alpha",
                            .type = "choice",
                            .choices = LIST("white", "drop"),
                            .fallback = "white",
                            .help = "put transparent pictures on white, or drop their alpha channel"};

static const Field *const IMAGINE_FIELDS[] = {
    FIELD(.name = "prompt", TEXT, .required = true, .help = "what to draw"),
    FIELD(.name = "negative_prompt", TEXT,
          .help = "what guidance steers away from; if empty, \"" HARMON_DEFAULT_NEGATIVE "\""),
    FIELD(.name = "width", SIDE, .fallback = "512",
          .help = "in pixels; the published models were trained at 512 x 512"),
    FIELD(.name = "height", SIDE, .fallback = "512", .help = "in pixels"),
    FIELD(.name = "steps", .type = "integer", .min = 1, .max = 16384, .fallback = "64",
          .help = "rounds in which the picture is filled; time grows with them"),
    FIELD(.name = "cfg", .type = "number", .max = 100, .fallback = "3",
          .help = "strength of guidance; 1 turns it off and nearly halves the time"),
    FIELD(.name = "cfg_schedule", .type = "choice", .choices = LIST("constant", "linear"), .fallback = "constant",
          .help = "linear raises guidance from 1 to cfg as the picture fills"),
    FIELD(.name = "temperature", .type = "number", .max = 10, .fallback = "1",
          .help = "scales the noise that the sampler adds"),
    FIELD(.name = "diffusion_steps", .type = "integer", .min = 2, .max = 1000, .fallback = "100",
          .help = "sampler steps for each token"),
    FIELD(.name = "diffusion_timesteps", .type = "ascending", .max = 999, .min_count = 2, .max_count = 1000,
          .help = "the sampler's timesteps themselves, in place of diffusion_steps"),
    &SEED,
    NULL,
};

static const Field *const ASK_FIELDS[] = {
    FIELD(.name = "prompt", TEXT, .required = true, .help = "the question"),
    FIELD(IMAGES, .max_count = 64, .help = "a picture to ask about; repeat the flag for several"),
    FIELD(.name = "image_size", SIDE, .fallback = "512", .help = "pictures are padded to a square and resized to this"),
    FIELD(.name = "max_tokens", .type = "integer", .min = 1, .max = 32768, .fallback = "1024",
          .help = "the longest answer"),
    FIELD(.name = "temperature", .type = "number", .max = 10, .fallback = "0",
          .help = "0 always takes the likeliest token"),
    FIELD(.name = "repetition_penalty", .type = "number", .min = 0.1, .max = 10, .fallback = "1",
          .help = "above 1, discourages tokens that the answer already has"),
    &ALPHA,
    &SEED,
    NULL,
};

static const Field *const RECONSTRUCT_FIELDS[] = {
    FIELD(IMAGES, .required = true, .min_count = 1, .max_count = 1, .help = "the picture"),
    FIELD(.name = "width", SIDE, .help = "in pixels; if not given, the picture's own, rounded down"),
    FIELD(.name = "height", SIDE, .help = "in pixels; if not given, the picture's own, rounded down"),
    &ALPHA,
    NULL,
};

static const Task TASKS[] = {
    {"imagine", "Draw a picture from text.", "picture", LIST("vision", "text", "head", "vae"), "head", IMAGINE_FIELDS},
    {"ask", "Answer a question, about pictures or not.", "text", LIST("vision", "text"), NULL, ASK_FIELDS},
    {"reconstruct", "Pass a picture through the autoencoder and back.", "picture", LIST("vision", "vae"), NULL,
     RECONSTRUCT_FIELDS},
};

// By prefix, so that a checkpoint which lacks any one tensor is told which.
static bool recognises(const Checkpoint *checkpoint) {
    return checkpoint_parameters(checkpoint, "mar.diffloss.net.") > 0 &&
           checkpoint_parameters(checkpoint, "proj_in.") > 0;
}

static const char *lacks(const Model *model, const char *role) {
    bool lacks_text = strcmp(role, "text") == 0 && checkpoint_parameters(model->checkpoint, "llm.") == 0;
    return lacks_text ? "the checkpoint holds Harmon's visual components alone, without its language model (llm.*)"
                      : NULL;
}

static void read_defaults(const Model *model, cJSON *defaults) {
    const cJSON *steps = json_get(json_get(model->config, "mar"), "num_sampling_steps");
    json_set_copy(cJSON_AddObjectToObject(defaults, "imagine"), "diffusion_steps", steps);
}

static const Stage *const STAGES[] = {&HARMON_VISION, &HARMON_TEXT, &HARMON_HEAD, &HARMON_VAE, NULL};

const Family HARMON = {"harmon", recognises, TASKS, COUNT_OF(TASKS), STAGES, lacks, read_defaults};
