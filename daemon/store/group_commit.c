#include "daemon/store/group_commit.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/util/file.h"

// SQLite holds no lock on its log, so a second descriptor does no harm. The file exists until the database is closed.
bool group_commit_open(GroupCommit *group, const char *database_path, Error *error) {
    OWNED_TEXT char *folder = folder_of(database_path);
    group->path = must_format("%s-wal", database_path);
    group->log = open(group->path, O_WRONLY | O_CLOEXEC);
    if (group->log < 0) return fault(error, "cannot open %s: %s", group->path, strerror(errno));
    return folder_sync(folder, error);
}

void group_commit_close(GroupCommit *group) {
    if (group->path && group->log >= 0) close(group->log);
    free(group->path);
    group->path = NULL;
}

static void sync_if_behind(GroupCommit *group);

static void on_sync_ended(uv_fs_t *request) {
    GroupCommit *group = request->data;
    Error error = {0};
    if (request->result < 0) fault(&error, "cannot sync %s: %s", group->path, uv_strerror((int)request->result));
    uv_fs_req_cleanup(request);
    group->synced = group->syncing;
    group->syncing = 0;
    sync_if_behind(group);
    group->on_synced(group->context, &error);
}

static void sync_if_behind(GroupCommit *group) {
    if (!group->loop || group->syncing || group->synced == group->committed) return;
    group->syncing = group->committed;
    if (uv_fs_fdatasync(group->loop, &group->request, group->log, on_sync_ended) != 0)
        abort(); // it fails only for a NULL request
    group->request.data = group;
}

void group_commit_start(GroupCommit *group, uv_loop_t *loop, void (*on_synced)(void *context, const Error *error),
                        void *context) {
    group->loop = loop;
    group->on_synced = on_synced;
    group->context = context;
    sync_if_behind(group);
}

void group_commit_note(GroupCommit *group) {
    group->committed++;
    sync_if_behind(group);
}

bool group_commit_wait(const GroupCommit *group, Error *error) {
    return fdatasync(group->log) == 0 || fault(error, "cannot sync %s: %s", group->path, strerror(errno));
}
