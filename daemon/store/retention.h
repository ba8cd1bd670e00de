// Removing jobs: on request, by age and by size; and the files that no row names.
#pragma once

#include "daemon/store/store.h"

// Removes jobs that are not running, a few at a time so that it works on a full disk. Adds their number to `*count`.
bool retention_remove(Store *store, Selection jobs, int64_t *count, Error *error);

// Removes whole submissions, longest untouched first: those older than `seconds`, and more while the files exceed
// `bytes`. Spares any with a job that has not ended or a result that was never collected.
bool retention_apply(Store *store, double seconds, double bytes, int64_t *count, Error *error);

// Removes the files that a crash, or an upload that no job followed, has left.
bool retention_sweep(Store *store, Error *error);

// Whether the latest `run` was interrupted, and has left a checkpoint or a result to go on from.
bool retention_has_unfinished_run(Store *store);
