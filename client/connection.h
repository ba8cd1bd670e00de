// The client's link to a daemon: the running one, or else a private one that ends when this process does.
#pragma once

#include "client/child.h"
#include "proto/link.h"

typedef struct {
    Link *link;
    Child private_daemon;
    int folder, lock; // of a running daemon's state, or -1
    int signals;
} Connection;

// From here on SIGINT and SIGTERM arrive through connection_receive. Close it even after a failure.
bool connection_open(Connection *connection, const char *state, const char *threads, Error *error);
void connection_close(Connection *connection);

// The next message, or NULL after a fraction of a second without one. False when the daemon is gone or a signal came.
bool connection_receive(Connection *connection, Message **message, Error *error);

// The description of a model that can run. The caller frees it.
cJSON *connection_describe(Connection *connection, const char *model, Error *error);
