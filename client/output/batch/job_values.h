// What a job, as it is listed in full, gives to file names, tables and labels.
#pragma once

#include "proto/util/json.h"

// Put before a row's own key, this tells it from one of the job's values of the same name.
#define OWN_KEY_PREFIX "source."

// Returns an object of `batch`, `row`, `sample`, `id`, `source_row`, `seed`, `model` and the swept fields. A swept
// model is as it was typed, because two paths may end in the same name. The caller frees the object.
cJSON *job_values(const cJSON *job);

// Returns the members of the row that the job came from. All but texts are cJSON_Raw, so that a number such as 1.0, or
// one of twenty digits, keeps its spelling. The caller frees the object.
cJSON *job_own_keys(const cJSON *job);

// The name of the file that the job was made for, or else of its first input file, or NULL. The caller frees it.
char *job_input_file(const cJSON *job);

// The kind, size and hash of result `number`, or NULL.
const cJSON *job_result(const cJSON *job, int number);

// Why the job has no result yet. The caller frees the text.
char *job_status_text(const cJSON *job);

// A text as it is, and any other value as JSON. The caller frees the result.
char *value_spelling(const cJSON *value);
