// The files that another machine needs to run a model: its weights, configs and tokenizer, and its bases'.
#pragma once

#include "proto/json.h"

// As docs/protocol.md gives it: {fingerprint, setup, entry, files}. The caller frees it.
cJSON *shipment_of(const char *path, Error *error);
