// Installs and removes models. An installed model is a folder of links to files that are kept elsewhere, or to copies
// of them (copies.h).
#pragma once

#include "client/models/installed.h"

typedef struct {
    const char *name;
    const StringMap *links; // maps each path in the model's folder to its link's absolute target
    const cJSON *settings;  // the contents of latent.json
    const cJSON *origin;    // the contents of origin.json, with `repository` or `files`
    bool copies, replaces;  // as --copy and --replace ask
} Installation;

// Checks that the name is valid, and is either free or taken by a model from the same `repository`, which may be NULL.
bool install_check_name(const char *models_folder, const char *name, const char *repository, Error *error);

// Writes the model into a scratch folder and has latent-worker load it. Returns its description, which may hold an
// `error`. The caller frees it.
cJSON *install_dry_run(const char *folder, const Installation *installation, Error *error);

// Installs, updates or replaces a model, unless it cannot run or the daemon cannot read it. Returns its description,
// which the caller frees.
cJSON *install_model(const Arguments *arguments, const ModelsFolder *models_folder, const Installation *installation,
                     Error *error);

// Removes a model, frees its space (reclaim.h), and says so. Without --force, refuses a model that the daemon's jobs
// need.
bool uninstall_model(const Arguments *arguments, const char *models_folder, const char *name, Error *error);
