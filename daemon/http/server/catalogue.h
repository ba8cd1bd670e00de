// The installed models, and which of them a client's model name means. Each has an outline, which is its description
// without the hashes and is kept until its files change.
//
// The catalogue only guides the making of a job. Admission inspects the model afresh, as it does for every client.
#pragma once

#include "daemon/supervisor/inspector.h"
#include "proto/settings/config.h"
#include "proto/settings/sources.h"

typedef struct {
    Inspector *inspector;
    const Config *config;
    void (*on_ready)(void *context);
    void *context;
    cJSON *models;      // {path, created, description, away} by name, with the starter last
    FileVersion listed; // the version of the models folder when it was listed
    Error list_error;   // set if the folder could not be listed
    int pending;        // the inspections that are under way
} Catalogue;

void catalogue_init(Catalogue *catalogue, Inspector *inspector, const Config *config, void (*on_ready)(void *context),
                    void *context);
void catalogue_release(Catalogue *catalogue);

// What a job needs of its model. Both may be NULL.
typedef struct {
    const char *task, *field;
} ModelNeed;

// These read what has changed: in every model; in the models' names and paths only; or in the model that catalogue_find
// will return for that name and need. If that leaves inspections `pending`, `on_ready` follows. Entries last until the
// next call.
void catalogue_refresh(Catalogue *catalogue);
void catalogue_refresh_names(Catalogue *catalogue);
void catalogue_refresh_for(Catalogue *catalogue, const char *name, ModelNeed need);

bool catalogue_can_run(const cJSON *model);

// Finds a model by an installed name, an alias or one of OpenAI's names. NULL stands for the task's default.
const cJSON *catalogue_find(const Catalogue *catalogue, const char *name, ModelNeed need, Error *error);

// Returns the installed name of the model at that path, or else the path's last part.
const char *catalogue_name_of(const Catalogue *catalogue, const char *path);
