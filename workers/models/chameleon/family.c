// Chameleon's tasks and their fields, with the defaults of Anole's scripts.
#include "workers/models/chameleon/chameleon.h"
#include "workers/models/common/work.h"

#define FIXED_SIZE FIELD(VQ_SIDE(width), .help = "the model has one size"), FIELD(VQ_SIDE(height), .help = "the same")
#define GUIDANCE \
    FIELD(JOB(cfg, NUMBER), .max = 100, .default_value = "3", .help = "how strongly a picture follows the text")
#define PICTURE_SAMPLING                                                                 \
    FIELD(PARAM(ChameleonParams, cfg_image, NUMBER), .max = 100, .default_value = "1.2", \
          .help = "how strongly a picture follows earlier pictures"),                    \
        &WINDOW_FIELD
#define TEXT_LIMITS                                                                \
    FIELD(MAX_TOKENS, .default_value = "4096", .help = "the longest run of text"), \
        FIELD(REPETITION_PENALTY, .default_value = "1.2",                          \
              .help = "above 1, discourages text tokens that the prompt or the answer has")
#define END_TURN(by_default)                                                        \
    FIELD(PARAM(ChameleonParams, end_turn, BOOLEAN), .default_value = (by_default), \
          .help = "if false, the model continues the prompt instead of answering it")
#define SAMPLING(ends_turn)                                                                                         \
    END_TURN(ends_turn),                                                                                            \
        FIELD(TOKEN_TEMPERATURE,                                                                                    \
              .help = "if not given, 1 for text and 0.7 for pictures, which tend to be blank at 0"),                \
        FIELD(TOP_K, .default_value = "0"), FIELD(TOP_P, .default_value = "0.9"), &TOKEN_PRESET_FIELD, &SEED_FIELD, \
        &KEEP_TENSORS_FIELD

static const Field *const IMAGINE_FIELDS[] = {
    FIELD(PROMPT, .help = "what to draw"), FIXED_SIZE, GUIDANCE, PICTURE_SAMPLING, SAMPLING("true"), NULL};

static const Field *const EDIT_FIELDS[] = {
    FIELD(PROMPT, .help = "what to change"),
    FIELD(IMAGES, .required = true, .min_count = 1, .max_count = MAX_INPUT_PICTURES,
          .help = "a picture to start from" PLACED),
    FIXED_SIZE,
    GUIDANCE,
    PICTURE_SAMPLING,
    SAMPLING("true"),
    &ALPHA_FIELD,
    NULL,
};

static const Field TURNS_FIELD = {CONVERSATION, .choices = LIST("user", "assistant")};

static const Field *const ASK_FIELDS[] = {
    &QUESTION_FIELD,
    &TURNS_FIELD,
    FIELD(IMAGES, .max_count = MAX_INPUT_PICTURES, .help = "a picture to ask about" PLACED),
    TEXT_LIMITS,
    SAMPLING("true"),
    ANSWER_SAMPLING_FIELDS,
    &TOP_LOGPROBS_FIELD,
    &ALPHA_FIELD,
    NULL,
};

static const Field *const INTERLEAVE_FIELDS[] = {
    FIELD(PROMPT, .help = "what to write and illustrate"),
    FIELD(IMAGES, .max_count = MAX_INPUT_PICTURES, .help = "a picture to go on from" PLACED),
    FIXED_SIZE,
    GUIDANCE,
    PICTURE_SAMPLING,
    TEXT_LIMITS,
    SAMPLING("false"),
    &ALPHA_FIELD,
    NULL,
};

static const Field *const SCORE_FIELDS[] = {
    &QUESTION_FIELD,
    &TURNS_FIELD,
    FIELD(IMAGES, .max_count = MAX_INPUT_PICTURES, .help = "a picture in the prompt" PLACED),
    FIELD(SCORED_ANSWER),
    &ANSWER_ENDS_FIELD,
    FIELD(SCORED_PICTURE, .help = "a picture whose codes to score, in place of an answer"),
    SCORED_FILE_FIELD("a picture's `codes`, or else `tokens`,"),
    END_TURN("true"),
    &TOKEN_PRESET_FIELD,
    &ALPHA_FIELD,
    NULL,
};

static const Field *const ENCODE_FIELDS[] = {
    &ONE_PICTURE_FIELD,
    FIELD(VQ_SIDE(width),
          .help = "of the square that is cut from the picture's middle; if not given, the height, or the model's own"),
    FIELD(VQ_SIDE(height), .help = "the same as the width"),
    &ALPHA_FIELD,
    NULL,
};

#define ENCODE_PICTURES \
    { &CHAMELEON_VISION, vq_encode_for_text }
#define DECODE_PICTURES \
    { &CHAMELEON_VAE, vq_receive_and_decode }
#define GENERATES .params_size = sizeof(ChameleonParams), .at_once = TOKEN_JOBS_AT_ONCE

static const Task TASKS[] = {
    {"imagine", "Draw a picture from text.", OUTPUT_PICTURE, IMAGINE_FIELDS,
     .parts = {{&CHAMELEON_TEXT, chameleon_imagine}, DECODE_PICTURES}, GENERATES},
    {"edit", "Draw a picture from pictures and text.", OUTPUT_PICTURE, EDIT_FIELDS,
     .parts = {ENCODE_PICTURES, {&CHAMELEON_TEXT, chameleon_imagine}, DECODE_PICTURES}, GENERATES},
    {"ask", "Answer a question, about pictures or not.", OUTPUT_TEXT, ASK_FIELDS,
     .parts = {ENCODE_PICTURES, {&CHAMELEON_TEXT, chameleon_ask}}, GENERATES},
    {"interleave", "Write text with pictures in it.", OUTPUT_PAGE, INTERLEAVE_FIELDS,
     .parts = {ENCODE_PICTURES, {&CHAMELEON_TEXT, chameleon_interleave}, DECODE_PICTURES}, GENERATES},
    {VQ_RECONSTRUCT_TASK(&CHAMELEON_VISION, &CHAMELEON_VAE, ENCODE_FIELDS)},
    {VQ_ENCODE_TASK(&CHAMELEON_VISION, ENCODE_FIELDS)},
    {VQ_DECODE_TASK(&CHAMELEON_VAE)},
    {"score", "Give the log-probabilities of an answer, or of a picture's codes.", OUTPUT_TENSORS, SCORE_FIELDS,
     .parts = {ENCODE_PICTURES, {&CHAMELEON_TEXT, chameleon_score}}, GENERATES},
};

static bool recognises(const WeightFiles *files) {
    return weight_files_has(files, VQ) || weight_files_has(files, "model.layers.0.self_attn.q_norm.bias");
}

static const char *lacks(const Model *model, Role role) {
    bool lacks_decoder = role == ROLE_VAE && !weight_files_has(model->files, VQ "decoder.");
    return lacks_decoder ? "the checkpoint has no picture decoder, as Meta's own have none; Anole's has" : NULL;
}

static void adapt(const Model *model, cJSON *description) {
    int side = chameleon_resolution(model);
    for (const char *const *task = LIST("imagine", "edit", "interleave"); *task; task++)
        vq_describe_side(description, *task, 1, side, side);
    vq_describe_autoencoding(description, chameleon_patch(model));
}

static void describe_work(const Model *model, cJSON *description) {
    Stack language = stack_named(model, "model.layers.");
    int side = chameleon_resolution(model), patch = max_int(chameleon_patch(model), 1), across = side / patch;
    OWNED_TEXT char *codes = must_format("%.0f", (double)across * across), *given = must_format("images * %s", codes);
    for (const char *const *task = LIST("imagine", "edit"); *task; task++) {
        TaskWork work = work_begin(description, *task, &language);
        work_add_passes(work, language, given, "1");
        work_add_decoding(work, language, codes, "1 + (cfg > 1) + (images > 0)");
        work_add_float_flops(work, decoder_pixel_flops(model, VQ "decoder.", patch) * side * side, "1 + images");
    }
    work_of_answer(description, language, parameters_named(model, "lm_head."), codes);
}

const Family CHAMELEON = {
    .name = "chameleon",
    .recognises = recognises,
    .tasks = TASKS,
    .task_count = COUNT_OF(TASKS),
    .describe_work = describe_work,
    .quantisable = {"model.layers.*", "@(lm_head|model.embed_tokens).*"},
    .lacks = lacks,
    .adapt = adapt,
};
