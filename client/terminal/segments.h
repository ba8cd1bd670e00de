// What --dry-run shows of a text to speak: its segments as the model will get them, and its chapters.
#pragma once

#include "proto/util/json.h"

// Prints nothing for a job that speaks no text. With `is_quiet` it leaves out the segments themselves.
bool segments_print(const cJSON *description, const cJSON *job, bool is_quiet, Error *error);
