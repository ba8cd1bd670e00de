// Asks the daemon for what the choice of a default model needs, and tells the user of a choice among several.
#pragma once

#include "client/connection/connection.h"

typedef struct {
    const char *task; // NULL for each model's first task
    const cJSON *flag_fields, *file_fields;
    bool is_quiet;
} ModelQuery;

// Returns the model's name, which the caller frees.
char *default_model(const ModelQuery *query, Connection *connection, Error *error);
