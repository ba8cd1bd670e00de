// The installed models' descriptions, kept until their files change; and which model a client's name for one means.
//
// It only guides the making of a job. Admission reads the model afresh, as it does for every client.
#pragma once

#include "daemon/inspector.h"
#include "proto/config.h"

typedef struct {
    Inspector *inspector;
    const Config *config;
    void (*on_ready)(void *context);
    void *context;
    cJSON *models; // {path, created, description} by name, with the starter last
    int pending;   // inspections
} Catalogue;

void catalogue_init(Catalogue *catalogue, Inspector *inspector, const Config *config, void (*on_ready)(void *context),
                    void *context);
void catalogue_release(Catalogue *catalogue);

// Reads what has changed. If that leaves any `pending`, `on_ready` follows. Entries last until the next call.
void catalogue_refresh(Catalogue *catalogue);

bool catalogue_can_run(const cJSON *model);

// What a job needs of its model. Both may be NULL.
typedef struct {
    const char *task, *field;
} Need;

// By an installed name, an alias, one of OpenAI's names, or NULL for the task's default.
const cJSON *catalogue_find(const Catalogue *catalogue, const char *name, Need need, Error *error);

// The installed name of the model at that path, or else the path's last part.
const char *catalogue_name_of(const Catalogue *catalogue, const char *path);
