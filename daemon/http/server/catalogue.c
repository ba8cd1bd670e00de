#include "daemon/http/server/catalogue.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "proto/settings/default_model.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "proto/wire/message.h"

// The model names that OpenAI's clients send by default, and the task that each suggests.
static const char *const OPENAI_NAMES[][2] = {{"@(|default|auto|dall-e*|gpt-image*|chatgpt-image*)", "imagine"},
                                              {"@(tts-1*|gpt-*-tts*)", "speak"},
                                              {"@(gpt-*|chatgpt-*|o[1-9]|o[1-9]-*)", "ask"}};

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

typedef struct {
    Catalogue *catalogue;
    char *name, *path;
} OutlineRequest;

static void on_outlined(void *context, cJSON *outline) {
    OutlineRequest *request = context;
    Catalogue *catalogue = request->catalogue;
    cJSON *model = (cJSON *)json_get(catalogue->models, request->name);
    if (json_text_is(model, "path", request->path)) {
        struct stat status;
        json_set_copy(model, "description", outline);
        json_set_number(model, "created", stat(request->path, &status) == 0 ? (double)status.st_mtime : 0);
        json_set_number(model, "read_at", now_seconds());
    }
    free(request->name);
    free(request->path);
    free(request);
    if (--catalogue->pending == 0) catalogue->on_ready(catalogue->context);
}

static bool outline_is_current(const Catalogue *catalogue, const cJSON *model) {
    return inspector_is_current(catalogue->inspector, "outline", json_text(model, "path", ""),
                                json_number(model, "read_at", -INFINITY));
}

static void update_outline(Catalogue *catalogue, const cJSON *model) {
    const char *path = json_text(model, "path", NULL);
    if (!path || outline_is_current(catalogue, model)) return;
    OutlineRequest *request = must_alloc(sizeof *request);
    *request = (OutlineRequest){catalogue, must_copy(model->string), must_copy(path)};
    catalogue->pending++;
    inspector_ask(catalogue->inspector, "outline", path, on_outlined, request);
}

// A model that cannot be located gets the error as its description.
static cJSON *locate(const Catalogue *catalogue, const char *name) {
    Error error = {0};
    OWNED_TEXT char *path = model_find(catalogue->config->models, name, &error);
    cJSON *model = cJSON_CreateObject();
    json_set_text(model, "path", path);
    if (path) return model;
    cJSON_AddTrueToObject(model, "away");
    error_to_json(&error, cJSON_AddObjectToObject(model, "description"));
    return model;
}

static FileVersion settled_version(const char *folder) {
    struct stat status;
    if (!folder || stat(folder, &status) != 0) return (FileVersion){"absent"};
    return file_version_is_settled(&status) ? file_version(&status) : (FileVersion){""};
}

// A request may be waiting to read a model's outline, so a model that has moved is outlined again at once.
static void list_names(Catalogue *catalogue) {
    catalogue->listed = settled_version(catalogue->config->models);
    catalogue->list_error = (Error){0};
    OWNED_JSON cJSON *names = models_installed(catalogue->config->models, &catalogue->list_error),
                     *known = json_move(&catalogue->models);
    if (!names) names = cJSON_CreateArray();
    models_add_starter(names);
    catalogue->models = cJSON_CreateObject();
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_JSON cJSON *found = locate(catalogue, name->valuestring),
                         *old = cJSON_DetachItemFromObjectCaseSensitive(known, name->valuestring);
        bool is_kept = json_get(found, "path") && json_text_is(old, "path", json_text(found, "path", ""));
        cJSON *model = json_move(is_kept ? &old : &found);
        cJSON_AddItemToObject(catalogue->models, name->valuestring, model);
        if (old) update_outline(catalogue, model);
    }
}

void catalogue_refresh(Catalogue *catalogue) {
    list_names(catalogue);
    const cJSON *model;
    cJSON_ArrayForEach (model, catalogue->models) update_outline(catalogue, model);
}

void catalogue_refresh_names(Catalogue *catalogue) {
    FileVersion version = settled_version(catalogue->config->models);
    if (!*version.text || strcmp(version.text, catalogue->listed.text) != 0) list_names(catalogue);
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

// The listed names save searching the models folder for a name that is not there, such as one of OpenAI's.
static char *find_path(const Catalogue *catalogue, const char *name) {
    bool may_be_there = *name != '/' && (strchr(name, '/') || cJSON_GetObjectItem(catalogue->models, name));
    return may_be_there ? model_find(catalogue->config->models, name, &(Error){0}) : NULL;
}

static const cJSON *find_installed(const Catalogue *catalogue, const char *name) {
    if (json_get(catalogue->models, name)) return json_get(catalogue->models, name);
    OWNED_TEXT char *path = find_path(catalogue, name);
    return path ? model_at(catalogue, path) : NULL;
}

// Returns the task that one of OpenAI's names suggests, or NULL for any other name.
static const char *task_of_openai_name(const char *name) {
    for (int i = 0; i < COUNT_OF(OPENAI_NAMES); i++)
        if (fnmatch(OPENAI_NAMES[i][0], name, FNM_EXTMATCH | FNM_CASEFOLD) == 0) return OPENAI_NAMES[i][1];
    return NULL;
}

// Returns false if no model has that name. A symbolic link's target may have changed with no change to the models
// folder.
static bool refresh_installed(Catalogue *catalogue, const char *name) {
    OWNED_TEXT char *path = find_path(catalogue, name);
    const cJSON *model = find_installed(catalogue, name);
    if (strcmp(json_text(model, "path", ""), path ? path : "") != 0) {
        list_names(catalogue);
        model = find_installed(catalogue, name);
    }
    update_outline(catalogue, model);
    return model != NULL;
}

static cJSON *fields_of(ModelNeed need) {
    return need.field ? cJSON_CreateStringArray(&need.field, 1) : NULL;
}

static bool meets(const cJSON *model, ModelNeed need) {
    OWNED_JSON cJSON *fields = fields_of(need);
    return model_suits(model, need.task, fields);
}

// Whether nothing has changed in the first model that meets the need, nor in any before it.
static bool default_is_current(const Catalogue *catalogue, ModelNeed need) {
    const cJSON *model;
    cJSON_ArrayForEach (model, catalogue->models) {
        OWNED_TEXT char *path = find_path(catalogue, model->string);
        if (!path || !json_text_is(model, "path", path) || !outline_is_current(catalogue, model)) return false;
        if (meets(model, need)) break;
    }
    return true;
}

void catalogue_refresh_for(Catalogue *catalogue, const char *name, ModelNeed need) {
    const HttpSettings *settings = &catalogue->config->http;
    if (!name) name = "";
    const char *alias = cJSON_GetStringValue(cJSON_GetObjectItem(settings->aliases, name));
    catalogue_refresh_names(catalogue);
    if (refresh_installed(catalogue, alias ? alias : name) || alias || !task_of_openai_name(name)) return;
    if (!need.task) need = (ModelNeed){task_of_openai_name(name), "prompt"};
    const char *configured = json_text(settings->defaults, need.task, NULL);
    if (configured && refresh_installed(catalogue, configured)) {
        const cJSON *model = find_installed(catalogue, configured);
        if (outline_is_current(catalogue, model) && meets(model, need)) return;
    }
    if (!default_is_current(catalogue, need)) catalogue_refresh(catalogue);
}

static const cJSON *find_configured(const Catalogue *catalogue, const cJSON *setting, const char *section,
                                    Error *error) {
    const cJSON *model = find_installed(catalogue, setting->valuestring);
    if (!model)
        refuse(error, "the daemon's config file has %s = %s under [%s], and that model is not installed",
               setting->string, setting->valuestring, section);
    return model;
}

static const cJSON *find_default(const Catalogue *catalogue, ModelNeed need, Error *error) {
    const cJSON *setting = json_get(catalogue->config->http.defaults, need.task);
    const cJSON *configured = setting ? find_configured(catalogue, setting, "defaults", error) : NULL;
    if (setting && !configured) return NULL;
    if (!setting && catalogue->list_error.kind != ERROR_NONE) {
        refuse(error, "%s", catalogue->list_error.text);
        return NULL;
    }
    OWNED_JSON cJSON *fields = fields_of(need);
    return default_model_choose(&(ModelChoice){catalogue->models, configured, need.task, fields}, error);
}

const cJSON *catalogue_find(const Catalogue *catalogue, const char *name, ModelNeed need, Error *error) {
    if (!name) name = "";
    const cJSON *alias = cJSON_GetObjectItem(catalogue->config->http.aliases, name);
    if (alias) return find_configured(catalogue, alias, "aliases", error);
    const cJSON *model = find_installed(catalogue, name);
    if (model) return model;
    if (task_of_openai_name(name))
        return find_default(catalogue, need.task ? need : (ModelNeed){task_of_openai_name(name), "prompt"}, error);
    OWNED_TEXT char *names = json_join(catalogue->models);
    refuse(error, "there is no model \"%.100s\"; there are %s", name, names);
    return NULL;
}
