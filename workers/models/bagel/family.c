// BAGEL's tasks and their fields, with the defaults of upstream's notebook.
#include "workers/models/bagel/bagel.h"
#include "workers/models/common/image/latents.h"

// A pass of the flow fills the machine, so a second job gains only by being prefilled meanwhile.
enum { PICTURE_JOBS_AT_ONCE = 2, MIN_VIT_SIDE = 224 };

#define OWN(member, kind) PARAM(BagelParams, member, kind)
#define SIDE .min = TOKEN_PIXELS, .max = MAX_SIDE

#define FLOW(image_strength, interval, fast_interval, renorm)                                                     \
    FIELD(JOB(negative_prompt, TEXT), .max = MAX_TEXT_BYTES, .help = "what guidance steers away from"),           \
        FIELD(JOB(steps, INTEGER), .min = 2, .max = 1000, .default_value = "50", .fast = "30%",                   \
              .help = "timesteps of the flow; 50 make 49 Euler steps"),                                           \
        FIELD(OWN(timestep_shift, NUMBER), .min = 0.01, .max = 100, .default_value = "3",                         \
              .help = "higher spends more steps on the layout, and lower on detail"),                             \
        FIELD(JOB(cfg, NUMBER), .max = 100, .default_value = "4",                                                 \
              .help = "how strongly the picture follows the text; 1 turns all guidance off"),                     \
        FIELD(OWN(cfg_image, NUMBER), .max = 100, .default_value = (image_strength),                              \
              .help = "how strongly it follows the pictures and the thought; 1 saves a pass"),                    \
        FIELD(OWN(cfg_interval, INTERVAL), .max = 1, .min_count = 2, .max_count = 2, .default_value = (interval), \
              .fast = (fast_interval), .help = "the timesteps that are guided; they run from 1 down to 0"),       \
        FIELD(OWN(cfg_renorm_type, CHOICE), .choices = LIST("global", "channel", "text_channel"),                 \
              .default_value = (renorm),                                                                          \
              .help = "limits the guided velocity's norm as a whole, by token, or by token before cfg_image"),    \
        FIELD(OWN(cfg_renorm_min, NUMBER), .max = 1, .default_value = "0",                                        \
              .help = "the least factor by which that scales a velocity; 1 turns it off"),                        \
        FIELD(OWN(taylorseer, BOOLEAN), .default_value = "false", .fast = "false", .balanced = "true",            \
              .help = "forecast two steps in three from earlier ones; quicker, and takes more memory")
#define DECODING(what_for, longest)                                                   \
    FIELD(OWN(think, BOOLEAN), .default_value = "false", .help = (what_for)),         \
        FIELD(MAX_TOKENS, .default_value = "1000", .help = (longest)),                \
        FIELD(TOKEN_TEMPERATURE, .default_value = "0",                                \
              .help = "0 always takes the likeliest token; upstream samples at 0.3"), \
        FIELD(TOP_K, .default_value = "0"), FIELD(TOP_P, .default_value = "1"), &SEED_FIELD, &KEEP_TENSORS_FIELD
#define PLANNING DECODING("write a plan before drawing", "the longest thought")
#define RESIZING                                                                                  \
    FIELD(OWN(vae_max_size, INTEGER), SIDE, .multiple = TOKEN_PIXELS,                             \
          .help = "pictures are resized to a long side of at most this"),                         \
        FIELD(OWN(vae_min_size, INTEGER), SIDE, .multiple = TOKEN_PIXELS, .default_value = "512", \
              .help = "and if that allows, a short side of at least this"),                       \
        FIELD(OWN(vit_max_size, INTEGER), SIDE,                                                   \
              .help = "the same for the copy that SigLIP sees; time grows with its square"),      \
        FIELD(OWN(vit_min_size, INTEGER), SIDE, .help = "the same for that copy's short side"), &ALPHA_FIELD

static const Field *const IMAGINE_FIELDS[] = {
    FIELD(PROMPT, .help = "what to draw"),
    FIELD(JOB(width, INTEGER), SIDE, .help = "in pixels, rounded down to a multiple of 16"),
    FIELD(JOB(height, INTEGER), SIDE, .help = "the same"),
    FLOW("1", "0.4,1", "0.75,1", "global"),
    &PRESET_FIELD,
    PLANNING,
    NULL,
};

static const Field *const EDIT_FIELDS[] = {
    FIELD(PROMPT, .help = "what to change"),
    FIELD(IMAGES, .required = true, .min_count = 1, .max_count = MAX_INPUT_PICTURES,
          .help = "a picture to start from; of several, the last gives the result its shape, or a mask or strength "
                  "applies to the first"),
    FIELD(MASK, .help = MASK_HELP),
    FIELD(STRENGTH, .help = "start from the noised picture, with this share of the flow left to run"),
    FLOW("2", "0,1", "0.4,1", "text_channel"),
    &PRESET_FIELD,
    PLANNING,
    RESIZING,
    NULL,
};

static const Field *const ASK_FIELDS[] = {
    &QUESTION_FIELD,
    &MESSAGES_FIELD,
    FIELD(IMAGES, .max_count = MAX_INPUT_PICTURES, .help = "a picture to ask about" PLACED),
    DECODING("reason before answering", "the longest answer"),
    ANSWER_SAMPLING_FIELDS,
    &TOP_LOGPROBS_FIELD,
    &TOKEN_PRESET_FIELD,
    RESIZING,
    NULL,
};

static const Field *const SCORE_FIELDS[] = {
    &QUESTION_FIELD,
    &MESSAGES_FIELD,
    FIELD(IMAGES, .max_count = MAX_INPUT_PICTURES, .help = "a picture to ask about" PLACED),
    FIELD(OWN(think, BOOLEAN), .default_value = "false", .help = "the prompt asks for reasoning before the answer"),
    SCORE_ANSWER_FIELDS,
    &TOKEN_PRESET_FIELD,
    RESIZING,
    NULL,
};

#define GENERATION_PARTS                                                       \
    {&BAGEL_TEXT, bagel_prefill_contexts}, {&BAGEL_HEAD, bagel_sample_flow}, { \
        &BAGEL_VAE, bagel_decode_latent                                        \
    }

static const Task TASKS[] = {
    {"imagine", "Draw a picture from text.", OUTPUT_PICTURE, IMAGINE_FIELDS, .parts = {GENERATION_PARTS},
     .params_size = sizeof(BagelParams), .noise_role = "head", .at_once = PICTURE_JOBS_AT_ONCE},
    {"edit", "Draw a picture from pictures and text.", OUTPUT_PICTURE, EDIT_FIELDS,
     .parts = {{&BAGEL_VISION, bagel_encode_for_edit}, GENERATION_PARTS}, .params_size = sizeof(BagelParams),
     .noise_role = "vision", .at_once = PICTURE_JOBS_AT_ONCE},
    {"ask", "Answer a question, about pictures or not.", OUTPUT_TEXT, ASK_FIELDS,
     .parts = {{&BAGEL_VISION, bagel_encode_for_ask}, {&BAGEL_TEXT, bagel_answer}}, .params_size = sizeof(BagelParams),
     .at_once = TOKEN_JOBS_AT_ONCE, .unread = GENERATION_SUFFIX},
    {LATENT_ENCODE_TASK},
    {LATENT_DECODE_TASK},
    {SCORE_ANSWER_TASK(SCORE_FIELDS), .parts = {{&BAGEL_VISION, bagel_encode_for_ask}, {&BAGEL_TEXT, bagel_answer}},
     .params_size = sizeof(BagelParams), .unread = GENERATION_SUFFIX},
};

static bool recognises(const WeightFiles *files) {
    return weight_files_has(files, "llm2vae.") ||
           weight_files_has(files, "language_model.model.norm" GENERATION_SUFFIX);
}

static void describe_size(cJSON *description, const char *name, int patch, int most, int default_value) {
    for (const Task *task = TASKS; task < TASKS + COUNT_OF(TASKS); task++) {
        cJSON *field = described_field(description, task->name, name);
        if (!field || task->fields == LATENT_ENCODE_FIELDS) continue; // the VAE alone has no table of positions
        json_set_number(field, "max", most);
        json_set_number(field, "default", default_value);
        if (patch == 0) continue;
        json_set_number(field, "min", patch);
        json_set_number(field, "multiple", patch);
    }
}

// The position tables bound the sizes.
static void adapt(const Model *model, cJSON *description) {
    int patch = siglip_patch(model->files, SIGLIP_PREFIX), longest = MAX_SIDE / patch * patch;
    int vae = min_int(TOKEN_PIXELS * table_side(model->files, LATENT_POSITIONS), MAX_SIDE);
    int vit = min_int(patch * table_side(model->files, PATCH_POSITIONS), longest);
    describe_size(description, "width", 0, vae, vae);
    describe_size(description, "height", 0, vae, vae);
    describe_size(description, "vae_max_size", 0, vae, vae);
    describe_size(description, "vit_max_size", patch, vit, vit);
    describe_size(description, "vit_min_size", patch, longest, MIN_VIT_SIDE / patch * patch);
}

const Family BAGEL = {
    .name = "bagel",
    .config_file = "llm_config.json", // its config.json is not even JSON in the first release
    .recognises = recognises,
    .tasks = TASKS,
    .task_count = COUNT_OF(TASKS),
    .describe_work = bagel_describe_work,
    .quantisable = {"language_model.model.layers.*", "@(language_model.lm_head|vit_model.*.layers).*"},
    .adapt = adapt,
    .vae_layout = bagel_vae_layout,
};
