// Harmon's prompt templates, as token ids.
#pragma once

#include "workers/models/answer.h"

// Stands for one row of a picture.
enum { PICTURE_ID = -1 };

// A user's turn and the start of the answer. The turn is `pictures` runs of `picture_rows` PICTURE_IDs, each followed
// by a newline, then `lead` and `text`.
bool harmon_chat_ids(const Tokenizer *tokenizer, int pictures, int picture_rows, const char *lead, const char *text,
                     TokenIds *ids, Error *error);
