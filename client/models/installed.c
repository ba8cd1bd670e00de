#include "client/models/installed.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/connection/connection.h"
#include "client/hub/catalogue.h"
#include "client/terminal/hashing_view.h"
#include "proto/settings/config.h"
#include "proto/settings/environment.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"

// The service cannot read a user's own cache, so downloads go into the shared folder.
static void share_downloads(const char *folder, Error *error) {
    OWNED_TEXT char *cache = path_from(folder, ".hub");

    umask(S_IWOTH);
    if (!environment_setting("HF_HUB_CACHE") && setenv("HF_HUB_CACHE", cache, true) != 0)
        fault(error, "cannot set the environment: %s", strerror(errno));
}

bool models_folder_find(ModelsFolder *folder, const Arguments *arguments, Error *error) {
    *folder = (ModelsFolder){0};
    if (destination_server(arguments))
        return refuse(error, "models are installed and removed on the daemon's own machine; run this there, or without "
                             "--server and LATENT_SERVER for this one");
    OWNED_MESSAGE Message *request = message_new(MESSAGE_MODELS);
    OWNED_MESSAGE Message *answer = connection_request_once(arguments, request, error);
    Config config = {0};
    if (!answer && error->kind == ERROR_NONE) config_load(&config, (ConfigFlags){.is_private = true}, error);
    const char *path = answer ? json_text(answer->header, "folder", NULL) : config.models;
    if (path) *folder = (ModelsFolder){must_copy(path), answer && json_flag(answer->header, "shared")};
    config_release(&config);
    if (!folder->path) return refuse(error, "there is no folder for models; set HOME or LATENT_MODELS");
    if (folder->is_shared) share_downloads(folder->path, error);
    return error->kind == ERROR_NONE;
}

void models_folder_release(ModelsFolder *folder) {
    free(folder->path);
}

// ORG/REPO counts as a name, unless there is a folder called ORG.
char *model_reference(const char *given, const char *base, Error *error) {
    OWNED_TEXT char *path = path_from(base, given), *parent = folder_of(path);
    const char *slash = strchr(given, '/');
    bool is_repository = slash && slash[1] && !strchr(slash + 1, '/') && !strchr("/.~", *given) && !file_exists(parent);
    return is_repository || (!slash && !file_exists(path)) ? must_copy(given) : model_real_path(path, error);
}

char *installed_find(const Arguments *arguments, const char *given, Error *error) {
    OWNED_TEXT char *reference = model_reference(given, NULL, error);
    OWNED_MODELS_FOLDER ModelsFolder folder = {0};
    if (!reference || (reference[0] != '/' && !models_folder_find(&folder, arguments, error))) return NULL;
    char *path = model_find(folder.path, reference, error);
    if (!path) catalogue_offer(reference, error);
    return path;
}

cJSON *installed_ask_daemon(const Arguments *arguments, const char *name, bool is_outline, Error *error) {
    OWNED_MESSAGE Message *request = request_to_describe(name, error);
    if (request && is_outline) cJSON_AddTrueToObject(request->header, "outline");
    OWNED_MESSAGE Message *answer = request ? connection_request_once(arguments, request, error) : NULL;
    return answer ? cJSON_DetachItemFromObjectCaseSensitive(answer->header, "description") : NULL;
}

// The worker prints lines of progress, and then its answer.
static cJSON *read_answer(FILE *output, const char *path, bool is_quiet, Error *error) {
    OWNED_HASHING_VIEW HashingView view = hashing_view_open(is_quiet);
    OWNED_TEXT char *text = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&text, &capacity, output)) > 0;) {
        OWNED_JSON cJSON *line = json_parse_object(text, (size_t)length, "latent-worker's answer", error);
        if (!json_get(line, "hashed")) return json_move(&line);
        json_set_text(line, "model", path);
        hashing_view_update(&view, line);
    }
    return NULL;
}

cJSON *installed_run_worker(const Arguments *arguments, const char *path, const char *command, Error *error) {
    Subprocess worker = {0};
    if (!subprocess_start(&worker, (const char *[]){"latent-worker", command, path, "--progress", NULL}, error))
        return NULL;
    FILE *output = fdopen(worker.output, "r");
    OWNED_JSON cJSON *answer = output ? read_answer(output, path, arguments->options[OPTION_QUIET], error) : NULL;
    if (output) {
        (void)fclose(output); // nothing was written, so nothing can be lost
        worker.output = -1;
    }
    if (subprocess_wait(&worker) && answer) return json_move(&answer);
    fault(error, "`latent-worker %s` failed", command);
    return NULL;
}

cJSON *installed_describe(const Arguments *arguments, const char *given, const char *command, Error *error) {
    OWNED_TEXT char *reference = model_reference(given, NULL, error);
    if (reference && reference[0] != '/' && destination_server(arguments))
        return installed_ask_daemon(arguments, reference, strcmp(command, "outline") == 0, error);
    OWNED_TEXT char *path = reference ? installed_find(arguments, given, error) : NULL;
    return path ? installed_run_worker(arguments, path, command, error) : NULL;
}
