#include "proto/disk/usage.h"

#include <string.h>

#include "proto/disk/converted_cache.h"
#include "proto/disk/tree.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"

cJSON *disk_usage_add(cJSON *usage, const char *kind, const char *path, double bytes, double prunable,
                      const Error *problem) {
    cJSON *row = cJSON_CreateObject();
    json_set_text(row, "kind", kind);
    json_set_number(row, "bytes", bytes);
    json_set_number(row, "prunable", prunable);
    double free_bytes;
    if (path && disk_free_bytes(path, &free_bytes, &(Error){0})) json_set_number(row, "free", free_bytes);
    OWNED_TEXT char *valid_path = path ? utf8_repair(path, strlen(path), NULL) : NULL;
    json_set_text(row, "path", valid_path);
    if (problem->kind != ERROR_NONE) json_set_text(row, "error", problem->text);
    cJSON_AddItemToArray(usage, row);
    return row;
}

static double sum_of(const cJSON *sizes) {
    double bytes = 0;
    const cJSON *size;
    cJSON_ArrayForEach (size, sizes) bytes += size->valuedouble;
    return bytes;
}

typedef struct {
    FileSet own_files, all_files;
    cJSON *own_copies, *unclaimed_copies;
} ModelWalk;

// A part of a model that has its own folder or file, such as a text encoder, is converted under that path.
static void visit_model_file(void *context, const char *path, const struct stat *status) {
    ModelWalk *walk = context;
    file_set_add(&walk->own_files, path, status);
    file_set_add(&walk->all_files, path, status);
    converted_claim(walk->unclaimed_copies, path, walk->own_copies);
}

static void add_models(cJSON *usage, const char *folder, const cJSON *converted) {
    Error problem = {0};
    OWNED_JSON cJSON *names = models_installed(folder, &problem), *unclaimed = cJSON_Duplicate(converted, true);
    ModelWalk walk = {.unclaimed_copies = unclaimed};
    cJSON *models = cJSON_CreateArray();
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = model_find(folder, name->valuestring, &(Error){0}); // NULL for a dangling link
        walk.own_copies = cJSON_CreateObject();
        if (path) tree_walk(path, TREE_THROUGH_LINKS, visit_model_file, &walk, &problem);
        cJSON *model = cJSON_CreateObject();
        json_set_text(model, "name", name->valuestring);
        json_set_number(model, "bytes", walk.own_files.bytes);
        json_set_number(model, "converted", sum_of(walk.own_copies));
        cJSON_AddItemToArray(models, model);
        file_set_clear(&walk.own_files);
        json_free(&walk.own_copies);
    }
    json_set(disk_usage_add(usage, "models", folder, walk.all_files.bytes, 0, &problem), "models", models);
    file_set_clear(&walk.all_files);
}

void disk_usage_add_weights(cJSON *usage, const char *models_folder, bool prunes) {
    Error problem = {0};
    OWNED_TEXT char *folder = converted_folder();
    OWNED_JSON cJSON *files = converted_list(folder, &problem);
    add_models(usage, models_folder, files);
    double prunable = converted_prune(folder, files, prunes, &problem);
    disk_usage_add(usage, "converted", folder, sum_of(files), prunable, &problem);
}

void disk_usage_remove_converted(cJSON *usage, const char *model) {
    Error problem = {0};
    OWNED_TEXT char *folder = converted_folder();
    OWNED_JSON cJSON *files = converted_list(folder, &problem), *own = cJSON_CreateObject();
    ModelWalk walk = {.own_copies = own, .unclaimed_copies = files};
    if (files->child) tree_walk(model, TREE_THROUGH_LINKS, visit_model_file, &walk, &problem);
    file_set_clear(&walk.own_files);
    file_set_clear(&walk.all_files);
    double removed = converted_remove(folder, own, &problem);
    disk_usage_add(usage, "converted", folder, sum_of(own), removed, &problem);
}

static void add_part(cJSON *usage, const char *kind, const char *state_folder, const char *name) {
    Error problem = {0};
    OWNED_TEXT char *path = path_from(state_folder, name), *log = must_format("%s-wal", path);
    double bytes = tree_bytes(path, &problem);
    if (strcmp(kind, "database") == 0) bytes += tree_bytes(log, &problem);
    disk_usage_add(usage, kind, path, bytes, 0, &problem);
}

void disk_usage_add_state(cJSON *usage, const char *state_folder, bool with_results) {
    if (with_results) add_part(usage, "results", state_folder, "results");
    add_part(usage, "inputs", state_folder, "inputs");
    add_part(usage, "database", state_folder, "jobs.sqlite");
    add_part(usage, "runs", state_folder, "private");
}
