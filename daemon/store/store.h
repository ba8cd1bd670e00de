// The job store: a database, and folders of input and result files. It is the truth about every job.
//
// A file is on the disk before the row that names it is committed, and goes only after that row has. So a crash can
// leave a file too many, which the next sweep removes, but never one too few.
#pragma once

#include "daemon/store/database.h"
#include "proto/digest.h"

typedef struct {
    Database *db;
    char *folder;
    bool has_reserve;
} Store;

// Jobs with ids from `first` to `last`. A submission's are consecutive.
typedef struct {
    int64_t first, last;
    int64_t batch; // the submission, if these are all of its jobs and not just one; otherwise 0
} Selection;

#define EVERY_JOB ((Selection){1, INT64_MAX, 0})

// Close it even after a failure.
bool store_open(Store *store, const char *folder, Error *error);
void store_close(Store *store);

// The store keeps a little of the disk in reserve. When the disk is full, changes that add to the store fail, and the
// reserve goes to those that tidy it: cancelling, collecting, removing.
typedef enum { STORE_ADDS, STORE_TIDIES } StoreChange;

// Runs `change` in a transaction, perhaps twice. True means that it is on the disk.
bool store_change(Store *store, StoreChange kind, void (*change)(Database *db, void *context), void *context,
                  Error *error);

// Saves a file of a job, which no row names yet.
bool store_save(Store *store, const char *path, const void *bytes, size_t size, Error *error);

// The caller frees these.
char *store_input_path(const Store *store, const char *digest);
char *store_result_path(const Store *store, int64_t job, int number, const char *kind);

// Seconds since 1970, as the store records times.
double wall_seconds(void);
