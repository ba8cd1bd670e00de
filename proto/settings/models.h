// Finds a model by its name or its path. The caller frees any returned `char *`.
#pragma once

#include "proto/util/json.h"

#define STARTER_MODEL "starter"

// The capability of a node or a coordinator that identifies weights by a hash of every byte. Each refuses a peer that
// lacks this capability.
#define FULL_FINGERPRINT "full_fingerprint"

// Files in a model's folder: its owner's settings, and a record of where `latent pull` or `latent models add` got it.
#define MODEL_SETTINGS_FILE "latent.json"
#define MODEL_ORIGIN_FILE "origin.json"
// The file in which DeepSpeed names the folder of its last step.
#define DEEPSPEED_LATEST_FILE "latest"
enum { MAX_SETTINGS_BYTES = 1 << 20 };

// Lists the models in a folder, which may be NULL or absent. The list includes dangling links, but not the starter. The
// caller frees it.
cJSON *models_installed(const char *models_folder, Error *error);
// Adds the starter, unless a model of that name is listed.
void models_add_starter(cJSON *names);

// The absolute path of a model's folder or weight file. A weight file that is a link is not resolved, because its
// config is beside the link, as in the hub's cache.
char *model_real_path(const char *path, Error *error);

// As model_real_path, given an absolute path, a name in any letter case, or the hub repository that a model was pulled
// from. If there is no model of that name, the error's field is "model".
char *model_find(const char *models_folder, const char *model, Error *error);

// Whether a broken model, judging by its description, might have `task` once it is repaired. NULL stands for any task.
bool model_might_have(const cJSON *description, const char *task);

// Reads a model's origin file. Returns NULL if latent did not install the model. The caller frees the result.
cJSON *model_origin(const char *folder);

// The same for an adapter, which is installed among the models.
char *adapter_find(const char *models_folder, const char *adapter, Error *error);
