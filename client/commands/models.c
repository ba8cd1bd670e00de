// `latent models`: lists what is installed, registers files as a model, and removes one.
#include <fnmatch.h>
#include <string.h>

#include "client/commands/commands.h"
#include "client/connection/connection.h"
#include "client/models/install.h"
#include "client/models/installed.h"
#include "client/models/summary.h"
#include "client/terminal/progress.h"
#include "client/terminal/screen.h"
#include "client/terminal/tables.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

// Builds one entry of the list. `folder` is NULL for a daemon on another machine. Only JSON output has the fingerprint,
// because hashing may take minutes.
static cJSON *entry_for(const Arguments *arguments, const char *folder, const char *name, Error *error) {
    bool is_outline = !arguments->options[OPTION_JSON];
    Error problem = {0};
    OWNED_TEXT char *path = folder ? model_find(folder, name, &problem) : NULL;
    OWNED_JSON cJSON *description = NULL;
    if (!folder)
        description = installed_ask_daemon(arguments, name, is_outline, &problem);
    else if (path)
        description = installed_run_worker(arguments, path, is_outline ? "outline" : "describe", &problem);
    if (!description && problem.kind != ERROR_INPUT) {
        *error = problem;
        return NULL;
    }
    if (!description) {
        description = cJSON_CreateObject();
        error_to_json(&problem, description);
    }
    OWNED_JSON cJSON *summary = summary_json(description), *origin = path ? model_origin(path) : NULL;
    cJSON *entry = cJSON_CreateObject();
    json_set_text(entry, "name", name);
    json_set_text(entry, "path", path);
    static const char *const copied[] = {"family", "tasks", "parameters", "bytes", "fingerprint", "base", "error"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(entry, copied[i], json_get(summary, copied[i]));
    json_set_copy(entry, "origin", origin);
    return entry;
}

static void print_table(const cJSON *entries) {
    static const char COLUMNS[] = "%-*s  %-*s  %7s  %-*s  %s";
    int width = column_width(entries, "name", "NAME"), family_width = column_width(entries, "family", "FAMILY");
    int tasks_width = (int)strlen("TASKS");
    const cJSON *entry;
    cJSON_ArrayForEach (entry, entries) {
        OWNED_TEXT char *tasks = json_join(json_get(entry, "tasks"));
        tasks_width = max_int(tasks_width, (int)strlen(tasks));
    }
    StringList lines = {0};
    lines_add(&lines, COLUMNS, width, "NAME", family_width, "FAMILY", "SIZE", tasks_width, "TASKS", "LICENCE");
    cJSON_ArrayForEach (entry, entries) {
        const cJSON *origin = json_get(entry, "origin");
        OWNED_TEXT char *name = value_text(json_get(entry, "name")), *problem = value_text(json_get(entry, "error"));
        OWNED_TEXT char *size = size_text(json_number(entry, "bytes", 0)), *tasks = json_join(json_get(entry, "tasks"));
        OWNED_TEXT char *licence = value_text(json_get(origin, "licence"));
        if (*problem)
            lines_add(&lines, "%-*s  cannot run: %s%s", width, name, problem,
                      json_get(origin, "repository") ? "; pull it again" : "");
        else
            lines_add(&lines, COLUMNS, width, name, family_width, json_text(entry, "family", ""), size, tasks_width,
                      tasks, *licence ? licence : "-");
    }
    lines_print(&lines, stdout);
}

static cJSON *remote_names(const Arguments *arguments, Error *error) {
    OWNED_MESSAGE Message *request = message_new(MESSAGE_MODELS),
                          *answer = connection_request_once(arguments, request, error);
    return answer ? cJSON_DetachItemFromObjectCaseSensitive(answer->header, "models") : NULL;
}

static bool list(const char *folder, const Arguments *arguments, Error *error) {
    OWNED_JSON cJSON *names = folder ? models_installed(folder, error) : remote_names(arguments, error),
                     *entries = cJSON_CreateArray();
    if (!names) return false;
    bool has_only_starter = !names->child;
    models_add_starter(names);
    const cJSON *name;
    cJSON_ArrayForEach (name, names)
        if (!cJSON_AddItemToArray(entries, entry_for(arguments, folder, name->valuestring, error))) return false;
    if (arguments->options[OPTION_JSON]) return print_json(entries);
    print_table(entries);
    if (has_only_starter && folder && !arguments->options[OPTION_QUIET])
        log_line("`latent pull` lists the models that it can fetch");
    return true;
}

static bool link_folder(StringMap *links, cJSON *settings, const char *folder, Error *error) {
    OWNED_JSON cJSON *names = folder_list(folder, "!(" MODEL_SETTINGS_FILE "|" MODEL_ORIGIN_FILE ")", error);
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *target = path_from(folder, name->valuestring);
        string_map_set(links, name->valuestring, target);
    }
    OWNED_TEXT char *path = path_from(folder, MODEL_SETTINGS_FILE);
    OWNED_JSON cJSON *own = file_exists(path) ? json_read_object(path, MAX_SETTINGS_BYTES, error) : NULL;
    json_merge(settings, own);
    OWNED_TEXT char *base = json_text(own, "base", NULL) ? path_from(folder, json_text(own, "base", "")) : NULL;
    json_set_text(settings, "base", base);
    return error->kind == ERROR_NONE && (links->keys.count > 0 || refuse(error, "%s is empty", folder));
}

static bool link_file(StringMap *links, cJSON *settings, const char *path, Error *error) {
    const char *name = basename(path);
    if (string_map_get(links, name)) return refuse(error, "two of the files are called %s; rename one", name);
    if (strcmp(name, MODEL_SETTINGS_FILE) == 0 || strcmp(name, MODEL_ORIGIN_FILE) == 0)
        return refuse(error, "%s is latent's own file; leave it out, or add its whole folder", name);
    string_map_set(links, name, path);
    if (!json_get(settings, "weights")) cJSON_AddArrayToObject(settings, "weights");
    if (fnmatch("*.@(json|txt|jinja)", name, FNM_EXTMATCH) != 0)
        cJSON_AddItemToArray(cJSON_GetObjectItem(settings, "weights"), cJSON_CreateString(name));
    return true;
}

static bool add(const ModelsFolder *folder, const Arguments *arguments, Error *error) {
    if (arguments->operand_count < 3) return refuse(error, "the form is latent models add NAME FILE... [--base MODEL]");
    OWNED_STRING_MAP StringMap links = {0};
    OWNED_JSON cJSON *settings = cJSON_CreateObject(), *origin = cJSON_CreateObject();
    cJSON *files = cJSON_AddArrayToObject(origin, "files");
    for (int i = 2; i < arguments->operand_count; i++) {
        if (!file_exists(arguments->operands[i])) return refuse(error, "there is no file %s", arguments->operands[i]);
        OWNED_TEXT char *path = model_real_path(arguments->operands[i], error);
        if (!path) return false;
        if (folder_exists(path) && arguments->operand_count > 3)
            return refuse(error, "%s is a folder; give one folder, or files", path);
        bool is_linked =
            folder_exists(path) ? link_folder(&links, settings, path, error) : link_file(&links, settings, path, error);
        if (!is_linked) return false;
        cJSON_AddItemToArray(files, cJSON_CreateString(path));
    }
    const char *name = arguments->operands[1], *base_name = arguments->options[OPTION_BASE];
    OWNED_TEXT char *base = base_name ? installed_find(arguments, base_name, error) : NULL;
    json_set_text(settings, "base", base);
    json_set_text(settings, "weight_set", arguments->options[OPTION_WEIGHTS]);
    Installation installation = {name,
                                 &links,
                                 settings,
                                 origin,
                                 .copies = arguments->options[OPTION_COPY],
                                 .replaces = arguments->options[OPTION_REPLACE]};
    if (installation.copies) cJSON_AddTrueToObject(origin, "copied");
    OWNED_JSON cJSON *description = error->kind ? NULL : install_model(arguments, folder, &installation, error);
    if (description && !arguments->options[OPTION_QUIET]) summary_announce(name, description);
    return description != NULL;
}

static bool remove_all(const char *folder, const Arguments *arguments, Error *error) {
    if (arguments->operand_count < 2) return refuse(error, "the form is latent models remove NAME...");
    for (int i = 1; i < arguments->operand_count; i++)
        if (!uninstall_model(arguments, folder, arguments->operands[i], error)) return false;
    return true;
}

bool command_models(const Arguments *arguments, Error *error) {
    const char *action = arguments->operand_count ? arguments->operands[0] : "list";
    bool adds = strcmp(action, "add") == 0, removes = strcmp(action, "remove") == 0;
    if (!adds && !removes && (strcmp(action, "list") != 0 || arguments->operand_count > 1))
        return refuse(error, "after models comes add, remove or nothing; `latent inspect NAME` shows one model");
    static const int for_adding[] = {OPTION_BASE, OPTION_WEIGHTS, OPTION_COPY, OPTION_REPLACE};
    for (int i = 0; i < COUNT_OF(for_adding); i++)
        if (arguments->options[for_adding[i]] && !adds)
            return refuse(error, "--%s is for `latent models add`", OPTIONS[for_adding[i]].name);
    if (arguments->options[OPTION_FORCE] && !removes && !arguments->options[OPTION_REPLACE])
        return refuse(error, "--force is for `latent models remove`, and for --replace");
    if (arguments->options[OPTION_JSON] && (adds || removes)) return refuse(error, "--json is for the list of models");
    if (!adds && !removes && destination_server(arguments)) return list(NULL, arguments, error);
    OWNED_MODELS_FOLDER ModelsFolder folder = {0};
    if (!models_folder_find(&folder, arguments, error)) return false;
    if (adds) return add(&folder, arguments, error);
    if (removes) return remove_all(folder.path, arguments, error);
    return list(folder.path, arguments, error);
}
