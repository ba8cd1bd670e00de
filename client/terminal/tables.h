// Formats jobs, batches and workers as the lines of a table.
#pragma once

#include "client/base/string_list.h"
#include "proto/util/json.h"

// Prints the value as indented JSON, for --json.
bool print_json(const cJSON *value);

// The width that fits the title and every row's string under `key`.
int column_width(const cJSON *rows, const char *key, const char *title);

void lines_add_job_header(StringList *lines);
void lines_add_job(StringList *lines, const cJSON *job);

// These include the header line. `now` is the Unix time.
void lines_add_batches(StringList *lines, const cJSON *batches, double now);
void lines_add_workers(StringList *lines, const cJSON *workers);
