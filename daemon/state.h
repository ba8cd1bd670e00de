// The state folder, which one daemon at a time may hold.
#pragma once

#include "proto/link.h"

typedef struct {
    int folder, lock; // descriptors, or -1
} State;

// Makes the folder if need be, takes its lock, and listens for clients on the socket in it.
Link *state_open(State *state, const char *path, Error *error);

// Removes the socket and lets go. Close the link first.
void state_close(State *state);
