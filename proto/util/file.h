// Reading and writing whole files.
#pragma once

#include "proto/util/error.h"

// Reads a file or a pipe to its end. The result has a NUL after its `size` bytes, and the caller frees it.
char *file_read(const char *path, size_t size_limit, size_t *size, Error *error);
char *descriptor_read(int descriptor, const char *name, size_t size_limit, size_t *size, Error *error);

bool descriptor_write(int descriptor, const void *bytes, size_t size, const char *name, Error *error);

bool file_exists(const char *path);
bool folder_exists(const char *path);

// Returns a sorted JSON array of the folder's entries that match an fnmatch pattern (with FNM_EXTMATCH), leaving out
// hidden ones. The caller frees the array.
struct cJSON *folder_list(const char *folder, const char *pattern, Error *error);

// Makes the folder and any missing parents.
bool folder_make(const char *path, unsigned mode, Error *error);

// Removes a folder and its contents, without following links.
bool folder_remove(const char *path, Error *error);

// Makes `path` a symbolic link to `target`, replacing any file there and creating the parent folder if necessary.
// The link is on the disk before this returns.
bool link_make(const char *path, const char *target, Error *error);

// The extension with its dot, or "" if the last component has none.
const char *path_extension(const char *path);

// Whether an untrusted path is relative, printable, at most 1024 bytes long, and free of . and .. components.
bool path_stays_inside(const char *path);

// The parent folder of `path`, as dirname gives it. The caller frees the result.
char *folder_of(const char *path);
// `path` itself if it is a folder, and otherwise its parent. The caller frees the result.
char *nearest_folder(const char *path);

// Resolves `path` against the folder `base`, which may be NULL. The caller frees the result.
char *path_from(const char *base, const char *path);

// Calls fsync on a folder, so that its new entries survive a power cut.
bool folder_sync(const char *path, Error *error);
