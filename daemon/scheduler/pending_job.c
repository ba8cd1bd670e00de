#include "daemon/scheduler/pending_job.h"

#include "daemon/scheduler/plan.h"

PendingJob pending_job_of(const cJSON *row) {
    const cJSON *task = plan_task(row, json_text(row, "task", ""));
    return (PendingJob){.id = json_whole(row, "id"),
                        .priority = json_int(row, "priority", 0),
                        .is_text = json_text_is(task, "output", "text"),
                        .is_suspect = json_flag(row, "suspect"),
                        .has_progress = json_number(row, "progress", 0) > 0,
                        .model = model_revision_of(row),
                        .kernels = json_text(row, "kernels", ""),
                        .any_kernels = json_flag(json_get(row, "plan"), "any_kernels"),
                        .concurrency = json_int(task, "at_once", ROLE_COUNT),
                        .footprint = footprint_of(task, json_text(row, "precision", ""))};
}
