// Frees the disk space of a model that is being removed, and says what was freed and what was kept.
#pragma once

#include "client/base/arguments.h"

typedef struct {
    double copies, converted; // bytes
    bool is_copied;
    Error converted_error;
    cJSON *downloads;
} Reclaim;

// Call this while the model is still installed. It deletes the converted copies, and notes what the model links to.
Reclaim reclaim_begin(const Arguments *arguments, const char *folder);

// Call this once the model's folder has gone. It frees the downloads, and reports.
bool reclaim_finish(Reclaim *reclaim, const Arguments *arguments, const char *models_folder, const char *name,
                    Error *error);

void reclaim_release(Reclaim *reclaim);
