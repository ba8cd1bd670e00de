// A result that is appended to its file as it comes, since an audiobook would not fit in memory.
//
// A checkpoint names a size, and is committed only once the file has that much on the disk.
#pragma once

#include "daemon/store/store.h"
#include "proto/util/buffer.h"
#include "proto/wire/message.h"

// A job that makes sound has that as its first result. Speech from prose has the list of its segments as the second.
typedef enum { SPOOL_SOUND, SPOOL_SEGMENTS, SPOOL_COUNT } SpoolNumber;

typedef struct {
    const char *kind;
    const char *size_member; // of a checkpoint's header
    size_t unit;             // in bytes; no piece that is read ends inside one
} SpoolKind;

extern const SpoolKind SPOOL_KINDS[SPOOL_COUNT];

enum { SPOOL_PIECE_BYTES = 1 << 20 };

// A zeroed Spool is closed.
typedef struct {
    char *path;
    int descriptor;
    size_t written, digested;
    Buffer waiting; // the bytes that the disk had no room for
    Digester digester;
} Spool;

// Keeps the first `size` bytes of an earlier attempt's file. Returns false if it does not have them.
bool spool_open(Spool *spool, const Store *store, int64_t job, SpoolNumber number, size_t size);
void spool_close(Spool *spool);

static inline size_t spool_size(const Spool *spool) {
    return spool->written + spool->waiting.size;
}

// This fails only when memory is short. Bytes that the disk has no room for wait for spool_sync. No file is
// made until there are bytes for it.
bool spool_append(Spool *spool, const void *bytes, size_t size, Error *error);
bool spool_sync(Spool *spool, Error *error);

// Hashes a few more megabytes, so that little is left for spool_digest, which blocks the loop while it hashes the rest.
void spool_hash_some(Spool *spool);
bool spool_digest(Spool *spool, Digest *digest, Error *error);

typedef struct {
    int64_t job;
    SpoolNumber number;
    size_t offset, size; // at most SPOOL_PIECE_BYTES are read
} SpoolRange;

// Adds to the message the file's `size`, and what it has of the range as the blob `data`. If there is no file, it
// returns false with no error.
bool spool_read(const Store *store, SpoolRange range, Message *message, Error *error);
