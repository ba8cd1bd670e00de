// Saves a batch's pictures side by side, with labels. The values of a sweep, or else a row's samples, are its columns.
#pragma once

#include "client/output/batch/collection.h"

bool grid_save(Collection *collection, const char *path, Error *error);

// Saves the pictures of an array of jobs edge to edge, `columns` across. Returns false with no error if one is missing.
bool grid_save_tiled(Collection *collection, const cJSON *jobs, int columns, const char *path, Error *error);
