#include "daemon/state.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "proto/environment.h"
#include "proto/file.h"

static bool take_lock(State *state, const char *path, Error *error) {
    state->folder = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int lock = state->folder < 0 ? -1 : openat(state->folder, STATE_LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock < 0) return refuse(error, "cannot use the state folder %s: %s", path, strerror(errno));
    if (fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0) {
        state->lock = lock;
        return true;
    }
    if (errno == EAGAIN || errno == EACCES)
        fault(error, "another latentd is running on %s; stop it, or give another --state", path);
    fault(error, "cannot lock the state folder %s: %s", path, strerror(errno));
    close(lock);
    return false;
}

// The lock comes first: binding a live socket's path would succeed, and steal its clients.
Link *state_open(State *state, const char *path, Error *error) {
    if (!folder_make(path, 0700, error) || !take_lock(state, path, error)) return NULL;
    OWNED_TEXT char *address = state_socket_address(state->folder);
    return link_listen(address, error);
}

void state_close(State *state) {
    if (state->lock >= 0) {
        if (unlinkat(state->folder, STATE_SOCKET_FILE, 0) != 0 && errno != ENOENT)
            log_line("cannot remove " STATE_SOCKET_FILE ": %s", strerror(errno));
        close(state->lock);
    }
    if (state->folder >= 0) close(state->folder);
}
