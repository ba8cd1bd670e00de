// The coordinator: the daemon that keeps the queue. This connects its parts, serves, and shuts them down.
#pragma once

#include "proto/settings/config.h"

typedef struct {
    const char *state_folder; // may be NULL for a private daemon
    // Set for a private daemon, to a digest of its client's command. A private daemon prints its address once it is
    // ready, and stops when its standard input closes, which happens however its client ends. It keeps its store only
    // if the job is unfinished, or with `keeps_books` if it has segments.
    const char *private_name;
    bool keeps_books;
    ConfigFlags flags;
} CoordinatorOptions;

// Serves until SIGTERM or SIGINT.
bool coordinator_run(CoordinatorOptions options, Error *error);
