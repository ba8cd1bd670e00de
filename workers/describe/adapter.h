// An adapter as data. The caller frees each result, which on an error holds what could be learnt.
#pragma once

#include "workers/formats/weights/fingerprint.h"

// For listings, in the shape of a model's description that has no tasks. Without a watcher, it has no fingerprint.
cJSON *adapter_describe(const char *path, const HashWatcher *watcher, Error *error);

// Checks that it fits the model, and gives its `fingerprint` and `revision`.
cJSON *adapter_check(const char *path, const char *model_path, HashWatcher watcher, Error *error);
