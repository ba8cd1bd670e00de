#include "client/hub/downloads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "client/hub/ledger.h"
#include "proto/disk/tree.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"

// One repository, while its files are being judged.
typedef struct {
    Cleanup *cleanup;
    const char *cache;
    const char *ledger;
    StringList blobs; // the paths of those that no reason has kept so far
} Sweep;

static void add_if_blob(void *listed, const char *path, const struct stat *status) {
    OWNED_TEXT char *real = S_ISREG(status->st_mode) ? realpath(path, NULL) : NULL;
    if (!real) return;
    OWNED_TEXT char *blobs = folder_of(real), *cache = folder_of(blobs);
    if (strcmp(basename(blobs), "blobs") != 0 || !text_starts_with(basename(cache), "models--")) return;
    cJSON *names = cJSON_GetObjectItemCaseSensitive(listed, cache);
    if (!names) names = cJSON_AddArrayToObject(listed, cache);
    if (!json_lists(names, basename(real))) cJSON_AddItemToArray(names, cJSON_CreateString(basename(real)));
}

cJSON *downloads_of_model(const char *folder) {
    cJSON *listed = cJSON_CreateObject();
    tree_walk(folder, TREE_THROUGH_LINKS, add_if_blob, listed, &(Error){0}); // what cannot be read is not freed
    return listed;
}

static void keep(Sweep *sweep, int index, const char *reason) {
    cJSON *kept = sweep->cleanup->kept;
    if (kept)
        json_set_number(kept, reason,
                        json_number(kept, reason, 0) + tree_bytes(sweep->blobs.items[index], &(Error){0}));
    string_list_remove(&sweep->blobs, index);
}

static void keep_all(Sweep *sweep, const char *reason) {
    while (sweep->blobs.count > 0) keep(sweep, 0, reason);
}

static void keep_those_of_others(Sweep *sweep) {
    OWNED_TEXT char *reason =
        must_format(sweep->ledger ? "was in %s before the pull" : "is in %s, and no pull has recorded downloading it",
                    sweep->cache);
    for (int i = sweep->blobs.count - 1; i >= 0; i--)
        if (!ledger_has_file(sweep->ledger, sweep->cache, sweep->blobs.items[i])) keep(sweep, i, reason);
}

static void keep_those_linked_from(Sweep *sweep, const char *folder, const char *reason) {
    OWNED_FILE_SET FileSet files = {0};
    Error problem = {0};
    if (sweep->blobs.count > 0 && !tree_walk(folder, TREE_THROUGH_LINKS, file_set_add, &files, &problem)) {
        error_prefix(&problem, "may be in use");
        keep_all(sweep, problem.text);
    }
    for (int i = sweep->blobs.count - 1; i >= 0; i--) {
        struct stat status;
        if (stat(sweep->blobs.items[i], &status) == 0 && file_set_has(&files, &status)) keep(sweep, i, reason);
    }
}

// Another models folder that is absent may be on a disk that is not mounted, or inside a container.
static void keep_those_of_models(Sweep *sweep, const char *models_folder, bool is_own) {
    Error problem = {0};
    OWNED_JSON cJSON *names = models_installed(models_folder, &problem);
    if (!names || (!is_own && !folder_exists(models_folder))) {
        OWNED_TEXT char *reason = must_format("may be used by the models in %s, which cannot be read", models_folder);
        keep_all(sweep, reason);
    }
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *model = path_from(models_folder, name->valuestring);
        OWNED_TEXT char *reason = must_format("is used by %s", is_own ? name->valuestring : model);
        keep_those_linked_from(sweep, model, reason);
    }
}

static void keep_those_installed(Sweep *sweep) {
    OWNED_TEXT char *here = get_current_dir_name(), *own = path_from(here, sweep->cleanup->models_folder);
    keep_those_of_models(sweep, own, true);
    OWNED_STRINGS StringList folders = ledger_models_folders(sweep->ledger);
    for (int i = 0; i < folders.count; i++)
        if (strcmp(folders.items[i], own) != 0) keep_those_of_models(sweep, folders.items[i], false);
}

typedef struct {
    const Sweep *sweep;
    bool is_shared;
} Snapshot;

static void note_if_not_ours(void *context, const char *path, const struct stat *status) {
    Snapshot *snapshot = context;
    if (!S_ISDIR(status->st_mode) && !ledger_has_file(snapshot->sweep->ledger, snapshot->sweep->cache, path))
        snapshot->is_shared = true;
}

// Another tool shows that it uses a snapshot by a link of its own there, or by noting under .no_exist the files that it
// looked for in vain, as transformers does.
static void keep_those_in_shared_snapshots(Sweep *sweep) {
    OWNED_TEXT char *snapshots = path_from(sweep->cache, "snapshots");
    Error problem = {0};
    OWNED_JSON cJSON *commits = folder_exists(snapshots) ? folder_list(snapshots, "*", &problem) : NULL;
    const cJSON *commit;
    cJSON_ArrayForEach (commit, commits) {
        OWNED_TEXT char *folder = path_from(snapshots, commit->valuestring);
        OWNED_TEXT char *absences = must_format("%s/.no_exist/%s", sweep->cache, commit->valuestring);
        OWNED_TEXT char *reason = must_format("is in a snapshot that another tool uses, %s", folder);
        Snapshot snapshot = {sweep, file_exists(absences)};
        tree_walk(folder, TREE_AS_STORED, note_if_not_ours, &snapshot, &problem);
        if (snapshot.is_shared) keep_those_linked_from(sweep, folder, reason);
    }
    if (problem.kind == ERROR_NONE) return;
    error_prefix(&problem, "may be in use");
    keep_all(sweep, problem.text);
}

// Every client of the hub holds a blob's lock while it downloads or links it. Returns false if another holds it.
static bool remove_blob(const Sweep *sweep, const char *path) {
    Cleanup *cleanup = sweep->cleanup;
    const char *name = basename(path);
    OWNED_TEXT char *root = folder_of(sweep->cache);
    OWNED_TEXT char *lock_path =
        must_format("%s/.locks/%s/%.*s.lock", root, basename(sweep->cache), (int)strcspn(name, "."), name);
    int lock = open(lock_path, O_RDWR | O_CLOEXEC);
    bool is_free = lock < 0 || flock(lock, LOCK_EX | LOCK_NB) == 0;
    double bytes = tree_bytes(path, &cleanup->error);
    if (is_free && (cleanup->is_dry_run || unlink(path) == 0))
        cleanup->freed += bytes;
    else if (is_free)
        fault(&cleanup->error, "cannot remove %s: %s", path, strerror(errno));
    if (lock >= 0) close(lock);
    return is_free;
}

// In this and the next, a folder that is not empty stays, and anything that cannot be removed takes no room.
static void remove_if_dangling(void *context, const char *path, const struct stat *status) {
    const Sweep *sweep = context;
    if (S_ISDIR(status->st_mode))
        (void)rmdir(path);
    else if (!file_exists(path) && ledger_has_file(sweep->ledger, sweep->cache, path))
        (void)unlink(path);
}

static void remove_ref_if_dangling(void *context, const char *path, const struct stat *status) {
    enum { MAX_REF_BYTES = 1024 };
    const Sweep *sweep = context;
    size_t size;
    OWNED_TEXT char *commit = S_ISREG(status->st_mode) ? file_read(path, MAX_REF_BYTES, &size, &(Error){0}) : NULL;
    OWNED_TEXT char *snapshot =
        commit ? must_format("%s/snapshots/%.*s", sweep->cache, (int)strcspn(commit, "\r\n"), commit) : NULL;
    if (snapshot && !file_exists(snapshot)) (void)unlink(path);
}

// huggingface_hub calls a cache corrupt if a link or a ref in it leads nowhere, or a repository has no snapshots.
static void tidy(Sweep *sweep) {
    Error *error = &sweep->cleanup->error;
    OWNED_TEXT char *snapshots = path_from(sweep->cache, "snapshots"), *refs = path_from(sweep->cache, "refs");
    OWNED_TEXT char *blobs = path_from(sweep->cache, "blobs");
    tree_walk(snapshots, TREE_AS_STORED, remove_if_dangling, sweep, error);
    tree_walk(refs, TREE_AS_STORED, remove_ref_if_dangling, sweep, error);
    if (!file_exists(snapshots) && rmdir(blobs) == 0) folder_remove(sweep->cache, error);
}

static void free_blobs(Cleanup *cleanup, const char *cache, const cJSON *names) {
    OWNED_TEXT char *unlocked_ledger = ledger_read(cache);
    int lock = unlocked_ledger ? ledger_lock(cache, LOCK_EX | LOCK_NB) : -1;
    OWNED_TEXT char *why_unlocked = errno == EWOULDBLOCK
                                        ? must_copy("may be needed by a pull that is under way")
                                        : must_format("is in %s, which cannot be locked: %s", cache, strerror(errno));
    OWNED_TEXT char *ledger = ledger_read(cache);
    Sweep sweep = {cleanup, cache, .ledger = ledger};
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = must_format("%s/blobs/%s", cache, name->valuestring);
        string_list_add(&sweep.blobs, path);
    }
    keep_those_of_others(&sweep);
    if (lock < 0) keep_all(&sweep, why_unlocked);
    keep_those_installed(&sweep);
    keep_those_in_shared_snapshots(&sweep);
    for (int i = sweep.blobs.count - 1; i >= 0; i--)
        if (!remove_blob(&sweep, sweep.blobs.items[i])) keep(&sweep, i, "is being fetched by another tool");
    if (sweep.blobs.count > 0 && !cleanup->is_dry_run) tidy(&sweep);
    string_list_clear(&sweep.blobs);
    if (lock >= 0) close(lock);
}

void downloads_free_listed(Cleanup *cleanup, const cJSON *listed) {
    const cJSON *names;
    cJSON_ArrayForEach (names, listed) free_blobs(cleanup, names->string, names);
}

void downloads_free_all(Cleanup *cleanup, const char *hub_cache) {
    OWNED_JSON cJSON *repositories =
        folder_exists(hub_cache) ? folder_list(hub_cache, "models--*", &cleanup->error) : NULL;
    const cJSON *repository;
    cJSON_ArrayForEach (repository, repositories) {
        OWNED_TEXT char *cache = path_from(hub_cache, repository->valuestring), *blobs = path_from(cache, "blobs");
        OWNED_TEXT char *ledger = ledger_read(cache);
        OWNED_JSON cJSON *names = ledger && folder_exists(blobs) ? folder_list(blobs, "*", &cleanup->error) : NULL;
        if (names) free_blobs(cleanup, cache, names);
    }
}
