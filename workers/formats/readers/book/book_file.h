// Reads an EPUB, Markdown, HTML or plain text as the fields of a job that speaks it.
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/json.h"
#include "workers/formats/input/reader.h"

// Returns `prompt`, and `title`, `author` and `contents` where the book has them. The caller frees that, and clears
// `cover`, which gets the picture's file as it is in the book.
cJSON *book_file_read(InputFile file, Buffer *cover, Error *error);
