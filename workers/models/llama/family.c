// Text models of the Llama and Qwen2 architectures: Touvron et al., "LLaMA: Open and Efficient Foundation Language
// Models" (2023), and Yang et al., "Qwen2 Technical Report" (2024). All of their arithmetic is in workers/layers/.
#include <stdlib.h>

#include "workers/models/common/text/answer.h"
#include "workers/models/common/text/system_message.h"
#include "workers/models/common/work.h"

typedef struct {
    TextModel text;
    char *own_system;
} Llama;

typedef struct {
    const char *system;
} AskParams;

static void bind(void *self, Weights *weights, const Model *model) {
    Llama *llama = self;
    Config config = model_config(weights, model);
    llama->text.language = language_model_bind(weights, "", config, llama_architecture(config));
    language_model_check_tying(weights, config);
    text_model_bind_template(&llama->text, weights, model);
    if (llama->text.template) llama->own_system = template_own_system(llama->text.template, &weights->error);
}

static void release(void *self) {
    text_model_release(self);
    free(((Llama *)self)->own_system);
}

static const Component TEXT = {ROLE_TEXT,    sizeof(Llama),           .is_memory_bound = true,
                               .bind = bind, .load = text_model_load, .release = release};

static void ask(Attempt *attempt, void *self) {
    const Llama *llama = self;
    const AskParams *params = attempt->job->params;
    OWNED_JSON cJSON *turns = chat_turns(attempt);
    OWNED_MARKED_TEXT MarkedText prompt = {0};
    OWNED_IDS TokenIds ids = {0};
    if (attempt_failed(attempt) ||
        !template_render(llama->text.template, llama->own_system, params->system, turns, &prompt, &attempt->error))
        return;
    chat_reopen_answer(attempt->job, &prompt);
    if (prompt_encode(llama->text.tokenizer, attempt, &prompt, &ids) && answer_admit(attempt, &llama->text, ids.count))
        answer_prompt(attempt, &llama->text, &ids, (Tensor){0});
}

static const Field SYSTEM_FIELD = {
    PARAM(AskParams, system, TEXT), .max = MAX_TEXT_BYTES,
    .help = "how the model should behave; if not given, its own system message, and if empty, none"};

static const Field *const ASK_FIELDS[] = {&QUESTION_FIELD, &MESSAGES_FIELD, &SYSTEM_FIELD, ANSWER_FIELDS, NULL};
static const Field *const SCORE_FIELDS[] = {&QUESTION_FIELD,     &MESSAGES_FIELD,     &SYSTEM_FIELD,
                                            SCORE_ANSWER_FIELDS, &TOKEN_PRESET_FIELD, NULL};

static const Task TASKS[] = {
    {"ask", "Answer a question.", OUTPUT_TEXT, ASK_FIELDS, .parts = {{&TEXT, ask}}, .params_size = sizeof(AskParams),
     .at_once = TOKEN_JOBS_AT_ONCE},
    {SCORE_ANSWER_TASK(SCORE_FIELDS), .parts = {{&TEXT, ask}}, .params_size = sizeof(AskParams)},
};

// Many architectures have these names, and binding refuses the others by their model_type.
static bool recognises(const WeightFiles *files) {
    return weight_files_has(files, "model.layers.0.self_attn.");
}

static void read_defaults(const Model *model, cJSON *defaults) {
    Error ignored = {0}; // binding reports a failure
    ChatTemplate *template = chat_template_open(model->tokenizer_folder, &ignored);
    OWNED_TEXT char *own_system = template ? template_own_system(template, &ignored) : NULL;
    for (const Task *task = TASKS; task < TASKS + COUNT_OF(TASKS); task++)
        json_set_text(cJSON_AddObjectToObject(defaults, task->name), "system", own_system);
    chat_template_close(&template);
}

static void describe_work(const Model *model, cJSON *description) {
    work_of_answer(description, stack_named(model, "model.layers."), parameters_named(model, "model.embed_tokens."),
                   "0");
}

const Family LLAMA = {
    .name = "llama",
    .recognises = recognises,
    .tasks = TASKS,
    .task_count = COUNT_OF(TASKS),
    .describe_work = describe_work,
    .quantisable = {"model.layers.*", "@(lm_head|model.embed_tokens).*"},
    .read_defaults = read_defaults,
};
