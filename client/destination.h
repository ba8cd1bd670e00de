// Which daemon a command is for: the one that --server or --state names, else the one that the environment does, else
// the user's own, else the system's service.
#pragma once

#include <sys/types.h>

#include "client/arguments.h"
#include "proto/keys.h"

typedef struct {
    bool is_remote;
    Invitation invitation;

    char *state;      // may be NULL
    int folder, lock; // of a running daemon's state, or -1
    off_t instance;   // tells that daemon from its successors; 0 if there is none
    const char *hint; // about the service, where that could not be used
} Destination;

// A destination with no daemon running is no error. Release it even after a failure.
bool destination_find(Destination *destination, const Arguments *arguments, Error *error);
void destination_release(Destination *destination);

// The invitation, or the path of one, if the command is for another machine. Otherwise NULL.
const char *destination_server(const Arguments *arguments);

// The instance that holds the state folder now, or 0.
off_t destination_holder(const Destination *destination);
