// Turns the rows of a batch file, the files of --each or the command's one job into a `submit` request with a row for
// each setting of any sweep, and sends it.
#pragma once

#include "client/job/batch/batch_file.h"
#include "client/job/spec.h"

// `file` has no text if there is no batch file. Returns the daemon's answer, which the caller frees. An error about a
// row names its line or its file, and its setting.
Message *batch_submit(JobSpec *spec, Connection *connection, const BatchFile *file, Error *error);
