// Answers clients' requests: describe, run and cancel.
#pragma once

#include "daemon/inspector.h"
#include "daemon/scheduler.h"

typedef struct {
    Link *link;
    Inspector *inspector;
    Scheduler *scheduler;
    const char *models_folder; // may be NULL
    size_t inspected_bytes;    // of the requests that wait for an inspection
} Requests;

// A LinkHandler whose context is a Requests.
void requests_handle(void *context, const Peer *client, Message **message, const Error *malformed);
