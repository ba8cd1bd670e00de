#include "proto/settings/models.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/job/adapters.h"
#include "proto/job/job.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "proto/util/spelling.h"
#include "proto/util/text.h"

static bool is_broken_link(const char *path) {
    struct stat status;
    return stat(path, &status) != 0 && lstat(path, &status) == 0;
}

// A dangling link counts as installed. Its disk may only be unmounted, and a job must not silently get another model
// instead.
static bool is_installed(const char *models_folder, const char *name) {
    if (!*name || *name == '.' || strchr(name, '/') || strcmp(name, "lost+found") == 0 ||
        !utf8_is_valid(name, strlen(name)))
        return false;
    OWNED_TEXT char *path = path_from(models_folder, name);
    return folder_exists(path) || is_broken_link(path);
}

static cJSON *list_entries(const char *models_folder, Error *error) {
    bool is_absent = !models_folder || (!file_exists(models_folder) && !is_broken_link(models_folder));
    return is_absent ? cJSON_CreateArray() : folder_list(models_folder, "*", error);
}

cJSON *models_installed(const char *models_folder, Error *error) {
    OWNED_JSON cJSON *entries = list_entries(models_folder, error);
    if (!entries) return NULL;
    cJSON *names = cJSON_CreateArray();
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries)
        if (is_installed(models_folder, entry->valuestring)) cJSON_AddItemToArray(names, cJSON_Duplicate(entry, false));
    return names;
}

void models_add_starter(cJSON *names) {
    if (!json_lists(names, STARTER_MODEL)) cJSON_AddItemToArray(names, cJSON_CreateString(STARTER_MODEL));
}

char *model_real_path(const char *path, Error *error) {
    bool is_file = file_exists(path) && !folder_exists(path);
    OWNED_TEXT char *folder = is_file ? folder_of(path) : must_copy(path), *real_folder = realpath(folder, NULL);
    if (!real_folder) {
        refuse(error, "cannot read the model folder %s: %s", path, strerror(errno));
        return NULL;
    }
    OWNED_TEXT char *real = is_file ? path_from(real_folder, basename(path)) : must_copy(real_folder);
    if (utf8_is_valid(real, strlen(real))) return must_copy(real);
    refuse(error, "the path of %s is not UTF-8; rename it", real);
    return NULL;
}

bool model_might_have(const cJSON *description, const char *task) {
    return !task || !json_get(description, "tasks") || job_find_task(description, task, &(Error){0}) ||
           cJSON_GetObjectItem(json_get(description, "unavailable"), task);
}

cJSON *model_origin(const char *folder) {
    OWNED_TEXT char *path = path_from(folder, MODEL_ORIGIN_FILE);
    return json_read_object(path, MAX_SETTINGS_BYTES, &(Error){0});
}

static bool is_known_as(const char *models_folder, const char *name, const char *typed) {
    OWNED_TEXT char *folder = path_from(models_folder, name);
    OWNED_JSON cJSON *origin = strchr(typed, '/') ? model_origin(folder) : NULL;
    return strcasecmp(json_text(origin, "repository", name), typed) == 0;
}

static char *find_starter(Error *error) {
    OWNED_TEXT char *path = sibling_program("../share/latentd/" STARTER_MODEL, error);
    if (path && !folder_exists(path)) fault(error, "the starter model is not in %s; install latentd again", path);
    return !path || error->kind ? NULL : model_real_path(path, error);
}

// An exact name is found without listing the folder.
static cJSON *find_matches(const char *models_folder, const char *typed, Error *error) {
    if (models_folder && is_installed(models_folder, typed)) return cJSON_CreateStringArray(&typed, 1);
    OWNED_JSON cJSON *names = list_entries(models_folder, error);
    if (!names) return NULL;
    cJSON *matches = cJSON_CreateArray();
    const cJSON *name;
    cJSON_ArrayForEach (name, names)
        if (is_known_as(models_folder, name->valuestring, typed) && is_installed(models_folder, name->valuestring))
            cJSON_AddItemToArray(matches, cJSON_Duplicate(name, false));
    return matches;
}

char *adapter_find(const char *models_folder, const char *adapter, Error *error) {
    char *path = model_find(models_folder, adapter, &(Error){0});
    if (!path && *adapter == '/')
        refuse_field(error, ADAPTERS_FIELD, "there is no adapter at %s, or it cannot be read", adapter);
    else if (!path)
        refuse_field(
            error, ADAPTERS_FIELD,
            "there is no adapter \"%.200s\" in %s, nor a folder of that name here; `latent models` lists those "
            "that are installed, and `latent models add NAME FOLDER` adds one",
            adapter, models_folder ? models_folder : "the daemon's --models");
    return path;
}

static void refuse_unknown(const char *models_folder, const char *model, Error *error) {
    OWNED_JSON cJSON *names = models_installed(models_folder, &(Error){0});
    Suggestion suggestion = {.typed = model};
    const cJSON *name;
    cJSON_ArrayForEach (name, names) suggestion_consider(&suggestion, name->valuestring);
    suggestion_consider(&suggestion, STARTER_MODEL);
    if (suggestion.name)
        refuse_field(error, "model", "there is no model \"%.200s\"; did you mean %s?", model, suggestion.name);
    else
        refuse_field(
            error, "model",
            "there is no model \"%.200s\" in %s, nor a folder of that name here; `latent models` lists those that "
            "are installed, and `latent pull` fetches others",
            model, models_folder ? models_folder : "the daemon's --models");
}

char *model_find(const char *models_folder, const char *model, Error *error) {
    if (model[0] == '/') return model_real_path(model, error);
    OWNED_JSON cJSON *matches = find_matches(models_folder, model, error);
    if (!matches) return NULL;
    OWNED_TEXT char *listed = json_join(matches);
    OWNED_TEXT char *path = cJSON_GetArraySize(matches) == 1 ? path_from(models_folder, listed) : NULL;
    if (path) return model_real_path(path, error);
    if (matches->child)
        refuse(error, "\"%.200s\" could be any of %s; give --model one of those", model, listed);
    else if (strcasecmp(model, STARTER_MODEL) == 0)
        return find_starter(error);
    else
        refuse_unknown(models_folder, model, error);
    return NULL;
}
