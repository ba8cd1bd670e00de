// Finds what the disks hold, as the rows of proto/disk/usage.h. A running daemon measures and prunes its own folders
// and its nodes', since they may not be the caller's. Downloads are the client's to judge, as it is the client that
// pulls.
#pragma once

#include "client/base/arguments.h"

#define LOCAL_NODE "local"

// Returns the rows of every machine, after pruning the `kinds`, which may be NULL. The caller frees them.
cJSON *survey_disks(const Arguments *arguments, const cJSON *kinds, Error *error);

// A row's text, safe on a terminal. The caller frees it.
char *survey_text(const cJSON *row, const char *key);

// Warns of each row that has an error, if it is of one of the `kinds` or those are NULL, and then fails.
bool survey_check(const cJSON *usage, const cJSON *kinds, Error *error);
