#include "daemon/supervisor/gpus.h"

#include <math.h>

// The rest is for what no job is charged: the driver, a desktop, the backend's scratch buffers, and rounding to pages.
#define DEFAULT_MEMORY_SHARE 0.9

static bool is_on(const Child *child, int device) {
    return child->device == device && !child->retiring;
}

bool gpus_admit(const Child *child, const cJSON *report, Error *error) {
    if (!json_flag(report, "exclusive")) return true;
    const Child *first = TAILQ_FIRST(&child->pool->children);
    while (first != child && !is_on(first, child->device)) first = TAILQ_NEXT(first, in_list);
    OWNED_TEXT char *name = device_name(child->device);
    return first == child ||
           refuse(error, "cannot use %s: it is in exclusive-process mode, and each worker is a process; %s", name,
                  GPU_PLATFORM.if_exclusive);
}

static int index_of(const KnownGpus *gpus, int device) {
    int index = 0;
    while (index < gpus->count && gpus->items[index].device != device) index++;
    return index;
}

bool gpus_update(KnownGpus *gpus, const Child *child, const cJSON *report) {
    int index = index_of(gpus, child->device);
    if (!report || child->device == DEVICE_CPU || index == COUNT_OF(gpus->items)) return false;
    KnownGpu *gpu = &gpus->items[index];
    bool is_new = index == gpus->count;
    if (is_new)
        gpus->items[gpus->count++] =
            (KnownGpu){child->device, json_number(report, "memory", 0), json_number(report, "context", 0), false};
    const char *sharing_error = json_text(report, "sharing_error", NULL);
    if (!sharing_error || gpu->has_private_copies) return is_new;
    gpu->has_private_copies = true;
    OWNED_TEXT char *name = device_name(child->device);
    log_line("workers cannot share the memory of %s (%s), so each holds its own copy of the weights", name,
             sharing_error);
    return true;
}

void gpus_describe(const KnownGpus *gpus, const Child *child, cJSON *entry) {
    int index = index_of(gpus, child->device);
    if (index == gpus->count) return;
    const KnownGpu *gpu = &gpus->items[index];
    double setting = child->pool->config->gpu_memory;
    double bytes = isnan(setting) ? DEFAULT_MEMORY_SHARE * gpu->memory : fmin(setting, gpu->memory);
    const Child *other;
    TAILQ_FOREACH (other, &child->pool->children, in_list)
        if (is_on(other, child->device)) bytes -= gpu->context_bytes;
    cJSON *described = cJSON_AddObjectToObject(entry, "gpu");
    json_set_number(described, "memory", floor(fmax(0, bytes)));
    cJSON_AddBoolToObject(described, "private_copies", gpu->has_private_copies);
}
