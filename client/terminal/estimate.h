// Tells how long jobs will take, from the `estimate` in the daemon's answer to them.
#pragma once

#include "proto/util/json.h"

// NULL if the time is unknown, or too short to be worth a line. The caller frees it.
char *estimate_notice(const cJSON *answer);

// Prints the outcome of --dry-run on standard output.
bool estimate_print_dry_run(const cJSON *answer, Error *error);
