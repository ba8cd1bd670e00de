#include "client/terminal/tables.h"

#include <math.h>
#include <string.h>

#include "client/terminal/progress.h"
#include "client/terminal/screen.h"
#include "proto/util/text.h"

#define JOB_COLUMNS "%7s  %-6s  %-9s  %4s  %4s  %-11s  %-16s  %s"
#define BATCH_COLUMNS "%7s  %*s  %-*s  %-*s  %s"

bool print_json(const cJSON *value) {
    OWNED_TEXT char *text = cJSON_Print(value);
    return puts(text) >= 0;
}

int column_width(const cJSON *rows, const char *key, const char *title) {
    int width = (int)strlen(title);
    const cJSON *row;
    cJSON_ArrayForEach (row, rows) width = max_int(width, (int)strlen(json_text(row, key, "")));
    return width;
}

void lines_add_job_header(StringList *lines) {
    lines_add(lines, JOB_COLUMNS, "ID", "BATCH", "STATE", "DONE", "PRIO", "TASK", "MODEL", "PROMPT");
}

// As in base+style. The caller frees the result.
static char *model_and_adapters(const cJSON *job) {
    char *names = must_copy(basename(json_text(job, "model", "")));
    const cJSON *adapters = json_get(job, "adapters"), *adapter;
    cJSON_ArrayForEach (adapter, adapters) {
        OWNED_TEXT char *before = names;
        names = must_format("%s+%s", before, json_text(adapter, "name", ""));
    }
    OWNED_TEXT char *joined = names;
    return text_escape(joined, strlen(joined), ESCAPE_ALL);
}

void lines_add_job(StringList *lines, const cJSON *job) {
    OWNED_TEXT char *id = value_text(json_get(job, "id")), *batch = value_text(json_get(job, "batch"));
    OWNED_TEXT char *state = json_flag(job, "paused") ? must_copy("paused") : value_text(json_get(job, "state"));
    OWNED_TEXT char *done = must_format("%d%%", (int)(100 * json_number(job, "progress", 0)));
    OWNED_TEXT char *priority = value_text(json_get(job, "priority")), *task = value_text(json_get(job, "task"));
    OWNED_TEXT char *prompt = prompt_excerpt(job), *reason = value_text(json_get(job, "error"));
    OWNED_TEXT char *model = model_and_adapters(job);
    lines_add(lines, JOB_COLUMNS, id, batch, state, done, priority, task, model, prompt);
    if (*reason) lines_add(lines, "%17s%s", "", reason);
    OWNED_TEXT char *need = value_text(json_get(job, "waiting_for"));
    if (*need) lines_add(lines, "%17swaiting for %s", "", need);
}

// Joins the last parts of the folders' paths. The caller frees the result.
static char *model_names(const cJSON *folders) {
    char *names = NULL;
    const cJSON *folder;
    cJSON_ArrayForEach (folder, folders) {
        OWNED_TEXT char *path = value_text(folder);
        text_list_add(&names, basename(path));
    }
    return names ? names : must_copy("");
}

static char *batch_models_text(const cJSON *folders) {
    enum { MOST_NAMED = 3 };
    int count = cJSON_GetArraySize(folders);
    return count > MOST_NAMED ? must_format("%d models", count) : model_names(folders);
}

static char *age_text(double seconds) {
    enum { DAY = 24 * 3600 };
    return seconds < 2 * DAY ? duration_text(fmax(0, seconds)) : must_format("%.0f days", floor(seconds / DAY));
}

void lines_add_batches(StringList *lines, const cJSON *batches, double now) {
    OWNED_JSON cJSON *rows = cJSON_CreateArray();
    const cJSON *batch, *row;
    cJSON_ArrayForEach (batch, batches) {
        OWNED_TEXT char *id = value_text(json_get(batch, "id")), *label = value_text(json_get(batch, "label"));
        OWNED_TEXT char *age = age_text(now - json_number(batch, "submitted_at", now));
        OWNED_TEXT char *models = batch_models_text(json_get(batch, "models")),
                        *jobs = counts_text(json_get(batch, "counts"));
        cJSON *cells = cJSON_CreateObject();
        json_set_text(cells, "id", id);
        json_set_text(cells, "age", age);
        json_set_text(cells, "models", models);
        json_set_text(cells, "jobs", jobs);
        json_set_text(cells, "label", label);
        cJSON_AddItemToArray(rows, cells);
    }
    int age_width = column_width(rows, "age", "AGE"), models_width = column_width(rows, "models", "MODELS");
    int jobs_width = column_width(rows, "jobs", "JOBS");
    lines_add(lines, BATCH_COLUMNS, "ID", age_width, "AGE", models_width, "MODELS", jobs_width, "JOBS", "LABEL");
    cJSON_ArrayForEach (row, rows)
        lines_add(lines, BATCH_COLUMNS, json_text(row, "id", ""), age_width, json_text(row, "age", ""), models_width,
                  json_text(row, "models", ""), jobs_width, json_text(row, "jobs", ""), json_text(row, "label", ""));
}

// The NODE column is omitted if every worker is on the daemon's own machine.
void lines_add_workers(StringList *lines, const cJSON *workers) {
    const cJSON *worker;
    int width = 0;
    cJSON_ArrayForEach (worker, workers)
        if (!width && !json_text_is(worker, "node", "local")) width = column_width(workers, "node", "NODE") + 2;
    lines_add(lines, "%7s  %-*s%-6s  %-9s  %7s  %4s  %5s  %8s  %8s  %s", "WORKER", width, width ? "NODE" : "", "ROLE",
              "STATE", "PID", "JOBS", "LOAD", "MEMORY", "RESTARTS", "MODELS");
    cJSON_ArrayForEach (worker, workers) {
        OWNED_TEXT char *role = value_text(json_get(worker, "role")), *state = value_text(json_get(worker, "state"));
        OWNED_TEXT char *node = value_text(json_get(worker, "node")),
                        *memory = size_text(json_number(worker, "memory", 0));
        OWNED_TEXT char *models = model_names(json_get(worker, "models"));
        lines_add(lines, "%7d  %-*s%-6s  %-9s  %7d  %4d  %4.0f%%  %8s  %8d  %s", json_int(worker, "id", 0), width,
                  width ? node : "", role, state, json_int(worker, "pid", 0), json_int(worker, "jobs", 0),
                  100 * json_number(worker, "load", 0), memory, json_int(worker, "restarts", 0), models);
    }
}
