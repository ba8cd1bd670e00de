// Saves a batch's results into a folder, with a manifest. Files that are already there are verified and not fetched
// again, so the command can be repeated until the batch is complete.
#pragma once

#include "client/output/batch/collection.h"

bool batch_folder_save(Collection *collection, const char *path, Error *error);
