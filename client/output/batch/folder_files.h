// Puts single results into a batch's folder, and replaces nothing there unless --force is given.
#pragma once

#include "client/output/batch/collection.h"
#include "proto/util/digest.h"

typedef struct {
    enum { FILE_MISSING, FILE_WAS_THERE, FILE_SAVED } outcome;
    Digest digest; // of the file, unless it is missing
} FolderFile;

// Saves the job's result `number` in the format that the path asks for. A result that the daemon has lost is no error.
bool folder_save_result(Collection *collection, const cJSON *job, int number, const char *path, FolderFile *file,
                        Error *error);

// The same for the pictures of an array of jobs, joined into one that is `columns` across.
bool folder_save_tiled(Collection *collection, const cJSON *jobs, int columns, const char *path, FolderFile *file,
                       Error *error);

bool folder_save_bytes(const Collection *collection, struct iovec bytes, const char *path, FolderFile *file,
                       Error *error);
