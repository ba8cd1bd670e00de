// Decides whether a `run` request can be a job, from its model's description alone.
#pragma once

#include "proto/message.h"

// What every worker is told about a job: model, revision, precision, kernels, trace, job and record. The caller frees
// it.
cJSON *admit(const Message *request, const char *folder, const cJSON *description, const cJSON *kernel_sets,
             Error *error);

// The role that reads the request's blob of that name, or NULL if the job has no use for it.
const char *blob_reader(const cJSON *task, const cJSON *job, const char *blob_name);
