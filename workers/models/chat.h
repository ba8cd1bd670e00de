// Conversations, and their token ids in ChatML.
#pragma once

#include "workers/layers/strand.h"
#include "workers/models/attempt.h"

#define START_OF_TURN "<|im_start|>"
#define END_OF_TURN "<|im_end|>"

// {role, content}, which the caller frees.
cJSON *chat_turn(const char *role, const char *content);

// The job's `messages` and then its `prompt`. Fails the attempt unless the user speaks last. The caller frees them.
cJSON *chat_turns(Attempt *attempt);

// Appends the turns and the start of the answer. The user's first turn starts with `pictures` runs of `picture_rows`
// GIVEN_IDs, each followed by a newline.
bool chat_ids(const Tokenizer *tokenizer, const cJSON *turns, int pictures, int picture_rows, TokenIds *ids,
              Error *error);
