// The field `lora`: a job's adapters, each as NAME[:STRENGTH] or PATH[:STRENGTH].
#pragma once

#include "proto/util/json.h"

#define ADAPTERS_FIELD "lora"

enum { MAX_ADAPTERS = 8, MAX_ADAPTER_STRENGTH = 100, MAX_ADAPTER_NAME_BYTES = 4096 };

// Returns the name or path, which the caller frees. What follows the last colon is the strength if it is a number, and
// otherwise a part of the name; the strength is then 1.
char *adapter_split(const char *typed, double *strength);

// The reverse. The caller frees the result.
char *adapter_join(const char *name, double strength);

// Returns a list of texts in canonical form, without any empty ones, or NULL if the value is no such list or text.
cJSON *adapters_check(const cJSON *value);
