// Where the entries of an uncompressed zip file lie in its mapping.
#pragma once

#include "proto/error.h"

typedef struct {
    char *name; // without the top folder
    const char *data;
    size_t size;
} ArchiveEntry;

typedef struct {
    ArchiveEntry *entries; // sorted by name
    int count;
} Archive;

// Errors call the file `path`. Release the archive even after a failure.
bool archive_read(Archive *archive, const char *bytes, size_t size, const char *path, Error *error);
void archive_release(Archive *archive);

const ArchiveEntry *archive_find(const Archive *archive, const char *name);
