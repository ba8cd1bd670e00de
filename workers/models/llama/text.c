// The family's one role. Every ready attempt is a strand of a shared pass.
#include <stdlib.h>
#include <string.h>

#include "proto/file.h"
#include "workers/formats/vocabulary.h"
#include "workers/models/answer.h"
#include "workers/models/llama/template.h"

typedef struct {
    Writer writer;
    char *own_system; // the template's
} Text;

static void step(void *self, Attempt *const *attempts, int count) {
    Writer *writer = &((Text *)self)->writer;
    Answer *answers[TOKEN_BATCH] = {0};
    Strand *strands[TOKEN_BATCH] = {0};
    for (int i = 0; i < count; i++) {
        answers[i] = attempts[i]->state;
        strands[i] = &answers[i]->strand;
        attempt_enter(attempts[i], strand_unread(strands[i]) > 1 ? "prompt" : "answer");
    }
    reader_pass(&writer->reader, attempts[0]->ops, strands, count);
    answers_extend(writer, answers, attempts, count);
}

static bool is_ready(const Attempt *attempt) {
    return !((const Answer *)attempt->state)->finished;
}

static void begin(void *self, Attempt *attempt) {
    const Text *text = self;
    Answer *answer = attempt->state;
    OWNED_JSON cJSON *turns = chat_turns(attempt);
    const char *system = json_text(attempt->job, "system", "");
    bool gives_way = json_text_is(turns->child, "role", "system") && strcmp(system, text->own_system) == 0;
    if (*system && !gives_way) cJSON_InsertItemInArray(turns, 0, chat_turn("system", system));
    if (chat_ids(text->writer.tokenizer, turns, 0, 0, &answer->strand.ids, &attempt->error))
        answer_begin(answer, &text->writer, attempt);
}

static void end(void *self, Attempt *attempt) {
    answer_end(attempt->state, &((Text *)self)->writer, attempt);
}

static void bind(void *self, Weights *weights, const Model *model) {
    Text *text = self;
    if (!model->config) refuse(&weights->error, "%s is missing; copy it from the published model", model->config_path);
    OWNED_TEXT char *config_name = must_format("%s: ", model->config_path);
    language_model_bind(&text->writer.reader.model, weights, "", model->config, config_name, LANGUAGE_LLAMA_OR_QWEN2);
    if (vocabulary_exists(model->tokenizer_folder, &weights->error))
        text->own_system = template_default_system(model->tokenizer_folder, &weights->error);
}

static bool load(void *self, const Model *model, Error *error) {
    Writer *writer = &((Text *)self)->writer;
    OWNED_TEXT char *path = must_format("%s/generation_config.json", model->tokenizer_folder);
    OWNED_JSON cJSON *generation = file_exists(path) ? json_read_object(path, MAX_CONFIG_BYTES, error) : NULL;
    const cJSON *stops = json_get(generation ? generation : model->config, "eos_token_id"), *stop;
    if (json_is_int(stops)) token_ids_add(&writer->stops, stops->valueint);
    cJSON_ArrayForEach (stop, stops)
        if (json_is_int(stop)) token_ids_add(&writer->stops, stop->valueint);
    return error->kind == ERROR_NONE && writer_load(writer, model, error);
}

static void release(void *self) {
    Text *text = self;
    writer_release(&text->writer);
    free(text->own_system);
}

const Stage LLAMA_TEXT = {
    .role = "text",
    .self_size = sizeof(Text),
    .state_size = sizeof(Answer),
    .batch = TOKEN_BATCH,
    .streams_weights = true,
    .bind = bind,
    .load = load,
    .release = release,
    .begin = begin,
    .is_ready = is_ready,
    .step = step,
    .end = end,
};
