#include "client/models/copies.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "proto/disk/tree.h"
#include "proto/settings/models.h"
#include "proto/settings/sources.h"
#include "proto/util/file.h"

// Shares the file's blocks where the file system can. uv_fs_copyfile does so too, but spins if the source shrinks.
static bool copy_bytes(int from, int to) {
    enum { AT_ONCE = 1 << 30 };
    ssize_t sent = ioctl(to, FICLONE, from) == 0 ? 0 : 1;
    while (sent > 0) sent = sendfile(to, from, NULL, AT_ONCE);
    return sent == 0 && fsync(to) == 0;
}

// A copy is as private as its source, unless the service has to read it.
static bool copy_file(const char *source, const char *copy, bool is_shared, Error *error) {
    OWNED_TEXT char *folder = folder_of(copy), *original = realpath(source, NULL);
    if (!folder_make(folder, 0777, error)) return false;
    struct stat status;
    int from = open(source, O_RDONLY | O_CLOEXEC | O_NONBLOCK), to = -1;
    if (from >= 0 && fstat(from, &status) == 0)
        to = open(copy, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, is_shared ? 0666 : (status.st_mode & 0666) | 0600);
    if (to < 0 || !copy_bytes(from, to))
        fault(error, "cannot copy %s into the models folder: %s", original ? original : source, strerror(errno));
    if (to >= 0 && close(to) != 0) fault(error, "cannot write %s: %s", copy, strerror(errno));
    if (from >= 0) close(from);
    return error->kind == ERROR_NONE && folder_sync(folder, error);
}

bool copies_make(const char *folder, const cJSON *sources, const char *only, bool is_shared, Error *error) {
    if (!sources && !only)
        return refuse(error, "the model has too many files to copy, or one whose name is not UTF-8; add only its own");
    OWNED_TEXT char *inside = must_format("%s/", folder);
    OWNED_JSON cJSON *files = sources_files(sources), *copied = cJSON_CreateObject();
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        const char *name = text_starts_with(file->string, inside) ? file->string + strlen(inside) : "";
        if (!path_stays_inside(name) || strcmp(name, MODEL_SETTINGS_FILE) == 0 || (only && strcmp(name, only) != 0))
            continue;
        OWNED_TEXT char *copy = must_format("%s" COPIES_FOLDER "/%s", inside, name);
        if (!copy_file(file->string, copy, is_shared, error)) return false;
        json_set_copy(copied, file->string, file);
    }
    const char *changed = sources_find_changed(copied);
    return !changed || fault(error, "%s changed while it was being copied; try again once it has been written",
                             changed + strlen(inside));
}

bool copies_link(const char *folder, Error *error) {
    OWNED_TEXT char *copies = path_from(folder, COPIES_FOLDER);
    OWNED_JSON cJSON *names = folder_exists(copies) ? folder_list(copies, "*", error) : cJSON_CreateArray();
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *link = path_from(folder, name->valuestring);
        OWNED_TEXT char *target = path_from(COPIES_FOLDER, name->valuestring);
        if (!link_make(link, target, error)) return false;
    }
    return names != NULL;
}

double copies_bytes(const char *folder) {
    OWNED_TEXT char *copies = path_from(folder, COPIES_FOLDER);
    return tree_bytes(copies, &(Error){0});
}
