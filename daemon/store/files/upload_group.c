#include "daemon/store/files/upload_group.h"

#include <stdlib.h>

static void queue_work(UploadGroup *group, uv_work_cb work, uv_after_work_cb after) {
    group->work.data = group;
    if (uv_queue_work(group->store->commits.loop, &group->work, work, after) != 0)
        abort(); // it fails only for a NULL callback
}

static void write_files(uv_work_t *work) {
    UploadGroup *group = work->data;
    uploads_write(group->store, group->files, group->count, &group->error);
}

static void on_written(uv_work_t *work, int status) {
    (void)status; // the work is never cancelled
    UploadGroup *group = work->data;
    group->done(group);
}

static void hash_files(uv_work_t *work) {
    UploadGroup *group = work->data;
    for (Upload *file = group->files; file < group->files + group->count; file++)
        file->digest = digest_of(file->bytes, file->size);
}

static void on_hashed(uv_work_t *work, int status) {
    (void)status;
    UploadGroup *group = work->data;
    if (group->store->operations.is_stopped) fault(&group->error, "the daemon is stopping");
    if (group->error.kind == ERROR_NONE &&
        uploads_record(group->store, group->owner, group->files, group->count, &group->error))
        queue_work(group, write_files, on_written);
    else
        group->done(group);
}

void upload_group_store(UploadGroup *group) {
    queue_work(group, hash_files, on_hashed);
}
