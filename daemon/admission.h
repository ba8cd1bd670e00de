// Decides whether a `submit` or `run` request can be queued, from its model's description alone.
#pragma once

#include "daemon/store/submissions.h"
#include "proto/message.h"

// What there is to run jobs on.
typedef struct {
    const cJSON *kernel_sets; // of all the machines
    const char *own_kernels;  // this machine's best; NULL without workers
    double memory;            // this machine's limit
    bool is_fleet;            // more machines may join
} Means;

typedef struct {
    Submission submission;
    const Message *request;
    const cJSON *description;
    double memory; // the limit
    cJSON *plan;
    const char *next_row; // in the request's blob of rows
} Admission;

// Checks all but the rows, which the store reads through `submission` as it adds them. The arguments must outlive the
// admission. Release it even after a failure.
bool admission_begin(Admission *admission, const Message *request, const char *folder, const cJSON *description,
                     const Means *means, Error *error);
void admission_release(Admission *admission);

// The role that reads a job's file of that name, or NULL if the job has no use for it.
const char *file_reader(const cJSON *task, const cJSON *job, const char *name);
