#include "daemon/store/files/results.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/store/files/deletions.h"
#include "proto/util/file.h"
#include "proto/util/save.h"
#include "proto/wire/message.h"

#define RETRY_SECONDS 0.2
enum { CHECKED_BYTES = 1 << 20 };

void results_add(Results *results, const Store *store, int64_t job, const char *kind, const void *bytes, size_t size) {
    results->files = must_resize(results->files, (size_t)results->count + 1, sizeof *results->files);
    char *path = store_result_path(store, job, results->first_number + results->count, kind);
    results->files[results->count++] = (ResultFile){path, kind, size ? bytes : "", .size = size};
}

void results_release(Results *results) {
    for (int i = 0; i < results->count; i++) free(results->files[i].path);
    free(results->files);
    *results = (Results){0};
}

static void write_files(uv_work_t *work) {
    Results *results = work->data;
    for (int i = 0; i < results->count; i++) {
        ResultFile *file = &results->files[i];
        file->digest = digest_of(file->bytes, file->size);
        if (!save_file(file->path, &(struct iovec){(void *)file->bytes, file->size}, 1, &results->error)) return;
    }
}

static void on_written(uv_work_t *work, int status) {
    (void)status; // the work is never cancelled
    Results *results = work->data;
    StoreEvents events = results->store->events;
    results->last_error = results->error;
    results->state = results->error.kind == ERROR_NONE ? RESULTS_SAVED : RESULTS_UNSAVED;
    results->failed_at = now_seconds();
    events.saved(events.context);
}

bool results_save(Results *results, Store *store, Error *error) {
    if (results->last_error.kind != ERROR_NONE) fault(error, "%s", results->last_error.text);
    if (results->state != RESULTS_UNSAVED || now_seconds() < results->failed_at + RETRY_SECONDS)
        return results->state == RESULTS_SAVED;
    if (!store_prepare_for_file(store, error)) return false;
    results->state = RESULTS_SAVING;
    results->store = store;
    results->error = (Error){0};
    results->work.data = results;
    if (uv_queue_work(store->commits.loop, &results->work, write_files, on_written) != 0)
        abort(); // it fails only for a NULL callback
    return false;
}

// Returns the path of the result of that number, whatever its kind, or NULL.
static char *find_file(const Store *store, int64_t job, int number) {
    static const char *const kinds[] = {"png", "text", "page", "sound", "segments", "tensors"};
    for (int i = 0; i < COUNT_OF(kinds); i++) {
        char *path = store_result_path(store, job, number, kinds[i]);
        if (file_exists(path)) return path;
        free(path);
    }
    return NULL;
}

void results_remove(const Store *store, int64_t job, const cJSON *listed) {
    for (int number = 0; !listed || number < cJSON_GetArraySize(listed); number++) {
        const char *kind = json_text(cJSON_GetArrayItem(listed, number), "kind", "");
        OWNED_TEXT char *path = listed ? store_result_path(store, job, number, kind) : find_file(store, job, number);
        if (!path) break;
        deletions_add(store->db, "results", basename(path));
    }
}

// These are not left to the deletions, which could come after another attempt has written the same names.
bool results_discard(const Store *store, int64_t job, Error *error) {
    int number = 0;
    for (char *path; (path = find_file(store, job, number)); number++) {
        store_unlink(path);
        free(path);
    }
    OWNED_TEXT char *folder = path_from(store->folder, "results");
    return number == 0 || folder_sync(folder, error);
}

void results_explain_loss(int64_t job, const char *cause, Error *error) {
    fault(error, "the result of job %" PRId64 " is lost: %s; `latent retry %" PRId64 "` makes it again", job, cause,
          job);
}

char *results_read(const Store *store, int64_t job, int number, const cJSON *entry, size_t *size, Error *error) {
    Error cause = {0};
    OWNED_TEXT char *path = store_result_path(store, job, number, json_text(entry, "kind", ""));
    char *bytes = file_read(path, MAX_MESSAGE_BYTES, size, &cause);
    if (bytes && json_text_is(entry, "sha256", digest_of(bytes, *size).hex)) return bytes;
    results_explain_loss(job, bytes ? "its file has changed" : cause.text, error);
    free(bytes);
    return NULL;
}

static bool digest_piece(ResultsCheck *check, const char *path, size_t size) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC);
    if (descriptor < 0) return false;
    struct stat status;
    size_t left = size - check->offset;
    bool is_read =
        fstat(descriptor, &status) == 0 && (size_t)status.st_size == size &&
        digester_read(&check->digester, descriptor, &check->offset, left < CHECKED_BYTES ? left : CHECKED_BYTES);
    close(descriptor);
    return is_read;
}

ResultsVerdict results_check_some(ResultsCheck *check, const Store *store, int64_t job, const cJSON *listed) {
    const cJSON *entry = cJSON_GetArrayItem(listed, check->number);
    if (!entry) return RESULTS_WHOLE;
    OWNED_TEXT char *path = store_result_path(store, job, check->number, json_text(entry, "kind", ""));
    size_t size = (size_t)json_whole(entry, "size");
    if (check->offset == 0) check->digester = digester_new();
    if (!digest_piece(check, path, size)) return RESULTS_LOST;
    if (check->offset < size) return RESULTS_UNDECIDED;
    if (!json_text_is(entry, "sha256", digester_result(check->digester).hex)) return RESULTS_LOST;
    *check = (ResultsCheck){.number = check->number + 1};
    return entry->next ? RESULTS_UNDECIDED : RESULTS_WHOLE;
}

ResultsSize results_size(Store *store, int64_t owner) {
    OWNED_JSON cJSON *row = db_row(store->db,
                                   "SELECT total(bytes) AS bytes, total(bytes) FILTER (WHERE state = 'collected')"
                                   " AS collected FROM tallies WHERE submission = ?",
                                   ARGS(INT(-owner)));
    return (ResultsSize){json_number(row, "bytes", 0), json_number(row, "collected", 0)};
}
