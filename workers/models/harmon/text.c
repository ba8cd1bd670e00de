// Harmon's text role: the language model. Every ready attempt, and each of its guidance branches, is one sequence of a
// shared pass. A branch's first pass reads its prompt; later ones read a round's picture rows or the last token
// written.
#include "workers/formats/vocabulary.h"
#include "workers/models/harmon/harmon.h"
#include "workers/models/harmon/prompts.h"

enum { BATCH = 8, MAX_BRANCHES = 2 };

typedef struct {
    HarmonSizes sizes;
    Writer writer;
    KvCache default_negative; // that prompt's keys and values, once they have been computed
} Text;

typedef struct {
    TokenIds prompt;
    KvCache cache;
} Branch;

typedef struct {
    bool asks;
    Branch branches[MAX_BRANCHES];
    int branch_count;
    int capacity_after_prompt;
    bool has_default_negative;
    int picture_rows; // in an `ask` prompt, of all its pictures
    bool prompt_is_read;
    Tensor input; // the rows that every branch reads in this step, once the prompt is read
    Answer answer;
} State;

// The prompt's embeddings, with the pictures' rows in their places.
static void embed_prompt(const Text *text, Ops *ops, Tensor out, const TokenIds *prompt, Tensor pictures) {
    for (int first = 0, end = 0, used = 0; first < prompt->count; first = end) {
        bool is_picture = prompt->ids[first] == PICTURE_ID;
        while (end < prompt->count && (prompt->ids[end] == PICTURE_ID) == is_picture) end++;
        Tensor run = tensor_rows(out, first, end - first);
        if (is_picture) {
            op_copy(ops, run, tensor_rows(pictures, used, run.rows));
            used += run.rows;
        } else {
            language_model_embed(ops, &text->writer.model, run, prompt->ids + first);
        }
    }
}

// Takes the attempt's input for this step, and makes its caches before the first.
static void take_input(const Text *text, Attempt *attempt) {
    State *state = attempt->state;
    int width = text->sizes.text_width;
    if (state->prompt_is_read && state->asks) {
        state->input = tensor_new(attempt->ops, 1, width);
        const TokenIds *written = &state->answer.ids;
        language_model_embed(attempt->ops, &text->writer.model, state->input, &written->ids[written->count - 1]);
    } else if (state->prompt_is_read || state->picture_rows > 0) {
        state->input = attempt_take(attempt, "llm_in", DTYPE_F32, state->asks ? state->picture_rows : ANY, width);
        if (!state->asks && (state->input.rows == 0 || state->input.rows > state->capacity_after_prompt))
            fault(&attempt->error, "another worker sent %d rows for a grid that cannot have them", state->input.rows);
    }
    for (int i = 0; i < state->branch_count && !state->prompt_is_read; i++) {
        Branch *branch = &state->branches[i];
        branch->cache = kv_cache_new(attempt->ops, &text->writer.model.transformer,
                                     branch->prompt.count + state->capacity_after_prompt);
        if (i == 1 && state->has_default_negative && text->default_negative.length > 0)
            kv_cache_copy(attempt->ops, &branch->cache, &text->default_negative);
    }
}

static Sequence sequence_of(const State *state, Branch *branch) {
    if (state->prompt_is_read)
        return (Sequence){.rows = state->input.rows, .cache = &branch->cache, .outputs = state->input.rows};
    return (Sequence){
        .rows = branch->prompt.count - branch->cache.length, .cache = &branch->cache, .outputs = state->asks};
}

static void keep_default_negative(Text *text, Attempt *attempt) {
    const State *state = attempt->state;
    if (!state->has_default_negative || text->default_negative.length > 0) return;
    text->default_negative =
        kv_cache_new(attempt->ops, &text->writer.model.transformer, state->branches[1].cache.length);
    kv_cache_copy(attempt->ops, &text->default_negative, &state->branches[1].cache);
    if (ops_failed(attempt->ops)) kv_cache_free(&text->default_negative);
}

static void answer_round(Attempt *attempt, Tensor outputs) {
    State *state = attempt->state;
    int rows = state->input.rows;
    for (int i = 0; i < state->branch_count; i++) {
        harmon_trace_round(attempt, i ? "llm_out_neg" : "llm_out", attempt->round,
                           tensor_rows(outputs, i * rows, rows));
        state->branches[i].cache.length = state->branches[i].prompt.count;
    }
    attempt_send(attempt, "head", attempt->round, &(NamedTensor){"llm_out", outputs}, 1);
}

static void use_outputs(Text *text, Attempt *attempt, Tensor outputs) {
    State *state = attempt->state;
    if (state->asks)
        answer_extend(&state->answer, &text->writer, attempt, outputs);
    else if (state->prompt_is_read)
        answer_round(attempt, outputs);
    else
        keep_default_negative(text, attempt);
    state->prompt_is_read = true;
    tensor_free(&state->input);
}

typedef struct {
    Attempt *attempts[BATCH];
    int outputs[BATCH]; // rows, for each attempt
    Sequence sequences[BATCH * MAX_BRANCHES];
    int attempt_count, sequence_count, rows;
} Batch;

static void join_batch(Batch *batch, Attempt *attempt) {
    State *state = attempt->state;
    attempt_enter(attempt, !state->prompt_is_read ? "prompt" : state->asks ? "answer" : "language model");
    for (int i = 0; i < state->branch_count; i++) {
        Sequence sequence = batch->sequences[batch->sequence_count++] = sequence_of(state, &state->branches[i]);
        batch->rows += sequence.rows;
        batch->outputs[batch->attempt_count] += sequence.outputs;
    }
    batch->attempts[batch->attempt_count++] = attempt;
}

static Tensor stack_inputs(const Text *text, Ops *ops, const Batch *batch) {
    Tensor x = tensor_new(ops, batch->rows, text->sizes.text_width);
    const Sequence *sequence = batch->sequences;
    for (int i = 0, first = 0; i < batch->attempt_count; i++) {
        const State *state = batch->attempts[i]->state;
        for (int branch = 0; branch < state->branch_count; branch++, first += sequence++->rows) {
            Tensor rows = tensor_rows(x, first, sequence->rows);
            if (state->prompt_is_read)
                op_copy(ops, rows, state->input);
            else if (rows.rows > 0)
                embed_prompt(text, ops, rows, &state->branches[branch].prompt, state->input);
        }
    }
    return x;
}

static void step(void *self, Attempt *const *attempts, int count) {
    Text *text = self;
    Ops *ops = attempts[0]->ops;
    Batch batch = {0};
    for (int i = 0; i < count; i++) {
        take_input(text, attempts[i]);
        if (!attempt_failed(attempts[i])) join_batch(&batch, attempts[i]);
    }
    OWNED Tensor x = stack_inputs(text, ops, &batch);
    OWNED Tensor outputs =
        transformer_run(ops, &text->writer.model.transformer, x, batch.sequences, batch.sequence_count);
    for (int i = 0, first = 0; i < batch.attempt_count; first += batch.outputs[i++])
        use_outputs(text, batch.attempts[i], tensor_rows(outputs, first, batch.outputs[i]));
}

static bool is_ready(const Attempt *attempt) {
    const State *state = attempt->state;
    bool needs_rows = state->asks ? !state->prompt_is_read && state->picture_rows > 0 : state->prompt_is_read;
    return needs_rows ? attempt_has(attempt, "llm_in") : !state->answer.finished;
}

static void begin_imagine(const Text *text, Attempt *attempt) {
    State *state = attempt->state;
    const char *negative = json_text(attempt->job, "negative_prompt", "");
    state->branch_count = harmon_branches(attempt);
    state->capacity_after_prompt = harmon_imagine_grid(attempt).count + text->sizes.buffer_rows;
    harmon_chat_ids(text->writer.tokenizer, 0, 0, "Generate an image: ", json_text(attempt->job, "prompt", ""),
                    &state->branches[0].prompt, &attempt->error);
    if (state->branch_count == 1) {
        if (*negative) attempt_notice(attempt, "negative_prompt has no effect when cfg is 1");
        return;
    }
    state->has_default_negative = !*negative;
    harmon_chat_ids(text->writer.tokenizer, 0, 0, "", *negative ? negative : HARMON_DEFAULT_NEGATIVE,
                    &state->branches[1].prompt, &attempt->error);
}

static void begin_ask(const Text *text, Attempt *attempt) {
    State *state = attempt->state;
    int pictures = cJSON_GetArraySize(json_get(attempt->job, "images")), side = json_int(attempt->job, "image_size", 0);
    int rows = harmon_grid(side, side).count + text->sizes.buffer_rows;
    state->branch_count = 1;
    state->picture_rows = pictures * rows;
    harmon_chat_ids(text->writer.tokenizer, pictures, rows, "", json_text(attempt->job, "prompt", ""),
                    &state->branches[0].prompt, &attempt->error);
    state->capacity_after_prompt = answer_begin(&state->answer, &text->writer, attempt, &state->branches[0].prompt);
}

static void begin(void *self, Attempt *attempt) {
    const Text *text = self;
    State *state = attempt->state;
    state->asks = attempt_task_is(attempt, "ask");
    (state->asks ? begin_ask : begin_imagine)(text, attempt);
    for (int i = 0; i < state->branch_count; i++) {
        const TokenIds *prompt = &state->branches[i].prompt;
        if (prompt->count + state->capacity_after_prompt > text->writer.model.context)
            refuse(&attempt->error,
                   "%s takes %d positions and %s %d more, past the model's context of %d; shorten one of them",
                   i                     ? "negative_prompt"
                   : state->picture_rows ? "prompt, with its images,"
                                         : "prompt",
                   prompt->count, state->asks ? "max_tokens" : "the picture", state->capacity_after_prompt,
                   text->writer.model.context);
        const Transformer *transformer = &text->writer.model.transformer;
        attempt->memory +=
            kv_cache_memory(transformer, prompt->count + state->capacity_after_prompt) +
            transformer_memory(transformer, max_int(prompt->count, state->asks ? 1 : state->capacity_after_prompt));
        if (!attempt_failed(attempt))
            attempt_trace_values(attempt, i ? "negative_ids" : "prompt_ids", prompt->ids, DTYPE_I32,
                                 SHAPE(prompt->count));
    }
}

static void end(Attempt *attempt) {
    State *state = attempt->state;
    for (int i = 0; i < MAX_BRANCHES; i++) {
        token_ids_clear(&state->branches[i].prompt);
        kv_cache_free(&state->branches[i].cache);
    }
    token_ids_clear(&state->answer.ids);
    tensor_free(&state->input);
}

static void bind(void *self, Weights *weights, const Model *model) {
    Text *text = self;
    text->sizes = harmon_sizes(weights);
    bool is_qwen_s = json_text_is(model->config, "model_type", "qwen2"); // as the originals borrow it
    const cJSON *config = is_qwen_s ? model->config : json_get(model->config, "llm");
    if (!cJSON_IsObject(config))
        refuse(&weights->error, "%s %s; copy it from the published model", model->config_path,
               model->config ? "has no \"llm\" object" : "is missing");
    OWNED_TEXT char *config_name = must_format("%s: %s", model->config_path, is_qwen_s ? "" : "llm.");
    language_model_bind(&text->writer.model, weights, "llm.", config, config_name);
    if (text->writer.model.embeddings.cols != text->sizes.text_width)
        refuse(&weights->error, "tensor proj_in.2.weight has %d outputs, but llm.model.embed_tokens.weight is %d wide",
               text->sizes.text_width, text->writer.model.embeddings.cols);
    vocabulary_exists(model->tokenizer_folder, &weights->error);
}

static bool load(void *self, const Model *model, Error *error) {
    return writer_load(&((Text *)self)->writer, model, error);
}

static void release(void *self) {
    Text *text = self;
    writer_release(&text->writer);
    kv_cache_free(&text->default_negative);
}

const Stage HARMON_TEXT = {
    .role = "text",
    .self_size = sizeof(Text),
    .state_size = sizeof(State),
    .batch = BATCH,
    .bind = bind,
    .load = load,
    .release = release,
    .begin = begin,
    .is_ready = is_ready,
    .step = step,
    .end = end,
};
