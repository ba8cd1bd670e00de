// Walks trees of files and measures them. These functions may be called from any thread.
#pragma once

#include <sys/stat.h>

#include "proto/util/error.h"

typedef void TreeVisitor(void *context, const char *path, const struct stat *status);
typedef enum { TREE_AS_STORED, TREE_THROUGH_LINKS } TreeMode;

// Visits `path` and all that is under it, each folder after its contents. What does not exist is skipped. What cannot
// be read is an error, and the rest is still visited.
bool tree_walk(const char *path, TreeMode mode, TreeVisitor *visit, void *context, Error *error);

// The size of the regular files at or under `path`, without following links.
double tree_bytes(const char *path, Error *error);

// The bytes that are free on the file system that has `path`, or would have it if it were made.
bool disk_free_bytes(const char *path, double *bytes, Error *error);

// Regular files, each of which counts once however many links lead to it. It starts zeroed.
typedef struct {
    void *root; // of tsearch's tree
    double bytes;
} FileSet;

#define OWNED_FILE_SET __attribute__((cleanup(file_set_clear)))

// A TreeVisitor, whose context is the FileSet.
void file_set_add(void *set, const char *path, const struct stat *status);
bool file_set_has(const FileSet *set, const struct stat *status);
void file_set_clear(FileSet *set);
