// The daemon's settings: defaults, then the config file, then the environment, then flags.
#pragma once

#include "proto/job/device.h"
#include "proto/job/role.h"
#include "proto/settings/http_settings.h"

enum { MAX_REPLICAS = 64, MAX_NODE_NAME_BYTES = 100 };

// Network settings. A reload cannot change them.
typedef struct {
    Endpoint listen, advertise; // an empty host means unset
    int first_port, last_port;  // the range of ports for parcels between workers; 0 means any
    char name[MAX_NODE_NAME_BYTES + 1], group[MAX_NODE_NAME_BYTES + 1];
} Network;

typedef struct {
    char *path;   // the config file that was read, or NULL
    char *models; // NULL without a home folder
    int threads;
    int memory_bound_threads; // the physical cores among them, or all if `threads` was set
    int jobs_at_once;         // 0 lets the jobs' tasks decide
    int replicas[ROLE_COUNT];
    int devices[ROLE_COUNT];
    bool is_role_disabled[ROLE_COUNT]; // roles that only other machines run
    Network network;
    bool is_group_withdrawn; // a reload changed `group`: its members are refused, though they can still open the socket
    HttpSettings http;
    double memory, keep_size;                 // bytes
    double gpu_memory;                        // bytes of each GPU; NAN leaves it to the card's size
    double lease, unload_after, remove_after; // seconds
} Config;

// Command-line flags. Each may be NULL.
typedef struct {
    const char *file, *models, *threads, *device;
    const char *listen, *join, *roles, *name, *advertise, *parcel_ports, *group, *http;
    bool is_private; // a private daemon runs every role and ignores the network settings
} ConfigFlags;

// A config file that was named explicitly must exist, but the default file is optional. Release the config even after a
// failure.
bool config_load(Config *config, ConfigFlags flags, Error *error);
void config_release(Config *config);

// For a reload: copies the settings that need a restart from `running` into `fresh`. Returns the names of those that
// had changed, as a comma-separated list that the caller frees, or NULL.
char *config_keep_startup_settings(Config *fresh, const Config *running, ConfigFlags flags);

// Checks that parcel_ports has a port for each worker.
bool config_check_ports(const Config *config, Error *error);
bool config_has_gpu(const Config *config);

static inline bool config_listens(const Config *config) {
    return *config->network.listen.host;
}

static inline bool config_serves_http(const Config *config) {
    return *config->http.listen.host;
}
