// Answers the coordinator's `disk`: measures the node's folders, and prunes those that the request lists. The
// coordinator's side is daemon/cluster/disk_surveys.h.
#pragma once

#include "daemon/node/model_cache.h"
#include "daemon/supervisor/supervisor.h"

typedef struct {
    ModelCache *cache;
    Supervisor *supervisor;

    cJSON *request;         // the header of the one that is being answered, or NULL
    cJSON *next_request;    // the latest one that has come meanwhile, or NULL
    double bytes, prunable; // of the fetched copies
    double sweep_at;        // when the copies that a prune has withdrawn may go; 0 if it is not waiting for that
} DiskReport;

void disk_report_handle_request(DiskReport *report, const cJSON *header);
// Call this once a second.
void disk_report_tick(DiskReport *report);
void disk_report_release(DiskReport *report);
