// A sweep is an object from each swept name to its list of values, which are texts. A setting takes one value from each
// list. The settings are numbered from 0, with the last list changing fastest.
#pragma once

#include "proto/util/json.h"

bool sweep_check(const cJSON *sweep, Error *error);

// The sweep must have passed sweep_check, or be NULL, which has one setting.
int sweep_setting_count(const cJSON *sweep);
// Returns an object from each name to its value in that setting, or NULL for no sweep. The caller frees it.
cJSON *sweep_setting(const cJSON *sweep, int number);
