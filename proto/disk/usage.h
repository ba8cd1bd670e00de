// What latentd keeps on one machine's disks, as rows of {kind, bytes, prunable, free, path, error}, which docs/disk.md
// describes. The daemon measures on a thread, and the client does when there is no daemon.
#pragma once

#include "proto/util/json.h"

// Appends a row and returns it. `path` may be NULL, and `problem` holds any error in measuring or pruning it.
cJSON *disk_usage_add(cJSON *usage, const char *kind, const char *path, double bytes, double prunable,
                      const Error *problem);

// Adds the rows `models`, which lists each model, and `converted`. With `prunes`, it deletes the converted copies that
// no worker uses. `models_folder` may be NULL.
void disk_usage_add_weights(cJSON *usage, const char *models_folder, bool prunes);

// Deletes the converted copies of the model in that folder, and adds a `converted` row for them.
void disk_usage_remove_converted(cJSON *usage, const char *model);

// Adds the rows of a state folder. A running daemon leaves out `results`, whose size its store knows.
void disk_usage_add_state(cJSON *usage, const char *state_folder, bool with_results);
