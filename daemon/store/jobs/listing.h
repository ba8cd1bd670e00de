// Jobs and batches as clients see them (docs/protocol.md, "Jobs"). Every returned tree is the caller's to free.
#pragma once

#include "daemon/store/store.h"

enum { MAX_PAGE = 1000 };

typedef struct {
    Selection jobs;
    const char *state; // as clients name it, or NULL for any
    bool newest_first;
    bool in_full; // with each job's record, stage times and original row
    int limit;
} Listing;

// Returns jobs in order of id. Long prompts may end a page before its limit.
cJSON *listing_page(Store *store, Listing listing);
cJSON *listing_job(Store *store, int64_t id, bool in_full);

// Returns the jobs that will start next, in that order; or, with an owner, that owner's oldest queued jobs.
cJSON *listing_next(Store *store, int64_t owner, int limit);

// Returns at most `limit` of the selection's jobs that have ended since `*cursor`, and advances the cursor. It sets
// `*more` if there may be others.
cJSON *listing_ended(Store *store, Selection jobs, int limit, int64_t *cursor, bool *more);
// Returns the cursor for the present moment.
int64_t listing_cursor(Store *store);

// Returns the number of jobs in each state, and also how many queued jobs are `paused` and how many done jobs
// `uncollected`.
cJSON *listing_counts(Store *store, Selection jobs);

// Returns the batches whose numbers are below `before`, newest first; with an owner, only that owner's. Long sweeps may
// end a page before its limit.
cJSON *listing_batches(Store *store, int64_t owner, int64_t before, int limit);

// Returns a job's record, which is all that it takes to reproduce its result. The row must have model, fingerprint,
// precision, kernels, files, job and seed.
cJSON *record_of(const cJSON *row);

// Cuts a listed job's prompt to an excerpt, if it is long, and then sets `prompt_is_cut`.
void listing_cut_prompt(cJSON *job);
