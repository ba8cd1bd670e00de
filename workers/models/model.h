// Opening a model: its weight files, its config, its base and its family.
#pragma once

#include "workers/models/family.h"

// `path` is a model's folder, or one weight file with the other files beside it, or a listing of tensors.
Model *model_open(const char *path, Error *error);
// The same, and even on failure `sources` (proto/settings/sources.h) gains all that the outcome depends on. They must
// outlive it.
Model *model_open_with_sources(const char *path, cJSON *sources, Error *error);
// The same, but returns NULL without an error if the path holds an adapter and no model for it, nor names a base.
Model *model_open_unless_adapter(const char *path, cJSON *sources, Error *error);
void model_close(Model **model);

// Adds the tensors of another file or folder, renamed by the rule.
bool model_add_companion(Model *model, const char *path, PrefixRule *rule, Error *error);

// Why the model cannot play that role, or NULL if it can.
const char *model_lacks(const Model *model, Role role);
