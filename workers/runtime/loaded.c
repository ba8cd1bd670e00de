#include "workers/runtime/loaded.h"

#include <stdlib.h>
#include <string.h>

static void unload(Loaded *loaded) {
    if (loaded->self) loaded->stage->release(loaded->self);
    free(loaded->self);
    ops_close(&loaded->ops);
    model_close(&loaded->model);
    free(loaded->key);
    free(loaded);
}

void loaded_evict_unused(LoadedList *list) {
    for (Loaded *loaded = TAILQ_FIRST(list), *next; loaded; loaded = next) {
        next = TAILQ_NEXT(loaded, in_list);
        if (loaded->users > 0) continue;
        TAILQ_REMOVE(list, loaded, in_list);
        unload(loaded);
    }
}

static bool load(Loaded *loaded, const char *role, const cJSON *request, OpsHost host, Error *error) {
    const char *folder = json_text(request, "model", "");
    OWNED_TEXT char *revision = folder_revision(folder, error);
    if (!revision) return false;
    if (!json_text_is(request, "revision", revision))
        return fault(error, "the files in %s changed after the job was accepted; run it again", folder);
    loaded->model = model_open(folder, error);
    if (!loaded->model) return false;
    loaded->stage = model_stage(loaded->model, role);
    if (!loaded->stage) return fault(error, "%s has no %s role", folder, role);
    Precision precision = json_text_is(request, "precision", "f32") ? PRECISION_F32 : PRECISION_BF16;
    loaded->ops = ops_open(json_text(request, "kernels", ""), precision, host, error);
    if (!loaded->ops) return false;

    loaded->self = must_alloc(loaded->stage->self_size);
    Weights weights = weights_begin(loaded->model->checkpoint, loaded->ops);
    loaded->stage->bind(loaded->self, &weights, loaded->model);
    weights_end(&weights);
    *error = weights.error;
    if (error->kind != ERROR_NONE || !ops_finish(loaded->ops, error)) return false;
    return !loaded->stage->load || loaded->stage->load(loaded->self, loaded->model, error);
}

Loaded *loaded_acquire(LoadedList *list, const char *role, const cJSON *request, OpsHost host, Error *error) {
    OWNED_TEXT char *key = must_format("%s %s %s", json_text(request, "revision", ""),
                                       json_text(request, "precision", ""), json_text(request, "kernels", ""));
    Loaded *loaded;
    TAILQ_FOREACH (loaded, list, in_list)
        if (strcmp(loaded->key, key) == 0) break;
    if (!loaded) {
        loaded_evict_unused(list);
        loaded = must_alloc(sizeof *loaded);
        loaded->key = must_copy(key);
        if (!load(loaded, role, request, host, error)) {
            unload(loaded);
            return NULL;
        }
        TAILQ_INSERT_TAIL(list, loaded, in_list);
    }
    loaded->users++;
    return loaded;
}

void loaded_release(Loaded *loaded) {
    if (--loaded->users == 0) ops_trim(loaded->ops);
}
