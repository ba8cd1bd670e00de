// Saves a batch's pictures as one NumPy array, in the order in which its jobs ran, as ADM's evaluator reads them.
#pragma once

#include "client/output/batch/collection.h"

// For a sweep, the last component of `path` is a template, and each setting gets a file.
bool npz_save(Collection *collection, const char *path, Error *error);
