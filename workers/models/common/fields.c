#include "workers/models/common/fields.h"

#define PRESET                                                                                               \
    .name = "preset", .type = FIELD_CHOICE, .choices = LIST("fast", "balanced", "best"), .balanced = "int8", \
    .help = "trades quality for time; what you give yourself overrides it"

const Field PRESET_FIELD = {PRESET, .fast = "int8"}, TOKEN_PRESET_FIELD = {PRESET, .fast = "int4"};
const Field SEED_FIELD = {JOB(seed, SEED), .help = "makes the result repeatable; random if not given, or -1"};
const Field ALPHA_FIELD = {JOB(alpha, CHOICE), .choices = LIST("white", "drop"), .default_value = "white",
                           .help = "put transparent pictures on white, or drop their alpha channel"};
const Field ONE_PICTURE_FIELD = {IMAGES, .required = true, .min_count = 1, .max_count = 1, .help = "the picture"};
const Field QUESTION_FIELD = {PROMPT, .unless = "messages", .help = "the question"};
const Field MESSAGES_FIELD = {CONVERSATION};
const Field KEEP_TENSORS_FIELD = {JOB(keep_tensors, BOOLEAN),
                                  .help = "keep the tokens, their logprobs and the latent as a last result"};
const Field TOP_LOGPROBS_FIELD = {JOB(top_logprobs, INTEGER), .max = MAX_TOP_LOGPROBS, .needs = "keep_tensors",
                                  .help = "also keep this many of the likeliest tokens at each position"};

static cJSON *fields_of(cJSON *description, const char *task) {
    return (cJSON *)json_get(json_get(json_get(description, "tasks"), task), "fields");
}

cJSON *described_field(cJSON *description, const char *task, const char *field) {
    return cJSON_GetObjectItemCaseSensitive(fields_of(description, task), field);
}

void described_remove(cJSON *description, const char *task, const char *field) {
    cJSON_DeleteItemFromObjectCaseSensitive(fields_of(description, task), field);
}
