#include "proto/disk/converted_cache.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"

// A worker maps a file within this time of writing its last byte.
enum { NEW_SECONDS = 60 };

char *converted_folder(void) {
    return user_path("XDG_CACHE_HOME", ".cache", "latentd/converted");
}

ConvertedHash converted_hash(const char *text) {
    ConvertedHash hash = {0};
    memcpy(hash.hex, digest_of(text, strlen(text)).hex, CONVERTED_HASH_DIGITS);
    return hash;
}

cJSON *converted_list(const char *folder, Error *error) {
    OWNED_JSON cJSON *names = folder && folder_exists(folder) ? folder_list(folder, CONVERTED_PATTERN, error) : NULL;
    cJSON *files = cJSON_CreateObject();
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        struct stat status;
        if (lstat(path, &status) == 0 && S_ISREG(status.st_mode))
            cJSON_AddNumberToObject(files, name->valuestring, (double)status.st_size);
    }
    return files;
}

void converted_claim(cJSON *files, const char *path, cJSON *own) {
    ConvertedHash hash = converted_hash(path);
    for (cJSON *file = files->child, *next; file; file = next) {
        next = file->next;
        if (text_starts_with(file->string, hash.hex))
            cJSON_AddItemToArray(own, cJSON_DetachItemViaPointer(files, file));
    }
}

// Where locks do not work, nothing counts as locked.
static bool is_locked(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool is_held = descriptor >= 0 && flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    if (descriptor >= 0) close(descriptor);
    return is_held;
}

// The folder is tested first, as a worker locks its new file before it unlocks the folder.
static bool is_in_use(const char *folder, const char *path) {
    struct stat status;
    bool is_new = stat(path, &status) == 0 && time(NULL) - status.st_mtime < NEW_SECONDS;
    return (is_new && is_locked(folder)) || is_locked(path);
}

static bool remove_file(const char *path, Error *error) {
    return unlink(path) == 0 || (errno != ENOENT && fault(error, "cannot remove %s: %s", path, strerror(errno)));
}

double converted_prune(const char *folder, const cJSON *files, bool removes, Error *error) {
    double bytes = 0;
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        OWNED_TEXT char *path = path_from(folder, file->string);
        if (!is_in_use(folder, path) && (!removes || remove_file(path, error))) bytes += file->valuedouble;
    }
    return bytes;
}

double converted_remove(const char *folder, const cJSON *files, Error *error) {
    double bytes = 0;
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        OWNED_TEXT char *path = path_from(folder, file->string);
        if (remove_file(path, error)) bytes += file->valuedouble;
    }
    return bytes;
}
