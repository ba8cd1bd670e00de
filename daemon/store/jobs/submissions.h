// A submission is what one request queues: rows of fields, and a job for each sample of each row.
//
// A large submission takes many transactions to insert. Until the last of them it is not `accepted`: its jobs are in no
// listing and no tally, and none starts. So it is queued whole or not at all.
#pragma once

#include "daemon/store/store.h"

typedef struct {
    const char *submitter;
    const char *key; // may be NULL
    int64_t owner;   // the only key that sees it, besides those that see all jobs; or 0
    Digest digest;   // of all that decides the results
    bool is_batch;
    bool attached; // a client waits for it, and cancels it by disconnecting
    bool trace;
    bool keep;        // it is kept after its results are collected
    bool interleaved; // its jobs go through all rows for each sample, and not through all samples for each row
    const char *kernels;
    const char *label;  // may be NULL
    const cJSON *sweep; // each swept name with its list of values; may be NULL
    uint64_t seed;
    int row_count, sample_count, priority;

    // Returns a validated row as {job, files, source, source_row, sweep, model, fingerprint, precision, plan,
    // takes_seed, is_answer}, or NULL with an error. The store frees the row. `offset` is 0 for the first row, and the
    // function advances it to the next.
    cJSON *(*read_row)(void *context, int row, size_t *offset, Error *error);
    void *context;
} Submission;

// How far inserting a submission has got. It starts zeroed.
typedef struct {
    Selection jobs; // its `batch` is the submission
    int64_t first_turn;
    int row, sample;
    size_t offset;
    bool is_accepted;
} InsertProgress;

// Inserts jobs until the operation's slice is over. After a failure, the caller removes the jobs in `inserted`, if any.
bool submission_insert_some(Store *store, const Submission *submission, InsertProgress *inserted, Error *error);

// Returns {id, digest} of the earlier submission with the same key, or NULL. The caller frees it.
cJSON *submission_find(Store *store, const Submission *submission);

// Returns the owner's attached submissions with that digest, oldest first, as [{id}]. The caller frees the list.
cJSON *submissions_unfinished(Store *store, const Digest *digest, int64_t owner);

// Queues some of an attached submission's cancelled jobs again, under the key of the client that resumes it, and takes
// them off the front of `left`.
bool submission_resume_some(Store *store, const char *key, Selection *left, Error *error);

// Keeps any later `run` from resuming the submission.
bool submission_detach(Store *store, int64_t id, Error *error);

// Returns {id, is_batch, interleaved, first_job, last_job, seed, row_count, sample_count, label, sweep}, or NULL. The
// caller frees it.
cJSON *submission_get(Store *store, int64_t id);

// Records the time, and whether retention may remove the submission. Call it within a transaction that has changed its
// jobs' states.
void submission_touch(Database *db, int64_t id);

// Call this when the daemon starts. Jobs that were running are queued again, with nothing counted against them, and
// attached submissions are cancelled, because their clients have gone.
bool submissions_recover(Store *store, Error *error);
