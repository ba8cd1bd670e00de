// The daemon's life: starting its parts in order, reloading its config, and stopping.
#pragma once

#include "proto/config.h"

typedef struct {
    const char *state_folder; // may be NULL for a private daemon
    // For a private daemon, a digest of its client's command. It prints its address once it is ready, and stops when
    // its standard input closes, as it does however its client ends. It keeps its store only if the job is unfinished.
    const char *private_name;
    ConfigFlags flags;
} DaemonOptions;

// Serves until SIGTERM or SIGINT.
bool daemon_run(DaemonOptions options, Error *error);
