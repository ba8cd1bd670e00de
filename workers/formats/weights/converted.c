#include "workers/formats/weights/converted.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#include "proto/disk/converted_cache.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "workers/formats/weights/fingerprint.h"

#define WHAT "the converted weights"

// Writing a huge page at a time lets a file system that can do so keep the file in huge pages.
enum { PIECE_BYTES = 2 << 20, SYNC_PIECES = 64, LOCK_POLL_MS = 20 };
enum { DAY_SECONDS = 86400, UNUSED_SECONDS = 30 * DAY_SECONDS };

// A file ends with a checksum of all that comes before: the hash of each piece is the seed of the next one's.
typedef XXH64_hash_t Checksum;

struct ConvertedSink {
    const ConvertedFile *file;
    int descriptor;
    char *piece;
    size_t filled, pieces;
    Checksum checksum;
};

static bool check_not_stopped(const ConvertedFile *file, Error *error) {
    if (!file->should_stop(file->context)) return true;
    error_set(error, ERROR_INTERRUPTED, "stopped");
    return false;
}

// Syncs periodically, because one long wait for the disk would look like a hung worker.
static bool write_piece(ConvertedSink *sink, bool is_last, Error *error) {
    size_t size = sink->filled;
    sink->filled = 0;
    if (size > 0) sink->checksum = XXH3_64bits_withSeed(sink->piece, size, sink->checksum);
    if (!descriptor_write(sink->descriptor, sink->piece, size, WHAT, error) ||
        (is_last && !descriptor_write(sink->descriptor, &sink->checksum, sizeof sink->checksum, WHAT, error)))
        return false;
    if ((is_last || ++sink->pieces % SYNC_PIECES == 0) && fdatasync(sink->descriptor) != 0)
        return fault(error, "cannot write " WHAT ": %s", strerror(errno));
    return is_last || check_not_stopped(sink->file, error);
}

bool converted_add(ConvertedSink *sink, const void *bytes, size_t size, Error *error) {
    for (size_t done = 0, chunk; done < size; done += chunk) {
        chunk = size - done < PIECE_BYTES - sink->filled ? size - done : PIECE_BYTES - sink->filled;
        memcpy(sink->piece + sink->filled, (const char *)bytes + done, chunk);
        sink->filled += chunk;
        if (sink->filled == PIECE_BYTES && !write_piece(sink, false, error)) return false;
    }
    return true;
}

static bool write_all(int descriptor, const ConvertedFile *file, Error *error) {
    OWNED_TEXT char *piece = must_alloc(PIECE_BYTES);
    ConvertedSink sink = {file, descriptor, .piece = piece};
    return file->write(file->context, &sink, error) && write_piece(&sink, true, error);
}

// Removes the files made from this model's earlier weights, and any that have been unused for a month. Existing
// mappings survive that. A file's name starts with a hash of the model's path and then one of its revision.
static void remove_stale(const char *folder, const char *own_name) {
    OWNED_JSON cJSON *names = folder_list(folder, CONVERTED_PATTERN, &(Error){0});
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        bool is_earlier = strncmp(name->valuestring, own_name, CONVERTED_HASH_DIGITS) == 0 &&
                          strncmp(name->valuestring, own_name, 2 * CONVERTED_HASH_DIGITS + 1) != 0;
        struct stat status;
        if (is_earlier || strcmp(name->valuestring, own_name) == 0 ||
            (stat(path, &status) == 0 && time(NULL) - status.st_mtime > UNUSED_SECONDS))
            (void)unlink(path); // another worker may have been first
    }
}

static bool check_unchanged(WeightFiles *weights, const ConvertedFile *file, Error *error) {
    const char *changed = weight_files_verify(weights, file->should_stop, file->context);
    return !changed || fault(error, CHANGED_WHILE_READ, changed);
}

// The file is linked into the folder only once it is complete, and only if it was made from the revision that it names.
static bool make_file(WeightFiles *weights, const char *folder, const char *path, const ConvertedFile *file,
                      Error *error) {
    remove_stale(folder, basename(path));
    int descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    OWNED_TEXT char *unnamed = must_format("/proc/self/fd/%d", descriptor);
    bool exists = descriptor >= 0 && write_all(descriptor, file, error) && check_unchanged(weights, file, error) &&
                  (linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 || errno == EEXIST);
    if (!exists) fault(error, "cannot write %s: %s", path, strerror(errno));
    if (descriptor >= 0) close(descriptor);
    return exists;
}

// Updating the file's times would look like a modification to workers that have it mapped. Each of those holds a shared
// lock, and the times are updated only under an exclusive one.
static void mark_used(int descriptor, const struct stat *status) {
    if (time(NULL) - status->st_mtime > DAY_SECONDS && flock(descriptor, LOCK_EX | LOCK_NB) == 0)
        (void)futimens(descriptor, NULL); // at worst it is made again in a month
    (void)flock(descriptor, LOCK_SH);
}

static const char *map_descriptor(WeightFiles *weights, const char *name, int descriptor, size_t size, Error *error) {
    const char *bytes = weight_files_map(weights, name, descriptor, error);
    if (bytes) (void)madvise((void *)bytes, size, MADV_HUGEPAGE); // only advice: small pages are just slower
    return bytes;
}

static bool is_intact(const char *bytes, const ConvertedFile *file, Error *error) {
    Checksum checksum = 0;
    for (size_t done = 0, chunk; done < file->size; done += chunk) {
        if (!check_not_stopped(file, error)) return false;
        chunk = file->size - done < PIECE_BYTES ? file->size - done : PIECE_BYTES;
        checksum = XXH3_64bits_withSeed(bytes + done, chunk, checksum);
    }
    return memcmp(bytes + file->size, &checksum, sizeof checksum) == 0;
}

// Returns NULL with no error if the file is absent or damaged.
static const char *map_existing(WeightFiles *weights, const char *path, const ConvertedFile *file, Error *error) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return NULL;
    struct stat status;
    bool has_size = fstat(descriptor, &status) == 0 && (size_t)status.st_size == file->size + sizeof(Checksum);
    if (has_size) mark_used(descriptor, &status);
    const char *bytes = has_size ? map_descriptor(weights, path, descriptor, file->size, error) : NULL;
    close(descriptor);
    if (!bytes || is_intact(bytes, file, error)) return bytes;
    weight_files_unmap_last(weights);
    return NULL;
}

// Holds a lock on the folder, so that two roles that need the same file write it once. Where locks do not work, both
// write it.
static const char *map_or_make(WeightFiles *weights, const char *path, const ConvertedFile *file, Error *error) {
    OWNED_TEXT char *folder = folder_of(path);
    if (!folder_make(folder, 0700, error)) return NULL;
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    while (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK && check_not_stopped(file, error))
        (void)poll(NULL, 0, LOCK_POLL_MS);
    const char *bytes = error->kind ? NULL : map_existing(weights, path, file, error);
    if (!bytes && error->kind == ERROR_NONE) {
        // Touching a damaged file alerts every other worker that has it mapped.
        if (utimensat(AT_FDCWD, path, NULL, 0) == 0) log_line("%s is damaged; converting the weights again", path);
        if (make_file(weights, folder, path, file, error)) bytes = map_existing(weights, path, file, error);
        if (!bytes) fault(error, "%s was removed or damaged as soon as it was made", path);
    }
    if (lock >= 0) close(lock);
    return bytes;
}

static const char *map_in_memory(WeightFiles *weights, const ConvertedFile *file, Error *error) {
    int descriptor = memfd_create("converted weights", MFD_CLOEXEC);
    if (descriptor < 0) {
        fault(error, "cannot convert the weights: %s", strerror(errno));
        return NULL;
    }
    const char *bytes =
        write_all(descriptor, file, error) ? map_descriptor(weights, WHAT, descriptor, file->size, error) : NULL;
    close(descriptor);
    return bytes;
}

const char *converted_map(WeightFiles *weights, const ConvertedFile *file, Error *error) {
    OWNED_TEXT char *folder = converted_folder();
    OWNED_TEXT char *name =
        must_format("%s-%s-%s.%s", converted_hash(weights->path).hex, converted_hash(file->revision).hex,
                    converted_hash(file->contents).hex, file->extension);
    OWNED_TEXT char *path = folder ? path_from(folder, name) : NULL;
    Error problem = {0};
    const char *bytes = path ? map_existing(weights, path, file, &problem) : NULL;
    if (!bytes && path && problem.kind == ERROR_NONE) bytes = map_or_make(weights, path, file, &problem);
    if (bytes || !check_not_stopped(file, error)) return bytes;
    if (path) log_line("keeping converted weights in memory: %s", problem.text);
    return map_in_memory(weights, file, error);
}
