#include "client/commands/disk/runs.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "proto/disk/tree.h"
#include "proto/settings/environment.h"
#include "proto/util/file.h"
#include "proto/util/text.h"

// Returns the bytes that it has freed. The lock keeps a private daemon from taking the store meanwhile, and shows that
// none has it now.
static double prune_store(const char *path, bool is_dry_run, Error *error) {
    OWNED_TEXT char *lock_path = must_format("%s/" STATE_LOCK_FILE, path);
    int lock = open(lock_path, O_RDWR | O_CLOEXEC);
    if (lock < 0) return 0;
    bool is_free = fcntl(lock, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0;
    double bytes = is_free ? tree_bytes(path, error) : 0;
    if (is_free && !is_dry_run) folder_remove(path, error);
    close(lock);
    return bytes;
}

bool runs_prune(const Arguments *arguments, Error *error) {
    bool is_dry_run = arguments->options[OPTION_DRY_RUN];
    OWNED_TEXT char *state = state_folder(arguments->options[OPTION_STATE]);
    if (!state) return refuse(error, "there is no home folder; give --state DIR");
    OWNED_TEXT char *home = must_format("%s/private", state);
    DIR *listing = opendir(home);
    if (!listing && errno != ENOENT) return fault(error, "cannot read %s: %s", home, strerror(errno));
    double freed = 0;
    for (const struct dirent *entry; listing && (entry = readdir(listing));) {
        OWNED_TEXT char *path = must_format("%s/%s", home, entry->d_name);
        if (*entry->d_name != '.') freed += prune_store(path, is_dry_run, error);
    }
    if (listing) closedir(listing);
    OWNED_TEXT char *size = size_text(freed);
    if (!arguments->options[OPTION_QUIET] && error->kind == ERROR_NONE)
        fprintf(stderr, "%s %s of runs that had no daemon\n", is_dry_run ? "would free" : "freed", size);
    return error->kind == ERROR_NONE;
}
