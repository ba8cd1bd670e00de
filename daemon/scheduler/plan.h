// A plan is the part of a model's description that the scheduler needs: each task's roles, output, sizes and work. The
// store keeps it with the submission, so a queued job can be placed without inspecting its model again.
#pragma once

#include "proto/util/json.h"

// The caller frees the plan.
cJSON *plan_from_description(const cJSON *description);

// Returns the named task of the plan in a row of the store, or NULL.
const cJSON *plan_task(const cJSON *row, const char *name);

// Returns the role that reads a job's file of that name, or NULL if the job has no use for the file. The task may come
// from a plan or from a description.
const char *plan_role_for_file(const cJSON *task, const cJSON *job, const char *name);
