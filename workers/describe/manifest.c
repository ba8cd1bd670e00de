#include "workers/describe/manifest.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/settings/models.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"
#include "workers/describe/identity.h"
#include "workers/models/model.h"

#define BASE_FOLDER ".base"
#define MODEL_FILES "@(*.index.json|" SETUP_FILES ")"
#define ADAPTER_FILES "@(*.index.json|" PEFT_CONFIG_FILE ")"

typedef struct {
    cJSON *files;
    Error *error;
} Manifest;

// `source` is the model's folder here, and `target` its folder in the manifest.
// Returns the new entry, or NULL.
static cJSON *add_file(Manifest *manifest, const char *path, const char *source, const char *target) {
    const char *inner = path + strlen(source) + 1;
    OWNED_TEXT char *name = path_from(target, inner);
    if (json_get(manifest->files, name)) return NULL;
    struct stat status;
    if (stat(path, &status) != 0) {
        fault(manifest->error, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    cJSON *file = cJSON_AddObjectToObject(manifest->files, name);
    json_set_text(file, "path", path);
    json_set_number(file, "size", (double)status.st_size);
    json_set_text(file, "stamp", file_stamp(&status).hex);
    return file;
}

// `beside` is a pattern for the other files in their folder that are wanted.
static void add_weight_files(Manifest *manifest, const WeightFiles *files, const char *beside, const char *source,
                             const char *target) {
    for (int i = 0; i < files->file_count; i++) {
        cJSON *file = add_file(manifest, files->files[i].path, source, target);
        if (file) json_set_text(file, "content", weight_file_digest(&files->files[i]).hex);
    }
    OWNED_TEXT char *latest = path_from(files->folder, DEEPSPEED_LATEST_FILE);
    if (files->follows_latest) add_file(manifest, latest, source, target);
    OWNED_JSON cJSON *names = folder_list(files->folder, beside, manifest->error);
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = must_format("%s/%s", files->folder, name->valuestring);
        add_file(manifest, path, source, target);
    }
}

// Weights go into the folder `parent` under their own name, which some families read. The caller frees the result.
static char *target_folder(const WeightFiles *files, const char *parent) {
    bool is_folder = strcmp(files->path, files->folder) == 0;
    return is_folder ? path_from(parent, basename(files->path)) : must_copy(parent);
}

// Defaults are left out, since a job comes with every field. `base` may be NULL.
static void add_settings(Manifest *manifest, const cJSON *own, const char *base, const char *target) {
    OWNED_JSON cJSON *settings = cJSON_CreateObject();
    json_set_copy(settings, "weights", json_get(own, "weights"));
    json_set_copy(settings, "weight_set", json_get(own, "weight_set"));
    json_set_text(settings, "base", base);
    OWNED_TEXT char *name = path_from(target, MODEL_SETTINGS_FILE), *text = cJSON_PrintUnformatted(settings);
    json_set_text(cJSON_AddObjectToObject(manifest->files, name), "text", text);
}

static void add_model(Manifest *manifest, const Model *model, const char *parent) {
    const WeightFiles *files = model->files;
    OWNED_TEXT char *target = target_folder(files, parent);
    add_weight_files(manifest, files, MODEL_FILES, files->folder, target);
    for (int i = 0; i < MAX_COMPANIONS && model->companions[i]; i++)
        add_weight_files(manifest, model->companions[i], MODEL_FILES, files->folder, target);
    OWNED_TEXT char *base = model->base ? path_from(BASE_FOLDER, basename(model->base->files->path)) : NULL;
    OWNED_TEXT char *inside = path_from(target, BASE_FOLDER);
    if (model->base) add_model(manifest, model->base, inside);
    add_settings(manifest, model->settings, base, target);
}

// A node names its copy by the manifest, and should keep it when a file here has only gained a name or a mode. So the
// revision is left out.
static void finish(cJSON *description, const WeightFiles *files, Error *error) {
    json_set_text(description, "entry", basename(files->path));
    cJSON_DeleteItemFromObjectCaseSensitive(description, "revision");
    check_sources(files, error); // the sizes and stamps must be those of the files that were hashed
}

cJSON *model_manifest(const char *path, HashWatcher watcher, Error *error) {
    cJSON *description = cJSON_CreateObject();
    Model *model = model_open_with_sources(path, cJSON_AddObjectToObject(description, "sources"), error);
    if (model && model->files->listing) refuse(error, "%s is only a listing of tensors", path);
    if (model && error->kind == ERROR_NONE && model_identify(model, watcher, description, error)) {
        add_model(&(Manifest){cJSON_AddObjectToObject(description, "files"), error}, model, ".");
        finish(description, model->files, error);
    }
    model_close(&model);
    return description;
}

cJSON *adapter_manifest(const char *path, HashWatcher watcher, Error *error) {
    cJSON *description = cJSON_CreateObject();
    OWNED_ADAPTER_FILE AdapterFile adapter = {0};
    if (!adapter_file_open(&adapter, path, cJSON_AddObjectToObject(description, "sources"), error) ||
        !adapter_identify(&adapter, watcher, description, error))
        return description;
    cJSON_AddTrueToObject(description, "is_adapter");
    Manifest manifest = {cJSON_AddObjectToObject(description, "files"), error};
    OWNED_TEXT char *target = target_folder(adapter.files, ".");
    add_weight_files(&manifest, adapter.files, ADAPTER_FILES, adapter.files->folder, target);
    add_settings(&manifest, adapter.settings, NULL, target);
    finish(description, adapter.files, error);
    return description;
}
