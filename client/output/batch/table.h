// Saves a batch as CSV, TSV or JSON Lines: a line for each job, with its row's own keys, its settings and its answer.
#pragma once

#include "client/output/batch/collection.h"

// Whether the file's extension is one of a table.
bool is_table_name(const char *path);

bool table_save(Collection *collection, const char *path, Error *error);
