// SmolVLM's tasks and their fields.
#include "workers/models/common/work.h"
#include "workers/models/smolvlm/smolvlm.h"

static const Field IMAGES_FIELD = {IMAGES, .max_count = MAX_INPUT_PICTURES, .help = "a picture to ask about" PLACED};
static const Field IMAGE_SIZE_FIELD = {
    JOB(image_size, INTEGER),
    .min = 16,
    .max = MAX_IMAGE_SIZE,
    .default_value = "2048",
    .fast = "25%",
    .balanced = "50%",
    .help = "a picture's longest edge before it is cut into tiles; time grows with its square"};

#define QUESTION &QUESTION_FIELD, &MESSAGES_FIELD, &IMAGES_FIELD, &IMAGE_SIZE_FIELD

// Encoding and prefill take the time, and int4 is no quicker at those, so the presets are not those for tokens.
static const Field *const ASK_FIELDS[] = {QUESTION, ANSWER_FIELDS_WITH(&PRESET_FIELD), &ALPHA_FIELD, NULL};
static const Field *const SCORE_FIELDS[] = {QUESTION, SCORE_ANSWER_FIELDS, &PRESET_FIELD, &ALPHA_FIELD, NULL};

#define PARTS .parts = {{&SMOLVLM_VISION, smolvlm_encode_pictures}, {&SMOLVLM_TEXT, smolvlm_answer}}

static const Task TASKS[] = {
    {"ask", "Answer a question, about pictures or not.", OUTPUT_TEXT, ASK_FIELDS, PARTS, .at_once = TOKEN_JOBS_AT_ONCE},
    {SCORE_ANSWER_TASK(SCORE_FIELDS), PARTS},
};

static bool recognises(const WeightFiles *files) {
    return weight_files_has(files, VISION_PREFIX) && weight_files_has(files, "model.text_model.");
}

// Binding reports any fault in it.
static Processor processor_of(const Model *model) {
    OWNED_ARENA Arena arena = {0};
    return processor_read(&(Weights){model->files, .arena = &arena}, model);
}

static void read_defaults(const Model *model, cJSON *defaults) {
    Processor processor = processor_of(model);
    for (const Task *task = TASKS; task < TASKS + COUNT_OF(TASKS); task++)
        json_set_number(cJSON_AddObjectToObject(defaults, task->name), "image_size", processor.longest_edge);
}

// A picture is taken for a 4:3 one, which is cut into tiles and has a thumbnail too.
static void describe_work(const Model *model, cJSON *description) {
    Processor processor = processor_of(model);
    int side = processor.tile_side;
    OWNED_TEXT char *tiles =
        processor.splits ? must_format("(1 + 0.75 * image_size * image_size / (%d * %d))", side, side) : must_copy("1");
    OWNED_TEXT char *tokens = must_format("%d * %s", processor.tile_tokens, tiles),
                    *passes = must_format("images * %s", tiles);
    OWNED_TEXT char *patches = must_format("%d", processor.tile_tokens * processor.shuffle * processor.shuffle);
    TaskWork work = work_of_answer(description, stack_named(model, "model.text_model.layers."),
                                   parameters_named(model, "model.text_model.embed_tokens."), tokens);
    work_add_passes(work, stack_named(model, VISION_PREFIX "encoder.layers."), patches, passes);
}

const Family SMOLVLM = {
    .name = "smolvlm",
    .recognises = recognises,
    .tasks = TASKS,
    .task_count = COUNT_OF(TASKS),
    .describe_work = describe_work,
    .quantisable = {"model.text_model.layers.*", "@(lm_head|model.text_model.embed_tokens|" VISION_PREFIX "encoder).*"},
    .read_defaults = read_defaults,
};
