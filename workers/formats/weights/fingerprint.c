#include "workers/formats/weights/fingerprint.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "workers/formats/weights/hash_cache.h"

enum { PIECE_BYTES = 256 << 10, FLUSHED_AT_ONCE = 16 << 20, LOCK_POLL_MS = 10, STALL_SECONDS = 10 };
enum { SAMPLED_DIGITS = 16 };

typedef struct {
    HashWatcher watcher;
    size_t done, total;
    XXH3_state_t *state;
    char *piece;
    bool lacks_cache;
    Error *error;
} Hasher;

static size_t unhashed_bytes(const MappedFile *file) {
    size_t bytes = 0;
    for (int i = file->hashed_count; i < file->span_count; i++) bytes += file->spans[i].size;
    return bytes;
}

static bool report(const Hasher *hasher) {
    HashWatcher watcher = hasher->watcher;
    if (!watcher.report || watcher.report(watcher.context, hasher->done, hasher->total)) return true;
    error_set(hasher->error, ERROR_INTERRUPTED, "stopped");
    return false;
}

static bool load_cached_hashes(MappedFile *file, void *context) {
    Hasher *hasher = context;
    int entry = file->hashed_count < file->span_count ? hash_cache_open(file) : -1;
    hash_cache_read(entry, file);
    if (entry >= 0) close(entry);
    hasher->total += unhashed_bytes(file);
    return true;
}

// If another process is hashing the same file, follows its progress until it finishes, dies or stalls. Two processes
// would write identical records, so the lock only saves work.
static bool wait_for_other_hasher(Hasher *hasher, int entry, MappedFile *file) {
    for (double advanced_at = now_seconds(); entry >= 0; (void)poll(NULL, 0, LOCK_POLL_MS)) {
        bool is_taken = flock(entry, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
        size_t before = unhashed_bytes(file);
        hash_cache_read(entry, file);
        size_t gained = before - unhashed_bytes(file);
        hasher->done += gained;
        if (gained > 0) advanced_at = now_seconds();
        if (!is_taken || file->hashed_count == file->span_count || now_seconds() - advanced_at > STALL_SECONDS) break;
        if (!report(hasher)) return false;
    }
    return true;
}

// A write through a shared mapping updates the file's times only when it dirties a clean page. So every page is flushed
// before hashing, where the file system allows.
static bool flush_file(const Hasher *hasher, const MappedFile *file) {
    for (size_t offset = 0; offset < file->size; offset += FLUSHED_AT_ONCE) {
        (void)sync_file_range(file->descriptor, (off_t)offset, FLUSHED_AT_ONCE,
                              SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
        if (!report(hasher)) return false;
    }
    return true;
}

// Uses pread instead of the mapping, so that a truncated file or a bad block is an error and not a SIGBUS.
static bool hash_span(Hasher *hasher, const MappedFile *file, Span *span) {
    XXH3_128bits_reset(hasher->state);
    for (size_t done = 0; done < span->size;) {
        size_t wanted = span->size - done < PIECE_BYTES ? span->size - done : PIECE_BYTES;
        ssize_t size =
            span->copy ? (ssize_t)wanted : pread(file->descriptor, hasher->piece, wanted, (off_t)(span->offset + done));
        if (size < 0) return fault(hasher->error, "cannot read %s: %s", file->path, strerror(errno));
        if (size == 0) return fault(hasher->error, CHANGED_WHILE_READ, file->path);
        XXH3_128bits_update(hasher->state, span->copy ? span->copy + done : hasher->piece, (size_t)size);
        done += (size_t)size;
        hasher->done += (size_t)size;
        if (!report(hasher)) return false;
    }
    span->hash = XXH3_128bits_digest(hasher->state);
    return true;
}

// Hashes cached for a file that changes meanwhile are harmless, because that version never recurs.
static bool hash_file(MappedFile *file, void *context) {
    Hasher *hasher = context;
    if (file->hashed_count == file->span_count) return true;
    int entry = hash_cache_open(file);
    bool ok = wait_for_other_hasher(hasher, entry, file) && flush_file(hasher, file);
    while (ok && file->hashed_count < file->span_count) {
        ok = hash_span(hasher, file, &file->spans[file->hashed_count]);
        if (ok && !hash_cache_write(entry, file, file->hashed_count++)) hasher->lacks_cache |= !file->is_in_memory;
    }
    if (entry >= 0) close(entry);
    return ok;
}

static void add_text(XXH3_state_t *state, const char *text) {
    XXH3_128bits_update(state, text, strlen(text) + 1);
}

static void add_span(XXH3_state_t *state, const Span *span) {
    XXH128_canonical_t values;
    XXH128_canonicalFromHash(&values, span->hash);
    XXH3_128bits_update(state, &values, sizeof values);
}

static void add_scales(XXH3_state_t *state, const Fp8 *fp8) {
    OWNED_TEXT char *layout = must_format("%s %d %d", dtype_name(fp8->scale_type), fp8->block_rows, fp8->block_cols);
    add_text(state, layout);
    add_span(state, fp8->scale_span);
}

static char *combine_tensors(XXH3_state_t *state, const TensorIndex *index) {
    XXH3_128bits_reset(state);
    for (int i = 0; i < index->count; i++) {
        const StoredTensor *tensor = &index->tensors[i];
        OWNED_TEXT char *shape = shape_text(tensor->shape);
        add_text(state, tensor->name);
        add_text(state, tensor->type_name);
        add_text(state, shape);
        add_span(state, tensor->span);
        if (tensor->fp8.scales) add_scales(state, &tensor->fp8);
    }
    XXH128_hash_t hash = XXH3_128bits_digest(state);
    return must_format("%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

char *weight_files_fingerprint(WeightFiles *weights, HashWatcher watcher, Error *error) {
    enum { NOTICEABLE_BYTES = 1 << 30 };
    OWNED_TEXT char *piece = must_alloc(PIECE_BYTES);
    Hasher hasher = {watcher, .state = XXH3_createState(), .piece = piece, .error = error};
    bool is_hashed = (hasher.state || fault(error, "out of memory for hashing %s", weights->path)) &&
                     weight_files_each_file(weights, load_cached_hashes, &hasher) &&
                     weight_files_each_file(weights, hash_file, &hasher);
    const char *changed = is_hashed ? weight_files_find_changed(weights) : NULL;
    if (changed) fault(error, CHANGED_WHILE_READ, changed);
    char *fingerprint = is_hashed && !changed ? combine_tensors(hasher.state, &weights->index) : NULL;
    XXH3_freeState(hasher.state);
    if (fingerprint && hasher.lacks_cache && hasher.total >= NOTICEABLE_BYTES)
        log_line("%s will have to be hashed again, as the cache cannot be written; point XDG_CACHE_HOME elsewhere",
                 weights->path);
    return fingerprint;
}

typedef struct {
    bool (*should_stop)(void *context);
    void *context;
    const char *path; // of the latest file
} Verification;

static bool poll_and_continue(void *context, size_t done, size_t total) {
    (void)done, (void)total;
    const Verification *verification = context;
    if (verification->should_stop) (void)verification->should_stop(verification->context);
    return true;
}

// A file that cannot be read again counts as changed.
static bool matches_hashes(MappedFile *file, void *context) {
    if (!file->is_in_memory) return true;
    Verification *verification = context;
    verification->path = file->path;
    OWNED_TEXT char *piece = must_alloc(PIECE_BYTES);
    Hasher hasher = {
        {poll_and_continue, verification}, .state = XXH3_createState(), .piece = piece, .error = &(Error){0}};
    bool matches = hasher.state != NULL;
    for (int i = 0; matches && i < file->hashed_count; i++) {
        Span again = file->spans[i];
        matches = again.copy || (hash_span(&hasher, file, &again) && XXH128_isEqual(again.hash, file->spans[i].hash));
    }
    XXH3_freeState(hasher.state);
    return matches;
}

const char *weight_files_verify(WeightFiles *weights, bool (*should_stop)(void *context), void *context) {
    const char *changed = weight_files_find_changed(weights);
    if (changed) return changed;
    Verification verification = {should_stop, context, .path = NULL};
    return weight_files_each_file(weights, matches_hashes, &verification) ? NULL : verification.path;
}

Digest weight_file_digest(const MappedFile *file) {
    Digester digester = digester_new();
    OWNED_TEXT char *layout = must_format("%zu %" PRIx64, file->size, file->layout);
    digester_add(&digester, layout, strlen(layout));
    for (int i = 0; i < file->span_count; i++) {
        XXH128_canonical_t values;
        XXH128_canonicalFromHash(&values, file->spans[i].hash);
        digester_add(&digester, &values, sizeof values);
    }
    return digester_result(digester);
}

char *weight_files_sampled_fingerprint(const WeightFiles *weights) {
    enum { SAMPLED_TENSORS = 64, SAMPLED_BYTES = 1024 };
    const TensorIndex *index = &weights->index;
    bool has_base = false;
    for (int i = 0; i < index->count; i++) has_base |= index->tensors[i].is_inherited;
    uint64_t hash = 0;
    for (int i = 0; i < index->count; i++) {
        const StoredTensor *tensor = &index->tensors[i];
        OWNED_TEXT char *shape = shape_text(tensor->shape);
        hash = hash_text(hash_text(hash_text(hash, tensor->name), tensor->type_name), shape);
        size_t size = tensor->fp8.format ? 0 : stored_bytes(tensor); // that release could not read fp8
        if (i % ceil_div(index->count, SAMPLED_TENSORS) == 0 || (has_base && !tensor->is_inherited))
            hash = XXH3_64bits_withSeed(tensor->data, size < SAMPLED_BYTES ? size : SAMPLED_BYTES, hash);
    }
    return must_format("%0*" PRIx64, SAMPLED_DIGITS, hash);
}

bool fingerprint_is_sampled(const char *fingerprint) {
    return strlen(fingerprint) == SAMPLED_DIGITS;
}
