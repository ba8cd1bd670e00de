#include "client/hub/fetch.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <sodium.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/hub/ledger.h"
#include "client/terminal/download_view.h"
#include "proto/disk/tree.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/text.h"

typedef struct {
    Hub *hub;
    const Repository *repository;
    DownloadView view;
    const char *path, *etag; // of the file being fetched
    int64_t size;
} Fetch;

static int64_t size_of(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 ? status.st_size : -1;
}

static bool hash_descriptor(EVP_MD_CTX *hash, int descriptor, Error *error) {
    char bytes[1 << 16];
    ssize_t count;
    while ((count = read(descriptor, bytes, sizeof bytes)) > 0)
        if (hub_is_interrupted(error) || !EVP_DigestUpdate(hash, bytes, (size_t)count)) return false;
    return count == 0;
}

// An LFS file's etag is its SHA-256, and any other file's is its git blob hash.
static bool matches_etag(const Fetch *fetch, const char *path, Error *error) {
    if (size_of(path) != fetch->size) return false;
    bool is_git = strlen(fetch->etag) == 40;
    OWNED_TEXT char *git_header = must_format("blob %" PRId64, fetch->size);
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length;
    EVP_MD_CTX *hash = EVP_MD_CTX_new();
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    bool is_hashed = hash && descriptor >= 0 && EVP_DigestInit(hash, is_git ? EVP_sha1() : EVP_sha256()) &&
                     EVP_DigestUpdate(hash, git_header, is_git ? strlen(git_header) + 1 : 0) &&
                     hash_descriptor(hash, descriptor, error) && EVP_DigestFinal(hash, digest, &length);
    if (!is_hashed) fault(error, "cannot check %s: %s", path, strerror(errno));
    if (descriptor >= 0) close(descriptor);
    EVP_MD_CTX_free(hash);
    char hex[2 * EVP_MAX_MD_SIZE + 1];
    return is_hashed && strcmp(sodium_bin2hex(hex, sizeof hex, digest, length), fetch->etag) == 0;
}

static bool download_rest(Fetch *fetch, const char *incomplete, Error *error) {
    OWNED_TEXT char *url = repository_url(fetch->repository, fetch->hub, fetch->path);
    int descriptor = open(incomplete, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (descriptor < 0) return fault(error, "cannot write %s: %s", incomplete, strerror(errno));
    download_view_begin(&fetch->view, fetch->path, fetch->size, size_of(incomplete));
    fetch->hub->subject = fetch->repository->name;
    Download download = {descriptor, incomplete, fetch->size, download_view_update, &fetch->view};
    if (hub_download(fetch->hub, url, &download, error) && fsync(descriptor) != 0)
        fault(error, "cannot write %s: %s", incomplete, strerror(errno));
    if (close(descriptor) != 0) fault(error, "cannot write %s: %s", incomplete, strerror(errno));
    download_view_end(&fetch->view);
    return error->kind == ERROR_NONE;
}

static bool download_blob(Fetch *fetch, const char *blob, Error *error) {
    OWNED_TEXT char *incomplete = must_format("%s" INCOMPLETE_SUFFIX, blob);
    bool is_resumed = size_of(incomplete) > 0;
    if (!download_rest(fetch, incomplete, error)) return false;
    if (matches_etag(fetch, incomplete, error)) {
        OWNED_TEXT char *folder = folder_of(blob);
        if (rename(incomplete, blob) != 0) return fault(error, "cannot write %s: %s", blob, strerror(errno));
        return folder_sync(folder, error);
    }
    if (error->kind != ERROR_NONE) return false;
    if (unlink(incomplete) != 0) return fault(error, "cannot remove %s: %s", incomplete, strerror(errno));
    if (is_resumed) return download_blob(fetch, blob, error); // the earlier part may have been corrupt
    return fault(error,
                 "%s of %s does not match its hash, and was discarded; try again, and suspect a proxy or a mirror",
                 fetch->path, fetch->repository->name);
}

static bool take_lock(const Fetch *fetch, int lock, Error *error) {
    if (lock >= 0 && flock(lock, LOCK_EX | LOCK_NB) == 0) return true;
    bool is_held = lock >= 0 && errno == EWOULDBLOCK;
    if (is_held && !fetch->view.is_quiet) fprintf(stderr, "waiting for another download of %s\n", fetch->path);
    if (is_held && flock(lock, LOCK_EX) == 0) return true;
    return !hub_is_interrupted(error) &&
           fault(error, "cannot lock in %s: %s", fetch->repository->locks, strerror(errno));
}

// The link is relative, so that the cache can move.
static bool link_snapshot(const Fetch *fetch, Error *error) {
    OWNED_TEXT char *target = must_format("../../blobs/%s", fetch->etag);
    for (const char *slash = fetch->path; (slash = strchr(slash, '/')); slash++) {
        OWNED_TEXT char *nearer = target;
        target = must_format("../%s", nearer);
    }
    OWNED_TEXT char *path = repository_snapshot(fetch->repository, fetch->path);
    bool is_ours = ledger_may_claim(fetch->repository->cache, path);
    if (!link_make(path, target, error)) return false;
    if (is_ours) ledger_add_file(fetch->repository->cache, path);
    return true;
}

static char *blob_of(const Repository *repository, const char *etag) {
    return must_format("%s/blobs/%s", repository->cache, etag);
}

static Fetch fetch_of(Hub *hub, const Repository *repository, const RepositoryFile *file, bool is_quiet) {
    return (Fetch){hub, repository, {screen_open(stderr), .is_quiet = is_quiet}, file->path, file->etag, file->size};
}

// A damaged file of another tool's is repaired, and stays that tool's.
static bool download_to_cache(Fetch *fetch, const char *blob, Error *error) {
    const char *cache = fetch->repository->cache;
    OWNED_TEXT char *incomplete = must_format("%s" INCOMPLETE_SUFFIX, blob);
    bool is_ours = ledger_may_claim(cache, blob);
    if (is_ours && !file_exists(incomplete)) ledger_add_file(cache, incomplete);
    if (!download_blob(fetch, blob, error)) return false;
    if (is_ours) ledger_add_file(cache, blob);
    return true;
}

static bool fetch_file(Fetch *fetch, Error *error) {
    OWNED_TEXT char *blob = blob_of(fetch->repository, fetch->etag);
    OWNED_TEXT char *lock_path = must_format("%s/%s.lock", fetch->repository->locks, fetch->etag);
    int lock = open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    bool is_there = take_lock(fetch, lock, error) && matches_etag(fetch, blob, error);
    bool done =
        error->kind == ERROR_NONE && (is_there || download_to_cache(fetch, blob, error)) && link_snapshot(fetch, error);
    if (lock >= 0) close(lock);
    return done;
}

bool fetch_check_room(const Repository *repository, const StringList *paths, double *needed, Error *error) {
    for (int i = 0; i < paths->count; i++) {
        const RepositoryFile *file = repository_find(repository, paths->items[i]);
        if (!repository_check_file(repository, file, error)) return false;
        if (!file->etag) continue;
        OWNED_TEXT char *blob = blob_of(repository, file->etag),
                        *incomplete = must_format("%s" INCOMPLETE_SUFFIX, blob);
        int64_t received = file_exists(incomplete) ? size_of(incomplete) : 0;
        if (!file_exists(blob)) *needed += (double)(file->size - received);
    }
    double room;
    if (!disk_free_bytes(repository->cache, &room, error)) return false;
    OWNED_TEXT char *needed_text = size_text(*needed), *room_text = size_text(room),
                    *root = folder_of(repository->cache);
    return *needed <= room ||
           fault(error, "%s needs %s more, and %s has %s free; make room, or point %s elsewhere", repository->name,
                 needed_text, root, room_text, environment_setting("HF_HUB_CACHE") ? "HF_HUB_CACHE" : "HF_HOME");
}

static bool make_cache_folders(const Repository *repository, Error *error) {
    OWNED_TEXT char *blobs = path_from(repository->cache, "blobs");
    return folder_make(blobs, 0777, error) && folder_make(repository->locks, 0777, error);
}

bool fetch_files(Hub *hub, const Repository *repository, const StringList *paths, bool is_quiet, Error *error) {
    if (!repository->files[0].etag) return true; // offline, the files were listed from the cache
    if (!make_cache_folders(repository, error)) return false;
    for (int i = 0; i < paths->count; i++) {
        const RepositoryFile *file = repository_find(repository, paths->items[i]);
        Fetch fetch = fetch_of(hub, repository, file, is_quiet);
        if (!repository_check_file(repository, file, error) || !fetch_file(&fetch, error)) return false;
    }
    return true;
}

bool fetch_to_staging(Hub *hub, const Repository *repository, const RepositoryFile *file, const char *staged,
                      bool is_quiet, Error *error) {
    Fetch fetch = fetch_of(hub, repository, file, is_quiet);
    OWNED_TEXT char *blob = blob_of(repository, fetch.etag);
    if (matches_etag(&fetch, blob, error)) return link_make(staged, blob, error);
    return error->kind == ERROR_NONE && download_blob(&fetch, staged, error);
}

// No lock is needed: the blob is replaced atomically, and any other writer has the same bytes.
bool fetch_cache_staged(const Repository *repository, const RepositoryFile *file, const char *staged, Error *error) {
    Fetch fetch = fetch_of(NULL, repository, file, true);
    OWNED_TEXT char *blob = blob_of(repository, fetch.etag);
    if (matches_etag(&fetch, blob, error)) return true;
    size_t size;
    OWNED_TEXT char *bytes = error->kind ? NULL : file_read(staged, (size_t)fetch.size, &size, error);
    bool is_ours = ledger_may_claim(repository->cache, blob);
    if (!bytes || !make_cache_folders(repository, error) || !save_file(blob, &(struct iovec){bytes, size}, 1, error))
        return false;
    if (is_ours) ledger_add_file(repository->cache, blob);
    return true;
}
