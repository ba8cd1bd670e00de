// Expands templates for a batch's file names, such as {row:05}/samples/{sample:04}.png. A value never adds a folder,
// and a name never leads out of the folder that it is for.
#pragma once

#include "proto/util/json.h"

// Returns the relative path for a job, which the caller frees.
char *template_expand(const char *template, const cJSON *job, const char *extension, Error *error);
