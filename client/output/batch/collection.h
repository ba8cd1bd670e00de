// What the forms of `latent get BATCH` share: going through the jobs, fetching their results, naming those that are
// missing, and telling the daemon which are safe.
#pragma once

#include "client/connection/job_pager.h"
#include "proto/util/buffer.h"

typedef struct {
    JobPager *pager;
    Connection *connection;
    const char *const *options; // those of `latent get`
    cJSON *batch;               // the header of the first page, with the batch's `id`
    int rows, samples;
    int missing;      // jobs that have no result to give
    int noticed;      // jobs that have notices, such as that an answer was cut
    char *notice;     // the first of those
    Buffer saved_ids; // a double for each job that is safe, of which the daemon has not been told
} Collection;

// `pager` has fetched the first page of the batch's jobs.
Collection collection_new(JobPager *pager, const char *const *options);
void collection_release(Collection *collection);

static inline int collection_total(const Collection *collection) {
    return collection->rows * collection->samples;
}

// Calls `visit` for each job, in the order of their ids. It may be called again for another pass.
typedef bool JobVisitor(void *context, const cJSON *job, Error *error);
bool collection_visit(Collection *collection, JobVisitor *visit, void *context, Error *error);

// Returns the `result` message for result `number`. If the job is not done or its file is lost, notes the job as
// missing and returns NULL with no error.
Message *collection_fetch(Collection *collection, const cJSON *job, int number, Error *error);

void collection_note_missing(Collection *collection, const cJSON *job, const char *reason);

// Records that every result of the job is saved without loss. collection_confirm then tells the daemon, after which
// retention may remove those jobs, so their files must be on the disk by then.
bool collection_note_saved(Collection *collection, const cJSON *job, Error *error);
bool collection_confirm(Collection *collection, Error *error);

// Says "saved PATH", unless the command is quiet.
void collection_announce(const Collection *collection, const char *path);

// Fails unless `held`, the number of results that the output has, is all of them.
bool collection_check_complete(const Collection *collection, int held, Error *error);
