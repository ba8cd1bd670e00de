// The record of a sound that was saved earlier.
#pragma once

#include "proto/util/json.h"

// Returns the record in a sound file, or in the newest chapter's file in a folder. It quietly returns NULL if there is
// no such file, or it has no record that this release can read. The caller frees the record.
cJSON *sound_record_find(const char *path);
