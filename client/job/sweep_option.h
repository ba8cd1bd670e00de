// Reads the values of --sweep as a sweep (proto/job/sweep.h).
#pragma once

#include "client/base/arguments.h"

// Returns NULL with no error if nothing is swept. The caller frees the sweep.
cJSON *sweep_option_read(const Arguments *arguments, Error *error);

// Returns a setting as "cfg=3, model=a", for the caller to free.
char *sweep_setting_text(const cJSON *setting);
