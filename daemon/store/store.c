#include "daemon/store/store.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "daemon/store/schema.h"
#include "proto/file.h"
#include "proto/job.h"
#include "proto/save.h"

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

static void spend_reserve(Store *store) {
    OWNED_TEXT char *path = must_format("%s/reserve", store->folder);
    if (unlink(path) != 0 && errno != ENOENT) log_line("cannot remove %s: %s", path, strerror(errno));
    store->has_reserve = false;
}

static bool open_database(Store *store, Error *error) {
    OWNED_TEXT char *path = must_format("%s/jobs.sqlite", store->folder);
    db_close(&store->db);
    store->db = db_open(path);
    return schema_upgrade(store->db, path, error);
}

bool store_open(Store *store, const char *folder, Error *error) {
    *store = (Store){.folder = must_copy(folder)};
    OWNED_TEXT char *inputs = must_format("%s/inputs", folder);
    OWNED_TEXT char *results = must_format("%s/results", folder);
    if (!folder_make(inputs, 0700, error) || !folder_make(results, 0700, error)) return false;
    if (open_database(store, &(Error){0})) return true;
    if (db_was_out_of_room(store->db)) spend_reserve(store);
    return open_database(store, error);
}

void store_close(Store *store) {
    db_close(&store->db);
    free(store->folder);
    *store = (Store){0};
}

static bool try_change(Database *db, void (*change)(Database *db, void *context), void *context, Error *error) {
    db_begin(db);
    change(db, context);
    return db_commit(db, error);
}

bool store_change(Store *store, StoreChange kind, void (*change)(Database *db, void *context), void *context,
                  Error *error) {
    if (kind == STORE_ADDS && !keep_reserve(store, error)) return false;
    Error first = {0};
    if (try_change(store->db, change, context, &first)) return true;
    if (!db_was_out_of_room(store->db)) {
        error_set(error, first.kind, "%s", first.text);
        return false;
    }
    if (kind == STORE_TIDIES) spend_reserve(store);
    db_script(store->db, "PRAGMA wal_checkpoint(TRUNCATE)"); // the log's own room may be enough
    db_finish(store->db, &first);
    return try_change(store->db, change, context, error);
}

bool store_save(Store *store, const char *path, const void *bytes, size_t size, Error *error) {
    return keep_reserve(store, error) && save_file(path, &(struct iovec){(void *)bytes, size}, 1, error);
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
