// The adapters that a request's jobs name for one of its models.
//
// They are a JSON object with a member for each name: its `path`, and once it has been inspected its `fingerprint` and
// `revision`.
#pragma once

#include "daemon/requests/requests.h"

enum { MAX_BATCH_ADAPTERS = 1024 };

// Adds those of a job as it was given. A malformed field is left for admission to refuse.
bool named_adapters_add(cJSON *adapters, const cJSON *job, const Config *config, const Peer *client, Error *error);

// Whether a row's text could hold the field, which spares most rows from being parsed for it.
bool row_may_name_adapters(const char *row, size_t size);

// Returns what a plan keeps of a resolved job's adapters, or NULL if it has none: a list with the `name`, `path`,
// `fingerprint`, `revision` and `strength` of each. In the job, paths give way to bare names, since a result's record
// should not reveal the user's folders.
cJSON *named_adapters_resolve(const cJSON *adapters, cJSON *job);
