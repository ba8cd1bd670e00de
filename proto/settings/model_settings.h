// A model's or an adapter's latent.json. `path` is its folder, or a weight file with the settings beside it.
#pragma once

#include "proto/settings/models.h"

// The caller frees the result.
char *model_settings_path(const char *path);

// Returns the settings under their canonical names, which the caller frees. Without the file there are none.
cJSON *model_settings_read(const char *path, Error *error);
