#include "daemon/node/cache_usage.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

#include "proto/disk/tree.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"

// A job must have time to reach a copy that has just been reported.
enum { MIN_UNUSED_SECONDS = 60 };

// Jobs that were queued before a model was replaced can still run on the old folder.
enum { SUPERSEDED_SECONDS = 600 };

char *cache_file_path(const CacheUsage *usage, const cJSON *file) {
    const char *content = json_text(file, "content", "");
    return is_digest(content) ? must_format("%s/%s.file", usage->folder, content) : NULL;
}

// Null `times` mean now.
static void set_times(const CacheUsage *usage, const char *digest, const char *extension,
                      const struct timespec *times) {
    OWNED_TEXT char *path = must_format("%s/%s%s", usage->folder, digest, extension);
    if (utimensat(AT_FDCWD, path, times, 0) != 0 && errno != ENOENT && errno != ENOTDIR)
        log_line("cannot touch %s: %s", path, strerror(errno));
}

static void mark_used(const CacheUsage *usage, cJSON *holding) {
    cJSON_DeleteItemFromObjectCaseSensitive(holding, "withdrawn_at");
    const cJSON *digest;
    cJSON_ArrayForEach (digest, json_get(holding, "digests")) set_times(usage, digest->valuestring, ".lock", NULL);
}

void cache_usage_hold(CacheUsage *usage, const char *name, const char *offer, const cJSON *files) {
    cJSON *holding = cJSON_GetObjectItemCaseSensitive(usage->held, name);
    if (!holding) {
        holding = cJSON_AddObjectToObject(usage->held, name);
        cJSON_AddObjectToObject(holding, "offers");
        cJSON *digests = cJSON_AddArrayToObject(holding, "digests");
        cJSON_AddItemToArray(digests, cJSON_CreateString(name));
        const cJSON *file;
        cJSON_ArrayForEach (file, files)
            if (is_digest(json_text(file, "content", "")))
                cJSON_AddItemToArray(digests, cJSON_Duplicate(json_get(file, "content"), false));
    }
    json_set(cJSON_GetObjectItemCaseSensitive(holding, "offers"), offer, cJSON_CreateTrue());
    mark_used(usage, holding);
}

void cache_usage_supersede(CacheUsage *usage, const char *name, const char *model) {
    cJSON *holding;
    cJSON_ArrayForEach (holding, usage->held) {
        bool is_current = strcmp(holding->string, name) == 0;
        if (is_current) json_set_text(holding, "model", model);
        if (json_text_is(holding, "model", model)) json_set(holding, "is_superseded", cJSON_CreateBool(!is_current));
    }
}

void cache_usage_note_paths(CacheUsage *usage, const cJSON *value) {
    size_t length = strlen(usage->folder);
    if (cJSON_IsString(value) && text_starts_with(value->valuestring, usage->folder) &&
        value->valuestring[length] == '/') {
        OWNED_TEXT char *name = must_format("%.*s", DIGEST_LENGTH, value->valuestring + length + 1);
        cJSON *holding = cJSON_GetObjectItemCaseSensitive(usage->held, name);
        if (holding) mark_used(usage, holding);
    }
    for (const cJSON *member = value->child; member; member = member->next) cache_usage_note_paths(usage, member);
}

static bool is_recent(const CacheUsage *usage, const char *digest, const char *extension, double seconds) {
    OWNED_TEXT char *path = must_format("%s/%s%s", usage->folder, digest, extension);
    struct stat status;
    return lstat(path, &status) == 0 &&
           difftime(time(NULL), status.st_mtime) <= (seconds > MIN_UNUSED_SECONDS ? seconds : MIN_UNUSED_SECONDS);
}

static bool is_stale(const CacheUsage *usage, const char *digest, double seconds) {
    return !is_recent(usage, digest, ".lock", seconds) && !is_recent(usage, digest, "", seconds);
}

static void withdraw(const CacheUsage *usage, cJSON *holding) {
    json_set_number(holding, "withdrawn_at", now_seconds());
    const cJSON *offer;
    cJSON_ArrayForEach (offer, json_get(holding, "offers")) {
        OWNED_MESSAGE Message *message = message_new(MESSAGE_HOLDING);
        message_set_text(message, "offer", offer->string);
        message_set_text(message, "state", "missing");
        uplink_send(usage->uplink, message);
    }
}

static bool is_held(const CacheUsage *usage, const char *digest) {
    const cJSON *holding;
    cJSON_ArrayForEach (holding, usage->held)
        if (json_lists(json_get(holding, "digests"), digest)) return true;
    return false;
}

// What only a superseded folder needed is backdated, which makes it stale.
static void release(CacheUsage *usage, cJSON *held) {
    static const struct timespec long_ago[2];
    OWNED_JSON cJSON *holding = cJSON_DetachItemViaPointer(usage->held, held);
    if (!json_flag(holding, "is_superseded")) return;
    set_times(usage, holding->string, "", long_ago);
    const cJSON *digest;
    cJSON_ArrayForEach (digest, json_get(holding, "digests"))
        if (!is_held(usage, digest->valuestring)) set_times(usage, digest->valuestring, ".lock", long_ago);
}

// Returns true if a folder that is still held is to go soon.
static bool release_unused(CacheUsage *usage, double seconds) {
    bool is_pending = false;
    for (cJSON *holding = usage->held->child, *next; holding; holding = next) {
        next = holding->next;
        bool is_superseded = json_flag(holding, "is_superseded");
        if (now_seconds() - json_number(holding, "withdrawn_at", INFINITY) >= WITHDRAWAL_NOTICE_SECONDS) {
            release(usage, holding);
            continue;
        }
        if (!json_get(holding, "withdrawn_at") &&
            is_stale(usage, holding->string, is_superseded ? fmin(seconds, SUPERSEDED_SECONDS) : seconds))
            withdraw(usage, holding);
        is_pending |= is_superseded || json_get(holding, "withdrawn_at");
    }
    return is_pending;
}

// Lists the stale entries of the cache, each with its digest. The caller frees the result.
static cJSON *list_stale(const CacheUsage *usage, double seconds) {
    OWNED_JSON cJSON *names = folder_exists(usage->folder) ? folder_list(usage->folder, "*", &(Error){0}) : NULL;
    cJSON *stale = cJSON_CreateObject();
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(usage->folder, name->valuestring);
        OWNED_TEXT char *digest = must_format("%.*s", DIGEST_LENGTH, name->valuestring);
        if (is_digest(digest) && is_stale(usage, digest, seconds)) cJSON_AddStringToObject(stale, path, digest);
    }
    return stale;
}

bool cache_usage_sweep(CacheUsage *usage, double seconds) {
    bool is_pending = release_unused(usage, seconds);
    OWNED_JSON cJSON *stale = list_stale(usage, seconds);
    const cJSON *entry;
    cJSON_ArrayForEach (entry, stale) {
        // Another node that shares the cache may have used it while earlier entries were being removed.
        if (is_held(usage, entry->valuestring) || !is_stale(usage, entry->valuestring, seconds)) continue;
        Error error = {0};
        double bytes = tree_bytes(entry->string, &(Error){0});
        if (folder_remove(entry->string, &error))
            usage->removed_bytes += bytes;
        else
            log_line("%s", error.text);
    }
    return is_pending;
}

double cache_usage_unused_bytes(const CacheUsage *usage) {
    OWNED_JSON cJSON *stale = list_stale(usage, 0);
    double bytes = 0;
    const cJSON *entry;
    cJSON_ArrayForEach (entry, stale) bytes += tree_bytes(entry->string, &(Error){0});
    return bytes;
}
