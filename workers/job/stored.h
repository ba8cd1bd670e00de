// Reads what the daemon has stored of a job's sound or segments: this job's own, or an earlier job's.
#pragma once

#include "proto/util/buffer.h"
#include "workers/job/attempt.h"

int64_t stored_own_job(const Attempt *attempt);

// The ids of the jobs with the same owner and seed that have segments, the latest first. The list may be NULL.
const cJSON *stored_earlier_jobs(const Attempt *attempt);

typedef struct {
    int64_t job;
    const char *kind; // "sound" or "segments"
    size_t offset, size;
} StoredRange;

// Suspends the function, and appends the range to the buffer. False if the attempt has failed, or the file lacks some.
bool stored_read(Attempt *attempt, StoredRange range, Buffer *buffer);

// Calls the function for each whole line of a job's segments, with the place of the line. It suspends the function.
typedef void LineFunction(void *context, const cJSON *line, StoredRange range);
void stored_read_lines(Attempt *attempt, int64_t job, LineFunction *function, void *context);
