// Builds jobs, and the request that carries them, from a job spec whose model has been described.
#pragma once

#include "client/job/spec.h"

// The field that a bare argument, or a line of a batch file, fills.
const char *operand_field(const cJSON *task);

// What one job of a command adds to the spec that all of them share.
typedef struct {
    const cJSON *description, *task; // of its model
    const cJSON *row;                // overrides the flags, which override the job file; may be NULL
    const char *row_folder;          // the base for the row's relative paths
    const cJSON *more_flags;         // from --sweep and --each; may be NULL
    bool has_prompt_file;            // its prompt is the text of a file
} JobParts;

// Builds {job, files}, with the job validated and its files added to the spec's uploads. The caller frees the result.
cJSON *request_build_job(JobSpec *spec, const JobParts *parts, Error *error);

// Builds a `submit` or `run` request with the settings that all its jobs share. With `has_job`, it also carries the
// command's one job. The files of all the jobs built so far are with the daemon when it returns.
Message *request_build(JobSpec *spec, MessageType type, bool has_job, Error *error);
