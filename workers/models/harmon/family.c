// Harmon's tasks, their fields with upstream's defaults, and how its checkpoints are recognised.
#include "proto/util/text.h"
#include "workers/models/common/image/latents.h"
#include "workers/models/harmon/harmon.h"

#define SIDE(member) JOB(member, INTEGER), .min = HARMON_PATCH, .max = MAX_SIDE, .multiple = HARMON_PATCH

#define NEGATIVE_PROMPT                                      \
    FIELD(JOB(negative_prompt, TEXT), .max = MAX_TEXT_BYTES, \
          .help = "what guidance steers away from; if empty, \"" HARMON_DEFAULT_NEGATIVE "\"")
#define SAMPLING                                                                                                      \
    FIELD(JOB(steps, INTEGER), .min = 1, .max = 16384, .default_value = "64", .fast = "25%", .balanced = "50%",       \
          .help = "rounds of masked generation; time grows with them"),                                               \
        FIELD(JOB(cfg, NUMBER), .max = 100, .default_value = "3",                                                     \
              .help = "strength of guidance; 1 turns it off and nearly halves the time"),                             \
        FIELD(PARAM(ImagineParams, cfg_schedule, CHOICE), .choices = LIST("constant", "linear"),                      \
              .default_value = "constant", .help = "linear raises guidance from 1 to cfg as the picture fills"),      \
        FIELD(JOB(temperature, NUMBER), .max = 10, .default_value = "1",                                              \
              .help = "scales the noise that the sampler adds"),                                                      \
        FIELD(PARAM(ImagineParams, diffusion_steps, INTEGER), .min = 2, .max = 1000, .default_value = "100",          \
              .fast = "25%", .balanced = "25%", .help = "sampler steps for each token"),                              \
        FIELD(PARAM(ImagineParams, diffusion_timesteps, ASCENDING), .max = 999, .min_count = 2, .max_count = 1000,    \
              .replaces = "diffusion_steps",                                                                          \
              .help = "the sampler's timesteps themselves, in place of diffusion_steps"),                             \
        FIELD(PARAM(ImagineParams, step_annealing, BOOLEAN), .default_value = "false", .fast = "true",                \
              .balanced = "true", .help = "each round takes fewer sampler steps, down to 5 in the last"),             \
        FIELD(PARAM(ImagineParams, order, CHOICE), .choices = LIST("random", "staged"), .default_value = "random",    \
              .fast = "staged", .help = "staged spends most rounds on a quarter of the tokens, and takes less time"), \
        &PRESET_FIELD, &SEED_FIELD, &KEEP_TENSORS_FIELD

static const Field *const IMAGINE_FIELDS[] = {
    FIELD(PROMPT, .help = "what to draw"),
    NEGATIVE_PROMPT,
    FIELD(SIDE(width), .default_value = "512", .help = "in pixels; the published models were trained at 512 x 512"),
    FIELD(SIDE(height), .default_value = "512", .help = "in pixels"),
    SAMPLING,
    NULL,
};

// Harmon follows no instruction about a picture, so an edit must say what to redraw.
static const Field *const EDIT_FIELDS[] = {
    FIELD(PROMPT, .help = "the whole picture as it should become"),
    &ONE_PICTURE_FIELD,
    FIELD(MASK, .required = true, .unless = "strength",
          .help = MASK_HELP "; this model follows no instructions, so give this or strength"),
    FIELD(STRENGTH, .help = "the share to redraw, of the picture or of what the mask marks"),
    NEGATIVE_PROMPT,
    FIELD(SIDE(image_size), .default_value = "512",
          .help = "the model draws on a square of this side; the result has the picture's size"),
    SAMPLING,
    &ALPHA_FIELD,
    NULL,
};

#define QUESTION                                                                                 \
    &QUESTION_FIELD, &MESSAGES_FIELD,                                                            \
        FIELD(IMAGES, .max_count = MAX_INPUT_PICTURES, .help = "a picture to ask about" PLACED), \
        FIELD(SIDE(image_size), .default_value = "512", .help = "pictures are padded to a square and resized to this")

static const Field *const ASK_FIELDS[] = {QUESTION, ANSWER_FIELDS, &ALPHA_FIELD, NULL};
static const Field *const SCORE_FIELDS[] = {QUESTION, SCORE_ANSWER_FIELDS, &TOKEN_PRESET_FIELD, &ALPHA_FIELD, NULL};

static const Field *const RECONSTRUCT_FIELDS[] = {
    &ONE_PICTURE_FIELD,
    FIELD(SIDE(width), .help = "in pixels; if not given, the picture's own, rounded down"),
    FIELD(SIDE(height), .help = "in pixels; if not given, the picture's own, rounded down"),
    &ALPHA_FIELD,
    NULL,
};

static const Task TASKS[] = {
    {"imagine", "Draw a picture from text.", OUTPUT_PICTURE, IMAGINE_FIELDS,
     .parts = {{&HARMON_VISION, harmon_imagine_vision},
               {&HARMON_TEXT, harmon_imagine_text},
               {&HARMON_HEAD, harmon_imagine_head},
               {&HARMON_VAE, harmon_decode_latent}},
     .params_size = sizeof(ImagineParams), .noise_role = "head"},
    {"edit", "Redraw part of a picture, or vary it.", OUTPUT_PICTURE, EDIT_FIELDS,
     .parts = {{&HARMON_VISION, harmon_edit_vision},
               {&HARMON_TEXT, harmon_imagine_text},
               {&HARMON_HEAD, harmon_imagine_head},
               {&HARMON_VAE, harmon_decode_latent}},
     .params_size = sizeof(ImagineParams), .noise_role = "head"},
    {"ask", "Answer a question, about pictures or not.", OUTPUT_TEXT, ASK_FIELDS,
     .parts = {{&HARMON_VISION, harmon_ask_vision}, {&HARMON_TEXT, harmon_ask_text}}, .at_once = TOKEN_JOBS_AT_ONCE},
    {"reconstruct", "Pass a picture through the autoencoder and back.", OUTPUT_PICTURE, RECONSTRUCT_FIELDS,
     .parts = {{&HARMON_VISION, harmon_reconstruct_vision}, {&HARMON_VAE, harmon_decode_latent}}},
    {LATENT_ENCODE_TASK},
    {LATENT_DECODE_TASK},
    {SCORE_ANSWER_TASK(SCORE_FIELDS), .parts = {{&HARMON_VISION, harmon_ask_vision}, {&HARMON_TEXT, harmon_ask_text}}},
};

// Prefixes are enough, so that binding can name the tensor that a checkpoint lacks.
static bool recognises(const WeightFiles *files) {
    return weight_files_has(files, "mar.diffloss.net.") && weight_files_has(files, "proj_in.");
}

// The original checkpoints take their VAE from kl16.ckpt, and what they lack of the language model from Qwen's files.
static const char *prefix_for(const char *name) {
    static const char *const parts[][2] = {{"encoder.", "vae."},         {"decoder.", "vae."}, {"quant_conv.", "vae."},
                                           {"post_quant_conv.", "vae."}, {"model.", "llm."},   {"lm_head.", "llm."}};
    for (int i = 0; i < COUNT_OF(parts); i++)
        if (text_starts_with(name, parts[i][0])) return parts[i][1];
    return "";
}

// Harmon retrains its language model, so a stock one will not do.
static bool has_language_model(const Model *model) {
    const TensorIndex *index = &model->files->index;
    for (int i = 0; i < index->count; i++)
        if (!index->tensors[i].is_inherited && text_starts_with(index->tensors[i].name, "llm.")) return true;
    return model->base && model->base->family == model->family && has_language_model(model->base);
}

static const char *lacks(const Model *model, Role role) {
    if (role != ROLE_TEXT || has_language_model(model)) return NULL;
    return "the checkpoint holds Harmon's visual components alone, without its language model (llm.*)";
}

static void read_defaults(const Model *model, cJSON *defaults) {
    const cJSON *steps = json_get(json_get(model->config, "mar"), "num_sampling_steps");
    json_set_copy(cJSON_AddObjectToObject(defaults, "imagine"), "diffusion_steps", steps);
    json_set_copy(cJSON_AddObjectToObject(defaults, "edit"), "diffusion_steps", steps);
}

const Family HARMON = {
    .name = "harmon",
    .recognises = recognises,
    .tasks = TASKS,
    .task_count = COUNT_OF(TASKS),
    .describe_work = harmon_describe_work,
    .quantisable = {"llm.model.layers.*",
                    "@(mar.??coder_blocks|mar.diffloss.net.res_blocks|llm.lm_head|llm.model.embed_tokens).*"},
    .lacks = lacks,
    .read_defaults = read_defaults,
    .prefix_for = prefix_for,
    .vae_layout = harmon_vae_layout,
};
