// The daemon's life: starting its parts in order, and stopping them.
#pragma once

#include "proto/error.h"

typedef struct {
    // NULL for a private daemon. That one touches no file: it prints its address once it is ready, and stops when its
    // standard input closes, as it does however its client ends.
    const char *state_folder;
    const char *models_folder;
    int cores;
} DaemonOptions;

// Serves until SIGTERM, SIGINT or SIGHUP.
bool daemon_run(DaemonOptions options, Error *error);
