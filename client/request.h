// Turns the command line and its job file into a `run` request.
#pragma once

#include "client/arguments.h"
#include "proto/message.h"

// What can be known before the model has been described.
typedef struct {
    const Arguments *arguments;
    cJSON *file;                      // the job file's fields; empty without one
    char *file_folder;                // that its paths are relative to
    char *model;                      // an absolute path, or a name
    char *task, *precision, *kernels; // NULL if not given
} Draft;

// Release the draft even after a failure.
bool draft_read(Draft *draft, const Arguments *arguments, Error *error);
void draft_release(Draft *draft);

// With the job checked and its files attached. The caller frees it.
Message *draft_to_request(const Draft *draft, const cJSON *description, Error *error);

// What `--model` means: a folder, from `base` if that is not NULL, or else a name. The caller frees it.
char *model_reference(const char *given, const char *base, Error *error);
