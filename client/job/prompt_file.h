// --prompt-file: a text as it is, or a book, which `latent-worker` reads.
#pragma once

#include "client/base/arguments.h"

typedef enum { PROMPT_AS_TEXT, PROMPT_AS_BOOK, PROMPT_AS_BOOK_IF_EPUB } PromptUse;

// Each sets the flag `prompt`. Where the file was read as a book, they also set `*book` to what `latent-worker book`
// printed, for the caller to free. The second reads as a book what the first has read as a text.
bool prompt_file_read(const Arguments *arguments, PromptUse use, cJSON **book, Error *error);
bool prompt_file_read_again(const Arguments *arguments, cJSON **book, Error *error);

// Returns any file as such a book, for the caller to free.
cJSON *prompt_file_read_book(const char *path, const char *encoding, Error *error);
