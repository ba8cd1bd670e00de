// The field types of a book: `contents`, its chapters as a list of {title, start}, and `range`, some of them.
#pragma once

#include "proto/util/json.h"

enum { MAX_CHAPTERS = 5000, MAX_TITLE_BYTES = 200, MAX_BOOK_FILE_BYTES = 256 << 20 };

// It counts from 1, and includes both ends.
typedef struct {
    int first, last;
} Range;

// Both return a value in canonical form, which the caller frees, or NULL if it is malformed. A range is a text: "3",
// "3-5", or "3-" for all from the third.
cJSON *contents_check(const cJSON *list);
cJSON *range_check(const cJSON *value);

// Takes a checked value, or NULL for all. A range with no end has INT_MAX as its last.
Range range_read(const cJSON *value);

// How many bytes of a checked job's `prompt` its `chapters` hold.
int contents_chosen_bytes(const cJSON *job);

// Checks a value of either type against that of the field which it needs: contents against their text, and a range
// against its list. Other types pass.
bool contents_check_against(const cJSON *field, const cJSON *value, const cJSON *needed, Error *error);
