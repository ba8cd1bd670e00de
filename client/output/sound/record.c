#include "client/output/sound/record.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "client/base/subprocess.h"
#include "client/output/sound/file.h"
#include "proto/job/job.h"
#include "proto/util/file.h"

// The time of the last change in seconds, or 0 unless it is a regular file. Opening a pipe could block.
static double modified_at(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return 0;
    return 1 + (double)status.st_mtim.tv_sec + 1e-9 * (double)status.st_mtim.tv_nsec;
}

static char *newest_chapter_in(const char *folder) {
    OWNED_JSON cJSON *names = folder_list(folder, "[0-9]+([0-9])[ .]*", &(Error){0});
    char *newest = NULL;
    double newest_time = 0;
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        double time = sound_format(path) ? modified_at(path) : 0;
        if (time <= newest_time) continue;
        free(newest);
        newest = must_copy(path);
        newest_time = time;
    }
    return newest;
}

cJSON *sound_record_find(const char *path) {
    OWNED_TEXT char *file = folder_exists(path) ? newest_chapter_in(path) : must_copy(path);
    if (!file || modified_at(file) == 0) return NULL;
    OWNED_JSON cJSON *record = worker_run_json("record", file, &(Error){0});
    bool is_readable = cJSON_IsObject(json_get(record, "job")) && json_int(record, "v", 0) <= RECORD_VERSION;
    return is_readable ? json_move(&record) : NULL;
}
