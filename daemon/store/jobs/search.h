// Finding jobs by their words, task, model and states.
//
// No index holds the words, so a search reads the jobs in order. One call reads for a bounded time, since the daemon
// does nothing else meanwhile, and says where the next should begin.
#pragma once

#include "daemon/store/jobs/listing.h"

enum { MAX_SEARCH_BYTES = 1000 };

// A member that is NULL matches every job.
typedef struct {
    const char *words; // each must be in the prompt, the messages or the batch's label, in any case
    const char *task;
    const char *model; // its folder
    bool one_per_batch;
} Search;

// Returns the jobs of the listing that match, whose `state` may be several with commas between. `*next` is the id after
// which the search goes on, or 0 if no job is left to read. The page may be short, or empty, before then.
cJSON *search_jobs(Store *store, Listing listing, Search search, int64_t *next);
