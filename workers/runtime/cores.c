#include "workers/runtime/cores.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/error.h"

#define TURN_SECONDS 0.1

// The file's bytes: one for each core; a turnstile, which keeps a worker that has just let go from overtaking one that
// waits; and one for each process id, locked while that process wants cores.
enum { TURNSTILE = 1 << 16, WANTS = TURNSTILE + 1, PROCESS_IDS = 1 << 22 };

// False if another process is in the way. Any other failure means that the daemon did not pass a proper file.
static bool lock(const Cores *cores, int command, struct flock *range) {
    while (fcntl(cores->descriptor, command, range) != 0) {
        if (errno == EAGAIN || errno == EACCES) return false;
        if (errno == EINTR) continue;
        log_line("cannot share the cores: %s", strerror(errno));
        abort();
    }
    return true;
}

static bool set_lock(const Cores *cores, int command, short type, off_t start, off_t length) {
    return lock(cores, command, &(struct flock){.l_type = type, .l_start = start, .l_len = length});
}

// The other processes with a lock in [start, end).
static int count_lockers(const Cores *cores, off_t start, off_t end) {
    struct flock found = {.l_type = F_WRLCK, .l_start = start, .l_len = end - start};
    if (start == end || !lock(cores, F_GETLK, &found) || found.l_type == F_UNLCK) return 0;
    return 1 + count_lockers(cores, start, found.l_start) + count_lockers(cores, found.l_start + 1, end);
}

static int take_free_cores(const Cores *cores, int held, int share, int skipped) {
    if (held == 0 && share == cores->count && set_lock(cores, F_SETLK, F_WRLCK, 0, share)) return share;
    for (int core = 0; core < cores->count && held < share; core++)
        if (core != skipped) held += set_lock(cores, F_SETLK, F_WRLCK, core, 1);
    return held;
}

static int fair_share(const Cores *cores) {
    return ceil_div(cores->count, 1 + count_lockers(cores, WANTS, WANTS + PROCESS_IDS));
}

int cores_claim(Cores *cores) {
    assert(cores->count > 0);
    if (cores->held > 0 && now_seconds() - cores->held_since < TURN_SECONDS) return cores->held;
    set_lock(cores, F_SETLK, F_UNLCK, 0, cores->count);
    set_lock(cores, F_SETLK, F_WRLCK, WANTS + getpid(), 1);
    set_lock(cores, F_SETLKW, F_WRLCK, TURNSTILE, 1);
    cores->held = take_free_cores(cores, 0, fair_share(cores), -1);
    if (cores->held == 0) {
        int awaited = getpid() % cores->count;
        set_lock(cores, F_SETLKW, F_WRLCK, awaited, 1);
        cores->held = take_free_cores(cores, 1, fair_share(cores), awaited);
    }
    set_lock(cores, F_SETLK, F_UNLCK, TURNSTILE, 1);
    cores->held_since = now_seconds();
    return cores->held;
}

void cores_release(Cores *cores) {
    if (cores->held > 0) set_lock(cores, F_SETLK, F_UNLCK, 0, 0); // a length of 0 is every byte
    cores->held = 0;
}
