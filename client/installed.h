// The models folder, and the models that latent puts there: each a folder of links to files that are elsewhere.
#pragma once

#include "client/arguments.h"

// The running daemon's if there is one, and otherwise the one that a private daemon would use. The caller frees it.
char *installed_folder(const Arguments *arguments, Error *error);

// What `--model` means: a path, from `base` if that is not NULL, or else a name. The caller frees it.
char *model_reference(const char *given, const char *base, Error *error);

// The path of the model that the user typed. The caller frees it.
char *installed_find(const Arguments *arguments, const char *given, Error *error);

typedef struct {
    const char *name;
    const cJSON *links;    // the absolute target of each file, under its path in the model's folder
    const cJSON *settings; // for its latent.json
    const cJSON *origin;   // with a `repository`, or with `files`
} Installation;

// Whether the name is sound, and is free or belongs to a model from the same repository, which may be NULL.
bool installed_check_name(const char *models_folder, const char *name, const char *repository, Error *error);

// Installs or updates a model, unless it cannot run. Returns its description, which the caller frees.
cJSON *installed_add(const char *models_folder, const Installation *installation, Error *error);

// Removes the links, and never what they lead to.
bool installed_remove(const char *models_folder, const char *name, Error *error);
