// Jobs and workers as the lines of a table.
#pragma once

#include "proto/json.h"

void lines_add_job_header(cJSON *lines);
void lines_add_job(cJSON *lines, const cJSON *job);

// With their header.
void lines_add_workers(cJSON *lines, const cJSON *workers);
