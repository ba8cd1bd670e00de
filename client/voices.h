// Named voices: a recording and its transcript, kept in the user's data folder.
#pragma once

#include "proto/json.h"

// Replaces a member called `voice`, if there is one, with the fields that it stands for.
bool voice_expand(cJSON *fields, Error *error);

// The caller frees them.
cJSON *voice_names(Error *error);
