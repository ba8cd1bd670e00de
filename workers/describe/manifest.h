// The files that another machine needs to run a model: its weights, configs and tokenizer, and its bases'.
#pragma once

#include "workers/formats/weights/fingerprint.h"

// Returns {fingerprint, sampled_fingerprint, setup, entry, files}, with its `sources`. On an error it holds what could
// be learnt. The caller frees it.
cJSON *model_manifest(const char *path, HashWatcher watcher, Error *error);

// The same for an adapter: {fingerprint, is_adapter, entry, files}.
cJSON *adapter_manifest(const char *path, HashWatcher watcher, Error *error);
