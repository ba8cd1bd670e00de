// Atomic, durable file writes: a file is replaced whole or not at all, and is on the disk before the call returns.
#pragma once

#include <sys/uio.h>

#include "proto/util/error.h"

// Checks that `path` can be written, and creates its folder if necessary. Call this before a job, so that a bad path
// does not waste minutes of work.
bool save_check(const char *path, Error *error);

// Atomically replaces the file at `path` with the concatenated pieces.
bool save_file(const char *path, const struct iovec *pieces, int count, Error *error);

// As save_file, but a callback writes the contents to a descriptor.
typedef bool WriteCallback(const void *context, int descriptor, Error *error);
bool save_with(const char *path, WriteCallback *write_contents, const void *context, Error *error);

typedef struct {
    const char *name;
    struct iovec bytes;
} SavedFile;

// As save_file for each of these files in a folder, but many of them share their syncs.
bool save_files(const char *folder, const SavedFile *files, int count, Error *error);

// Syncs what has been written to standard output, if that is a file.
bool save_standard_output(Error *error);

// Saves as FOLDER/STEM.EXTENSION, or as STEM-2 and so on if that exists. Returns the path, which the caller frees.
char *save_unique(const char *folder, const char *stem, const char *extension, struct iovec bytes, Error *error);
