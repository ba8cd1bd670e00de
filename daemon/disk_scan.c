#include "daemon/disk_scan.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/disk/usage.h"
#include "proto/util/file.h"

typedef struct {
    uv_work_t work;
    DiskScan scan;
    char *models_folder, *state_folder, *model;
    cJSON *usage;
} RunningScan;

static void run(uv_work_t *work) {
    RunningScan *self = work->data;
    if (self->model) {
        disk_usage_remove_converted(self->usage, self->model);
        return;
    }
    disk_usage_add_weights(self->usage, self->models_folder, self->scan.prunes_converted);
    if (self->state_folder) disk_usage_add_state(self->usage, self->state_folder, false);
}

static void finish(uv_work_t *work, int status) {
    (void)status; // the work is never cancelled
    RunningScan *self = work->data;
    self->scan.done(self->scan.context, self->usage);
    cJSON_Delete(self->usage);
    free(self->models_folder);
    free(self->state_folder);
    free(self->model);
    free(self);
}

static char *absolute(const char *path) {
    OWNED_TEXT char *here = get_current_dir_name();
    return path ? path_from(here, path) : NULL;
}

void disk_scan_start(uv_loop_t *loop, DiskScan scan) {
    RunningScan *self = must_alloc(sizeof *self);
    *self = (RunningScan){.work.data = self,
                          .scan = scan,
                          .models_folder = absolute(scan.models_folder),
                          .state_folder = absolute(scan.state_folder),
                          .model = absolute(scan.model),
                          .usage = cJSON_CreateArray()};
    (void)uv_queue_work(loop, &self->work, run, finish); // it fails only without a function to run
}
