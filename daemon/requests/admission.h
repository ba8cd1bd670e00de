// Decides whether a `submit` or `run` request can be queued, from its models' descriptions alone.
#pragma once

#include "daemon/requests/named_models.h"
#include "daemon/requests/precisions.h"
#include "daemon/scheduler/estimate/estimate.h"
#include "daemon/store/jobs/submissions.h"

// What there is to run jobs on.
typedef struct {
    const cJSON *kernel_sets; // of all the machines
    const char *own_kernels;  // this machine's best kernel set; NULL if it has no workers
    double memory;            // this machine's limit
    const Cluster *cluster;
} Capacity;

typedef struct {
    Submission submission;
    const Message *request;
    const NamedModels *models;
    WeightLimits limits;
    cJSON *plans;          // by folder: what the scheduler needs of each description
    const char *precision; // of the first row, unless that has its own
    int setting_count;     // of the sweep
    char *key, *kernels;
    Estimate estimate; // of the rows that have been read
    int rows_read;
    const char *lowered_to; // the precision of the first row whose default does not fit the GPUs, or NULL
    Digester rows;          // hashes the request's blob of rows
    size_t hashed;          // the bytes of that blob that have been hashed
    // The digest that release 0.1.0 would have given the request, since a submission from that release may be repeated
    // too.
    Digest sampled_digest;
} Admission;

// Checks everything but the rows, which the store reads and checks through `submission` as it inserts them. The
// request and the models must outlive the admission. Call admission_release even after a failure.
bool admission_begin(Admission *admission, const Message *request, const NamedModels *models, const Capacity *capacity,
                     int64_t owner, Error *error);
// Hashes another megabyte of rows. Returns true once `submission` is complete.
bool admission_hash_rows(Admission *admission);
// The time that its jobs will take, or NULL. Every row must have been read. The caller frees it.
cJSON *admission_estimate(const Admission *admission, const Cluster *cluster, Speeds *speeds);
// What the user should be told of its jobs, or NULL. Every row must have been read. The caller frees it.
char *admission_notice(const Admission *admission);
void admission_release(Admission *admission);
