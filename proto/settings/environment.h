// Where the programs find each other, and the settings that they share. A returned `char *` is the caller's to free.
#pragma once

#include "proto/util/error.h"

// Files in a state folder. A running daemon holds a write lock on the first and listens on the second. The locked range
// has a random length, by which a client tells a daemon from its predecessor.
#define STATE_LOCK_FILE "daemon.lock"
#define STATE_SOCKET_FILE "daemon.sock"
enum { STATE_SHARED_LOCK_MODE = 0640 }; // the lock file's mode if the daemon admits a group

// The state folder of the system's service, where a client looks when its user has no daemon.
const char *service_folder(void);

// A worker inherits, as this descriptor, the lock file through which its host's workers share the cores.
enum { CORES_DESCRIPTOR = 3, MAX_CORES = 1024 };

// The path of `name`, relative to the folder of the running executable.
char *sibling_program(const char *name, Error *error);

// Call this before starting a worker. Without it, OpenBLAS takes a thread and 128 MB for each core as it loads.
bool set_worker_environment(Error *error);

// Returns $XDG_VARIABLE/leaf, or else $HOME/under_home/leaf, or NULL if neither variable is set.
char *user_path(const char *xdg_variable, const char *under_home, const char *leaf);

// Each returns `given` if that is not NULL, else the path in the environment, else the XDG default, or NULL without a
// home folder.
char *state_folder(const char *given);
char *config_file(const char *given);
char *default_models_folder(void);

// The address of the client socket in an open state folder. Going through the descriptor avoids the 107-byte limit on a
// socket's path.
char *state_socket_address(int folder_descriptor);

const char *temporary_folder(void);
// Makes a new folder in that one, which only this user can enter, and returns its real path.
char *temporary_folder_make(Error *error);

// The value of an environment variable, or NULL if it is unset or empty.
const char *environment_setting(const char *name);

// Opens /dev/null on any of descriptors 0 to 2 that is closed, so that no socket or file takes its place.
bool reserve_standard_descriptors(Error *error);
