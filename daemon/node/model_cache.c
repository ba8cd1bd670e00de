#include "daemon/node/model_cache.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "daemon/node/download.h"
#include "proto/settings/models.h"
#include "proto/util/file.h"

// Stale copies are looked for before a fetch, at every tick while one is about to go, and otherwise ten times in
// `remove_after`, or at least this often.
enum { MAX_SWEEP_SECONDS = 3600 };

// How deep in a model's folder its weight files may lie.
enum { MAX_MODEL_DEPTH = 3 };

// The search for one offer's model, from its `provide` to the `holding` that answers it.
typedef struct Lookup {
    ModelCache *cache;
    char *offer;
    cJSON *manifest;
    char *installed_name; // on the coordinator, or NULL
    Digest name;          // of its entry in the cache
    char *folder, *path;  // that entry, and the copy that is being inspected
    bool may_fetch, is_in_cache;
    int fetches;       // how many have ended
    bool has_reused;   // the last one linked to files that were here before
    cJSON *unsearched; // the names of the installed models that may yet have some of its files
    cJSON *own_files;  // what the others have, as download_new takes it
    Download *download;
    TAILQ_ENTRY(Lookup) in_list;
} Lookup;

static void free_lookup(Lookup *lookup) {
    TAILQ_REMOVE(&lookup->cache->lookups, lookup, in_list);
    download_free(&lookup->download);
    cJSON_Delete(lookup->manifest);
    cJSON_Delete(lookup->unsearched);
    cJSON_Delete(lookup->own_files);
    free(lookup->offer);
    free(lookup->installed_name);
    free(lookup->folder);
    free(lookup->path);
    free(lookup);
}

static Message *holding_message(const Lookup *lookup, const char *state) {
    Message *message = message_new(MESSAGE_HOLDING);
    message_set_text(message, "offer", lookup->offer);
    message_set_text(message, "state", state);
    return message;
}

// Sends the answer, and frees the lookup. `error` is NULL unless the state is "refused".
static void finish_lookup(Lookup *lookup, const char *state, const Error *error) {
    OWNED_MESSAGE Message *message = holding_message(lookup, state);
    if (strcmp(state, "ready") == 0) message_set_text(message, "path", lookup->path);
    if (error && !lookup->cache->uplink->has_left) {
        message_set_text(message, "error", error->text);
        log_line("cannot run %s: %s", json_text(lookup->manifest, "entry", ""), error->text);
    }
    uplink_send(lookup->cache->uplink, message);
    free_lookup(lookup);
}

static bool matches_manifest(const Lookup *lookup, const cJSON *found, const char *member) {
    return strcmp(json_text(found, member, ""), json_text(lookup->manifest, member, "")) == 0;
}

static void inspect(Lookup *lookup, char *path, InspectionDone *done) {
    free(lookup->path);
    lookup->path = path;
    const char *command = json_flag(lookup->manifest, "is_adapter") ? "adapter" : "files";
    inspector_ask(lookup->cache->inspector, command, path, done, lookup);
}

static void hold(const Lookup *lookup) {
    cache_usage_hold(&lookup->cache->usage, lookup->name.hex, lookup->offer, json_get(lookup->manifest, "files"));
}

void model_cache_hold_lookups(ModelCache *cache) {
    const Lookup *lookup;
    TAILQ_FOREACH (lookup, &cache->lookups, in_list)
        if (lookup->is_in_cache) hold(lookup);
}

static void remove_stale_copies(ModelCache *cache) {
    model_cache_hold_lookups(cache);
    double seconds = cache->config->remove_after;
    bool is_pending = cache_usage_sweep(&cache->usage, seconds);
    cache->sweep_at = now_seconds() + (is_pending ? 0 : fmin(seconds / 10, MAX_SWEEP_SECONDS));
}

static void look_in_cache(Lookup *lookup);

static void continue_download(Lookup *lookup, const Message *piece) {
    Error error = {0};
    if (download_advance(lookup->download, piece, &error)) {
        lookup->has_reused = download_has_reused(lookup->download);
        lookup->fetches++;
        download_free(&lookup->download);
        look_in_cache(lookup);
    } else if (error.kind != ERROR_NONE) {
        finish_lookup(lookup, "refused", &error);
    }
}

static bool lacks_file_of_size(const Lookup *lookup, int64_t size) {
    const cJSON *file;
    cJSON_ArrayForEach (file, json_get(lookup->manifest, "files")) {
        OWNED_TEXT char *shared =
            json_whole(file, "size") == size ? cache_file_path(&lookup->cache->usage, file) : NULL;
        if (shared && !file_exists(shared) && !json_get(lookup->own_files, json_text(file, "content", ""))) return true;
    }
    return false;
}

// Inspecting a model hashes it, which is worth the time only if one of its files has a size that is wanted.
static bool may_have_files(const Lookup *lookup, const char *path, int depth) {
    struct stat status;
    if (stat(path, &status) != 0) return false;
    if (!S_ISDIR(status.st_mode)) return lacks_file_of_size(lookup, status.st_size);
    OWNED_JSON cJSON *names = depth < MAX_MODEL_DEPTH ? folder_list(path, "*", &(Error){0}) : NULL;
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *inner = path_from(path, name->valuestring);
        if (may_have_files(lookup, inner, depth + 1)) return true;
    }
    return false;
}

static void search_then_download(Lookup *lookup);

static void on_installed_inspected(void *context, cJSON *found) {
    Lookup *lookup = context;
    const cJSON *file, *files = json_get(found, "error") ? NULL : json_get(found, "files");
    cJSON_ArrayForEach (file, files)
        if (json_text(file, "content", NULL))
            json_set_copy(lookup->own_files, json_text(file, "content", ""), json_get(file, "path"));
    search_then_download(lookup);
}

static void search_then_download(Lookup *lookup) {
    ModelCache *cache = lookup->cache;
    if (!lookup->may_fetch || !cache->uplink->is_joined) {
        finish_lookup(lookup, "missing", NULL);
        return;
    }
    while (lookup->unsearched && lookup->unsearched->child) {
        OWNED_JSON cJSON *name = cJSON_DetachItemFromArray(lookup->unsearched, 0);
        OWNED_TEXT char *path = model_find(cache->config->models, name->valuestring, &(Error){0});
        if (!path || !may_have_files(lookup, path, 0)) continue;
        inspect(lookup, must_copy(path), on_installed_inspected);
        return;
    }
    remove_stale_copies(cache);
    log_event("fetching %s into %s", json_text(lookup->manifest, "entry", ""), lookup->folder);
    lookup->download = download_new(&cache->usage, lookup->offer, json_get(lookup->manifest, "files"),
                                    lookup->own_files, lookup->folder);
    continue_download(lookup, NULL);
}

static void fetch(Lookup *lookup) {
    cJSON_Delete(lookup->own_files);
    cJSON_Delete(lookup->unsearched);
    lookup->own_files = cJSON_CreateObject();
    lookup->unsearched = models_installed(lookup->cache->config->models, &(Error){0});
    if (lookup->unsearched) models_add_starter(lookup->unsearched);
    search_then_download(lookup);
}

static bool has_broken_link(const Lookup *lookup) {
    const cJSON *file;
    cJSON_ArrayForEach (file, json_get(lookup->manifest, "files")) {
        OWNED_TEXT char *path = path_from(lookup->folder, file->string);
        if (!file_exists(path)) return true;
    }
    return false;
}

// Other models share the weight files, so those that are known to be sound stay. A copy that could not be opened tells
// nothing of its files, unless the cause is that one is gone.
static bool remove_bad_copy(const Lookup *lookup, const cJSON *found, Error *error) {
    const cJSON *file, *files = has_broken_link(lookup) ? NULL : json_get(lookup->manifest, "files");
    cJSON_ArrayForEach (file, files) {
        OWNED_TEXT char *shared = cache_file_path(&lookup->cache->usage, file);
        const cJSON *copy = json_get(json_get(found, "files"), file->string);
        if (shared && file_exists(shared) && !json_text_is(copy, "content", json_text(file, "content", "")) &&
            !folder_remove(shared, error))
            return false;
    }
    return folder_remove(lookup->folder, error);
}

// A copy is removed only if it is bad, and not if its inspection was cut short.
static void on_cached_inspected(void *context, cJSON *found) {
    Lookup *lookup = context;
    Error error = {0};
    if (!error_from_json(found, &error) && matches_manifest(lookup, found, "fingerprint") &&
        matches_manifest(lookup, found, "setup")) {
        hold(lookup);
        if (lookup->installed_name)
            cache_usage_supersede(&lookup->cache->usage, lookup->name.hex, lookup->installed_name);
        lookup->cache->sweep_at = 0;
        finish_lookup(lookup, "ready", NULL);
        return;
    }
    refuse(&error, "the fetched copy does not have the coordinator's fingerprint, %s",
           json_text(lookup->manifest, "fingerprint", ""));
    bool may_fetch_again = lookup->fetches == 0 || (lookup->fetches == 1 && lookup->has_reused);
    if (error.kind == ERROR_INPUT && remove_bad_copy(lookup, found, &error) && may_fetch_again)
        fetch(lookup);
    else
        finish_lookup(lookup, "refused", &error);
}

static void look_in_cache(Lookup *lookup) {
    lookup->is_in_cache = true;
    hold(lookup);
    if (lookup->fetches > 0 || folder_exists(lookup->folder))
        inspect(lookup, path_from(lookup->folder, json_text(lookup->manifest, "entry", "")), on_cached_inspected);
    else
        fetch(lookup);
}

// An installed model with different weights is most likely someone's mistake, which fetching another copy would hide.
static void on_own_inspected(void *context, cJSON *found) {
    Lookup *lookup = context;
    Error error = {0};
    if (json_get(found, "fingerprint") && !matches_manifest(lookup, found, "fingerprint")) {
        refuse(&error,
               "its %s has other weights (fingerprint %s) than the coordinator's (%s); remove it there, and the node "
               "fetches these",
               lookup->path, json_text(found, "fingerprint", ""), json_text(lookup->manifest, "fingerprint", ""));
        finish_lookup(lookup, "refused", &error);
    } else if (json_get(found, "fingerprint") && matches_manifest(lookup, found, "setup")) {
        finish_lookup(lookup, "ready", NULL);
    } else if (lookup->cache->uplink->has_left) {
        free_lookup(lookup);
    } else {
        look_in_cache(lookup);
    }
}

static bool check_manifest(const cJSON *manifest, Error *error) {
    const cJSON *files = json_get(manifest, "files"), *file;
    bool is_valid = cJSON_IsObject(files) && path_stays_inside(json_text(manifest, "entry", ""));
    cJSON_ArrayForEach (file, files) is_valid = is_valid && path_stays_inside(file->string);
    return is_valid || refuse(error, "the coordinator lists a file whose name is not a plain relative path");
}

static void begin_lookup(ModelCache *cache, const Message *request) {
    const Blob *text = message_blob(request, "listing");
    Lookup *lookup = must_alloc(sizeof *lookup);
    *lookup = (Lookup){cache, must_copy(json_text(request->header, "offer", "")), message_json(request, "listing"),
                       .may_fetch = json_flag(request->header, "fetch")};
    if (text) lookup->name = digest_of(text->data, text->size);
    lookup->folder = path_from(cache->folder, lookup->name.hex);
    TAILQ_INSERT_TAIL(&cache->lookups, lookup, in_list);
    Error error = {0};
    if (!check_manifest(lookup->manifest, &error)) {
        finish_lookup(lookup, "refused", &error);
        return;
    }
    const char *name = json_text(request->header, "name", "/");
    if (*name != '/') lookup->installed_name = must_copy(name);
    char *own = *name != '/' ? model_find(cache->config->models, name, &(Error){0}) : NULL;
    if (own)
        inspect(lookup, own, on_own_inspected);
    else
        look_in_cache(lookup);
}

void model_cache_handle_message(ModelCache *cache, const Message *message) {
    if (message->type == MESSAGE_PREPARE) cache_usage_note_paths(&cache->usage, message->header);
    if (json_get(message->header, "worker")) return;
    Lookup *lookup;
    TAILQ_FOREACH (lookup, &cache->lookups, in_list)
        if (json_text_is(message->header, "offer", lookup->offer)) break;
    if (message->type == MESSAGE_PIECE && lookup && lookup->download)
        continue_download(lookup, message);
    else if (message->type == MESSAGE_PROVIDE && lookup)
        lookup->may_fetch = json_flag(message->header, "fetch");
    else if (message->type == MESSAGE_PROVIDE)
        begin_lookup(cache, message);
}

void model_cache_tick(ModelCache *cache) {
    if (now_seconds() >= cache->sweep_at) remove_stale_copies(cache);
    for (Lookup *lookup = TAILQ_FIRST(&cache->lookups), *next; lookup; lookup = next) {
        next = TAILQ_NEXT(lookup, in_list);
        if (!lookup->download) continue;
        OWNED_MESSAGE Message *message = holding_message(lookup, "fetching");
        message_set_number(message, "progress", download_progress(lookup->download));
        uplink_send(cache->uplink, message);
        continue_download(lookup, NULL);
    }
}

void model_cache_stop_fetching(ModelCache *cache) {
    for (Lookup *lookup = TAILQ_FIRST(&cache->lookups), *next; lookup; lookup = next) {
        next = TAILQ_NEXT(lookup, in_list);
        lookup->may_fetch = false;
        if (lookup->download) free_lookup(lookup);
    }
}

void model_cache_init(ModelCache *cache) {
    TAILQ_INIT(&cache->lookups);
    cache->usage = (CacheUsage){cache->folder, cache->uplink, .held = cJSON_CreateObject()};
}

void model_cache_release(ModelCache *cache) {
    json_free(&cache->usage.held);
}
