// The database is copied first, and then the files that the copy names. A file that is missing by then is either lost,
// or belongs to a job that has been removed since. Such a job is taken out of the copy, which is therefore the last
// thing in the archive.
#include "daemon/store/backup/backup.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/store/backup/tarball.h"
#include "daemon/store/files/spool.h"
#include "daemon/store/schema.h"
#include "daemon/store/store.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/util/text.h"
#include "proto/util/units.h"
#include "proto/wire/wire.h"

enum { BUSY_MS = 10000, COMMIT_SECONDS = 2 };

typedef struct {
    Store store; // the real folder, with the copy as its database
    sqlite3 *live;
    char *live_path, *copy_path;
    Tarball tarball;
    int64_t jobs, bad_files;
} Backup;

static volatile sig_atomic_t stop_signal;

static void on_signal(int number) {
    stop_signal = number;
}

static bool catch_signals(Error *error) {
    struct sigaction action = {.sa_handler = on_signal};
    return (sigaction(SIGINT, &action, NULL) == 0 && sigaction(SIGTERM, &action, NULL) == 0 &&
            sigaction(SIGHUP, &action, NULL) == 0 && signal(SIGPIPE, SIG_IGN) != SIG_ERR &&
            signal(SIGXFSZ, SIG_IGN) != SIG_ERR) ||
           fault(error, "cannot set up signals: %s", strerror(errno));
}

static bool explain_damage(const Backup *backup, Error *error) {
    return fault(error, "%s is damaged or empty, so nothing was saved; keep your earlier backups", backup->live_path);
}

// The copy is one step, and so one read transaction, which blocks no writer. With several steps SQLite would start
// again after each of the daemon's commits.
static bool copy_database(Backup *backup, Error *error) {
    if (sqlite3_open_v2(backup->live_path, &backup->live, SQLITE_OPEN_READONLY, NULL) != SQLITE_OK ||
        sqlite3_busy_timeout(backup->live, BUSY_MS) != SQLITE_OK)
        return fault(error, "cannot read %s: %s", backup->live_path, sqlite3_errmsg(backup->live));
    sqlite3 *copy;
    int status = sqlite3_open_v2(backup->copy_path, &copy, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE, NULL);
    if (status == SQLITE_OK) status = sqlite3_exec(copy, "PRAGMA synchronous = OFF", NULL, NULL, NULL);
    sqlite3_backup *copying = status == SQLITE_OK ? sqlite3_backup_init(copy, "main", backup->live, "main") : NULL;
    status = copying ? sqlite3_backup_step(copying, -1) : sqlite3_errcode(copy);
    if (status == SQLITE_NOTADB || status == SQLITE_CORRUPT) explain_damage(backup, error);
    if (sqlite3_backup_finish(copying) != SQLITE_OK || status != SQLITE_DONE)
        fault(error, "cannot copy %s to %s: %s", backup->live_path, backup->copy_path, sqlite3_errstr(status));
    if (sqlite3_close(copy) != SQLITE_OK) fault(error, "cannot close %s", backup->copy_path);
    return error->kind == ERROR_NONE;
}

static int64_t current_version(void) {
    Database *db = db_open(":memory:");
    int64_t version = schema_upgrade(db, "", &(Error){0}) ? db_int(db, "PRAGMA user_version", NULL) : 0;
    db_close(&db);
    return version;
}

// The copy is not migrated, so that the release which wrote the store can read its backup.
static bool open_copy(Backup *backup, Error *error) {
    Database *db = backup->store.db = db_open(backup->copy_path);
    db_script(db, "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY; PRAGMA secure_delete = ON");
    bool is_whole = db_int(db, "SELECT quick_check = 'ok' FROM pragma_quick_check", NULL);
    int64_t version = db_int(db, "PRAGMA user_version", NULL);
    if (!db_finish(db, &(Error){0}) || !is_whole || version == 0) return explain_damage(backup, error);
    return (version <= current_version() ||
            fault(error, "%s is from a later release than this one; back it up with that", backup->live_path));
}

// Whether the query still finds a row in the live store, as opposed to the copy.
static bool is_live(Backup *backup, const char *sql, const char *argument) {
    sqlite3_stmt *statement;
    int status = sqlite3_prepare_v2(backup->live, sql, -1, &statement, NULL);
    if (status == SQLITE_OK) status = sqlite3_bind_text(statement, 1, argument, -1, SQLITE_STATIC);
    if (status == SQLITE_OK) status = sqlite3_step(statement);
    if (status != SQLITE_ROW && status != SQLITE_DONE)
        fault(db_error(backup->store.db), "cannot read %s: %s", backup->live_path, sqlite3_errstr(status));
    sqlite3_finalize(statement);
    return status != SQLITE_DONE;
}

static void drop_jobs(Database *db, int64_t submission, int64_t first, int64_t last) {
    db_run(db, "DELETE FROM jobs WHERE id BETWEEN ? AND ?", ARGS(INT(first), INT(last)));
    if (db_int(db, "SELECT sum(jobs) FROM tallies WHERE submission = ?", ARGS(INT(submission))) > 0) return;
    db_run(db, "DELETE FROM tallies WHERE submission = ?", ARGS(INT(submission)));
    db_run(db, "DELETE FROM submissions WHERE id = ?", ARGS(INT(submission)));
}

// If the job has been removed since the copy was made, removes it from the copy too and returns true.
static bool drop_if_removed(Backup *backup, const cJSON *job) {
    int64_t id = json_whole(job, "id");
    OWNED_TEXT char *digits = must_format("%" PRId64, id);
    if (is_live(backup, "SELECT 1 FROM jobs WHERE id = ?", digits)) return false;
    drop_jobs(backup->store.db, json_whole(job, "submission"), id, id);
    return true;
}

// An open file stays readable even if its job is removed.
typedef struct {
    char *path;
    int descriptor, cause; // -1 and an errno value, if it could not be opened
    size_t size;
} File;

// Takes the path. Root may be reading another user's folder, so no link is followed.
static File open_file(char *path) {
    File file = {path, open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC), 0, 0};
    struct stat status;
    if (file.descriptor < 0 || fstat(file.descriptor, &status) != 0)
        file.cause = errno;
    else
        file.size = (size_t)status.st_size;
    return file;
}

static void close_file(File *file) {
    if (file->descriptor >= 0) close(file->descriptor);
    free(file->path);
}

// Returns an empty digest unless all of it was read.
static Digest add_file(Backup *backup, const File *file, size_t size) {
    const char *name = file->path + strlen(backup->store.folder) + 1;
    Digest digest = {0};
    if (file->cause == 0)
        tarball_add_file(&backup->tarball, name, file->descriptor, size, &digest, db_error(backup->store.db));
    return digest;
}

// A damaged file is saved as it is, since it may be all that is left.
static void add_and_verify(Backup *backup, const File *file, const char *sha256) {
    if (db_failed(backup->store.db) || strcmp(add_file(backup, file, file->size).hex, sha256) == 0 ||
        db_failed(backup->store.db))
        return;
    backup->bad_files++;
    if (file->cause != 0)
        log_line("%s is lost: %s", file->path, strerror(file->cause));
    else
        log_line("%s is damaged: its SHA-256 is not the one that the store recorded", file->path);
}

// If the input has been released since the copy was made, removes the submissions that used it from the copy and
// returns true.
static bool drop_removed_users(Backup *backup, const char *digest) {
    Database *db = backup->store.db;
    if (is_live(backup, "SELECT 1 FROM inputs WHERE file = ?", digest)) return false;
    for (;;) {
        OWNED_JSON cJSON *user = db_row(
            db, "SELECT id, first_job, last_job FROM inputs JOIN submissions ON id = submission WHERE file = ? LIMIT 1",
            ARGS(TEXT(digest)));
        if (!user) return true;
        int64_t id = json_whole(user, "id");
        drop_jobs(db, id, json_whole(user, "first_job"), json_whole(user, "last_job"));
        db_run(db, "DELETE FROM inputs WHERE submission = ?",
               ARGS(INT(id))); // so that the loop ends, whatever the tallies say
    }
}

// Returns false if the file is missing though still in use, and is to be tried again before that is reported.
static bool add_input(Backup *backup, const cJSON *input, bool is_last_try) {
    const char *digest = json_text(input, "file", "");
    File file = open_file(store_input_path(&backup->store, digest));
    bool is_wanted = file.cause == 0 || !drop_removed_users(backup, digest);
    bool is_deferred = is_wanted && file.cause != 0 && !is_last_try;
    if (is_wanted && !is_deferred) add_and_verify(backup, &file, digest);
    close_file(&file);
    return !is_deferred;
}

// Returns false as add_input does. All the files are opened before any is added, so that a job is in the archive whole
// or not at all.
static bool add_results(Backup *backup, const cJSON *job, bool is_last_try) {
    const cJSON *results = json_get(job, "results");
    int count = cJSON_GetArraySize(results);
    File *files = must_alloc(sizeof *files * ((size_t)count + 1));
    bool are_there = true;
    for (int i = 0; i < count; i++) {
        const char *kind = json_text(cJSON_GetArrayItem(results, i), "kind", "");
        files[i] = open_file(store_result_path(&backup->store, json_whole(job, "id"), i, kind));
        if (files[i].cause != 0) are_there = false;
    }
    bool is_wanted = are_there || !drop_if_removed(backup, job);
    bool is_deferred = is_wanted && !are_there && !is_last_try;
    for (int i = 0; i < count; i++) {
        if (is_wanted && !is_deferred)
            add_and_verify(backup, &files[i], json_text(cJSON_GetArrayItem(results, i), "sha256", ""));
        close_file(&files[i]);
    }
    free(files);
    return !is_deferred;
}

static size_t checkpointed_size(Database *db, int64_t job, SpoolNumber number) {
    sqlite3_stmt *row = db_first(db, "SELECT header FROM checkpoints WHERE job = ?", ARGS(INT(job)));
    if (!row) return 0;
    const void *header = sqlite3_column_blob(row, 0);
    OWNED_MESSAGE Message *checkpoint = wire_decode(header, (size_t)sqlite3_column_bytes(row, 0), &(Error){0});
    sqlite3_reset(row);
    return checkpoint ? (size_t)json_whole(checkpoint->header, SPOOL_KINDS[number].size_member) : 0;
}

// The file keeps growing, but the part that the checkpoint covers stays, unless the job starts afresh. In that case the
// copy's checkpoint is deleted too.
static void add_unfinished_spool(Backup *backup, const cJSON *job, SpoolNumber number) {
    Database *db = backup->store.db;
    int64_t id = json_whole(job, "id");
    size_t size = checkpointed_size(db, id, number);
    if (size == 0) return;
    File file = open_file(store_result_path(&backup->store, id, number, SPOOL_KINDS[number].kind));
    if ((file.size < size || !*add_file(backup, &file, size).hex) && !drop_if_removed(backup, job))
        db_run(db, "DELETE FROM checkpoints WHERE job = ?", ARGS(INT(id)));
    close_file(&file);
}

static void add_inputs(Backup *backup, cJSON *deferred) {
    for (OWNED_JSON cJSON *last = NULL;;) {
        cJSON *input = db_row(backup->store.db, "SELECT file FROM inputs WHERE file > ? ORDER BY file LIMIT 1",
                              ARGS(TEXT(json_text(last, "file", ""))));
        if (!input) return;
        cJSON_Delete(last);
        last = input;
        if (is_digest(json_text(input, "file", "")) && !add_input(backup, input, false))
            cJSON_AddItemToArray(deferred, cJSON_Duplicate(input, true));
    }
}

static void add_jobs_files(Backup *backup, cJSON *deferred) {
    for (int64_t id = 0;;) {
        OWNED_JSON cJSON *job = db_row(backup->store.db,
                                       "SELECT id, submission, results FROM jobs WHERE id > ? AND (results IS NOT NULL"
                                       " OR EXISTS (SELECT 1 FROM checkpoints WHERE job = id)) ORDER BY id LIMIT 1",
                                       ARGS(INT(id)));
        if (!job) return;
        id = json_whole(job, "id");
        if (!json_get(job, "results"))
            for (int i = 0; i < SPOOL_COUNT; i++) add_unfinished_spool(backup, job, i);
        else if (!add_results(backup, job, false))
            cJSON_AddItemToArray(deferred, json_move(&job));
    }
}

// The inputs of dropped submissions become uploads that no job has claimed, which expire.
static void unclaim_unused_uploads(Database *db) {
    if (db_int(db, "SELECT 1 FROM sqlite_master WHERE name = 'uploads'", NULL))
        db_run(db, "UPDATE uploads SET unclaimed = 1 WHERE unclaimed = 0 AND file NOT IN (SELECT file FROM inputs)",
               NULL);
}

// The daemon deletes a job's files just before it commits the removal, so a file that seems lost is tried again after a
// pause.
static bool add_files(Backup *backup, Error *error) {
    if (!tarball_add_folder(&backup->tarball, "inputs", error) ||
        !tarball_add_folder(&backup->tarball, "results", error))
        return false;
    OWNED_JSON cJSON *inputs = cJSON_CreateArray(), *jobs = cJSON_CreateArray();
    add_inputs(backup, inputs);
    add_jobs_files(backup, jobs);
    if (inputs->child || jobs->child) sleep(COMMIT_SECONDS);
    const cJSON *row;
    cJSON_ArrayForEach (row, inputs) add_input(backup, row, true);
    cJSON_ArrayForEach (row, jobs) add_results(backup, row, true);
    unclaim_unused_uploads(backup->store.db);
    backup->jobs = db_int(backup->store.db, "SELECT sum(jobs) FROM tallies WHERE submission = 0", NULL);
    return db_finish(backup->store.db, error);
}

// The empty log replaces any that an earlier store has left in the folder, which SQLite would replay into this one.
static bool add_copy(Backup *backup, Error *error) {
    db_close(&backup->store.db);
    File file = open_file(must_copy(backup->copy_path));
    Digest digest = {0};
    if (tarball_add_file(&backup->tarball, "jobs.sqlite-wal", -1, 0, &(Digest){0}, error) && file.cause == 0)
        tarball_add_file(&backup->tarball, "jobs.sqlite", file.descriptor, file.size, &digest, error);
    close_file(&file);
    return *digest.hex ? error->kind == ERROR_NONE : fault(error, "cannot read %s", backup->copy_path);
}

static bool write_archive(const void *context, int descriptor, Error *error) {
    Backup *backup = (Backup *)context;
    if (tarball_open(&backup->tarball, descriptor, error) && add_files(backup, error)) add_copy(backup, error);
    return tarball_close(&backup->tarball, error);
}

static bool check_store(const Backup *backup, struct stat *owner, Error *error) {
    if (stat(backup->live_path, owner) == 0 && access(backup->live_path, R_OK) == 0) return true;
    if (errno == ENOENT)
        return refuse(error, "there is no job store in %s; give the daemon's --state", backup->store.folder);
    return refuse(error, "cannot read %s: %s; only root or the daemon's own user can back it up, so try it with sudo",
                  backup->live_path, strerror(errno));
}

static bool check_outside(const char *path, const char *state_folder, Error *error) {
    OWNED_TEXT char *folder = folder_of(path), *state = realpath(state_folder, NULL);
    OWNED_TEXT char *target = realpath(file_exists(path) ? path : folder, NULL);
    size_t length = state ? strlen(state) : 0;
    return !state || !target || !text_starts_with(target, state) || (target[length] != '/' && target[length] != '\0') ||
           refuse(error, "%s is in the state folder, and would be lost with it; save the backup elsewhere", path);
}

// Makes a folder for the database's copy beside the archive, whose disk must have that much room anyway. The caller
// frees the path.
static char *make_scratch_folder(const char *path, bool is_stream, Error *error) {
    OWNED_TEXT char *parent = is_stream ? must_copy(temporary_folder()) : folder_of(path);
    OWNED_TEXT char *scratch = must_format("%s/.latent-XXXXXX", parent);
    if (mkdtemp(scratch)) return must_copy(scratch);
    refuse(error, "cannot write in %s: %s", parent, strerror(errno));
    return NULL;
}

static bool save(Backup *backup, const char *path, Error *error) {
    struct stat status;
    bool is_output = strcmp(path, "-") == 0, is_device = stat(path, &status) == 0 && !S_ISREG(status.st_mode);
    if (is_output && isatty(STDOUT_FILENO))
        return refuse(error, "a backup is not for a terminal; name a file, or pipe it");
    if (!is_output && !(save_check(path, error) && check_outside(path, backup->store.folder, error))) return false;
    OWNED_TEXT char *scratch = make_scratch_folder(path, is_output || is_device, error);
    if (!scratch) return false;
    backup->copy_path = path_from(scratch, "jobs.sqlite");
    if (copy_database(backup, error) && open_copy(backup, error)) {
        if (is_output)
            write_archive(backup, STDOUT_FILENO, error);
        else
            save_with(path, write_archive, backup, error);
    }
    db_close(&backup->store.db);
    return folder_remove(scratch, error) && error->kind == ERROR_NONE;
}

bool backup_save(const char *state_folder, const char *path, Error *error) {
    if (!*path) return refuse(error, "a backup needs a file name, or - for standard output");
    umask(S_IRWXG | S_IRWXO); // it holds every prompt, and the coordinator's secret key
    struct stat owner;
    const char *name = strcmp(path, "-") == 0 ? "standard output" : path;
    Backup backup = {.store.folder = must_copy(state_folder),
                     .live_path = must_format("%s/jobs.sqlite", state_folder),
                     .tarball = {name, &owner, .stop_signal = &stop_signal}};
    if (catch_signals(error) && check_store(&backup, &owner, error) && save(&backup, path, error))
        log_event("saved %" PRId64 " job%s from %s to %s", backup.jobs, plural((double)backup.jobs), state_folder,
                  name);
    if (backup.bad_files > 0)
        fault(error, "%s has all but the %" PRId64 " lost or damaged file%s above; `latent retry` makes a result again",
              name, backup.bad_files, plural((double)backup.bad_files));
    if (sqlite3_close(backup.live) != SQLITE_OK) fault(error, "cannot close %s", backup.live_path);
    free(backup.store.folder);
    free(backup.live_path);
    free(backup.copy_path);
    return error->kind == ERROR_NONE;
}
