#include "client/columns.h"

#include <string.h>

#include "client/progress.h"
#include "client/screen.h"
#include "proto/text.h"
#include "proto/units.h"

#define JOB_COLUMNS "%7s  %-6s  %-9s  %4s  %4s  %-11s  %s"

void lines_add_job_header(cJSON *lines) {
    lines_add(lines, JOB_COLUMNS, "ID", "BATCH", "STATE", "DONE", "PRIO", "TASK", "PROMPT");
}

void lines_add_job(cJSON *lines, const cJSON *job) {
    OWNED_TEXT char *id = value_text(json_get(job, "id")), *batch = value_text(json_get(job, "batch"));
    OWNED_TEXT char *state = json_flag(job, "paused") ? must_copy("paused") : value_text(json_get(job, "state"));
    OWNED_TEXT char *done = must_format("%d%%", (int)(100 * json_number(job, "progress", 0)));
    OWNED_TEXT char *priority = value_text(json_get(job, "priority")), *task = value_text(json_get(job, "task"));
    OWNED_TEXT char *prompt = prompt_excerpt(job), *reason = value_text(json_get(job, "error"));
    lines_add(lines, JOB_COLUMNS, id, batch, state, done, priority, task, prompt);
    if (*reason) lines_add(lines, "%17s%s", "", reason);
}

void lines_add_workers(cJSON *lines, const cJSON *workers) {
    lines_add(lines, "%7s  %-6s  %-9s  %7s  %4s  %5s  %8s  %8s  %s", "WORKER", "ROLE", "STATE", "PID", "JOBS", "LOAD",
              "MEMORY", "RESTARTS", "MODELS");
    const cJSON *worker;
    cJSON_ArrayForEach (worker, workers) {
        OWNED_TEXT char *role = value_text(json_get(worker, "role")), *state = value_text(json_get(worker, "state"));
        OWNED_TEXT char *memory = size_text(json_number(worker, "memory", 0));
        const cJSON *models = json_get(worker, "models"), *model;
        OWNED_TEXT char *list = NULL;
        cJSON_ArrayForEach (model, models) {
            OWNED_TEXT char *folder = value_text(model);
            text_list_add(&list, basename(folder));
        }
        lines_add(lines, "%7d  %-6s  %-9s  %7d  %4d  %4.0f%%  %8s  %8d  %s", json_int(worker, "id", 0), role, state,
                  json_int(worker, "pid", 0), json_int(worker, "jobs", 0), 100 * json_number(worker, "load", 0), memory,
                  json_int(worker, "restarts", 0), list ? list : "");
    }
}
