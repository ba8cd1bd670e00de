// The work of a job, from the formulas in its task's description (docs/protocol.md).
#pragma once

#include "proto/util/json.h"

typedef struct {
    double flops;       // in GEMMs that int8 and int4 quantise
    double float_flops; // in attention, autoencoders and codecs
    double bytes;       // of weights that are read for a few rows at a time
} Work;

// `job` has every default filled in. False if the task has no formulas, or one that gives no number.
bool work_of_job(Work *work, const cJSON *task, const cJSON *job, const char *precision);
