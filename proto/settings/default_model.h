// Chooses the model for a job that names none, for the command line and for HTTP alike.
//
// It is the first that has the job's task and fields, among: the model that [defaults] names for the task, the
// installed models by name, and the starter.
#pragma once

#include "proto/util/json.h"

// A model is a JSON object under its name. Its `description` is an outline, and it is `away` if its folder is missing.
typedef struct {
    const cJSON *models;     // by name, with the starter last
    const cJSON *configured; // the model that [defaults] names, or NULL
    const char *task;        // NULL for each model's first
    const cJSON *fields;     // an array of names, as typed; may be NULL
} ModelChoice;

bool model_suits(const cJSON *model, const char *task, const cJSON *fields);

// If no model suits, returns the first that has the task, so that validation names the field at fault. Refuses if a
// model that cannot run might have been the choice.
const cJSON *default_model_choose(const ModelChoice *choice, Error *error);
