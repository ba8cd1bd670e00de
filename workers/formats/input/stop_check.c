#include "workers/formats/input/stop_check.h"

static struct {
    bool (*should_stop)(void *context);
    void *context;
} installed;

void stop_check_install(bool (*should_stop)(void *context), void *context) {
    installed.should_stop = should_stop;
    installed.context = context;
}

bool should_continue(Error *error) {
    if (!installed.should_stop || !installed.should_stop(installed.context)) return true;
    error_set(error, ERROR_INTERRUPTED, "stopped");
    return false;
}
