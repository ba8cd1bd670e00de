// A text file as a user saved it.
#pragma once

#include "proto/error.h"

typedef struct {
    char *text; // UTF-8 without a byte order mark, and with \n for every line's end
    size_t size;
    const char *name;
} TextFile;

// "-" is standard input. `remedy` says what to make of an office document. The caller frees the text, even after a
// failure.
bool text_file_read(TextFile *file, const char *path, size_t size_limit, const char *remedy, Error *error);
