// The names that one command gives out in a folder, so that no two results get one file and none leaves the folder.
#pragma once

#include "proto/util/json.h"

typedef struct {
    const char *folder;
    void *tree; // for tsearch
} Claims;

// Reserves `name` for the job's file. `contents` identifies what the file will hold, and the name may be claimed again
// only for the same. A name is refused if it passes through a symbolic link, or if something other than a file has it.
bool claims_add(Claims *claims, const char *name, const char *contents, const cJSON *job, Error *error);
void claims_release(Claims *claims);
