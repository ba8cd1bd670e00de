#include "daemon/store/files/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/file.h"

enum { CATCH_UP_BYTES = 8 << 20 };

const SpoolKind SPOOL_KINDS[SPOOL_COUNT] = {{"sound", "sound_size", sizeof(int16_t)}, {"segments", "segments_size", 1}};

void spool_close(Spool *spool) {
    if (spool->path && spool->descriptor >= 0) close(spool->descriptor);
    free(spool->path);
    buffer_clear(&spool->waiting);
    *spool = (Spool){0};
}

static bool open_file(Spool *spool, Error *error) {
    if (spool->descriptor >= 0) return true;
    OWNED_TEXT char *folder = folder_of(spool->path);
    int descriptor = open(spool->path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (descriptor < 0 || ftruncate(descriptor, (off_t)spool->written) != 0)
        fault(error, "cannot write %s: %s", spool->path, strerror(errno));
    else if (folder_sync(folder, error))
        spool->descriptor = descriptor;
    if (descriptor != spool->descriptor) close(descriptor);
    return spool->descriptor >= 0;
}

// A file with bytes to keep is opened now. If it were deleted before the first write, the new file would begin with
// silence.
bool spool_open(Spool *spool, const Store *store, int64_t job, SpoolNumber number, size_t size) {
    char *path = store_result_path(store, job, number, SPOOL_KINDS[number].kind);
    *spool = (Spool){path, .descriptor = -1, size, .digester = digester_new()};
    struct stat status;
    if (size > 0 &&
        !(stat(spool->path, &status) == 0 && (size_t)status.st_size >= size && open_file(spool, &(Error){0})))
        spool->written = 0;
    return spool->written == size;
}

static bool flush(Spool *spool, Error *error) {
    if (!open_file(spool, error)) return false;
    if (lseek(spool->descriptor, (off_t)spool->written, SEEK_SET) < 0)
        return fault(error, "cannot write %s: %s", spool->path, strerror(errno));
    if (!descriptor_write(spool->descriptor, spool->waiting.bytes, spool->waiting.size, spool->path, error))
        return false;
    spool->written += spool->waiting.size;
    buffer_clear(&spool->waiting);
    return true;
}

bool spool_append(Spool *spool, const void *bytes, size_t size, Error *error) {
    bool was_refused = spool->waiting.size > 0;
    if (!buffer_append(&spool->waiting, bytes, size, error)) return false;
    if (!was_refused) flush(spool, &(Error){0});
    return true;
}

bool spool_sync(Spool *spool, Error *error) {
    if (spool_size(spool) == 0) return true;
    return flush(spool, error) &&
           (fdatasync(spool->descriptor) == 0 || fault(error, "cannot write %s: %s", spool->path, strerror(errno)));
}

static bool digest_some(Spool *spool, Error *error) {
    size_t size = spool->written - spool->digested < CATCH_UP_BYTES ? spool->written - spool->digested : CATCH_UP_BYTES;
    if (!digester_read(&spool->digester, spool->descriptor, &spool->digested, size))
        return fault(error, "cannot read %s: %s", spool->path, strerror(errno));
    return true;
}

void spool_hash_some(Spool *spool) {
    if (spool->path && spool->descriptor >= 0) digest_some(spool, &(Error){0});
}

bool spool_digest(Spool *spool, Digest *digest, Error *error) {
    if (!spool_sync(spool, error)) return false;
    while (spool->digested < spool->written)
        if (!digest_some(spool, error)) return false;
    *digest = digester_result(spool->digester);
    return true;
}

static bool read_piece(int descriptor, const char *path, SpoolRange range, Message *message, Error *error) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return fault(error, "cannot read %s: %s", path, strerror(errno));
    size_t unit = SPOOL_KINDS[range.number].unit, size = (size_t)status.st_size / unit * unit;
    size_t left = range.offset < size ? size - range.offset : 0;
    size_t wanted = range.size < SPOOL_PIECE_BYTES ? range.size : SPOOL_PIECE_BYTES;
    int count = (int)(left < wanted ? left : wanted);
    message_set_number(message, "size", (double)size);
    void *data = message_add_blob(message, "data", DTYPE_U8, SHAPE(count), error);
    return data && (pread(descriptor, data, (size_t)count, (off_t)range.offset) == count ||
                    fault(error, "cannot read %s", path));
}

bool spool_read(const Store *store, SpoolRange range, Message *message, Error *error) {
    OWNED_TEXT char *path = store_result_path(store, range.job, range.number, SPOOL_KINDS[range.number].kind);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return errno != ENOENT && fault(error, "cannot read %s: %s", path, strerror(errno));
    bool is_read = read_piece(descriptor, path, range, message, error);
    close(descriptor);
    return is_read;
}
