#include "daemon/http/catalogue.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/file.h"
#include "proto/models.h"
#include "proto/text.h"

// The names that clients send when nobody has told them of ours, and the task that each suggests.
static const char *const STOCK_NAMES[][2] = {{"@(|default|auto|dall-e*|gpt-image*|chatgpt-image*)", "imagine"},
                                             {"@(tts-1*|gpt-*-tts*)", "speak"},
                                             {"@(gpt-*|chatgpt-*|o[1-9]|o[1-9]-*)", "ask"}};

enum { RETRY_SECONDS = 10 }; // for a model that cannot run, whose fault may lie outside its folder

void catalogue_init(Catalogue *catalogue, Inspector *inspector, const Config *config, void (*on_ready)(void *context),
                    void *context) {
    *catalogue = (Catalogue){inspector, config, on_ready, context, .models = cJSON_CreateObject()};
}

void catalogue_release(Catalogue *catalogue) {
    json_free(&catalogue->models);
}

bool catalogue_can_run(const cJSON *model) {
    const cJSON *description = json_get(model, "description");
    return description && !json_get(description, "error");
}

static cJSON *survey(const char *folder) {
    cJSON *model = cJSON_CreateObject();
    Digester digester = digester_new();
    digester_add(&digester, folder, strlen(folder));
    OWNED_JSON cJSON *names = folder_list(folder, "*", &(Error){0});
    struct stat status;
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        if (stat(path, &status) == 0) digester_add(&digester, file_stamp(&status).hex, DIGEST_LENGTH);
    }
    json_set_text(model, "path", folder);
    json_set_text(model, "stamp", digester_result(digester).hex);
    json_set_number(model, "created", stat(folder, &status) == 0 ? (double)status.st_mtime : 0);
    json_set_number(model, "read_at", now_seconds());
    return model;
}

typedef struct {
    Catalogue *catalogue;
    char *stamp;
} Asking;

static void on_described(void *context, cJSON *description) {
    Asking *asking = context;
    Catalogue *catalogue = asking->catalogue;
    cJSON *model;
    cJSON_ArrayForEach (model, catalogue->models)
        if (json_text_is(model, "stamp", asking->stamp)) json_set_copy(model, "description", description);
    free(asking->stamp);
    free(asking);
    if (--catalogue->pending == 0) catalogue->on_ready(catalogue->context);
}

static bool is_current(const cJSON *known, const cJSON *found) {
    return json_text_is(known, "stamp", json_text(found, "stamp", "")) &&
           (!json_get(json_get(known, "description"), "error") ||
            now_seconds() - json_number(known, "read_at", 0) < RETRY_SECONDS);
}

void catalogue_refresh(Catalogue *catalogue) {
    OWNED_JSON cJSON *names = models_installed(catalogue->config->models, &(Error){0}),
                     *known = json_move(&catalogue->models);
    if (!names) names = cJSON_CreateArray();
    models_add_starter(names);
    catalogue->models = cJSON_CreateObject();
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = model_find(catalogue->config->models, name->valuestring, &(Error){0});
        if (!path) continue;
        OWNED_JSON cJSON *found = survey(path),
                         *old = cJSON_DetachItemFromObjectCaseSensitive(known, name->valuestring);
        bool is_kept = is_current(old, found);
        if (!is_kept) {
            Asking *asking = must_alloc(sizeof *asking);
            *asking = (Asking){catalogue, must_copy(json_text(found, "stamp", ""))};
            catalogue->pending++;
            inspector_ask(catalogue->inspector, "describe", path, on_described, asking);
        }
        cJSON_AddItemToObject(catalogue->models, name->valuestring, json_move(is_kept ? &old : &found));
    }
}

static const cJSON *model_at(const Catalogue *catalogue, const char *path) {
    const cJSON *model;
    cJSON_ArrayForEach (model, catalogue->models)
        if (json_text_is(model, "path", path)) break;
    return model;
}

const char *catalogue_name_of(const Catalogue *catalogue, const char *path) {
    const cJSON *model = model_at(catalogue, path);
    return model ? model->string : basename(path);
}

static const cJSON *find_installed(const Catalogue *catalogue, const char *name) {
    if (json_get(catalogue->models, name)) return json_get(catalogue->models, name);
    OWNED_TEXT char *path = *name != '/' ? model_find(catalogue->config->models, name, &(Error){0}) : NULL;
    return path ? model_at(catalogue, path) : NULL;
}

static bool meets(const cJSON *model, Need need) {
    const cJSON *task = json_get(json_get(json_get(model, "description"), "tasks"), need.task);
    return catalogue_can_run(model) && task && (!need.field || json_get(json_get(task, "fields"), need.field));
}

static const cJSON *find_configured(const Catalogue *catalogue, const cJSON *setting, const char *section,
                                    Error *error) {
    const cJSON *model = find_installed(catalogue, setting->valuestring);
    if (!model)
        refuse(error, "the daemon's config file has %s = %s under [%s], and that model is not installed",
               setting->string, setting->valuestring, section);
    return model;
}

static const cJSON *find_default(const Catalogue *catalogue, Need need, Error *error) {
    const cJSON *setting = json_get(catalogue->config->http.defaults, need.task), *model;
    if (setting) return find_configured(catalogue, setting, "defaults", error);
    cJSON_ArrayForEach (model, catalogue->models)
        if (meets(model, need)) return model;
    refuse(error, "no installed model can %s; `latent pull` lists those that it can fetch", need.task);
    return NULL;
}

const cJSON *catalogue_find(const Catalogue *catalogue, const char *name, Need need, Error *error) {
    if (!name) name = "";
    const cJSON *alias = cJSON_GetObjectItem(catalogue->config->http.aliases, name);
    if (alias) return find_configured(catalogue, alias, "aliases", error);
    const cJSON *model = find_installed(catalogue, name);
    if (model) return model;
    for (int i = 0; i < COUNT_OF(STOCK_NAMES); i++)
        if (fnmatch(STOCK_NAMES[i][0], name, FNM_EXTMATCH | FNM_CASEFOLD) == 0)
            return find_default(catalogue, need.task ? need : (Need){STOCK_NAMES[i][1], "prompt"}, error);
    OWNED_TEXT char *names = json_join(catalogue->models);
    refuse(error, "there is no model \"%.100s\"; there are %s", name, names);
    return NULL;
}
