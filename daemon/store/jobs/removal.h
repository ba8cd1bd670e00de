// Removes a job or a submission with its files, in small transactions so that it also works on a full disk.
#pragma once

#include "daemon/store/store.h"

// Narrows a removal to some of its jobs.
typedef struct {
    char states[64]; // the store's names of their states, each between spaces
    double before;   // the Unix time before which they ended, or if they have not, were submitted
    bool is_dry_run; // the jobs are only counted
} RemovalFilter;

typedef struct {
    Store *store;
    Selection jobs; // those that are still to be removed
    int64_t submission;
    const RemovalFilter *filter; // may be set after removal_begin
    int64_t count;               // of the jobs removed so far
    double bytes;                // of their results
    int64_t uncollected;         // the jobs that are old enough, but whose uncollected results the filter has kept
    bool is_done;
} Removal;

Removal removal_begin(Store *store, Selection jobs);

// Runs one transaction, and skips running jobs. Returns true when the removal is done or has failed.
bool removal_step(Removal *removal, Error *error);

// Call this after one or more removals. It deletes the last of their files, and their text from SQLite's log.
void removals_finish(Store *store, Error *error);
