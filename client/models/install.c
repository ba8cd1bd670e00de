#include "client/models/install.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/connection/connection.h"
#include "client/models/copies.h"
#include "client/models/reclaim.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/text.h"

enum { MAX_NAME_BYTES = 100, OPEN_FOLDERS = 8 };

static bool check_spelling(const char *name, Error *error) {
    return (is_plain_name(name) && strlen(name) <= MAX_NAME_BYTES) ||
           refuse(error,
                  "\"%.100s\" cannot name a model; use up to %d letters, digits and . _ -, and start with a letter or "
                  "a digit",
                  name, MAX_NAME_BYTES);
}

bool install_check_name(const char *models_folder, const char *name, const char *repository, Error *error) {
    if (!check_spelling(name, error)) return false;
    OWNED_TEXT char *folder = path_from(models_folder, name), *taken = model_find(models_folder, name, &(Error){0});
    OWNED_JSON cJSON *origin = model_origin(folder);
    bool is_update = repository && strcasecmp(json_text(origin, "repository", ""), repository) == 0;
    return is_update || (!taken && !file_exists(folder)) ||
           refuse(error, "there is a model called %s already; choose another name%s, or remove it first", name,
                  repository ? " with --as" : ", give --replace");
}

static int remove_if_link(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    if (kind == FTW_DP && place->level > 0) return rmdir(path) != 0 && errno != ENOTEMPTY;
    return kind == FTW_SL ? unlink(path) : 0;
}

static bool remove_links(const char *folder, Error *error) {
    return nftw(folder, remove_if_link, OPEN_FOLDERS, FTW_PHYS | FTW_DEPTH) == 0 ||
           fault(error, "cannot remove the links in %s: %s", folder, strerror(errno));
}

static bool remove_model_folder(const char *folder, Error *error) {
    OWNED_TEXT char *copies = path_from(folder, COPIES_FOLDER);
    if ((folder_exists(copies) && !folder_remove(copies, error)) || !remove_links(folder, error)) return false;
    OWNED_TEXT char *settings = path_from(folder, MODEL_SETTINGS_FILE), *origin = path_from(folder, MODEL_ORIGIN_FILE);
    return ((unlink(settings) == 0 || errno == ENOENT) && (unlink(origin) == 0 || errno == ENOENT) &&
            rmdir(folder) == 0) ||
           fault(error, "cannot remove %s: %s", folder, strerror(errno));
}

static bool save_json(const char *folder, const char *name, const cJSON *content, Error *error) {
    OWNED_TEXT char *path = path_from(folder, name), *text = cJSON_Print(content);
    return save_file(path, (struct iovec[]){{text, strlen(text)}, {"\n", 1}}, 2, error);
}

// The origin is written first, so that repeating an interrupted pull is allowed to finish the folder. The user's own
// settings are kept.
static bool write_model_folder(const char *folder, const Installation *installation, Error *error) {
    OWNED_TEXT char *settings_path = path_from(folder, MODEL_SETTINGS_FILE);
    OWNED_JSON cJSON *settings = cJSON_Duplicate(installation->settings, true);
    OWNED_JSON cJSON *own =
        file_exists(settings_path) ? json_read_object(settings_path, MAX_SETTINGS_BYTES, error) : NULL;
    cJSON_DeleteItemFromObject(own, "weights");
    if (json_get(settings, "base")) cJSON_DeleteItemFromObject(own, "base");
    if (json_get(settings, "weight_set")) cJSON_DeleteItemFromObject(own, "weight_set");
    json_merge(settings, own);
    if (error->kind != ERROR_NONE || !folder_make(folder, 0777, error) ||
        !save_json(folder, MODEL_ORIGIN_FILE, installation->origin, error) || !remove_links(folder, error))
        return false;
    const StringMap *links = installation->links;
    for (int i = 0; i < links->keys.count; i++) {
        OWNED_TEXT char *path = path_from(folder, links->keys.items[i]);
        if (!file_exists(path) && !link_make(path, links->values.items[i], error)) return false;
    }
    return save_json(folder, MODEL_SETTINGS_FILE, settings, error);
}

cJSON *install_dry_run(const char *folder, const Installation *installation, Error *error) {
    if (folder_exists(folder) && !remove_model_folder(folder, error)) return NULL;
    return write_model_folder(folder, installation, error) ? worker_run_json("check", folder, error) : NULL;
}

// An error is rewritten to name the files' real folder.
static cJSON *check_runs(const char *scratch, const Installation *installation, Error *error) {
    OWNED_JSON cJSON *description = worker_run_json("check", scratch, error);
    Error problem = {0};
    if (!error_from_json(description, &problem)) return json_move(&description);
    OWNED_TEXT char *source = folder_of(installation->links->values.items[0]);
    OWNED_TEXT char *text = text_replace(problem.text, scratch, source);
    error_set(error, problem.kind, "%s was not installed: %s", installation->name, text);
    return NULL;
}

// Builds the model in the scratch folder, and returns its description. Copies are checked again, with the originals out
// of reach. DeepSpeed's `latest` is always copied, as it will come to name a step that has no link.
static cJSON *stage(const char *scratch, const Installation *installation, bool is_shared, Error *error) {
    if ((folder_exists(scratch) && !remove_model_folder(scratch, error)) ||
        !write_model_folder(scratch, installation, error))
        return NULL;
    OWNED_JSON cJSON *description = check_runs(scratch, installation, error);
    const char *only = installation->copies ? NULL : DEEPSPEED_LATEST_FILE;
    if (!description || !copies_make(scratch, json_get(description, "sources"), only, is_shared, error) ||
        (installation->copies && !remove_links(scratch, error)) || !copies_link(scratch, error))
        return NULL;
    return installation->copies ? check_runs(scratch, installation, error) : json_move(&description);
}

static int lock_folder(const char *folder, Error *error) {
    int lock = folder_make(folder, 0777, error) ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (lock < 0 || flock(lock, LOCK_EX) != 0) fault(error, "cannot lock %s: %s", folder, strerror(errno));
    return lock;
}

static bool check_daemon_reads(const Arguments *arguments, const ModelsFolder *models_folder, const char *name,
                               Error *error) {
    if (!models_folder->is_shared) return true;
    Error problem = {0};
    OWNED_JSON cJSON *description = installed_ask_daemon(arguments, name, true, &problem);
    if (!error_from_json(description, &problem)) return true;
    return refuse(error,
                  "%s was not installed, as the service cannot read its files (%s); put them where every user can "
                  "read them, outside /home and /tmp, such as under /srv",
                  name, problem.text);
}

static bool lies_in(const char *path, const char *folder) {
    return text_starts_with(path, folder) && (path[strlen(folder)] == '/' || path[strlen(folder)] == '\0');
}

static bool links_into(const char *model, const char *folder) {
    OWNED_JSON cJSON *origin = model_origin(model);
    const cJSON *file, *files = json_flag(origin, "copied") ? NULL : json_get(origin, "files");
    cJSON_ArrayForEach (file, files)
        if (cJSON_IsString(file) && lies_in(file->valuestring, folder)) return true;
    return false;
}

static bool check_no_dependants(const char *models_folder, const char *folder, Error *error) {
    OWNED_JSON cJSON *names = models_installed(models_folder, error);
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *model = path_from(models_folder, name->valuestring);
        OWNED_TEXT char *path = path_from(model, MODEL_SETTINGS_FILE);
        OWNED_JSON cJSON *settings = json_read_object(path, MAX_SETTINGS_BYTES, &(Error){0});
        if (json_text_is(settings, "base", folder))
            return refuse(error, "%s is the base of %s; remove that first", basename(folder), name->valuestring);
        if (links_into(model, folder))
            return refuse(error, "%s has files that %s links to; remove that first", basename(folder),
                          name->valuestring);
    }
    return names != NULL;
}

static bool job_uses(const cJSON *job, const char *folder) {
    const cJSON *adapters = json_get(job, "adapters"), *adapter;
    cJSON_ArrayForEach (adapter, adapters)
        if (json_text_is(adapter, "path", folder)) return true;
    return json_text_is(job, "model", folder);
}

// Adds to `*count` the jobs in `state` that use the model.
static bool count_jobs(Connection *connection, const char *state, const char *folder, int *count, Error *error) {
    for (int64_t after = 0;;) {
        OWNED_MESSAGE Message *request = message_new(MESSAGE_LIST);
        message_set_text(request, "state", state);
        message_set_number(request, "after", (double)after);
        OWNED_MESSAGE Message *answer = connection_request(connection, request, error);
        OWNED_JSON cJSON *jobs = answer ? message_json(answer, "jobs") : NULL;
        if (!jobs) return fault(error, "the daemon's answer holds no list of jobs");
        if (!jobs->child) return true;
        const cJSON *job;
        cJSON_ArrayForEach (job, jobs) {
            if (job_uses(job, folder)) ++*count;
            after = json_whole(job, "id");
        }
    }
}

// A stopped daemon cannot say whether it has jobs, and a copy may be all that is left of their weights.
static bool check_no_stopped_daemon(const Destination *destination, const char *folder, Error *error) {
    OWNED_JSON cJSON *origin = model_origin(folder);
    return destination->lock < 0 || !json_flag(origin, "copied") ||
           refuse(error, "the daemon of %s is stopped, and may have jobs that need %s; start it, or give --force",
                  destination->state, basename(folder));
}

// A running job counts, because a retry would need the model too.
static bool check_no_jobs(const Arguments *arguments, const char *folder, bool is_replaced, Error *error) {
    Connection connection;
    Error ignored = {0};
    int count = 0;
    bool is_open = connection_open(&connection, arguments, NULL, &ignored);
    if (is_open && count_jobs(&connection, "queued", folder, &count, error))
        count_jobs(&connection, "running", folder, &count, error);
    if (!is_open && !arguments->options[OPTION_FORCE]) check_no_stopped_daemon(&connection.destination, folder, error);
    connection_close(&connection);
    if (error->kind != ERROR_NONE || count == 0) return error->kind == ERROR_NONE;
    if (!arguments->options[OPTION_FORCE])
        return refuse(error, "%s is the model of %d queued or running job%s; wait for or cancel %s, or give --force",
                      basename(folder), count, plural(count), count == 1 ? "it" : "them");
    if (is_replaced)
        log_line("%d job%s of the old %s will fail, unless running already", count, plural(count), basename(folder));
    else
        log_line("%d job%s cannot go on until %s is installed again", count, plural(count), basename(folder));
    return true;
}

// Returns the folder of a model that latent has installed. The caller frees it.
static char *find_own(const char *models_folder, const char *name, Error *error) {
    OWNED_TEXT char *folder = model_find(models_folder, name, error), *home = realpath(models_folder, NULL);
    if (!folder) return NULL;
    OWNED_TEXT char *parent = folder_of(folder);
    OWNED_JSON cJSON *origin = model_origin(folder);
    if (origin && home && strcmp(parent, home) == 0) return must_copy(folder);
    refuse(error, "%s was not installed by `latent pull` or `latent models add`, so it is left alone", folder);
    return NULL;
}

static int stop_at_users_file(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status;
    const char *name = place->level == 1 ? path + place->base : "";
    if (strcmp(name, COPIES_FOLDER) == 0) return FTW_SKIP_SUBTREE;
    bool is_ours = kind != FTW_F || strcmp(name, MODEL_SETTINGS_FILE) == 0 || strcmp(name, MODEL_ORIGIN_FILE) == 0;
    return is_ours ? FTW_CONTINUE : FTW_STOP;
}

static bool check_replaceable(const char *models_folder, const char *old, const Installation *installation,
                              Error *error) {
    bool needs_old = lies_in(json_text(installation->settings, "base", ""), old);
    for (int i = 0; !installation->copies && i < installation->links->values.count; i++)
        needs_old |= lies_in(installation->links->values.items[i], old);
    if (needs_old)
        return refuse(error, "%s cannot replace the model that it takes files from; choose another name",
                      basename(old));
    if (nftw(old, stop_at_users_file, OPEN_FOLDERS, FTW_PHYS | FTW_ACTIONRETVAL) != 0)
        return refuse(error, "%s holds files that latent did not put there; move them away first", old);
    return check_no_dependants(models_folder, old, error);
}

// The new model's own defaults and note come before those of the one that it replaces.
static cJSON *settings_after(const char *old, const cJSON *given, Error *error) {
    OWNED_TEXT char *path = old ? path_from(old, MODEL_SETTINGS_FILE) : NULL;
    OWNED_JSON cJSON *earlier = path && file_exists(path) ? json_read_object(path, MAX_SETTINGS_BYTES, error) : NULL;
    cJSON *settings = cJSON_CreateObject();
    json_set_copy(settings, "defaults", cJSON_GetObjectItem(earlier, "defaults"));
    json_set_copy(settings, "note", cJSON_GetObjectItem(earlier, "note"));
    json_merge(settings, given);
    return settings;
}

static bool move_folder(const char *from, const char *to, bool exchanges, Error *error) {
    if (renameat2(AT_FDCWD, from, AT_FDCWD, to, exchanges ? RENAME_EXCHANGE : 0) == 0) return true;
    if (exchanges && errno == EINVAL)
        return fault(error, "the file system of %s cannot swap two folders; remove the model, and add it again", to);
    return fault(error, "cannot move %s to %s: %s", from, to, strerror(errno));
}

// One rename installs the model, and leaves any old one in the scratch folder. The jobs are counted last, as some may
// have come while files were being copied.
static cJSON *add_model(const Arguments *arguments, const ModelsFolder *models_folder, const char *scratch,
                        Installation installation, Error *error) {
    const char *home = models_folder->path;
    bool is_taken = !install_check_name(home, installation.name, NULL, installation.replaces ? &(Error){0} : error);
    OWNED_TEXT char *old = is_taken && !error->kind ? find_own(home, installation.name, error) : NULL;
    OWNED_JSON cJSON *settings = settings_after(old, installation.settings, error);
    installation.settings = settings;
    if (error->kind != ERROR_NONE || (old && !check_replaceable(home, old, &installation, error))) return NULL;
    OWNED_TEXT char *folder = old ? must_copy(old) : path_from(home, installation.name);
    OWNED_JSON cJSON *description = stage(scratch, &installation, models_folder->is_shared, error);
    if (!description || (old && !check_no_jobs(arguments, old, true, error)) ||
        !move_folder(scratch, folder, old != NULL, error))
        return NULL;
    if (folder_sync(home, error) && check_daemon_reads(arguments, models_folder, installation.name, error))
        return json_move(&description);
    move_folder(folder, scratch, old != NULL, error);
    return NULL;
}

// A pull updates its folder in place, which keeps the files that the user has put there.
static cJSON *add_pulled(const Arguments *arguments, const ModelsFolder *models_folder, const char *scratch,
                         const Installation *installation, Error *error) {
    const char *name = installation->name, *repository = json_text(installation->origin, "repository", NULL);
    if (!install_check_name(models_folder->path, name, repository, error)) return NULL;
    OWNED_TEXT char *folder = path_from(models_folder->path, name);
    OWNED_JSON cJSON *description = stage(scratch, installation, models_folder->is_shared, error);
    if (!description || !write_model_folder(folder, installation, error)) return NULL;
    if (check_daemon_reads(arguments, models_folder, name, error)) return json_move(&description);
    remove_model_folder(folder, &(Error){0}); // the first error is the one to report
    return NULL;
}

// The scratch folder's name hides it from the daemon.
cJSON *install_model(const Arguments *arguments, const ModelsFolder *models_folder, const Installation *installation,
                     Error *error) {
    if (!check_spelling(installation->name, error)) return NULL;
    OWNED_TEXT char *scratch = must_format("%s/.%s", models_folder->path, installation->name);
    int lock = lock_folder(models_folder->path, error);
    cJSON *description = NULL;
    if (error->kind == ERROR_NONE) {
        description = json_get(installation->origin, "repository")
                          ? add_pulled(arguments, models_folder, scratch, installation, error)
                          : add_model(arguments, models_folder, scratch, *installation, error);
        Error problem = {0};
        if (folder_exists(scratch) && !remove_model_folder(scratch, &problem)) log_line("%s", problem.text);
    }
    if (lock >= 0) close(lock);
    return description;
}

bool uninstall_model(const Arguments *arguments, const char *models_folder, const char *name, Error *error) {
    if (!is_plain_name(name)) return refuse(error, "\"%.100s\" is not a model's name; see `latent models`", name);
    OWNED_TEXT char *folder = find_own(models_folder, name, error);
    if (!folder) return false;
    int lock = lock_folder(models_folder, error);
    if (!error->kind && check_no_dependants(models_folder, folder, error) &&
        check_no_jobs(arguments, folder, false, error)) {
        Reclaim reclaim = reclaim_begin(arguments, folder);
        if (remove_model_folder(folder, error)) reclaim_finish(&reclaim, arguments, models_folder, name, error);
        reclaim_release(&reclaim);
    }
    if (lock >= 0) close(lock);
    return error->kind == ERROR_NONE;
}
