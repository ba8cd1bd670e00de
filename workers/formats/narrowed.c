#include "workers/formats/narrowed.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/digest.h"
#include "proto/environment.h"
#include "proto/file.h"
#include "proto/text.h"

// Writing a huge page at a time lets a file system that can do so keep the file in huge pages.
enum { PIECE_BYTES = 2 << 20, SYNC_PIECES = 64, ALIGNMENT = 64, UNUSED_SECONDS = 30 * 86400, NAME_DIGITS = 16 };

bool tensor_can_narrow(const StoredTensor *tensor) {
    return tensor->type == DTYPE_F32 && tensor->shape.rank == 2 && !tensor->is_scale;
}

static bool is_narrowed(const TensorIndex *index, const bool *wanted, int i) {
    return wanted[i] && tensor_can_narrow(&index->tensors[i]);
}

static size_t narrowed_bytes(const StoredTensor *tensor) {
    return (stored_bytes(tensor) / 2 + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

// The originals leave this process's memory as they are done with. They are a shared mapping of a file, so nothing is
// lost.
static void drop_pages(const StoredTensor *tensor) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), skipped = -(uintptr_t)tensor->data % page, size = stored_bytes(tensor);
    if (!tensor->copy && size > skipped)
        (void)madvise((void *)(tensor->data + skipped), (size - skipped) / page * page, MADV_DONTNEED);
}

// It syncs as it goes, as one long wait for the disk would look like a hang.
static bool write_all(int descriptor, const TensorIndex *index, const bool *wanted, Narrowing narrowing, Error *error) {
    OWNED_TEXT char *piece = must_alloc(PIECE_BYTES);
    size_t filled = 0, pieces = 0;
    for (int i = 0; i < index->count; i++) {
        const StoredTensor *tensor = &index->tensors[i];
        if (!is_narrowed(index, wanted, i)) continue;
        for (size_t done = 0, count = shape_count(tensor->shape), some; done < count; done += some) {
            some = count - done < (PIECE_BYTES - filled) / 2 ? count - done : (PIECE_BYTES - filled) / 2;
            narrow_to_bf16(piece + filled, tensor->data + 4 * done, some);
            filled = (filled + 2 * some + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
            if (filled < PIECE_BYTES) continue;
            if (!descriptor_write(descriptor, piece, filled, "the converted weights", error)) return false;
            if (++pieces % SYNC_PIECES == 0 && fdatasync(descriptor) != 0) break;
            filled = 0;
            narrowing.keep_alive(narrowing.context);
        }
        if (filled == PIECE_BYTES) return fault(error, "cannot write the converted weights: %s", strerror(errno));
        drop_pages(tensor);
    }
    return descriptor_write(descriptor, piece, filled, "the converted weights", error) &&
           (fdatasync(descriptor) == 0 || fault(error, "cannot write the converted weights: %s", strerror(errno)));
}

// Those of this model's earlier weights, and any that nothing has used for a month. One that is mapped lives on.
static void remove_stale(const char *folder, const char *model_name) {
    OWNED_JSON cJSON *names = folder_list(folder, "*.bf16", &(Error){0});
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(folder, name->valuestring);
        struct stat status;
        if (text_starts_with(name->valuestring, model_name) ||
            (stat(path, &status) == 0 && time(NULL) - status.st_mtime > UNUSED_SECONDS))
            (void)unlink(path); // another worker may have been first
    }
}

// The file gets its name only once it is whole. Workers that make it at once all go on with the first one's.
static bool make_file(const char *path, const TensorIndex *index, const bool *wanted, Narrowing narrowing,
                      Error *error) {
    OWNED_TEXT char *folder = folder_of(path), *model_name = must_format("%.*s", NAME_DIGITS, basename(path));
    if (!folder_make(folder, 0700, error)) return false;
    remove_stale(folder, model_name);
    int descriptor = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    OWNED_TEXT char *unnamed = must_format("/proc/self/fd/%d", descriptor);
    bool exists = descriptor >= 0 && write_all(descriptor, index, wanted, narrowing, error) &&
                  (linkat(AT_FDCWD, unnamed, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0 || errno == EEXIST);
    if (!exists) fault(error, "cannot write %s: %s", path, strerror(errno));
    if (descriptor >= 0) close(descriptor);
    return exists;
}

static int open_made(const char *path, size_t size) {
    struct stat status;
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0 ||
        (fstat(descriptor, &status) == 0 && (size_t)status.st_size == size && futimens(descriptor, NULL) == 0))
        return descriptor;
    close(descriptor);
    return -1;
}

static int open_copies(const Checkpoint *checkpoint, const bool *wanted, size_t size, Narrowing narrowing,
                       Error *error) {
    OWNED_TEXT char *leaf = must_format("latentd/converted/%.*s-%.*s.bf16", NAME_DIGITS,
                                        digest_of(checkpoint->path, strlen(checkpoint->path)).hex, NAME_DIGITS,
                                        digest_of(narrowing.revision, strlen(narrowing.revision)).hex);
    OWNED_TEXT char *path = user_path("XDG_CACHE_HOME", ".cache", leaf);
    Error problem = {0};
    int descriptor = path ? open_made(path, size) : -1;
    if (descriptor < 0 && path && make_file(path, &checkpoint->index, wanted, narrowing, &problem)) {
        descriptor = open_made(path, size);
        if (descriptor < 0) fault(&problem, "%s was removed as soon as it was made", path);
    }
    if (descriptor >= 0) return descriptor;
    if (path) log_line("keeping converted weights in memory: %s", problem.text);
    descriptor = memfd_create("converted weights", MFD_CLOEXEC);
    if (descriptor < 0) fault(error, "cannot convert the weights: %s", strerror(errno));
    if (descriptor >= 0) write_all(descriptor, &checkpoint->index, wanted, narrowing, error);
    return descriptor;
}

bool checkpoint_narrow(Checkpoint *checkpoint, const bool *wanted, Narrowing narrowing, Error *error) {
    TensorIndex *index = &checkpoint->index;
    size_t size = 0;
    for (int i = 0; i < index->count; i++)
        size += is_narrowed(index, wanted, i) ? narrowed_bytes(&index->tensors[i]) : 0;
    if (size == 0) return true;
    int descriptor = open_copies(checkpoint, wanted, size, narrowing, error);
    const char *next = error->kind ? NULL : checkpoint_map(checkpoint, "the converted weights", descriptor, error);
    if (descriptor >= 0) close(descriptor);
    for (int i = 0; next && i < index->count; i++) {
        if (!is_narrowed(index, wanted, i)) continue;
        index->tensors[i].data = next;
        next += narrowed_bytes(&index->tensors[i]);
        index->tensors[i].type = DTYPE_BF16;
    }
    return next != NULL;
}
