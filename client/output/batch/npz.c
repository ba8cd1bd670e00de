#include "client/output/batch/npz.h"

#include <string.h>

#include "client/output/batch/name_template.h"
#include "client/output/batch/writer.h"
#include "proto/job/sweep.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

typedef struct {
    Collection *collection;
    int settings, setting;
    Subprocess writer;
} Npz;

// A score from a part of the samples would pass for the whole batch's.
static bool check_all_done(const Collection *collection, Error *error) {
    const cJSON *counts = json_get(collection->batch, "counts");
    const char *id = json_text(collection->batch, "id", "");
    int total = collection_total(collection), done = json_int(counts, "done", 0);
    int waiting = json_int(counts, "queued", 0) + json_int(counts, "running", 0);
    int to_retry = json_int(counts, "failed", 0) + json_int(counts, "cancelled", 0);
    if (done + waiting + to_retry < total)
        return fault(
            error,
            "an .npz needs all %d pictures, and %d of the jobs have been removed; collect the rest into a folder",
            total, total - done - waiting - to_retry);
    return done == total || fault(error, "an .npz needs all %d pictures, and %d %s done; run `latent %s %s` first",
                                  total, done, done == 1 ? "is" : "are", to_retry ? "retry" : "wait", id);
}

static char *path_of_setting(const Collection *collection, const char *path, int setting, Error *error) {
    OWNED_JSON cJSON *job = cJSON_CreateObject(),
                     *values = sweep_setting(json_get(collection->batch, "sweep"), setting);
    json_set_copy(job, "batch", json_get(collection->batch, "id"));
    json_set_copy(job, "sweep", values);
    OWNED_TEXT char *name = template_expand(basename(path), job, "npz", error), *folder = folder_of(path);
    return name ? path_from(folder, name) : NULL;
}

static bool list_paths(const Collection *collection, const char *path, StringList *paths, Error *error) {
    const cJSON *sweep = json_get(collection->batch, "sweep");
    for (int setting = 0; setting < sweep_setting_count(sweep); setting++) {
        OWNED_TEXT char *own = path_of_setting(collection, path, setting, error);
        if (!own) return false;
        if (string_list_add_unique(paths, own)) continue;
        OWNED_TEXT char *names = json_join(sweep), *placeholders = text_replace(names, ", ", "}-{");
        return refuse(error,
                      "one array would mix the settings of a sweep; give each its own, as in -o 'samples-{%s}.npz'",
                      placeholders);
    }
    return true;
}

static bool send_picture(void *context, const cJSON *job, Error *error) {
    Npz *npz = context;
    if (json_int(job, "row", 0) % npz->settings != npz->setting) return true;
    OWNED_JSON cJSON *item = cJSON_CreateObject();
    bool is_sent = writer_send_job(&npz->writer, npz->collection, job, item, error);
    if (npz->collection->missing == 0) return is_sent;
    return fault(error, "an .npz needs every picture; `latent retry %s` makes a lost one again",
                 json_text(job, "batch", ""));
}

bool npz_save(Collection *collection, const char *path, Error *error) {
    OWNED_STRINGS StringList paths = {0};
    if (!list_paths(collection, path, &paths, error) || !check_all_done(collection, error)) return false;
    int count = collection_total(collection) / max_int(paths.count, 1);
    OWNED_JSON cJSON *settings = cJSON_CreateObject();
    json_set_number(settings, "count", count);
    for (Npz npz = {collection, .settings = paths.count}; npz.setting < npz.settings; npz.setting++) {
        const char *own = paths.items[npz.setting];
        bool is_whole = save_check(own, error) && writer_start(&npz.writer, "npz", own, settings, error) &&
                        collection_visit(collection, send_picture, &npz, error);
        if (!writer_finish(&npz.writer, is_whole, error)) return false;
        collection_announce(collection, own);
    }
    return true;
}
