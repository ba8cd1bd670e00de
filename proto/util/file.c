#include "proto/util/file.h"

#include <cjson/cJSON.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <ftw.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/text.h"

static char *too_large(const char *name, size_t size_limit, Error *error) {
    refuse(error, "%s is larger than the limit of %zu MB", name, size_limit >> 20);
    return NULL;
}

char *descriptor_read(int descriptor, const char *name, size_t size_limit, size_t *size, Error *error) {
    struct stat status;
    size_t expected = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode) ? (size_t)status.st_size : 0;
    if (expected > size_limit) return too_large(name, size_limit, error);
    char *bytes = NULL;
    size_t capacity = 0;
    *size = 0;
    while (*size <= size_limit) {
        if (*size == capacity) {
            capacity = capacity ? 2 * capacity : expected + 4096;
            char *grown = realloc(bytes, capacity);
            if (!grown) {
                fault(error, "out of memory reading %s", name);
                break;
            }
            bytes = grown;
        }
        ssize_t count = read(descriptor, bytes + *size, capacity - *size);
        if (count == 0) {
            bytes[*size] = '\0';
            return bytes;
        }
        if (count > 0) *size += (size_t)count;
        if (count < 0 && errno != EINTR) {
            refuse(error, "cannot read %s: %s", name, strerror(errno));
            break;
        }
    }
    free(bytes);
    return *size > size_limit ? too_large(name, size_limit, error) : NULL;
}

char *file_read(const char *path, size_t size_limit, size_t *size, Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) {
        refuse(error, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    char *bytes = descriptor_read(descriptor, path, size_limit, size, error);
    close(descriptor);
    return bytes;
}

bool descriptor_write(int descriptor, const void *bytes, size_t size, const char *name, Error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(descriptor, (const char *)bytes + done, size - done);
        if (count < 0 && errno != EINTR) return fault(error, "cannot write %s: %s", name, strerror(errno));
        if (count > 0) done += (size_t)count;
    }
    return true;
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool folder_exists(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

cJSON *folder_list(const char *folder, const char *pattern, Error *error) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) {
        refuse(error, "cannot read the folder %s: %s", folder, strerror(errno));
        return NULL;
    }
    cJSON *names = cJSON_CreateArray();
    for (int i = 0; i < count; i++) {
        if (fnmatch(pattern, entries[i]->d_name, FNM_PERIOD | FNM_EXTMATCH) == 0)
            cJSON_AddItemToArray(names, cJSON_CreateString(entries[i]->d_name));
        free(entries[i]);
    }
    free(entries);
    return names;
}

bool folder_make(const char *path, unsigned mode, Error *error) {
    if (folder_exists(path)) return true;
    OWNED_TEXT char *parent = folder_of(path);
    if (strcmp(parent, path) != 0 && !folder_make(parent, mode, error)) return false;
    if (mkdir(path, mode) == 0) return folder_sync(parent, error);
    int cause = errno;
    return folder_exists(path) || refuse(error, "cannot make the folder %s: %s", path, strerror(cause));
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path) != 0 && errno != ENOENT && errno != ENOTEMPTY; // another process may already be adding files
}

bool folder_remove(const char *path, Error *error) {
    enum { OPEN_FOLDERS = 8 };
    return nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) == 0 ||
           fault(error, "cannot remove %s: %s", path, strerror(errno));
}

bool link_make(const char *path, const char *target, Error *error) {
    OWNED_TEXT char *folder = folder_of(path), *temporary = must_format("%s/.latent-%d", folder, getpid());
    if (!folder_make(folder, 0777, error)) return false;
    bool made =
        (unlink(temporary) == 0 || errno == ENOENT) && symlink(target, temporary) == 0 && rename(temporary, path) == 0;
    return made ? folder_sync(folder, error) : fault(error, "cannot make the link %s: %s", path, strerror(errno));
}

const char *path_extension(const char *path) {
    const char *dot = strrchr(path, '.');
    return dot && !strchr(dot, '/') ? dot : "";
}

bool path_stays_inside(const char *path) {
    enum { MAX_PATH_BYTES = 1024 };
    OWNED_TEXT char *delimited = must_format("/%s/", path), *shown = text_escape(path, strlen(path), ESCAPE_ALL);
    return !strstr(delimited, "//") && !strstr(delimited, "/./") && !strstr(delimited, "/../") &&
           strcmp(shown, path) == 0 && strlen(path) <= MAX_PATH_BYTES;
}

char *folder_of(const char *path) {
    OWNED_TEXT char *copy = must_copy(path);
    return must_copy(dirname(copy));
}

char *nearest_folder(const char *path) {
    return folder_exists(path) ? must_copy(path) : folder_of(path);
}

char *path_from(const char *base, const char *path) {
    return base && path[0] != '/' && strcmp(base, ".") != 0 ? must_format("%s/%s", base, path) : must_copy(path);
}

// An unreadable folder cannot be opened for syncing, and some file systems cannot sync folders. Neither is an error.
bool folder_sync(const char *path, Error *error) {
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool synced = folder < 0 ? errno == EACCES : fsync(folder) == 0 || errno == EINVAL;
    if (!synced) fault(error, "cannot write to %s: %s", path, strerror(errno));
    if (folder >= 0) close(folder);
    return synced;
}
