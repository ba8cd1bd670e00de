#include "client/hub/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/util/digest.h"
#include "proto/util/file.h"

#define LEDGER_FILE ".latent-pulled"
#define MODELS_PREFIX "\nmodels "

enum { MAX_LEDGER_BYTES = 64 << 20 };

// The lock file lies among the hub's own, and so outlasts the repository's folder.
int ledger_lock(const char *cache, int operation) {
    OWNED_TEXT char *root = folder_of(cache), *locks = must_format("%s/.locks/%s", root, basename(cache));
    OWNED_TEXT char *path = path_from(locks, "latent.lock");
    int lock = folder_make(locks, 0777, &(Error){0}) ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    if (lock < 0 || flock(lock, operation) == 0) return lock;
    int cause = errno;
    close(lock);
    errno = cause;
    return -1;
}

// Every line has a newline before it too, which ends any line that a crash has cut short.
static void append(const char *cache, const char *line) {
    OWNED_TEXT char *path = path_from(cache, LEDGER_FILE);
    int file = folder_make(cache, 0777, &(Error){0}) ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    if (file < 0) return;
    if (descriptor_write(file, line, strlen(line), path, &(Error){0}) && fdatasync(file) == 0)
        folder_sync(cache, &(Error){0});
    close(file);
}

static bool is_incomplete(const char *cache, const char *path) {
    return text_starts_with(path + strlen(cache), "/blobs/") && strcmp(path_extension(path), INCOMPLETE_SUFFIX) == 0;
}

// An unfinished download grows, so it has no stamp. Returns NULL if any other file is absent.
static char *line_for(const char *cache, const char *path) {
    const char *name = path + strlen(cache) + 1;
    struct stat status;
    if (is_incomplete(cache, path)) return must_format("\nstarted %s\n", name);
    return lstat(path, &status) == 0 ? must_format("\n%s %s\n", file_stamp(&status).hex, name) : NULL;
}

void ledger_add_file(const char *cache, const char *path) {
    OWNED_TEXT char *line = line_for(cache, path);
    if (line) append(cache, line);
}

void ledger_add_models_folder(const char *cache, const char *models_folder) {
    OWNED_TEXT char *here = get_current_dir_name(), *absolute = path_from(here, models_folder);
    OWNED_TEXT char *line = must_format(MODELS_PREFIX "%s\n", absolute), *ledger = ledger_read(cache);
    if (!ledger || !strstr(ledger, line)) append(cache, line);
}

char *ledger_read(const char *cache) {
    OWNED_TEXT char *path = path_from(cache, LEDGER_FILE);
    size_t size;
    return file_read(path, MAX_LEDGER_BYTES, &size, &(Error){0});
}

// Once our download has been finished, an unfinished one of that name is another tool's.
bool ledger_has_file(const char *ledger, const char *cache, const char *path) {
    OWNED_TEXT char *line = ledger ? line_for(cache, path) : NULL;
    const char *last = line ? strstr(ledger, line) : NULL;
    if (!last || !is_incomplete(cache, path)) return last;
    for (const char *later; (later = strstr(last + 1, line));) last = later;
    const char *name = path + strlen(cache) + 1;
    OWNED_TEXT char *finished = must_format(" %.*s\n", (int)(strlen(name) - strlen(INCOMPLETE_SUFFIX)), name);
    return !strstr(last, finished);
}

StringList ledger_models_folders(const char *ledger) {
    StringList folders = {0};
    for (const char *line = ledger; line && (line = strstr(line, MODELS_PREFIX));) {
        line += strlen(MODELS_PREFIX);
        OWNED_TEXT char *folder = must_format("%.*s", (int)strcspn(line, "\n"), line);
        string_list_add_unique(&folders, folder);
    }
    return folders;
}

bool ledger_may_claim(const char *cache, const char *path) {
    struct stat status;
    if (lstat(path, &status) != 0) return errno == ENOENT;
    OWNED_TEXT char *ledger = ledger_read(cache);
    return ledger_has_file(ledger, cache, path);
}
