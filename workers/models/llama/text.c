// The family's one role. Every ready attempt is a sequence of a shared pass, which reads the ids that its cache lacks:
// first the prompt, a piece at a time, and then each id as it is written.
#include <stdlib.h>

#include "proto/file.h"
#include "workers/formats/vocabulary.h"
#include "workers/models/answer.h"
#include "workers/models/llama/template.h"

// A long prompt holds up the other answers for only this many rows at a time.
enum { BATCH = 8, PROMPT_ROWS = 512 };

typedef struct {
    TokenIds ids; // the prompt, and the answer so far
    int capacity;
    KvCache cache;
    Answer answer;
} State;

static Sequence next_sequence(const Writer *writer, Attempt *attempt) {
    State *state = attempt->state;
    if (state->cache.capacity == 0)
        state->cache = kv_cache_new(attempt->ops, &writer->model.transformer, state->capacity);
    int unread = state->ids.count - state->cache.length;
    attempt_enter(attempt, unread > 1 ? "prompt" : "answer");
    return (Sequence){.rows = min_int(unread, PROMPT_ROWS), .cache = &state->cache, .outputs = unread <= PROMPT_ROWS};
}

static void step(void *self, Attempt *const *attempts, int count) {
    const Writer *writer = self;
    Ops *ops = attempts[0]->ops;
    Sequence sequences[BATCH];
    TokenIds unread = {0};
    for (int i = 0; i < count; i++) {
        const State *state = attempts[i]->state;
        sequences[i] = next_sequence(writer, attempts[i]);
        for (int row = 0; row < sequences[i].rows; row++)
            token_ids_add(&unread, state->ids.ids[state->cache.length + row]);
    }
    OWNED Tensor x = tensor_new(ops, unread.count, writer->model.embeddings.cols);
    language_model_embed(ops, &writer->model, x, unread.ids);
    token_ids_clear(&unread);
    OWNED Tensor outputs = transformer_run(ops, &writer->model.transformer, x, sequences, count);
    for (int i = 0, row = 0; i < count; i++) {
        State *state = attempts[i]->state;
        if (sequences[i].outputs == 0) continue;
        answer_extend(&state->answer, writer, attempts[i], tensor_rows(outputs, row++, 1));
        token_ids_add(&state->ids, state->answer.ids.ids[state->answer.ids.count - 1]);
    }
}

static bool is_ready(const Attempt *attempt) {
    return !((const State *)attempt->state)->answer.finished;
}

static char *turn(const char *speaker, const char *text) {
    return must_format(START_OF_TURN "%s\n%s" END_OF_TURN "\n", speaker, text);
}

static void begin(void *self, Attempt *attempt) {
    const Writer *writer = self;
    State *state = attempt->state;
    const char *system = json_text(attempt->job, "system", "");
    OWNED_TEXT char *first = turn("system", system), *second = turn("user", json_text(attempt->job, "prompt", ""));
    OWNED_TEXT char *chat = must_format("%s%s" START_OF_TURN "assistant\n", *system ? first : "", second);
    if (!tokenizer_encode(writer->tokenizer, chat, &state->ids, &attempt->error)) return;
    attempt_trace_values(attempt, "prompt_ids", state->ids.ids, DTYPE_I32, SHAPE(state->ids.count));
    int room = answer_begin(&state->answer, writer, attempt, &state->ids);
    state->capacity = state->ids.count + room;
    if (state->capacity > writer->model.context)
        refuse(&attempt->error,
               "prompt takes %d positions and max_tokens %d more, past the model's context of %d; shorten one of them",
               state->ids.count, room, writer->model.context);
    attempt->memory += kv_cache_memory(&writer->model.transformer, state->capacity) +
                       transformer_memory(&writer->model.transformer, min_int(state->ids.count, PROMPT_ROWS));
}

static void end(Attempt *attempt) {
    State *state = attempt->state;
    token_ids_clear(&state->ids);
    token_ids_clear(&state->answer.ids);
    kv_cache_free(&state->cache);
}

static void bind(void *self, Weights *weights, const Model *model) {
    Writer *writer = self;
    if (!model->config) refuse(&weights->error, "%s is missing; copy it from the published model", model->config_path);
    OWNED_TEXT char *config_name = must_format("%s: ", model->config_path);
    language_model_bind(&writer->model, weights, "", model->config, config_name);
    if (vocabulary_exists(model->tokenizer_folder, &weights->error))
        free(template_default_system(model->tokenizer_folder, &weights->error));
}

static bool load(void *self, const Model *model, Error *error) {
    Writer *writer = self;
    OWNED_TEXT char *path = must_format("%s/generation_config.json", model->tokenizer_folder);
    OWNED_JSON cJSON *generation = file_exists(path) ? json_read_object(path, MAX_CONFIG_BYTES, error) : NULL;
    const cJSON *stops = json_get(generation ? generation : model->config, "eos_token_id"), *stop;
    if (json_is_int(stops)) token_ids_add(&writer->stops, stops->valueint);
    cJSON_ArrayForEach (stop, stops)
        if (json_is_int(stop)) token_ids_add(&writer->stops, stop->valueint);
    return error->kind == ERROR_NONE && writer_load(writer, model, error);
}

static void release(void *self) {
    writer_release(self);
}

const Stage LLAMA_TEXT = {
    .role = "text",
    .self_size = sizeof(Writer),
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
