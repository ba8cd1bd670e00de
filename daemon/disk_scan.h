// Measures and prunes this machine's folders in the thread pool, so that the loop never waits for their disks.
#pragma once

#include <uv.h>

#include "proto/util/json.h"

typedef struct {
    const char *models_folder, *state_folder; // either may be NULL
    bool prunes_converted;
    const char *model; // if not NULL, the scan only deletes the converted copies of the model in this folder

    // Called once, from the loop, with the rows of proto/disk/usage.h. It may change them.
    void (*done)(void *context, cJSON *usage);
    void *context;
} DiskScan;

// Copies the paths.
void disk_scan_start(uv_loop_t *loop, DiskScan scan);
