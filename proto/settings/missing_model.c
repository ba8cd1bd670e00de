#include "proto/settings/missing_model.h"

#include "proto/settings/model_settings.h"
#include "proto/util/file.h"

// A chain of bases may be circular. Loading reports that, so the search only has to stop.
enum { MAX_DEPTH = 16 };

static char *find_missing_entry(const char *folder) {
    OWNED_JSON cJSON *names = folder_list(folder, "*", &(Error){0});
    if (names && !names->child) return must_copy(folder); // probably a mount point whose disk is not mounted
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        if (!file_exists(path)) return must_copy(path);
    }
    return NULL;
}

static char *find_missing_path(const char *path, int depth) {
    if (!file_exists(path)) return must_copy(path);
    OWNED_TEXT char *folder = nearest_folder(path);
    char *entry = find_missing_entry(folder);
    if (entry) return entry;
    OWNED_JSON cJSON *settings = model_settings_read(path, &(Error){0});
    const char *base = json_text(settings, "base", NULL);
    if (!base || depth == MAX_DEPTH) return NULL;
    OWNED_TEXT char *base_path = path_from(folder, base);
    return find_missing_path(base_path, depth + 1);
}

char *model_missing_path(const char *path) {
    return find_missing_path(path, 0);
}
