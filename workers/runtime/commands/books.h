// The commands for books. Each reads standard input and returns its answer, for the caller to free.
#pragma once

#include "proto/util/json.h"

// Reads a book's file as the fields of a job (docs/protocol.md). `name` is the file's.
cJSON *books_read_file(const char *name, Error *error);

// Reads a job for a model of that family, and lists the segments that it would speak.
cJSON *books_list_segments(const char *family_name, Error *error);
