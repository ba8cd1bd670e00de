#include "proto/disk/tree.h"

#include <errno.h>
#include <fts.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/statvfs.h>

#include "proto/util/file.h"

bool tree_walk(const char *path, TreeMode mode, TreeVisitor *visit, void *context, Error *error) {
    OWNED_TEXT char *root = must_copy(path);
    FTS *walk =
        fts_open((char *[]){root, NULL}, FTS_NOCHDIR | (mode == TREE_AS_STORED ? FTS_PHYSICAL : FTS_LOGICAL), NULL);
    if (!walk) return fault(error, "cannot read %s: %s", path, strerror(errno));
    bool is_whole = true;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        int kind = entry->fts_info;
        if (kind == FTS_F || kind == FTS_SL || kind == FTS_DP)
            visit(context, entry->fts_path, entry->fts_statp);
        else if ((kind == FTS_DNR || kind == FTS_NS || kind == FTS_ERR) && entry->fts_errno != ENOENT)
            is_whole = fault(error, "cannot read %s: %s", entry->fts_path, strerror(entry->fts_errno));
    }
    if (errno != 0) is_whole = fault(error, "cannot read %s: %s", path, strerror(errno));
    (void)fts_close(walk); // it can fail only in changing folders
    return is_whole;
}

static void add_size(void *bytes, const char *path, const struct stat *status) {
    (void)path;
    if (S_ISREG(status->st_mode)) *(double *)bytes += (double)status->st_size;
}

double tree_bytes(const char *path, Error *error) {
    double bytes = 0;
    tree_walk(path, TREE_AS_STORED, add_size, &bytes, error);
    return bytes;
}

bool disk_free_bytes(const char *path, double *bytes, Error *error) {
    struct statvfs disk;
    if (statvfs(path, &disk) == 0) {
        *bytes = (double)disk.f_bavail * (double)disk.f_frsize;
        return true;
    }
    int cause = errno;
    OWNED_TEXT char *parent = folder_of(path);
    if (cause != ENOENT || strcmp(parent, path) == 0) return fault(error, "cannot read %s: %s", path, strerror(cause));
    return disk_free_bytes(parent, bytes, error);
}

typedef struct {
    uint64_t device, inode;
} FileIdentity;

static int compare_identities(const void *a, const void *b) {
    return memcmp(a, b, sizeof(FileIdentity));
}

void file_set_add(void *set, const char *path, const struct stat *status) {
    (void)path;
    FileSet *files = set;
    if (!S_ISREG(status->st_mode) || file_set_has(files, status)) return;
    FileIdentity *identity = must_alloc(sizeof *identity);
    *identity = (FileIdentity){status->st_dev, status->st_ino};
    if (!tsearch(identity, &files->root, compare_identities)) abort(); // out of memory, as in must_alloc
    files->bytes += (double)status->st_size;
}

bool file_set_has(const FileSet *set, const struct stat *status) {
    return tfind(&(FileIdentity){status->st_dev, status->st_ino}, &set->root, compare_identities);
}

void file_set_clear(FileSet *set) {
    tdestroy(set->root, free);
    *set = (FileSet){0};
}
