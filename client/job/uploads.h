// Uploads input files to the daemon. Each file is sent once, however many rows name it, and small files go together.
#pragma once

#include "client/connection/connection.h"
#include "proto/util/buffer.h"

typedef struct {
    Connection *connection;
    void *added;    // a tsearch tree, keyed by path
    Buffer waiting; // the files that are not yet sent, one after another
    cJSON *sizes;   // of those files, or NULL if there are none
} Uploads;

// Each returns the daemon's name for the file, which is valid until uploads_release. The daemon may not have the file
// until uploads_flush.
const char *uploads_include(Uploads *uploads, const char *path, Error *error);
const char *uploads_include_base64(Uploads *uploads, const char *text, Error *error);
bool uploads_flush(Uploads *uploads, Error *error);
void uploads_release(Uploads *uploads);
