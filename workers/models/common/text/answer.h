// Answering a prompt, token by token, or scoring a given answer. A checkpoint of an answer is its `ids` so far.
#pragma once

#include "workers/models/common/kept_logprobs.h"
#include "workers/models/common/score.h"
#include "workers/models/common/text/chat.h"
#include "workers/models/common/text/text_model.h"

#define ANSWER_FIELDS_WITH(preset)                                                                    \
    FIELD(MAX_TOKENS, .default_value = "1024", .help = "the longest answer"),                         \
        FIELD(TOKEN_TEMPERATURE, .default_value = "0", .help = "0 always takes the likeliest token"), \
        FIELD(TOP_K, .default_value = "0"), FIELD(TOP_P, .default_value = "1"),                       \
        FIELD(REPETITION_PENALTY, .default_value = "1",                                               \
              .help = "above 1, discourages tokens that the answer already has"),                     \
        ANSWER_SAMPLING_FIELDS, preset, &SEED_FIELD, &KEEP_TENSORS_FIELD, &TOP_LOGPROBS_FIELD
#define ANSWER_FIELDS ANSWER_FIELDS_WITH(&TOKEN_PRESET_FIELD)

#define SCORED_ANSWER JOB(answer, TEXT), .max = MAX_TEXT_BYTES, .help = "the answer to score"
extern const Field ANSWER_ENDS_FIELD;
#define SCORE_ANSWER_FIELDS \
    FIELD(SCORED_ANSWER, .required = true, .unless = "tensors"), &ANSWER_ENDS_FIELD, SCORED_FILE_FIELD("`tokens`")
#define SCORE_ANSWER_TASK(fields) \
    "score", "Give the log-probabilities of an answer.", OUTPUT_TENSORS, fields, .at_once = TOKEN_JOBS_AT_ONCE

// Appends the tokens that a job gives to be scored: its file's, or else those of its `answer`, as the model would write
// it, and then the last of the model's stops. False if the attempt has failed.
bool answer_given_tokens(Attempt *attempt, const TextModel *text, TokenIds *tokens);

// Refuses so many of those unless they fit in the context after a prompt of that length.
bool answer_check_fit(Attempt *attempt, const LanguageModel *language, int prompt_length, int count);

// attempt_admit for the answer to a prompt of that length. A prompt that leaves no room in the context is refused.
bool answer_admit(Attempt *attempt, const TextModel *text, int prompt_length);

// Streams the answer to a prompt, or scores the given one, and finishes the job. `embeddings` has a row for each
// PLACEHOLDER_TOKEN.
void answer_prompt(Attempt *attempt, const TextModel *text, const TokenIds *prompt, Tensor embeddings);

// Streams the answer to a sequence that holds the prompt, and then holds the answer too, and finishes the job. It goes
// on from the attempt's checkpoint, if there is one.
void answer_decode(Attempt *attempt, const TextModel *text, Sequence *sequence, int max_tokens);

// The same for a thought, after which the job goes on. It adds to the logprobs. False if the attempt has failed.
bool answer_think(Attempt *attempt, const TextModel *text, Sequence *sequence, int max_tokens, Logprobs *logprobs);

// Tells the user which limit cut an answer or a thought, whose sequence has that length.
void answer_notice_cut(Attempt *attempt, const char *noun, int length, int context, int max_tokens);
