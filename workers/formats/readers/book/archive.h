// A ZIP archive in memory. Only the entries that are asked for are unpacked, and only within limits.
#pragma once

#include <zip.h>

#include "proto/util/buffer.h"
#include "workers/formats/input/reader.h"

enum { MAX_ARCHIVE_ENTRIES = 10000, MAX_ENTRY_MB = 16, MAX_UNPACKED_MB = 64 };

typedef struct {
    zip_t *zip;
    const char *name;
    size_t unpacked; // bytes so far
} Archive;

// Close it even after a failure.
bool book_archive_open(Archive *archive, InputFile file, Error *error);
void book_archive_close(Archive *archive);

bool book_archive_has(const Archive *archive, const char *path);

// The path of the first entry of that name in any folder, or NULL.
const char *book_archive_find(const Archive *archive, const char *name);

// Fills an empty buffer, which the caller clears even after a failure.
bool book_archive_read(Archive *archive, const char *path, Buffer *bytes, Error *error);
