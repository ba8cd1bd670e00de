// The work of a job, from the formulas in its task's description.
//
// A task's `work` has formulas for `flops`, `float_flops` and `reads`. With `shares_reads`, jobs in flight share the
// reads. `weight_bytes` is a weight's size in a quantised checkpoint, and models of one `shape` share a measured speed.
//
// A formula has numbers, + - * / >, brackets, and `min`, `max` and `or` of two values. A field stands for its number,
// for 0 or 1, for its bytes of text or its length, and for 0 if it is absent. `chapters` stands for the bytes of
// `prompt` that it chooses. `cfg_interval.1` is an item of a list, and `order.staged` is 1 for that choice.
#pragma once

#include "proto/util/json.h"

typedef struct {
    double flops;       // in GEMMs that int8 and int4 quantise
    double float_flops; // in attention, autoencoders and codecs
    double bytes;       // of weights that are read for a few rows at a time
} Work;

// `job` has every default filled in. False if the task has no formulas, or one that gives no number.
bool work_of_job(Work *work, const cJSON *task, const cJSON *job, const char *precision);
