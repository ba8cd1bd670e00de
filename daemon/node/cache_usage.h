// When the things in a node's cache were last used, and their removal.
//
// Each is named by a digest: DIGEST is a model's folder, and DIGEST.file a weight file to which such folders link. A
// use is recorded in the time of DIGEST.lock, where nodes that share the cache see it. A weight file is never touched
// or hard-linked, since workers and the cache of hashes would take that for a change.
#pragma once

#include "daemon/node/uplink.h"

// The time that an announcement that a copy is going has to reach the coordinator.
enum { WITHDRAWAL_NOTICE_SECONDS = 2 };

typedef struct {
    const char *folder;
    Uplink *uplink;
    // By a folder's digest: the `offers` that it answers, the `digests` of it and its weight files, and the name of its
    // `model` on the coordinator.
    cJSON *held;
    double removed_bytes; // each sweep adds to it
} CacheUsage;

// The path of the weight file that a manifest's entry stands for, or NULL if it is not shared. The caller frees it.
char *cache_file_path(const CacheUsage *usage, const cJSON *file);

// Records that the folder `name` is wanted for an offer, whose manifest has these `files`.
void cache_usage_hold(CacheUsage *usage, const char *name, const char *offer, const cJSON *files);

// Records that the held folder `name` is now the coordinator's `model`. Earlier folders of that model are then removed
// after minutes without use, since a training loop may replace it at every epoch.
void cache_usage_supersede(CacheUsage *usage, const char *name, const char *model);

// Records a use of every held folder that any text in `value` is a path into.
void cache_usage_note_paths(CacheUsage *usage, const cJSON *value);

// Removes what has been unused for `seconds`. The coordinator is first told that a held folder is going, and the folder
// stays until a later call, in case a job was already on its way. Returns true if a folder is to go soon.
bool cache_usage_sweep(CacheUsage *usage, double seconds);

// The size of what sweeping with 0 seconds would remove.
double cache_usage_unused_bytes(const CacheUsage *usage);
