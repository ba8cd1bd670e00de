// Looks up class labels, such as ImageNet's, by name. Each entry of a field's `names` is a comma-separated list of
// synonyms.
#pragma once

#include "proto/util/json.h"

// Returns the class index as a JSON number, which the caller frees. If the name is unknown, the error suggests similar
// ones.
cJSON *label_find(const cJSON *field, const char *typed, Error *error);
