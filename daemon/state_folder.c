#include "daemon/state_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "proto/settings/environment.h"
#include "proto/util/digest.h"
#include "proto/util/file.h"

enum { MAX_PRIVATE_FOLDERS = 1024 };

static void release(StateFolder *state) {
    if (state->lock >= 0) close(state->lock);
    if (state->folder >= 0) close(state->folder);
    free(state->path);
    *state = (StateFolder){.folder = -1, .lock = -1};
}

// Returns 0 or an errno value: EAGAIN if another daemon holds the folder, or was removing it.
static int take_lock(StateFolder *state, const char *path) {
    *state = (StateFolder){must_copy(path), open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC), -1, false};
    if (state->folder >= 0) state->lock = openat(state->folder, STATE_LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    struct flock range = {.l_type = F_WRLCK, .l_len = (off_t)(random_u32() >> 2) + 1};
    struct stat status;
    int cause = 0;
    if (state->lock < 0 || fcntl(state->lock, F_OFD_SETLK, &range) != 0 || fstat(state->lock, &status) != 0)
        cause = errno;
    else if (status.st_nlink == 0)
        cause = EAGAIN;
    if (cause != 0) release(state);
    return cause;
}

static bool share_file(const StateFolder *state, const char *name, gid_t group, mode_t mode) {
    struct stat status;
    return fstatat(state->folder, name, &status, 0) == 0 &&
           (status.st_gid == group || fchownat(state->folder, name, (uid_t)-1, group, 0) == 0) &&
           ((status.st_mode & ACCESSPERMS) == mode || fchmodat(state->folder, name, mode, 0) == 0);
}

// The group gets the socket and the lock, and none of the files beside them.
static bool share(const StateFolder *state, const char *name, Error *error) {
    const struct group *group = getgrnam(name);
    if (!group) return refuse(error, "there is no group %s; `groupadd --system %s` makes it", name, name);
    return (share_file(state, STATE_SOCKET_FILE, group->gr_gid, 0660) &&
            share_file(state, STATE_LOCK_FILE, group->gr_gid, STATE_SHARED_LOCK_MODE) &&
            share_file(state, ".", group->gr_gid, 0750)) ||
           refuse(error, "cannot open %s to the group %s: %s; the daemon's user must own it and be in that group",
                  state->path, name, strerror(errno));
}

// The lock comes first: binding a live socket's path would succeed, and steal its clients.
Link *state_folder_open(StateFolder *state, const char *path, const char *group, Error *error) {
    int cause = folder_make(path, 0700, error) ? take_lock(state, path) : ENOENT;
    if (cause == EAGAIN) fault(error, "another latentd is running on %s; stop it, or give another --state", path);
    if (cause != 0) {
        refuse(error, "cannot use the state folder %s: %s", path, strerror(cause));
        return NULL;
    }
    OWNED_TEXT char *address = state_socket_address(state->folder);
    Link *link = *group ? link_listen_shared(address, error) : link_listen(address, error);
    if (link && *group && !share(state, group, error)) link_close(&link);
    return link;
}

void state_folder_close(StateFolder *state, bool discard) {
    Error error = {0};
    if (state->lock >= 0 && (discard || state->is_temporary)) {
        if (!folder_remove(state->path, &error)) log_line("%s", error.text);
    } else if (state->lock >= 0 && unlinkat(state->folder, STATE_SOCKET_FILE, 0) != 0 && errno != ENOENT) {
        log_line("cannot remove " STATE_SOCKET_FILE ": %s", strerror(errno));
    }
    release(state);
}

// Locks a folder that the same run has left, if there is one, and removes the stale folders.
static void reuse_or_prune(StateFolder *state, const char *home, const char *name, double stale_seconds) {
    DIR *listing = opendir(home);
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        const char *dash = strrchr(entry->d_name, '-');
        OWNED_TEXT char *run = must_format("%.*s", dash ? (int)(dash - entry->d_name) : 0, entry->d_name);
        OWNED_TEXT char *path = must_format("%s/%s", home, entry->d_name);
        struct stat status;
        StateFolder stale;
        if (!is_digest(run) || stat(path, &status) != 0) continue;
        if (state->lock < 0 && strcmp(run, name) == 0)
            take_lock(state, path);
        else if (difftime(time(NULL), status.st_mtime) > stale_seconds && take_lock(&stale, path) == 0)
            state_folder_close(&stale, true);
    }
    if (listing) closedir(listing);
}

static bool take_private_folder(StateFolder *state, const char *parent, const char *name, double stale_seconds) {
    OWNED_TEXT char *home = must_format("%s/private", parent);
    if (!folder_make(home, 0700, &(Error){0})) return false;
    reuse_or_prune(state, home, name, stale_seconds);
    for (int suffix = 0; suffix < MAX_PRIVATE_FOLDERS && state->lock < 0; suffix++) {
        OWNED_TEXT char *path = must_format("%s/%s-%d", home, name, suffix);
        if (mkdir(path, 0700) == 0)
            take_lock(state, path);
        else if (errno != EEXIST)
            return false;
    }
    folder_sync(home, &(Error){0}); // if this fails, only a power cut can cost the run its checkpoints
    return state->lock >= 0;
}

Link *state_folder_open_private(StateFolder *state, const char *parent, const char *name, double stale_seconds,
                                Error *error) {
    if (!parent || !take_private_folder(state, parent, name, stale_seconds)) {
        OWNED_TEXT char *path = must_format("%s/latentd-XXXXXX", temporary_folder());
        int cause = mkdtemp(path) ? take_lock(state, path) : errno;
        if (cause != 0) {
            fault(error, "cannot make a state folder, not even %s: %s; give --state a folder that you can write", path,
                  strerror(cause));
            return NULL;
        }
        state->is_temporary = true;
    }
    return link_listen(NULL, error);
}
