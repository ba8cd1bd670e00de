// Writing an answer token by token, for any family that has a language model.
//
// A checkpoint of an answer is its `ids` so far. The job's fields are max_tokens, temperature, repetition_penalty and
// seed.
#pragma once

#include "workers/formats/tokenizer.h"
#include "workers/layers/language_model.h"
#include "workers/models/family.h"
#include "workers/models/text_stream.h"

// ChatML, which is how these models are spoken to.
#define START_OF_TURN "<|im_start|>"
#define END_OF_TURN "<|im_end|>"

extern const Field MAX_TOKENS_FIELD, TOKEN_TEMPERATURE_FIELD, REPETITION_PENALTY_FIELD;

typedef struct {
    LanguageModel model;
    Tokenizer *tokenizer;
    TokenIds stops; // the ids that end an answer
} Writer;

// After the model is bound: loads the tokenizer, and makes END_OF_TURN a stop.
bool writer_load(Writer *writer, const Model *model, Error *error);
void writer_release(Writer *writer);

// A zeroed one is empty.
typedef struct {
    TokenIds ids;
    TextStream stream;
    bool finished;
} Answer;

// Takes up the attempt's checkpoint, if it has one, and appends its ids to `prompt`: reading them gives the bytes that
// writing them did. Returns how many ids may still come.
int answer_begin(Answer *answer, const Writer *writer, Attempt *attempt, TokenIds *prompt);

// Chooses and streams the id that follows `hidden`, the model's last output row. The last one finishes the job.
void answer_extend(Answer *answer, const Writer *writer, Attempt *attempt, Tensor hidden);
