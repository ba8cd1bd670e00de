// Group commit. A commit only writes SQLite's log, and one sync in the background then serves every commit before it.
// So the event loop never waits for the disk, and a slow disk delays answers without limiting their number.
#pragma once

#include <uv.h>

#include "proto/util/error.h"

typedef struct {
    uv_loop_t *loop;
    void (*on_synced)(void *context, const Error *error);
    void *context;
    char *path;
    int log;                   // the write-ahead log's descriptor, or -1
    int64_t committed, synced; // counts of commits
    int64_t syncing;           // the count that the running sync covers, or 0
    uv_fs_t request;
} GroupCommit;

// Call group_commit_close even after a failure, and only once the loop has ended.
bool group_commit_open(GroupCommit *group, const char *database_path, Error *error);
void group_commit_close(GroupCommit *group);

// Syncs run on the loop's thread pool from here on, and `on_synced` follows each.
void group_commit_start(GroupCommit *group, uv_loop_t *loop, void (*on_synced)(void *context, const Error *error),
                        void *context);

// Call this after each commit.
void group_commit_note(GroupCommit *group);

// Blocks until every commit is on the disk. It is for other threads, and for rare changes.
bool group_commit_wait(const GroupCommit *group, Error *error);
