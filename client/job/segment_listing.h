// A speak job's segments, as the model's family cuts them.
#pragma once

#include "proto/util/json.h"

// Returns a list of {number, id, chapter, text} for the chapters that the job asks for. The caller frees it.
cJSON *segment_listing(const cJSON *description, const cJSON *job, Error *error);
