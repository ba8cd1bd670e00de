#include "daemon/store/files/uploads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/store/files/deletions.h"
#include "proto/job/job.h"
#include "proto/util/file.h"
#include "proto/util/save.h"

enum { FILES_PER_COMMIT = 100, UPLOAD_SECONDS = 3600, PIECE_BYTES = 1 << 20 };

typedef struct {
    int64_t owner;
    const Upload *files;
    int count;
} RecordArgs;

static void record(Database *db, void *context) {
    const RecordArgs *args = context;
    for (const Upload *file = args->files; file < args->files + args->count; file++)
        db_run(db,
               "INSERT INTO uploads VALUES (?, ?, ?, 1, ?)"
               " ON CONFLICT DO UPDATE SET unclaimed = unclaimed + 1, uploaded_at = ?4",
               ARGS(TEXT(file->digest.hex), INT(args->owner), INT(file->size), REAL(wall_seconds())));
}

bool uploads_record(Store *store, int64_t owner, const Upload *files, int count, Error *error) {
    return store_change(store, STORE_GROWS, record, &(RecordArgs){owner, files, count}, error) &&
           store_prepare_for_file(store, error);
}

static bool is_present(const char *path, const Upload *file) {
    size_t size;
    OWNED_TEXT char *present = file_read(path, file->size, &size, &(Error){0});
    return present && size == file->size && memcmp(present, file->bytes, size) == 0;
}

bool uploads_write(const Store *store, const Upload *files, int count, Error *error) {
    OWNED_TEXT char *folder = store_input_path(store, "");
    SavedFile *missing = must_alloc(sizeof *missing * ((size_t)count + 1));
    int missing_count = 0;
    for (const Upload *file = files; file < files + count; file++) {
        OWNED_TEXT char *path = store_input_path(store, file->digest.hex);
        if (!is_present(path, file))
            missing[missing_count++] = (SavedFile){file->digest.hex, {(void *)file->bytes, file->size}};
    }
    bool is_saved = missing_count == 0 ||
                    (group_commit_wait(&store->commits, error) && save_files(folder, missing, missing_count, error));
    free(missing);
    return is_saved;
}

bool uploads_add(Store *store, int64_t owner, const void *bytes, size_t size, Digest *digest, Error *error) {
    Upload file = {bytes, size, digest_of(bytes, size)};
    *digest = file.digest;
    return uploads_record(store, owner, &file, 1, error) && uploads_write(store, &file, 1, error);
}

typedef struct UploadRead {
    char *path;
    Digest digest;
    char *bytes; // the blob's
    size_t size, offset;
    Digester digester;
} UploadRead;

static bool fail_unreadable(const char *path, int cause, Error *error) {
    return fault(error, "an input of the job is lost (cannot read %s: %s); submit the job again", path,
                 strerror(cause));
}

static bool fail_changed(Error *error) {
    return fault(error, "an input of the job is lost (its file has changed); submit the job again");
}

bool upload_reader_add(UploadReader *reader, const Store *store, const char *digest, Message *message,
                       const char *blob_name, Error *error) {
    OWNED_TEXT char *path = store_input_path(store, digest);
    struct stat status;
    if (stat(path, &status) != 0) return fail_unreadable(path, errno, error);
    if (status.st_size > MAX_INPUT_BYTES) return fail_changed(error);
    char *bytes = message_add_blob(message, blob_name, DTYPE_U8, SHAPE((int)status.st_size), error);
    if (!bytes) return false;
    reader->files = must_resize(reader->files, (size_t)reader->count + 1, sizeof *reader->files);
    UploadRead *file = &reader->files[reader->count++];
    *file = (UploadRead){must_copy(path), .bytes = bytes, .size = (size_t)status.st_size, .digester = digester_new()};
    snprintf(file->digest.hex, sizeof file->digest.hex, "%s", digest);
    return true;
}

// The file is opened for each piece, so that the jobs that wait for their slice hold no descriptors.
static bool read_piece(UploadRead *file, Error *error) {
    size_t left = file->size - file->offset, size = left < PIECE_BYTES ? left : PIECE_BYTES;
    int descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return fail_unreadable(file->path, errno, error);
    ssize_t count = pread(descriptor, file->bytes + file->offset, size, (off_t)file->offset);
    int cause = errno;
    close(descriptor);
    if (count < 0) return cause == EINTR || fail_unreadable(file->path, cause, error);
    if (count == 0 && size > 0) return fail_changed(error);
    digester_add(&file->digester, file->bytes + file->offset, (size_t)count);
    file->offset += (size_t)count;
    return true;
}

bool upload_reader_step(UploadReader *reader, Error *error) {
    UploadRead *file = &reader->files[reader->done];
    if (!read_piece(file, error)) return false;
    if (file->offset < file->size) return true;
    if (strcmp(digester_result(file->digester).hex, file->digest.hex) != 0) return fail_changed(error);
    reader->done++;
    return true;
}

void upload_reader_clear(UploadReader *reader) {
    for (int i = 0; i < reader->count; i++) free(reader->files[i].path);
    free(reader->files);
    *reader = (UploadReader){0};
}

static bool refuse_absent(const cJSON *file, Error *error) {
    return refuse(error, "the file for %.60s was not uploaded, or over an hour ago; upload it again", file->string);
}

static bool is_held_by(Database *db, int64_t owner, const char *digest) {
    return db_int(db,
                  "SELECT EXISTS (SELECT 1 FROM uploads WHERE file = ?1 AND owner = ?2 AND unclaimed > 0) OR EXISTS"
                  " (SELECT 1 FROM inputs JOIN submissions ON id = submission WHERE file = ?1 AND owner = ?2)",
                  ARGS(TEXT(digest), INT(owner)));
}

bool uploads_check_owner(const Store *store, int64_t owner, const cJSON *files, Error *error) {
    if (owner == 0 || !cJSON_IsObject(files)) return true;
    const cJSON *file;
    cJSON_ArrayForEach (file, files)
        if (is_digest(cJSON_GetStringValue(file)) && !is_held_by(store->db, owner, file->valuestring)) break;
    return db_finish(store->db, error) && (!file || refuse_absent(file, error));
}

void uploads_claim(const Store *store, int64_t submission, int64_t owner, const cJSON *files) {
    const cJSON *file;
    cJSON_ArrayForEach (file, files) {
        OWNED_TEXT char *path = store_input_path(store, file->valuestring);
        struct stat status;
        if (stat(path, &status) != 0) {
            refuse_absent(file, db_error(store->db));
            return;
        }
        db_run(store->db, "INSERT OR IGNORE INTO inputs VALUES (?, ?, ?)",
               ARGS(INT(submission), TEXT(file->valuestring), INT(status.st_size)));
        db_run(store->db,
               "INSERT INTO uploads VALUES (?, ?, ?, 0, 0) ON CONFLICT DO UPDATE SET unclaimed = max(0, unclaimed - 1)",
               ARGS(TEXT(file->valuestring), INT(owner), INT(status.st_size)));
    }
}

// Takes the rows, adds their files that nothing uses to the deletions, and returns the number of rows.
static int delete_unused(const Store *store, cJSON *rows) {
    OWNED_JSON cJSON *files = rows;
    const cJSON *row;
    cJSON_ArrayForEach (row, files) {
        const char *digest = json_text(row, "file", "");
        if (db_run(store->db,
                   "DELETE FROM uploads WHERE file = ?1"
                   " AND NOT EXISTS (SELECT 1 FROM uploads WHERE file = ?1 AND unclaimed > 0)"
                   " AND NOT EXISTS (SELECT 1 FROM inputs WHERE file = ?1)",
                   ARGS(TEXT(digest))))
            deletions_add(store->db, "inputs", digest);
    }
    return cJSON_GetArraySize(files);
}

int uploads_release(const Store *store, int64_t submission) {
    return delete_unused(store, db_rows(store->db,
                                        "DELETE FROM inputs WHERE submission = ?1 AND file IN"
                                        " (SELECT file FROM inputs WHERE submission = ?1 LIMIT ?2) RETURNING file",
                                        ARGS(INT(submission), INT(FILES_PER_COMMIT))));
}

int uploads_expire(const Store *store) {
    return delete_unused(store, db_rows(store->db,
                                        "UPDATE uploads SET unclaimed = 0 WHERE (file, owner) IN"
                                        " (SELECT file, owner FROM uploads WHERE unclaimed > 0 AND uploaded_at < ?"
                                        " LIMIT ?) RETURNING file",
                                        ARGS(REAL(wall_seconds() - UPLOAD_SECONDS), INT(FILES_PER_COMMIT))));
}
