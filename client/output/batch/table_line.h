// Builds one line of a table, so that no text in it can act as anything but text.
#pragma once

#include "proto/util/buffer.h"
#include "proto/util/json.h"

typedef struct {
    char separator; // a comma or a tab, or 0 for JSON Lines
    Buffer bytes;
} TableLine;

// Adds a cell, which is empty or null if `value` is NULL.
bool line_add_value(TableLine *line, const char *column, const cJSON *value, Error *error);

// Adds a text, which may hold NULs. Sets `*is_exact` to whether a reader of the table gets these very bytes.
bool line_add_text(TableLine *line, const char *column, const char *text, size_t size, bool *is_exact, Error *error);

// Writes the line and empties it.
bool line_write(TableLine *line, int descriptor, const char *path, Error *error);
