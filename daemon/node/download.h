// Downloads a model's files from the coordinator into a folder.
//
// The files go to FOLDER.part, which is renamed to FOLDER when it is complete. A weight file is kept once in the cache
// for all the models that have it, and the folder links to it. An interrupted download resumes from its last sync.
// Nodes that share a disk, and downloads that share a file, take turns under a lock, so only the first fetches
// anything.
#pragma once

#include "daemon/node/cache_usage.h"

typedef struct Download Download;

// `own_files` maps the `content` of a weight file to a path outside the cache that has it. The arguments must outlive
// the download.
Download *download_new(const CacheUsage *cache, const char *offer, const cJSON *files, const cJSON *own_files,
                       const char *folder);
void download_free(Download **download);

// Call this with each `piece`, and with NULL at the start and periodically. Returns true once the folder is complete.
bool download_advance(Download *download, const Message *piece, Error *error);
double download_progress(const Download *download);
// Whether it has linked to any file that it did not fetch.
bool download_has_reused(const Download *download);
