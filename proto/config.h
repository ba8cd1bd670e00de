// The daemon's settings: defaults, then the config file, then the environment, then flags.
#pragma once

#include "proto/error.h"

enum { ROLE_COUNT = 4, MAX_REPLICAS = 64 };
extern const char *const ROLES[ROLE_COUNT];

// The index in ROLES, or -1 with an error.
int role_named(const char *name, Error *error);

typedef struct {
    char *path;   // of the file that was read, or NULL
    char *models; // NULL without a home folder
    int threads;
    int jobs_at_once; // 0 leaves it to the jobs' tasks
    int replicas[ROLE_COUNT];
    double memory, keep_size;                 // bytes
    double lease, unload_after, remove_after; // seconds
} Config;

// What was given on the command line; each may be NULL.
typedef struct {
    const char *file, *models, *threads;
} ConfigFlags;

// A file that was named must exist; the default one need not. Release the config even after a failure.
bool config_load(Config *config, ConfigFlags flags, Error *error);
void config_release(Config *config);
