// What tells a model from every other, as docs/protocol.md gives it in a description.
#pragma once

#include "workers/formats/weights/fingerprint.h"
#include "workers/models/family.h"

// Of weights that were opened with sources: a hash of the versions of those files. The caller frees it.
char *revision_of(const WeightFiles *weights);

// Adds its `fingerprint`, `sampled_fingerprint`, `setup` and `revision` to `identity`, or else none of them.
bool model_identify(const Model *model, HashWatcher watcher, cJSON *identity, Error *error);

// The same for an adapter, which has only a `fingerprint` and a `revision`.
bool adapter_identify(const AdapterFile *adapter, HashWatcher watcher, cJSON *identity, Error *error);

// Fails if any of their sources has changed since they were opened, as what was read may then not belong together.
bool check_sources(const WeightFiles *weights, Error *error);
