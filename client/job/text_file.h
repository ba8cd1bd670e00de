// Reads a text file that a user saved, in any encoding, and refuses other kinds of file by name.
#pragma once

#include "proto/util/error.h"

enum { MAX_PROMPT_FILE_BYTES = 16 << 20 };

typedef struct {
    char *text; // UTF-8 without a byte order mark, and with \n for every line's end
    size_t size;
    const char *name;
} TextFile;

// A `path` of "-" is standard input. `encoding` is the value of --encoding, or NULL. `remedy` is the advice to give for
// a file that is not text. The caller frees `file->text`, even after a failure.
bool text_file_read(TextFile *file, const char *path, const char *encoding, size_t size_limit, const char *remedy,
                    Error *error);

// The two steps of text_file_read. Between them, `file->text` holds the file's bytes as they are, and a NUL.
bool text_file_load(TextFile *file, const char *path, size_t size_limit, Error *error);
bool text_file_decode(TextFile *file, const char *encoding, const char *remedy, Error *error);

// What messages call the file at `path`.
const char *text_file_name(const char *path);

void text_file_drop_blank_end(TextFile *file);

// Whether the text is the path of an existing file with the extension of a text, a table or a document.
bool text_file_is_named(const char *text);
