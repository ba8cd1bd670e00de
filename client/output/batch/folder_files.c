#include "client/output/batch/folder_files.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/output/batch/grid.h"
#include "client/output/batch/job_values.h"
#include "client/output/markdown_page.h"
#include "client/output/results.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

// Notes whether the file already has its digest. Without --force, another non-empty file at the path is an error.
static bool check_existing(const Collection *collection, const char *path, FolderFile *file, Error *error) {
    size_t size;
    Digest digest;
    bool is_read = digest_of_file(path, &digest, &size);
    if (is_read && strcmp(digest.hex, file->digest.hex) == 0) {
        file->outcome = FILE_WAS_THERE;
        return true;
    }
    if (file_exists(path) && !collection->options[OPTION_FORCE] && !(is_read && size == 0))
        return refuse(error, "%s is there already, with other contents; give another folder, or --force to replace it",
                      path);
    OWNED_TEXT char *folder = folder_of(path);
    return folder_make(folder, 0777, error);
}

bool folder_save_bytes(const Collection *collection, struct iovec bytes, const char *path, FolderFile *file,
                       Error *error) {
    *file = (FolderFile){FILE_SAVED, digest_of(bytes.iov_base, bytes.iov_len)};
    return check_existing(collection, path, file, error) &&
           (file->outcome == FILE_WAS_THERE || save_file(path, &bytes, 1, error));
}

// A file that another program encodes is made under a temporary name, since its hash is known only afterwards.
static char *prepare_temporary(const char *path, Error *error) {
    OWNED_TEXT char *folder = folder_of(path);
    if (!folder_make(folder, 0777, error)) return NULL;
    return must_format("%s/.latent-%d-%u%s", folder, getpid(), random_u32(), path_extension(path));
}

static bool move_into_place(const Collection *collection, const char *temporary, const char *path, FolderFile *file,
                            Error *error) {
    size_t size = 0;
    file->outcome = FILE_SAVED;
    if (!digest_of_file(temporary, &file->digest, &size))
        fault(error, "cannot read %s: %s", temporary, strerror(errno));
    if (!error->kind && check_existing(collection, path, file, error) && file->outcome == FILE_SAVED &&
        rename(temporary, path) != 0)
        fault(error, "cannot write %s: %s", path, strerror(errno));
    (void)unlink(temporary); // fails harmlessly if the file was renamed
    OWNED_TEXT char *folder = folder_of(path);
    return !error->kind && folder_sync(folder, error);
}

bool folder_save_tiled(Collection *collection, const cJSON *jobs, int columns, const char *path, FolderFile *file,
                       Error *error) {
    *file = (FolderFile){0};
    OWNED_TEXT char *temporary = prepare_temporary(path, error);
    if (!temporary || !grid_save_tiled(collection, jobs, columns, temporary, error)) return error->kind == ERROR_NONE;
    return move_into_place(collection, temporary, path, file, error);
}

static bool save_fetched(const Collection *collection, const Message *result, const char *path, FolderFile *file,
                         Error *error) {
    if (json_text_is(result->header, "kind", "sound")) {
        OWNED_TEXT char *temporary = prepare_temporary(path, error);
        return temporary && sound_save(collection->connection, result, temporary, error) &&
               move_into_place(collection, temporary, path, file, error);
    }
    bool is_page = json_text_is(result->header, "kind", "page");
    struct iovec bytes = {result->blobs->data, result->blobs->size};
    OWNED_TEXT char *converted = is_page ? page_markdown(result, path, error) : results_convert(path, &bytes, error);
    if (is_page && converted) bytes = (struct iovec){converted, strlen(converted)};
    return error->kind == ERROR_NONE && folder_save_bytes(collection, bytes, path, file, error);
}

bool folder_save_result(Collection *collection, const cJSON *job, int number, const char *path, FolderFile *file,
                        Error *error) {
    const cJSON *stored = job_result(job, number);
    *file = (FolderFile){0};
    // The hash of a converted picture, a page or a sound is known only once it has been fetched.
    if (!text_lists(" sound page ", json_text(stored, "kind", "")) && !results_need_converting(path)) {
        snprintf(file->digest.hex, sizeof file->digest.hex, "%s", json_text(stored, "sha256", ""));
        if (!check_existing(collection, path, file, error)) return false;
        if (file->outcome == FILE_WAS_THERE) return true;
    }
    OWNED_MESSAGE Message *result = collection_fetch(collection, job, number, error);
    return result ? save_fetched(collection, result, path, file, error) : error->kind == ERROR_NONE;
}
