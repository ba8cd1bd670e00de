// How long a machine takes for some work.
//
// The first guess is a roofline, from the usual speed of a core with that kernel set. Each job that ends then corrects
// it, by a factor for its kind: the model's shape, the task, the precision and the kernel set. The factors are kept in
// the user's cache, which private daemons share.
#pragma once

#include "daemon/cluster/cluster.h"
#include "daemon/scheduler/estimate/work.h"

typedef struct {
    const cJSON *task; // of a description or a plan
    const char *precision, *kernels;
} JobKind;

// A zeroed one is ready for use.
typedef struct {
    cJSON *kinds; // by name: the seconds that were `guessed` and `measured`. NULL until the file has been read
} Speeds;

void speeds_release(Speeds *speeds);

// The node's time for each job's work while it runs `at_once` jobs, or NaN if nothing is known of that kernel set.
double speeds_seconds(Speeds *speeds, JobKind kind, Work work, const Node *node, double at_once);
bool speeds_are_measured(Speeds *speeds, JobKind kind);

// Learns from a job that was in flight for so many seconds, among `at_once` on average.
void speeds_record(Speeds *speeds, JobKind kind, Work work, const Node *node, double at_once, double seconds);
