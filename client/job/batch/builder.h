// Builds the rows of a `submit` request: one for each of the user's rows in each setting of the sweep.
#pragma once

#include "client/job/batch/column_map.h"
#include "client/job/spec.h"

// How many rows have each of some names.
typedef struct {
    StringList names;
    int *counts;
} Tally;

// The caller sets the first group of members, and opens `column_map`.
typedef struct {
    JobSpec *spec;
    Connection *connection;
    const char *folder; // the base for the rows' relative paths

    ColumnMap column_map;
    Buffer lines; // the request's rows, as JSON Lines
    int count;    // of those
    Tally field_counts, task_counts, model_counts;
    cJSON *descriptions; // of the models other than the spec's, by name or path
} BatchBuilder;

// One of the user's rows.
typedef struct {
    cJSON *members;     // its fields and other keys, which are changed
    const char *source; // may be NULL
    const cJSON *flags; // what --each adds to the command line for it; may be NULL
} SourceRow;

bool batch_builder_add(BatchBuilder *builder, const SourceRow *row, Error *error);
void batch_builder_release(BatchBuilder *builder);

// If there is a sweep and the input is at fault, begins the error with the setting of that row of the request.
void batch_builder_locate_error(const BatchBuilder *builder, int row, Error *error);
