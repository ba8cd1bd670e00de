// Fields that several families have. The macros leave the default, and anything else, to the family.
#pragma once

#include "workers/models/family.h"

enum { MAX_SIDE = 2048, MAX_INPUT_PICTURES = 64, MAX_TEXT_BYTES = 256 << 10 };

#define PROMPT JOB(prompt, TEXT), .max = MAX_TEXT_BYTES, .required = true
#define IMAGES JOB(images, PICTURES), .flag = "image", .role = "vision"
#define PLACED "; <image> in the prompt places each, and otherwise they come first"
#define CONVERSATION                                                   \
    JOB(messages, MESSAGES), .max = MAX_TEXT_BYTES, .max_count = 4096, \
                             .help = "the conversation before the prompt; an image part places the next picture"
#define MAX_TOKENS JOB(max_tokens, INTEGER), .min = 1, .max = INT32_MAX, .off = "2147483647"
#define TOKEN_TEMPERATURE JOB(temperature, NUMBER), .max = 10
#define REPETITION_PENALTY JOB(repetition_penalty, NUMBER), .min = 0.1, .max = 10
#define TOP_K \
    JOB(top_k, INTEGER), .max = 1000000, .off = "0", .help = "sample from this many likeliest tokens; 0 is all"
#define TOP_P JOB(top_p, NUMBER), .max = 1, .help = "sample from the likeliest tokens whose probabilities sum to this"
#define PENALTY(name) JOB(name, NUMBER), .min = -2, .max = 2, .default_value = "0"
// What every task that answers has, besides its temperature, top_k and top_p.
#define ANSWER_SAMPLING_FIELDS                                                                                        \
    FIELD(JOB(min_p, NUMBER), .max = 1, .default_value = "0",                                                         \
          .help = "sample from tokens with at least this share of the likeliest one's probability"),                  \
        FIELD(PENALTY(presence_penalty), .help = "subtracted from the logit of a token that the answer already has"), \
        FIELD(PENALTY(frequency_penalty), .help = "the same, once for each occurrence")

// A task has presets if it lists one of these, and its other fields take part through their `fast` and `balanced`. The
// second one's `fast` is int4, which is quicker than int8 only where reading weights takes the time, as in decoding.
extern const Field PRESET_FIELD, TOKEN_PRESET_FIELD;

extern const Field SEED_FIELD, ALPHA_FIELD, ONE_PICTURE_FIELD, QUESTION_FIELD, MESSAGES_FIELD;
extern const Field KEEP_TENSORS_FIELD, TOP_LOGPROBS_FIELD;

// For a family's `adapt`: the entry of a task's field in a description, or NULL; and removing it.
cJSON *described_field(cJSON *description, const char *task, const char *field);
void described_remove(cJSON *description, const char *task, const char *field);
