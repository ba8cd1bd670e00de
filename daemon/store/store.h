// The job store: a database, and folders of input and result files. It is the truth about every job.
//
// A file is on the disk before the row that names it is committed. It is deleted only because of its row, and after
// that, so files that the database does not know stay where they are.
#pragma once

#include "daemon/store/operations.h"
#include "proto/util/digest.h"

// These are called from the loop, as background work makes progress.
typedef struct {
    void *context;
    void (*changed)(void *context); // an operation may have changed jobs
    void (*saved)(void *context);   // a job's results have been written, or could not be
} StoreEvents;

typedef struct {
    Database *db;
    StoreEvents events;
    char *folder;
    GroupCommit commits;
    Operations operations;
    bool has_reserve;
    bool log_holds_removed; // SQLite's log may still have the text of removed jobs
} Store;

// Call store_close even after a failure, and only once any loop has ended.
bool store_open(Store *store, const char *folder, Error *error);
void store_close(Store *store);

// Lets the store sync and run operations in the background.
void store_start(Store *store, uv_loop_t *loop, StoreEvents events);

// The store keeps a megabyte of the disk in reserve. When the disk is full, changes that grow the store fail, and the
// reserve is freed for the others, such as cancelling, collecting and removing.
typedef enum { STORE_GROWS, STORE_MAY_USE_RESERVE } StoreChange;

// Runs `change` in a transaction, perhaps twice. True means that it is committed: it survives a crash of the daemon,
// and is on the disk a moment later. A change that is acknowledged to a client must be part of an operation, or use
// store_change_durably.
bool store_change(Store *store, StoreChange kind, void (*change)(Database *db, void *context), void *context,
                  Error *error);
bool store_change_durably(Store *store, StoreChange kind, void (*change)(Database *db, void *context), void *context,
                          Error *error);

// Call this before writing a job's file. It checks for room, and makes the folders again if they have gone.
bool store_prepare_for_file(Store *store, Error *error);

// Truncates SQLite's log if it holds removed jobs. That is put off while a backup reads the database.
void store_purge_log(Store *store);

// The caller frees these.
char *store_input_path(const Store *store, const char *digest);
char *store_result_path(const Store *store, int64_t job, int number, const char *kind);

// Deletes a file, and returns true if it existed.
bool store_unlink(const char *path);

// Returns the Unix time, in which the store records times.
double wall_seconds(void);
