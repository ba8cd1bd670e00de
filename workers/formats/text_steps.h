// What a tokenizer does to text before it merges bytes. A tokenizer.json with any other step is refused by name.
#pragma once

#include "proto/json.h"

enum { MAX_SPLITS = 8 };

typedef struct {
    bool composes;                  // to NFC
    const char *splits[MAX_SPLITS]; // patterns, in order
    int split_count;
} TextSteps;

extern const TextSteps QWEN2_STEPS;

bool text_steps_read(TextSteps *steps, const cJSON *tokenizer, const char *file, Error *error);
