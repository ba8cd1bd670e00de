// What tells a model from every other, as docs/protocol.md gives it in a description.
#pragma once

#include "workers/formats/weights/fingerprint.h"
#include "workers/models/family.h"

// Of weights that were opened with sources: a hash of the versions of those files. A file in memory also counts by
// its contents, once it has been fingerprinted. The caller frees the result.
char *revision_of(WeightFiles *weights);

// Adds its `fingerprint`, `sampled_fingerprint`, `setup` and `revision` to `identity`, or else none of them. It also
// sets `in_memory` if the sources cannot show whether these are still current.
bool model_identify(const Model *model, HashWatcher watcher, cJSON *identity, Error *error);

// The same for an adapter, which has no `sampled_fingerprint` or `setup`.
bool adapter_identify(const AdapterFile *adapter, HashWatcher watcher, cJSON *identity, Error *error);

// Fails if any of their sources has changed since they were opened, as what was read may then not belong together.
bool check_sources(const WeightFiles *weights, Error *error);
