// Harmon's text role: the language model. Every ready attempt, and each of its guidance branches, is one sequence of a
// shared pass. A branch's first pass reads its prompt; later ones read a round's picture rows or the last token
// written.
#include "workers/formats/vocabulary.h"
#include "workers/kernels/random.h"
#include "workers/layers/language_model.h"
#include "workers/models/harmon/harmon.h"
#include "workers/models/harmon/prompts.h"
#include "workers/models/text_stream.h"

enum { BATCH = 8, MAX_BRANCHES = 2 };

typedef struct {
    HarmonSizes sizes;
    LanguageModel model;
    Tokenizer *tokenizer;
    int32_t end_of_turn;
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
    bool prompt_is_read, finished;
    Tensor input; // the rows that every branch reads in this step, once the prompt is read
    TokenIds answer;
    TextStream stream;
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
            language_model_embed(ops, &text->model, run, prompt->ids + first);
        }
    }
}

// Takes the attempt's input for this step, and makes its caches before the first.
static void take_input(const Text *text, Attempt *attempt) {
    State *state = attempt->state;
    int width = text->sizes.text_width;
    if (state->prompt_is_read && state->asks) {
        state->input = tensor_new(attempt->ops, 1, width);
        language_model_embed(attempt->ops, &text->model, state->input, &state->answer.ids[state->answer.count - 1]);
    } else if (state->prompt_is_read || state->picture_rows > 0) {
        state->input = attempt_take(attempt, "llm_in", DTYPE_F32, state->asks ? state->picture_rows : ANY, width);
        if (!state->asks && (state->input.rows == 0 || state->input.rows > state->capacity_after_prompt))
            fault(&attempt->error, "another worker sent %d rows for a grid that cannot have them", state->input.rows);
    }
    for (int i = 0; i < state->branch_count && !state->prompt_is_read; i++) {
        Branch *branch = &state->branches[i];
        branch->cache =
            kv_cache_new(attempt->ops, &text->model.transformer, branch->prompt.count + state->capacity_after_prompt);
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
    text->default_negative = kv_cache_new(attempt->ops, &text->model.transformer, state->branches[1].cache.length);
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

static int32_t choose_token(Attempt *attempt, Tensor logits) {
    const State *state = attempt->state;
    OWNED Tensor written = tensor_indices(attempt->ops, state->answer.ids, state->answer.count);
    OWNED Tensor chosen = tensor_new_typed(attempt->ops, DTYPE_I32, 1, 1);
    op_choose_token(attempt->ops, chosen, logits,
                    (TokenChoice){
                        .temperature = (float)json_number(attempt->job, "temperature", 0),
                        .repetition_penalty = (float)json_number(attempt->job, "repetition_penalty", 1),
                        .penalised = written,
                        .stream = random_stream(attempt_seed(attempt), DRAW_TOKEN),
                        .position = state->answer.count,
                    });
    int32_t id;
    tensor_download(attempt->ops, chosen, &id);
    return id;
}

static void write_token(const Text *text, Attempt *attempt, Tensor hidden) {
    State *state = attempt->state;
    OWNED Tensor logits = linear_apply(attempt->ops, hidden, &text->model.head, (Epilogue){0});
    int32_t id = choose_token(attempt, logits);
    token_ids_add(&state->answer, id);
    attempt_trace_matrix(attempt, "hidden", -1, hidden);
    attempt_trace_matrix(attempt, "logits", -1, logits);
    attempt_trace_values(attempt, "text_ids", &id, DTYPE_I32, SHAPE(1));

    int limit = json_int(attempt->job, "max_tokens", 0);
    state->finished = id == text->end_of_turn || state->answer.count == limit;
    size_t size;
    const char *bytes = tokenizer_bytes(text->tokenizer, id, &size);
    attempt_progress(attempt, "token", state->answer.count, limit, -1);
    text_stream_write(&state->stream, attempt, bytes, size, state->finished);
    if (state->finished && id != text->end_of_turn)
        attempt_notice(attempt, "the answer was cut at max_tokens, %d", limit);
    OWNED Tensor ids = tensor_indices(attempt->ops, state->answer.ids, state->answer.count);
    if (state->finished)
        attempt_finish(attempt);
    else
        attempt_checkpoint(attempt, (double)state->answer.count / limit, &(NamedTensor){"ids", ids}, 1);
}

static void use_outputs(Text *text, Attempt *attempt, Tensor outputs) {
    State *state = attempt->state;
    if (state->asks)
        write_token(text, attempt, outputs);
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
    OWNED Tensor outputs = transformer_run(ops, &text->model.transformer, x, batch.sequences, batch.sequence_count);
    for (int i = 0, first = 0; i < batch.attempt_count; first += batch.outputs[i++])
        use_outputs(text, batch.attempts[i], tensor_rows(outputs, first, batch.outputs[i]));
}

static bool is_ready(const Attempt *attempt) {
    const State *state = attempt->state;
    bool needs_rows = state->asks ? !state->prompt_is_read && state->picture_rows > 0 : state->prompt_is_read;
    return needs_rows ? attempt_has(attempt, "llm_in") : !state->finished;
}

static void begin_imagine(const Text *text, Attempt *attempt) {
    State *state = attempt->state;
    const char *negative = json_text(attempt->job, "negative_prompt", "");
    state->branch_count = harmon_branches(attempt);
    state->capacity_after_prompt = harmon_imagine_grid(attempt).count + text->sizes.buffer_rows;
    harmon_chat_ids(text->tokenizer, 0, 0, "Generate an image: ", json_text(attempt->job, "prompt", ""),
                    &state->branches[0].prompt, &attempt->error);
    if (state->branch_count == 1) {
        if (*negative) attempt_notice(attempt, "negative_prompt has no effect when cfg is 1");
        return;
    }
    state->has_default_negative = !*negative;
    harmon_chat_ids(text->tokenizer, 0, 0, "", *negative ? negative : HARMON_DEFAULT_NEGATIVE,
                    &state->branches[1].prompt, &attempt->error);
}

// The answer so far is read as the end of the prompt, which gives the bytes that writing it token by token did.
static void resume_answer(const Text *text, Attempt *attempt) {
    State *state = attempt->state;
    const Blob *saved = checkpoint_tensor(attempt->request, "ids", DTYPE_I32, ANY, 1);
    int count = saved ? saved->shape.sizes[0] : 0;
    for (int i = 0; i < count && state->capacity_after_prompt > 1; i++, state->capacity_after_prompt--) {
        int32_t id = ((const int32_t *)saved->data)[i];
        if (id < 0 || id >= text->model.embeddings.rows) break;
        size_t size;
        const char *bytes = tokenizer_bytes(text->tokenizer, id, &size);
        text_stream_skip(&state->stream, bytes, size);
        token_ids_add(&state->answer, id);
        token_ids_add(&state->branches[0].prompt, id);
    }
    if (!saved || state->answer.count != count) attempt_reject_checkpoint(attempt);
}

static void begin_ask(const Text *text, Attempt *attempt) {
    State *state = attempt->state;
    int pictures = cJSON_GetArraySize(json_get(attempt->job, "images")), side = json_int(attempt->job, "image_size", 0);
    int rows = harmon_grid(side, side).count + text->sizes.buffer_rows;
    state->branch_count = 1;
    state->picture_rows = pictures * rows;
    state->capacity_after_prompt = json_int(attempt->job, "max_tokens", 0);
    harmon_chat_ids(text->tokenizer, pictures, rows, "", json_text(attempt->job, "prompt", ""),
                    &state->branches[0].prompt, &attempt->error);
    if (attempt_resumes(attempt)) resume_answer(text, attempt);
}

static void begin(void *self, Attempt *attempt) {
    const Text *text = self;
    State *state = attempt->state;
    state->asks = attempt_task_is(attempt, "ask");
    (state->asks ? begin_ask : begin_imagine)(text, attempt);
    for (int i = 0; i < state->branch_count; i++) {
        const TokenIds *prompt = &state->branches[i].prompt;
        if (prompt->count + state->capacity_after_prompt > text->model.context)
            refuse(&attempt->error,
                   "%s takes %d positions and %s %d more, past the model's context of %d; shorten one of them",
                   i                     ? "negative_prompt"
                   : state->picture_rows ? "prompt, with its images,"
                                         : "prompt",
                   prompt->count, state->asks ? "max_tokens" : "the picture", state->capacity_after_prompt,
                   text->model.context);
        const Transformer *transformer = &text->model.transformer;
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
    token_ids_clear(&state->answer);
    tensor_free(&state->input);
}

static void bind(void *self, Weights *weights, const Model *model) {
    Text *text = self;
    text->sizes = harmon_sizes(weights);
    const cJSON *config = json_get(model->config, "llm");
    if (!cJSON_IsObject(config))
        refuse(&weights->error, "%s %s; copy it from the published model", model->config_path,
               model->config ? "has no \"llm\" object" : "is missing");
    OWNED_TEXT char *config_name = must_format("%s: llm.", model->config_path);
    language_model_bind(&text->model, weights, "llm.", config, config_name);
    if (text->model.embeddings.cols != text->sizes.text_width)
        refuse(&weights->error, "tensor proj_in.2.weight has %d outputs, but llm.model.embed_tokens.weight is %d wide",
               text->sizes.text_width, text->model.embeddings.cols);
    vocabulary_exists(model->checkpoint->folder, &weights->error);
}

static bool load(void *self, const Model *model, Error *error) {
    Text *text = self;
    const char *folder = model->checkpoint->folder;
    text->tokenizer = tokenizer_open(folder, error);
    if (!text->tokenizer) return false;
    if (tokenizer_size(text->tokenizer) > text->model.embeddings.rows)
        return refuse(error, "the tokenizer in %s has %d ids, but tensor llm.model.embed_tokens.weight has %d rows",
                      folder, tokenizer_size(text->tokenizer), text->model.embeddings.rows);
    text->end_of_turn = tokenizer_added_id(text->tokenizer, END_OF_TURN);
    return text->end_of_turn >= 0 || refuse(error, "the tokenizer in %s lacks the added token " END_OF_TURN, folder);
}

static void release(void *self) {
    Text *text = self;
    transformer_release(&text->model.transformer);
    tokenizer_close(&text->tokenizer);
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
