#include "daemon/node/download.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "proto/util/digest.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/units.h"

enum { PIECE_BYTES = 1 << 20, WINDOW_BYTES = 8 * PIECE_BYTES, SYNC_BYTES = 64 * PIECE_BYTES };

struct Download {
    const CacheUsage *cache;
    const char *offer, *folder;
    const cJSON *files, *file; // the manifest's files, and the current one, which is NULL after the last
    const cJSON *own_files;
    char *part, *path;               // the unfinished folder, and where the current file is being written
    int lock, file_lock, descriptor; // descriptors, or -1
    bool is_locked, has_reused;
    int64_t written, asked; // bytes of the current file
    int64_t total, done;    // bytes of all the files, and of those before the current one
};

Download *download_new(const CacheUsage *cache, const char *offer, const cJSON *files, const cJSON *own_files,
                       const char *folder) {
    Download *download = must_alloc(sizeof *download);
    *download = (Download){
        cache,      offer,           folder,          files, files->child, own_files, must_format("%s.part", folder),
        .lock = -1, .file_lock = -1, .descriptor = -1};
    const cJSON *file;
    cJSON_ArrayForEach (file, files) download->total += json_whole(file, "size");
    return download;
}

void download_free(Download **download) {
    if (!*download) return;
    if ((*download)->descriptor >= 0) close((*download)->descriptor);
    if ((*download)->file_lock >= 0) close((*download)->file_lock);
    if ((*download)->lock >= 0) close((*download)->lock);
    free((*download)->part);
    free((*download)->path);
    free(*download);
    *download = NULL;
}

bool download_has_reused(const Download *download) {
    return download->has_reused;
}

double download_progress(const Download *download) {
    return download->total > 0 ? (double)(download->done + download->written) / (double)download->total : 0;
}

static bool cannot_write(const char *path, Error *error) {
    return fault(error, "cannot write %s: %s", path, strerror(errno));
}

// Where a file is written until it, or its folder, is complete. The caller frees the result.
static char *unfinished_path(const Download *download, const cJSON *file) {
    OWNED_TEXT char *shared = cache_file_path(download->cache, file);
    return shared ? must_format("%s.part", shared) : path_from(download->part, file->string);
}

// The path of a whole copy that this machine has already, or NULL. The caller frees it.
static char *find_copy(const Download *download, const cJSON *file) {
    OWNED_TEXT char *shared = cache_file_path(download->cache, file);
    const char *copy =
        shared && file_exists(shared) ? shared : json_text(download->own_files, json_text(file, "content", ""), NULL);
    return copy ? must_copy(copy) : NULL;
}

static bool check_room(const Download *download, Error *error) {
    double needed = (double)download->total;
    const cJSON *file;
    cJSON_ArrayForEach (file, download->files) {
        OWNED_TEXT char *copy = find_copy(download, file), *path = unfinished_path(download, file);
        struct stat status;
        if (stat(copy ? copy : path, &status) == 0) needed -= (double)status.st_size;
    }
    struct statvfs disk;
    if (statvfs(download->part, &disk) != 0) return cannot_write(download->part, error);
    double room = (double)disk.f_bavail * (double)disk.f_frsize;
    OWNED_TEXT char *cache = folder_of(download->part), *needed_text = size_text(needed), *room_text = size_text(room);
    return needed <= room || fault(error, "it takes %s, and %s has %s free; make room there, or give another --state",
                                   needed_text, cache, room_text);
}

// Returns false, with no error, while another holds the lock.
static bool take_lock(const Download *download, const char *digest, int *lock, Error *error) {
    OWNED_TEXT char *path = must_format("%s/%s.lock", download->cache->folder, digest);
    if (*lock < 0 && folder_make(download->cache->folder, 0700, error))
        *lock = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    return (*lock >= 0 && flock(*lock, LOCK_EX | LOCK_NB) == 0) || (errno != EWOULDBLOCK && cannot_write(path, error));
}

static void next_file(Download *download) {
    if (download->file_lock >= 0) close(download->file_lock);
    download->file_lock = -1;
    download->done += json_whole(download->file, "size");
    download->written = 0;
    download->file = download->file->next;
}

// A link into the cache is relative, since nodes that share it may have it at different paths.
static bool link_file(const Download *download, const char *copy, Error *error) {
    const char *name = download->file->string;
    OWNED_TEXT char *link = path_from(download->part, name), *folder = folder_of(link), *home = folder_of(copy);
    OWNED_TEXT char *target =
        strcmp(home, download->cache->folder) == 0 ? path_from("..", basename(copy)) : must_copy(copy);
    for (const char *slash = strchr(name, '/'); slash && *target != '/'; slash = strchr(slash + 1, '/')) {
        OWNED_TEXT char *shorter = target;
        target = path_from("..", shorter);
    }
    return folder_make(folder, 0700, error) && link_make(link, target, error);
}

// A file is synced at each multiple of SYNC_BYTES before it grows further, so the bytes below the last multiple survive
// a crash.
static bool open_file(Download *download, Error *error) {
    free(download->path);
    download->path = unfinished_path(download, download->file);
    OWNED_TEXT char *folder = folder_of(download->path);
    if (!folder_make(folder, 0700, error)) return false;
    struct stat status;
    download->descriptor = open(download->path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    if (download->descriptor < 0 || fstat(download->descriptor, &status) != 0)
        return cannot_write(download->path, error);
    download->written = download->asked = status.st_size > 0 ? (status.st_size - 1) / SYNC_BYTES * SYNC_BYTES : 0;
    const char *text = json_text(download->file, "text", "");
    return (ftruncate(download->descriptor, download->written) == 0 || cannot_write(download->path, error)) &&
           descriptor_write(download->descriptor, text, strlen(text), download->path, error);
}

static bool close_file(Download *download, Error *error) {
    bool is_synced = fsync(download->descriptor) == 0;
    bool is_closed = close(download->descriptor) == 0;
    download->descriptor = -1;
    OWNED_TEXT char *folder = folder_of(download->path), *shared = cache_file_path(download->cache, download->file);
    if (!is_synced || !is_closed || (shared && rename(download->path, shared) != 0))
        return cannot_write(download->path, error);
    return folder_sync(folder, error) && (!shared || link_file(download, shared, error));
}

static int64_t piece_size(const Download *download, int64_t offset) {
    int64_t rest = json_whole(download->file, "size") - offset;
    return rest < PIECE_BYTES ? rest : PIECE_BYTES;
}

static void ask_for_more(Download *download) {
    for (int64_t size;
         download->asked < download->written + WINDOW_BYTES && (size = piece_size(download, download->asked)) > 0;
         download->asked += size) {
        OWNED_MESSAGE Message *request = message_new(MESSAGE_FETCH);
        message_set_text(request, "offer", download->offer);
        message_set_text(request, "file", download->file->string);
        json_set_copy(request->header, "stamp", json_get(download->file, "stamp"));
        message_set_number(request, "offset", (double)download->asked);
        message_set_number(request, "size", (double)size);
        uplink_send(download->cache->uplink, request);
    }
}

// A piece that is not the next one was requested by an earlier download, and is ignored.
static bool take_piece(Download *download, const Message *piece, Error *error) {
    if (download->descriptor < 0 || !json_text_is(piece->header, "file", download->file->string) ||
        json_whole(piece->header, "offset") != download->written)
        return true;
    if (error_from_json(piece->header, error)) return false;
    const Blob *data = message_blob(piece, "data");
    if (!data || (int64_t)data->size != piece_size(download, download->written))
        return fault(error, "the coordinator sent a piece of the wrong size");
    download->written += (int64_t)data->size;
    return descriptor_write(download->descriptor, data->data, data->size, download->path, error) &&
           (download->written % SYNC_BYTES != 0 || fdatasync(download->descriptor) == 0 ||
            cannot_write(download->path, error));
}

// Returns true once the current file is in the folder.
static bool advance_file(Download *download, Error *error) {
    if (download->descriptor < 0) {
        const char *content = json_text(download->file, "content", "");
        if (is_digest(content) && !take_lock(download, content, &download->file_lock, error)) return false;
        OWNED_TEXT char *copy = find_copy(download, download->file);
        download->has_reused |= copy != NULL;
        if (copy) return link_file(download, copy, error);
        if (!open_file(download, error)) return false;
    }
    ask_for_more(download);
    return download->written >= json_whole(download->file, "size") && close_file(download, error);
}

bool download_advance(Download *download, const Message *piece, Error *error) {
    if (!download->is_locked) {
        download->is_locked = take_lock(download, basename(download->folder), &download->lock, error);
        if (!download->is_locked) return false;
        if (folder_exists(download->folder)) return true;
        if (!folder_make(download->part, 0700, error) || !check_room(download, error)) return false;
    }
    if (piece && !take_piece(download, piece, error)) return false;
    for (; download->file; next_file(download))
        if (!advance_file(download, error)) return false;
    return rename(download->part, download->folder) == 0 || cannot_write(download->folder, error);
}
