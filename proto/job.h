// A job is a JSON object: `task`, and the fields that the model's description lists for that task.
#pragma once

#include "proto/json.h"

// The description's entry for the task called `name`.
const cJSON *job_find_task(const cJSON *description, const char *name, Error *error);

// The task's field that `typed` names, by its name or its flag.
const cJSON *job_find_field(const cJSON *task, const char *typed, Error *error);

// The job with every field checked, defaults filled in and a seed drawn where none was given. The caller frees it.
cJSON *job_resolve(const cJSON *description, const cJSON *job, Error *error);
