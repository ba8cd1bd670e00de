// A submission is what one request queues: rows of fields, and a job for each sample of each row.
#pragma once

#include "daemon/store/store.h"

typedef struct {
    const char *submitter;
    const char *key; // may be NULL
    Digest digest;   // of all that decides the results
    bool is_batch;
    bool attached; // to a client that waits for it, and cancels it by leaving
    bool trace;
    const char *model, *fingerprint, *precision, *kernels;
    const cJSON *plan; // what the scheduler needs of the model's description
    uint64_t seed;
    int row_count, sample_count, priority;

    // Gives each row, checked, as {job, files, source, takes_seed}; or NULL with an error. The store frees it.
    cJSON *(*read_row)(void *context, int row, Error *error);
    void *context;
} Submission;

// All of its jobs or none. Returns its id, or 0.
int64_t submission_add(Store *store, const Submission *submission, Error *error);

// Sets `*id` to the earlier submission with the same key, or to 0. One with another digest is an error.
bool submission_find(Store *store, const Submission *submission, int64_t *id, Error *error);

// The attached submissions with that digest whose results are not all collected, oldest first, as [{id}].
cJSON *submissions_unfinished(Store *store, const Digest *digest);

// Queues an attached submission's cancelled jobs again, under the key of the client that goes on with it.
bool submission_resume(Store *store, int64_t id, const char *key, Error *error);

// No later `run` will go on with it.
bool submission_detach(Store *store, int64_t id, Error *error);

// {id, is_batch, first_job, last_job, seed, row_count, sample_count}, or NULL. The caller frees it.
cJSON *submission_get(Store *store, int64_t id);

// The jobs that a job's or a batch's id names, or all for NULL.
bool selection_find(Store *store, const cJSON *id, Selection *selection, Error *error);
Selection selection_of_submission(Store *store, int64_t id);
