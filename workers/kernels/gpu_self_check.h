// Compares a few of a GPU's operations with the CPU's: those that a new card, driver or compiler is likeliest to get
// wrong. It takes a moment, and is no substitute for `make check-gpu`.
#pragma once

#include "workers/kernels/ops.h"

// Checks this process's GPU, unless that has been done. A GPU that once differed is refused from then on.
bool gpu_self_check(Error *error);
