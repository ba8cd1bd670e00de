// Turns the command line, and the job file or picture that it names, into jobs and a request that carries them.
#pragma once

#include "client/uploads.h"
#include "proto/digest.h"

typedef struct {
    const Arguments *arguments;
    cJSON *file;                      // the fields of the job file or the picture; empty without one
    const char *file_name;            // NULL without one
    char *file_folder;                // that its paths are relative to
    cJSON *record;                    // of the picture, or NULL
    char *model;                      // an absolute path or a name; NULL until draft_describe if not given
    char *task, *precision, *kernels; // NULL if not given

    // After draft_describe.
    cJSON *description;
    Uploads uploads;
} Draft;

// What can be known before there is a daemon. Release the draft even after a failure.
bool draft_read(Draft *draft, const Arguments *arguments, Error *error);
void draft_release(Draft *draft);

// Equal for repeats of a command. It names a private daemon's folder, in which the daemon looks for the very job.
Digest draft_digest(const Draft *draft);

bool draft_describe(Draft *draft, Connection *connection, Error *error);

// The field that a bare argument, or a line of a batch file, fills.
const char *operand_field(const cJSON *task);

// {job, files}, checked and with its files uploaded, from the job file, then the flags, then `row`, which may be NULL
// and whose paths are relative to `row_folder`. The caller frees it.
cJSON *draft_job(Draft *draft, const cJSON *task, const cJSON *row, const char *row_folder, Error *error);

// A `submit` or `run` request with the settings that all its jobs share, and with `has_job` the command's one job.
Message *draft_request(Draft *draft, const char *type, bool has_job, Error *error);

// Removes a member from an object, under any spelling of its name. NULL if it is not there. The caller frees it.
cJSON *take_member(cJSON *object, const char *name, Error *error);
char *take_text(cJSON *object, const char *name, Error *error);
