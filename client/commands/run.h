// Runs one of a chat's jobs as `latent run` would, on a connection that outlasts it.
#pragma once

#include "client/job/spec.h"

// The caller frees both texts.
typedef struct {
    char *text;       // the answer, or as much of it as was shown; NULL if none was
    char *saved_path; // NULL unless a file was saved
} RunOutcome;

// Nothing of an answer, or of a job that did not end well, stays with the daemon. Events of the job may still arrive,
// so renew the connection before the next.
bool run_in_chat(Connection *connection, JobSpec *spec, RunOutcome *outcome, Error *error);
