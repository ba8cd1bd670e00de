// Fetching a model's files from the coordinator into a folder.
//
// They gather in FOLDER.part, which becomes FOLDER when it is whole. A download that was cut off goes on where it had
// last been synced. Nodes that share a disk take turns under a lock, so only the first fetches anything.
#pragma once

#include "daemon/node/uplink.h"

typedef struct Download Download;

// The arguments must outlive it.
Download *download_new(Uplink *uplink, const char *offer, const cJSON *files, const char *folder);
void download_free(Download **download);

// Call it with each `piece`, and with NULL at first and now and then. True once the folder is whole.
bool download_advance(Download *download, const Message *piece, Error *error);
double download_progress(const Download *download);
