// The folder of converted weights, which workers fill (workers/formats/weights/converted.h) and `prune` empties.
//
// A file's name starts with a hash of the path of the weights that it was made from. A worker holds a shared lock on
// each file that it has mapped, and an exclusive one on the folder while it makes a file.
#pragma once

#include "proto/util/json.h"

#define CONVERTED_PATTERN "*.@(bf16|int8|int4)"
enum { CONVERTED_HASH_DIGITS = 16 };

// Returns NULL without a home folder. The caller frees the result.
char *converted_folder(void);

typedef struct {
    char hex[CONVERTED_HASH_DIGITS + 1];
} ConvertedHash;

ConvertedHash converted_hash(const char *text);

// Lists the folder's files as {name: size}. The folder may be NULL or absent. The caller frees the result.
cJSON *converted_list(const char *folder, Error *error);

// Moves to `own` those of the listed `files` that were made from the weights at `path`.
void converted_claim(cJSON *files, const char *path, cJSON *own);

// Returns the size of the listed files that no worker uses, and deletes them if `removes` is set.
double converted_prune(const char *folder, const cJSON *files, bool removes, Error *error);

// Deletes the listed files, and returns their size. A worker's mapping survives that.
double converted_remove(const char *folder, const cJSON *files, Error *error);
