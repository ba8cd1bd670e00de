// Preloaded into the daemon: each sync takes $SYNC_MS longer, and does not end while the file $SYNC_GATE exists.
// A sync of a whole file system waits for $SYNCFS_GATE instead. Each pread takes $READ_MS longer.
#include <dlfcn.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

static void delay(const char *gate_variable) {
    const char *milliseconds = getenv("SYNC_MS"), *gate = getenv(gate_variable);
    if (milliseconds) poll(NULL, 0, (int)strtol(milliseconds, NULL, 10));
    while (gate && access(gate, F_OK) == 0) poll(NULL, 0, 1);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved
int fsync(int descriptor) {
    delay("SYNC_GATE");
    return REAL(fsync)(descriptor);
}

int fdatasync(int descriptor) {
    delay("SYNC_GATE");
    return REAL(fdatasync)(descriptor);
}

int syncfs(int descriptor) {
    delay("SYNCFS_GATE");
    return REAL(syncfs)(descriptor);
}

ssize_t pread(int descriptor, void *bytes, size_t size, off_t offset) {
    const char *milliseconds = getenv("READ_MS");
    if (milliseconds) poll(NULL, 0, (int)strtol(milliseconds, NULL, 10));
    return REAL(pread)(descriptor, bytes, size, offset);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
