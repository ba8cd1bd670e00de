// A job's result files: writing them in the background, checking them, and deleting them.
#pragma once

#include "daemon/store/store.h"

typedef struct {
    char *path;
    const char *kind;
    const void *bytes; // these must stay until the file is saved
    size_t size;
    Digest digest;
} ResultFile;

// Starts zeroed, with no files.
typedef struct {
    ResultFile *files;
    int count;
    int first_number; // among the job's results; its spools come before these
    enum { RESULTS_UNSAVED, RESULTS_SAVING, RESULTS_SAVED } state;
    Store *store;
    uv_work_t work;
    Error error, last_error; // of the write in progress, and of the last write that has ended
    double failed_at;
} Results;

void results_add(Results *results, const Store *store, int64_t job, const char *kind, const void *bytes, size_t size);
void results_release(Results *results); // not while it is saving

// Returns true once the files are on the disk. Until then it has the thread pool write them, after which the store
// calls its `saved` event. After a failed write it returns that error, and tries again.
bool results_save(Results *results, Store *store, Error *error);

// Adds to the deletions the files that `listed`, a job's results, names, or with NULL whatever an attempt has left.
// Call it within a transaction.
void results_remove(const Store *store, int64_t job, const cJSON *listed);

// Deletes at once whatever an attempt has left.
bool results_discard(const Store *store, int64_t job, Error *error);

typedef struct {
    double bytes, collected; // the size of all results, and of those that have been collected
} ResultsSize;

// Reads the store's running totals: those of one key's jobs, or with an `owner` of 0 those of all.
ResultsSize results_size(Store *store, int64_t owner);

// Returns the bytes of one of a job's results, checked against the digest in its entry. The caller frees them.
char *results_read(const Store *store, int64_t job, int number, const cJSON *entry, size_t *size, Error *error);

// Checks a job's files against their entries, a megabyte at a time. It starts zeroed.
typedef struct {
    int number;
    size_t offset;
    Digester digester;
} ResultsCheck;

typedef enum { RESULTS_UNDECIDED, RESULTS_WHOLE, RESULTS_LOST } ResultsVerdict;
ResultsVerdict results_check_some(ResultsCheck *check, const Store *store, int64_t job, const cJSON *listed);

void results_explain_loss(int64_t job, const char *cause, Error *error);
