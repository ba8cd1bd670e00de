#include "proto/settings/model_settings.h"

#include "proto/job/field.h"
#include "proto/util/file.h"

static const struct {
    const char *name;
    cJSON_bool (*is_valid)(const cJSON *value);
} KNOWN[] = {{"defaults", cJSON_IsObject},
             {"note", cJSON_IsString},
             {"base", cJSON_IsString},
             {"weights", cJSON_IsArray},
             {"weight_set", cJSON_IsString}};

static const char *canonical_name(const cJSON *setting) {
    for (int i = 0; i < COUNT_OF(KNOWN); i++)
        if (name_matches(setting->string, KNOWN[i].name) && KNOWN[i].is_valid(setting)) return KNOWN[i].name;
    return NULL;
}

char *model_settings_path(const char *path) {
    OWNED_TEXT char *folder = nearest_folder(path);
    return must_format("%s/" MODEL_SETTINGS_FILE, folder);
}

cJSON *model_settings_read(const char *path, Error *error) {
    OWNED_TEXT char *file = model_settings_path(path);
    if (!file_exists(file)) return cJSON_CreateObject();
    OWNED_JSON cJSON *given = json_read_object(file, MAX_SETTINGS_BYTES, error), *settings = cJSON_CreateObject();
    const cJSON *setting;
    cJSON_ArrayForEach (setting, given) {
        const char *name = canonical_name(setting);
        if (!name) {
            refuse(error,
                   "%s: \"%.60s\" is none of \"defaults\", an object of tasks; \"note\", a text; \"base\", a folder; "
                   "\"weights\", a list of files; and \"weight_set\", a name",
                   file, setting->string);
            return NULL;
        }
        json_set_copy(settings, name, setting);
    }
    return given ? json_move(&settings) : NULL;
}
