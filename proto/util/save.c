#include "proto/util/save.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"

// A device or a pipe cannot be replaced by a rename, so it is written in place.
static bool is_special(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

// Saving to a symbolic link replaces its target and keeps the link.
static char *follow_links(const char *path) {
    char *target = realpath(path, NULL);
    return target ? target : must_copy(path);
}

// Creates a temporary file in the folder of `beside`, and returns its descriptor, or -1. It is to take that file's
// place, so it is open to nobody whom that file keeps out.
static int create_temporary(const char *beside, char **path) {
    OWNED_TEXT char *folder = folder_of(beside);
    *path = must_format("%s/.latent-%d-%.0f", folder, gettid(), 1e6 * now_seconds());
    struct stat old;
    bool replaces = stat(beside, &old) == 0;
    int descriptor = open(*path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? (old.st_mode & 0666) | 0600 : 0666);
    // Only a member may give a file its group, and some file systems have neither groups nor modes.
    bool is_for_group = replaces && old.st_mode & S_IRGRP && !(old.st_mode & S_IROTH);
    if (descriptor >= 0 && is_for_group && fchown(descriptor, (uid_t)-1, old.st_gid) != 0)
        (void)fchmod(descriptor, 0600);
    return descriptor;
}

bool save_check(const char *path, Error *error) {
    if (folder_exists(path) || path[strlen(path) - 1] == '/')
        return refuse(error, "%s is a folder; give a file name", path);
    if (strlen(basename(path)) > NAME_MAX)
        return refuse(error, "a file name is longer than %d bytes: %.60s...", NAME_MAX, path);
    if (file_exists(path) && access(path, W_OK) != 0)
        return refuse(error, "cannot write %s: %s", path, strerror(errno));
    if (is_special(path)) return true;
    OWNED_TEXT char *target = follow_links(path);
    OWNED_TEXT char *folder = folder_of(target);
    OWNED_TEXT char *temporary = NULL;
    if (!folder_make(folder, 0777, error)) return false;
    int descriptor = create_temporary(target, &temporary);
    if (descriptor < 0) return refuse(error, "cannot write in %s: %s", folder, strerror(errno));
    close(descriptor);
    return unlink(temporary) == 0 || fault(error, "cannot remove %s: %s", temporary, strerror(errno));
}

static bool write_and_close(int descriptor, WriteCallback *write_contents, const void *context, const char *name,
                            Error *error) {
    if (descriptor < 0) return fault(error, "cannot write %s: %s", name, strerror(errno));
    bool written = !write_contents || write_contents(context, descriptor, error);
    if (written && fsync(descriptor) != 0 && errno != EINVAL)
        written = fault(error, "cannot write %s: %s", name, strerror(errno));
    if (close(descriptor) != 0) written = fault(error, "cannot write %s: %s", name, strerror(errno));
    return written;
}

bool save_with(const char *path, WriteCallback *write_contents, const void *context, Error *error) {
    if (is_special(path))
        return write_and_close(open(path, O_WRONLY | O_CLOEXEC), write_contents, context, path, error);
    OWNED_TEXT char *target = follow_links(path);
    OWNED_TEXT char *temporary = NULL;
    if (write_and_close(create_temporary(target, &temporary), write_contents, context, path, error)) {
        OWNED_TEXT char *folder = folder_of(target);
        if (rename(temporary, target) == 0) return folder_sync(folder, error);
        fault(error, "cannot write %s: %s", path, strerror(errno));
    }
    (void)unlink(temporary); // the file may never have been created
    return false;
}

typedef struct {
    const struct iovec *pieces;
    int count;
    const char *name;
} Pieces;

static bool write_pieces(const void *context, int descriptor, Error *error) {
    const Pieces *all = context;
    for (const struct iovec *piece = all->pieces; piece < all->pieces + all->count; piece++)
        if (!descriptor_write(descriptor, piece->iov_base, piece->iov_len, all->name, error)) return false;
    return true;
}

bool save_file(const char *path, const struct iovec *pieces, int count, Error *error) {
    return save_with(path, write_pieces, &(Pieces){pieces, count, path}, error);
}

static bool write_temporary(const char *folder, const SavedFile *file, char **temporary, Error *error) {
    OWNED_TEXT char *path = path_from(folder, file->name);
    int descriptor = create_temporary(path, temporary);
    if (descriptor < 0) return fault(error, "cannot write %s: %s", path, strerror(errno));
    descriptor_write(descriptor, file->bytes.iov_base, file->bytes.iov_len, path, error);
    if (close(descriptor) != 0) fault(error, "cannot write %s: %s", path, strerror(errno));
    return error->kind == ERROR_NONE;
}

// syncfs reports the write errors that have happened since its descriptor was opened, so that is opened first.
static bool save_with_one_sync(const char *folder, const SavedFile *files, int count, Error *error) {
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor < 0) return fault(error, "cannot write in %s: %s", folder, strerror(errno));
    char **temporaries = must_alloc(sizeof *temporaries * (size_t)count);
    bool is_saved = true;
    for (int i = 0; i < count && is_saved; i++) is_saved = write_temporary(folder, &files[i], &temporaries[i], error);
    if (is_saved && syncfs(descriptor) != 0) is_saved = fault(error, "cannot write in %s: %s", folder, strerror(errno));
    for (int i = 0; i < count && temporaries[i]; i++) {
        if (is_saved && renameat(AT_FDCWD, temporaries[i], descriptor, files[i].name) != 0)
            is_saved = fault(error, "cannot write %s in %s: %s", files[i].name, folder, strerror(errno));
        if (!is_saved) (void)unlink(temporaries[i]); // the error that matters is already set
        free(temporaries[i]);
    }
    free(temporaries);
    close(descriptor);
    return is_saved && folder_sync(folder, error);
}

// Syncing the whole file system also waits for other programs' writes, which only pays for many files.
bool save_files(const char *folder, const SavedFile *files, int count, Error *error) {
    enum { MANY_FILES = 16 };
    if (count >= MANY_FILES) return save_with_one_sync(folder, files, count, error);
    for (int i = 0; i < count; i++) {
        OWNED_TEXT char *path = path_from(folder, files[i].name);
        if (!save_file(path, &files[i].bytes, 1, error)) return false;
    }
    return true;
}

bool save_standard_output(Error *error) {
    struct stat status;
    if (fstat(STDOUT_FILENO, &status) != 0 || !S_ISREG(status.st_mode)) return true;
    return (fflush(stdout) == 0 && (fsync(STDOUT_FILENO) == 0 || errno == EINVAL)) ||
           fault(error, "cannot write to standard output: %s", strerror(errno));
}

char *save_unique(const char *folder, const char *stem, const char *extension, struct iovec bytes, Error *error) {
    const char *slash = !*folder || folder[strlen(folder) - 1] == '/' ? "" : "/";
    for (int number = 1;; number++) {
        OWNED_TEXT char *path = number == 1 ? must_format("%s%s%s.%s", folder, slash, stem, extension)
                                            : must_format("%s%s%s-%d.%s", folder, slash, stem, number, extension);
        int claim = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (claim < 0 && errno == EEXIST) continue;
        if (write_and_close(claim, NULL, NULL, path, error) && save_file(path, &bytes, 1, error))
            return must_copy(path);
        if (claim >= 0) (void)unlink(path); // the error that matters is already set
        return NULL;
    }
}
