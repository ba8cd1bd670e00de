#include "daemon/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/store/orphans.h"
#include "daemon/store/schema.h"
#include "proto/job/job.h"
#include "proto/util/file.h"

enum { RESERVE_BYTES = 1 << 20 };

static bool keep_reserve(Store *store, Error *error) {
    if (store->has_reserve) return true;
    OWNED_TEXT char *path = must_format("%s/reserve", store->folder);
    int descriptor = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    int status = descriptor < 0 ? errno : posix_fallocate(descriptor, 0, RESERVE_BYTES);
    if (descriptor >= 0) close(descriptor);
    store->has_reserve = status == 0;
    if (status == ENOSPC || status == EDQUOT || status == EFBIG)
        return fault(error, "the disk that holds %s is full; make room, for instance with `latent remove`",
                     store->folder);
    return status == 0 || fault(error, "cannot write %s: %s", path, strerror(status));
}

static void free_reserve(Store *store) {
    OWNED_TEXT char *path = must_format("%s/reserve", store->folder);
    store_unlink(path);
    store->has_reserve = false;
}

static bool make_folders(const Store *store, Error *error) {
    OWNED_TEXT char *inputs = must_format("%s/inputs", store->folder),
                    *results = must_format("%s/results", store->folder);
    if (folder_exists(inputs) && folder_exists(results)) return true;
    if (!folder_exists(store->folder))
        return fault(error, "the state folder %s has gone; put it back, or restart latentd", store->folder);
    return folder_make(inputs, 0700, error) && folder_make(results, 0700, error);
}

static bool try_opening(Store *store, const char *path, Error *error) {
    db_close(&store->db);
    store->db = db_open(path);
    return schema_upgrade(store->db, path, error);
}

static bool open_database(Store *store, const char *path, Error *error) {
    if (try_opening(store, path, &(Error){0})) return true;
    if (db_was_out_of_room(store->db)) free_reserve(store);
    return try_opening(store, path, error);
}

void store_start(Store *store, uv_loop_t *loop, StoreEvents events) {
    store->events = events;
    store->operations = (Operations){&store->commits, events.changed, .context = events.context};
    operations_init(&store->operations, loop);
    group_commit_start(&store->commits, loop, operations_on_synced, &store->operations);
}

static void reserve_ids(Database *db, void *last_job) {
    job_ids_reserve(db, *(int64_t *)last_job);
}

static bool skip_orphaned_ids(Store *store, Error *error) {
    int64_t last_job;
    if (!orphans_find_results(store->db, store->folder, &last_job, error)) return false;
    return last_job == 0 || store_change(store, STORE_MAY_USE_RESERVE, reserve_ids, &last_job, error);
}

bool store_open(Store *store, const char *folder, Error *error) {
    *store = (Store){.folder = must_copy(folder)};
    OWNED_TEXT char *path = must_format("%s/jobs.sqlite", folder);
    OWNED_TEXT char *log = must_format("%s-wal", path);
    store->log_holds_removed = file_exists(log); // only a crash leaves the log behind
    if (!make_folders(store, error) || !orphans_keep_log(path, error) || !open_database(store, path, error))
        return false;
    store_purge_log(store);
    return group_commit_open(&store->commits, path, error) && skip_orphaned_ids(store, error);
}

void store_close(Store *store) {
    group_commit_close(&store->commits);
    db_close(&store->db);
    free(store->folder);
    *store = (Store){0};
}

static bool try_change(Store *store, void (*change)(Database *db, void *context), void *context, Error *error) {
    db_begin(store->db);
    change(store->db, context);
    if (!db_commit(store->db, error)) return false;
    group_commit_note(&store->commits);
    return true;
}

bool store_change(Store *store, StoreChange kind, void (*change)(Database *db, void *context), void *context,
                  Error *error) {
    if (kind == STORE_GROWS && !keep_reserve(store, error)) return false;
    Error first = {0};
    if (try_change(store, change, context, &first)) return true;
    if (!db_was_out_of_room(store->db)) {
        error_forward(error, &first);
        return false;
    }
    if (kind == STORE_MAY_USE_RESERVE) free_reserve(store);
    db_empty_log(store->db); // the space that the log took may be enough
    return try_change(store, change, context, error);
}

bool store_change_durably(Store *store, StoreChange kind, void (*change)(Database *db, void *context), void *context,
                          Error *error) {
    return store_change(store, kind, change, context, error) && group_commit_wait(&store->commits, error);
}

bool store_prepare_for_file(Store *store, Error *error) {
    return make_folders(store, error) && keep_reserve(store, error);
}

void store_purge_log(Store *store) {
    if (store->log_holds_removed) store->log_holds_removed = !db_empty_log(store->db);
}

bool store_unlink(const char *path) {
    if (unlink(path) == 0) return true;
    if (errno != ENOENT) log_line("cannot remove %s: %s", path, strerror(errno));
    return false;
}

char *store_input_path(const Store *store, const char *digest) {
    return must_format("%s/inputs/%s", store->folder, digest);
}

char *store_result_path(const Store *store, int64_t job, int number, const char *kind) {
    return must_format("%s/results/%" PRId64 "-%d.%s", store->folder, job, number, result_extension(kind));
}

double wall_seconds(void) {
    struct timespec now;
    if (clock_gettime(CLOCK_REALTIME, &now) != 0) abort();
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}
