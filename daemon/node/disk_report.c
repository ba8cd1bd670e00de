#include "daemon/node/disk_report.h"

#include "daemon/disk_scan.h"
#include "proto/disk/tree.h"
#include "proto/disk/usage.h"

static void on_scanned(void *context, cJSON *usage) {
    DiskReport *report = context;
    disk_usage_add(usage, "fetched", report->cache->folder, report->bytes, report->prunable, &(Error){0});
    OWNED_MESSAGE Message *answer = message_new(MESSAGE_DISK_USAGE);
    json_set_copy(answer->header, "survey", json_get(report->request, "survey"));
    json_set_copy(answer->header, "usage", usage);
    uplink_send(report->cache->uplink, answer);
    json_free(&report->request);
    OWNED_JSON cJSON *next = json_move(&report->next_request);
    if (next && !report->supervisor->stopping) disk_report_handle_request(report, next);
}

static bool prunes(const DiskReport *report, const char *kind) {
    return json_lists(json_get(report->request, "prune"), kind);
}

static void scan(DiskReport *report) {
    disk_scan_start(report->cache->uplink->loop,
                    (DiskScan){report->cache->config->models, .prunes_converted = prunes(report, "converted"),
                               .done = on_scanned, .context = report});
}

// A job's start counts as a use of its model, but the job may run for hours, so each loaded model counts too.
static void note_uses(DiskReport *report) {
    OWNED_MESSAGE Message *machine = supervisor_describe(report->supervisor);
    cache_usage_note_paths(&report->cache->usage, machine->header);
    model_cache_hold_lookups(report->cache);
}

void disk_report_handle_request(DiskReport *report, const cJSON *header) {
    if (report->request) {
        cJSON_Delete(report->next_request);
        report->next_request = cJSON_Duplicate(header, true);
        return;
    }
    CacheUsage *usage = &report->cache->usage;
    report->request = cJSON_Duplicate(header, true);
    note_uses(report);
    report->bytes = tree_bytes(usage->folder, &(Error){0});
    report->prunable = cache_usage_unused_bytes(usage);
    if (!prunes(report, "fetched") || report->prunable == 0) {
        scan(report);
        return;
    }
    usage->removed_bytes = 0;
    cache_usage_sweep(usage, 0);
    report->sweep_at = now_seconds() + WITHDRAWAL_NOTICE_SECONDS;
}

void disk_report_tick(DiskReport *report) {
    if (report->sweep_at == 0 || now_seconds() < report->sweep_at) return;
    report->sweep_at = 0;
    note_uses(report);
    cache_usage_sweep(&report->cache->usage, 0);
    report->prunable = report->cache->usage.removed_bytes;
    scan(report);
}

void disk_report_release(DiskReport *report) {
    json_free(&report->request);
    json_free(&report->next_request);
}
