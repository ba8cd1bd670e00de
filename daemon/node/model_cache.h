// Finds the models that the coordinator offers in `provide`. The coordinator's side is daemon/cluster/model_sync.h.
//
// The node uses its installed model of that name if that is the same model, or else a copy in its cache, or else it
// fetches the files that neither its cache nor its installed models have. In each case a worker has checked the
// fingerprint before the node reports `ready`.
#pragma once

#include "daemon/node/cache_usage.h"
#include "daemon/supervisor/inspector.h"
#include "proto/settings/config.h"

typedef struct {
    Uplink *uplink;
    Inspector *inspector;
    const Config *config;
    const char *folder; // the folder for fetched models

    TAILQ_HEAD(, Lookup) lookups;
    CacheUsage usage;
    double sweep_at; // when to look for stale copies next
} ModelCache;

// The caller sets the first group of members before this.
void model_cache_init(ModelCache *cache);
// Call this after the inspector has stopped.
void model_cache_release(ModelCache *cache);

// Handles `provide` and `piece`, notes the copies that a `prepare` uses, and ignores any other message.
void model_cache_handle_message(ModelCache *cache, const Message *message);
// Call this once a second.
void model_cache_tick(ModelCache *cache);
// Records a use of each copy that is being fetched or checked.
void model_cache_hold_lookups(ModelCache *cache);
// Stops all downloads. What they have fetched stays on the disk.
void model_cache_stop_fetching(ModelCache *cache);
